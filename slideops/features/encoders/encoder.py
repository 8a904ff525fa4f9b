"""An encoder as a folder of plain files: known by its content, and carried by models."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import nn

CONFIG, FLOAT_WEIGHTS, QUANTISED = "encoder.json", "encoder.safetensors", "encoder.int8.onnx"


@dataclass(frozen=True)
class Weights:
    folder: Path

    @cached_property
    def config(self) -> dict[str, Any]:
        """architecture, options, input_px, mean, std, and the digest of the weights."""
        return dict(json.loads((self.folder / CONFIG).read_text(encoding="utf-8")))

    @property
    def input_px(self) -> int:
        return int(self.config["input_px"])

    @cached_property
    def quantised_at_run_time(self) -> bool:
        """Whether the int8 form finds the ranges of its activations as it runs, as a transformer's does."""
        file = self.folder / QUANTISED
        return file.exists() and b"DynamicQuantizeLinear" in file.read_bytes()

    def network(self) -> "nn.Module":
        from safetensors.torch import load_file

        network = create_network(self.config["architecture"], self.config["options"], pretrained=False)
        network.load_state_dict(load_file(self.folder / FLOAT_WEIGHTS))
        return network.eval()


def create_network(name: str, options: dict[str, Any], **more: Any) -> "nn.Module":
    import timm

    # JSON cannot hold the classes that some foundation models need, so those are given by name.
    if isinstance(options.get("mlp_layer"), str):
        options = options | {"mlp_layer": getattr(timm.layers, options["mlp_layer"])}
    network: nn.Module = timm.create_model(name, **dict[str, Any](num_classes=0) | options | more)
    return network
