"""A timm model can be quantised to int8, and then runs on the CPU through ONNX Runtime."""

import json
import tempfile
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ...utils.files import write_text
from ...utils.hashing import digest_files
from ...utils.logging import log
from ..settings import Precision, View
from .encoder import CONFIG, Network
from .timm_encoder import TimmEncoder

if TYPE_CHECKING:
    import torch

_GRAPH = "encoder.int8.onnx"
_CALIBRATION_BATCHES, _BATCH = 12, 4


class Int8Encoder(TimmEncoder):
    requirements = (*TimmEncoder.requirements, "onnxruntime")
    runs_on_gpus = False

    @classmethod
    def takes(cls, view: View, precision: Precision) -> bool:
        return precision == "int8"

    def save(self, view: View) -> None:
        super().save(view)
        log.info("Quantising the encoder to int8; this is done once")
        self._quantise()
        write_text(
            self.folder / CONFIG, json.dumps(self.config | {"digest": digest_files([self.folder / _GRAPH])}, indent=2)
        )

    def load(self, device: torch.device, dtype: torch.dtype, threads: int) -> Network:
        import onnxruntime
        import torch

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(self.folder / _GRAPH, options, providers=["CPUExecutionProvider"])

        def encode(images: torch.Tensor) -> torch.Tensor:
            parts = images.permute(0, 2, 3, 1).split(self.key_settings.get("cells_at_once", len(images)))
            return torch.cat([torch.from_numpy(session.run(None, {"images": part.numpy()})[0]) for part in parts])

        return encode

    @cached_property
    def key_settings(self) -> dict[str, Any]:
        """Ranges that are found at run time span the whole input, so then each cell must be an input of its own."""
        return {"cells_at_once": 1} if b"DynamicQuantizeLinear" in (self.folder / _GRAPH).read_bytes() else {}

    def _quantise(self) -> None:
        """Ranges come from synthetic pictures, so the result does not change as a cohort grows."""
        import torch
        from onnxruntime import quantization

        from .patterns import stained_pattern
        from .pooling import ChannelsLast
        from .preparation import Cells, Preparation

        prepare = Preparation(self, torch.device("cpu"), torch.float32)
        patterns = np.stack([stained_pattern(self.input_px, seed) for seed in range(_CALIBRATION_BATCHES * _BATCH)])
        batches = prepare([Cells(torch.from_numpy(patterns))], len(patterns)).permute(0, 2, 3, 1).split(_BATCH)
        feeds = iter([{"images": batch.numpy()} for batch in batches])

        class Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
            def get_next(self) -> dict[str, object] | None:
                return next(feeds, None)

        network = ChannelsLast(self.pooled()).eval()
        path = self.folder / _GRAPH
        with tempfile.TemporaryDirectory() as folder:
            exported = Path(folder, "float.onnx")
            torch.onnx.export(
                network, (batches[0],), exported, input_names=["images"], dynamic_shapes=({0: "cells"},), verbose=False
            )
            if sum(isinstance(module, torch.nn.Conv2d) for module in network.modules()) > 1:
                quantization.quantize_static(
                    exported,
                    path,
                    Calibration(),
                    op_types_to_quantize=["Conv", "Add", "Relu", "MaxPool", "Transpose"],
                    per_channel=True,
                    activation_type=quantization.QuantType.QUInt8,
                    reduce_range=True,  # without VNNI instructions, sums of full-range products saturate
                )
            else:  # a transformer's activations have outliers that no fixed range holds
                quantization.quantize_dynamic(exported, path, ["MatMul", "Gemm"], per_channel=True, reduce_range=True)
