"""The encoder in int8, for CPUs, through ONNX Runtime."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from torch import Tensor

from .encoder import QUANTISED, Weights
from .patterns import stained_pattern
from .preparation import Cells, Preparation
from .timm_encoder import Pooled

_CALIBRATION_BATCHES, _BATCH = 12, 4


class _ChannelsLast(torch.nn.Module):
    """Takes pixels in the order in which they lie in memory, which is also ONNX Runtime's own for int8."""

    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        features: Tensor = self.network(images.permute(0, 3, 1, 2))
        return features


def quantise(weights: Weights, stages: bool, path: Path) -> None:
    """Ranges come from synthetic pictures, so the result does not change as a cohort grows."""
    from onnxruntime import quantization

    prepare = Preparation(weights, torch.device("cpu"), torch.float32)
    patterns = np.stack([stained_pattern(weights.input_px, seed) for seed in range(_CALIBRATION_BATCHES * _BATCH)])
    batches = prepare([Cells(torch.from_numpy(patterns))], len(patterns)).permute(0, 2, 3, 1).split(_BATCH)
    feeds = iter([{"images": batch.numpy()} for batch in batches])

    class Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> dict[str, object] | None:
            return next(feeds, None)

    network = _ChannelsLast(Pooled(weights.network(), stages)).eval()
    convolutional = sum(isinstance(module, torch.nn.Conv2d) for module in network.modules()) > 1
    with tempfile.TemporaryDirectory() as folder:
        exported = Path(folder, "float.onnx")
        torch.onnx.export(
            network, (batches[0],), exported, input_names=["images"], dynamic_shapes=({0: "cells"},), verbose=False
        )
        if convolutional:
            quantization.quantize_static(
                exported,
                path,
                Calibration(),
                op_types_to_quantize=["Conv", "Add", "Relu", "MaxPool", "Transpose"],
                per_channel=True,
                activation_type=quantization.QuantType.QUInt8,
                # Without VNNI instructions, sums of full-range products saturate.
                reduce_range=True,
            )
        else:  # a transformer's activations have outliers that no fixed range holds
            quantization.quantize_dynamic(exported, path, ["MatMul", "Gemm"], per_channel=True, reduce_range=True)


def load_quantised(weights: Weights, threads: int) -> Callable[[Tensor], Tensor]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(weights.folder / QUANTISED, options, providers=["CPUExecutionProvider"])

    def encode(images: Tensor) -> Tensor:
        # Ranges that are found at run time span the whole input, so each cell must be an input of its own.
        parts = images.permute(0, 2, 3, 1).split(1 if weights.quantised_at_run_time else len(images))
        return torch.cat([torch.from_numpy(session.run(None, {"images": part.numpy()})[0]) for part in parts])

    return encode
