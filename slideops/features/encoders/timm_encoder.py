"""Any of timm's models runs in PyTorch with its own input size, statistics and pooling."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from ...utils.files import write_text
from ...utils.hashing import digest_files
from ...utils.logging import log
from ..settings import Precision, View
from .encoder import CONFIG, Encoder, Network, WeightsError, saved_files

if TYPE_CHECKING:
    import torch

_WEIGHTS = "encoder.safetensors"


class TimmEncoder(Encoder):
    requirements: ClassVar[tuple[str, ...]] = ("timm", "torchvision")

    @classmethod
    def takes(cls, view: View, precision: Precision) -> bool:
        return True

    def save(self, view: View) -> None:
        from safetensors.torch import save_file
        from timm.models import load_model_config_from_hf
        from timm.models._hub import load_model_config_from_path

        from .pooling import cut_short

        wanted = view.encoder
        log.info("Fetching the encoder %s", wanted.name)
        name = f"local-dir:{Path(wanted.name).resolve()}" if saved_files(wanted.name) else wanted.name
        source, _, where = name.partition(":")
        local = (
            {"pretrained_cfg_overlay": {"file": str(wanted.weights), "custom_load": False}} if wanted.weights else {}
        )
        try:
            network = _create(name, wanted.options, pretrained=True, **local)
            read_config = load_model_config_from_path if source == "local-dir" else load_model_config_from_hf
            options = (read_config(where)[2] if where else {}) | wanted.options
        except Exception as error:
            raise WeightsError(f"Cannot get the encoder '{wanted.name}': {str(error).splitlines()[0][:200]}") from error
        cut_short(network, self.pooling)
        stated: Any = network.pretrained_cfg
        save_file({k: v.contiguous().clone() for k, v in network.state_dict().items()}, self.folder / _WEIGHTS)
        config = {
            "architecture": stated["architecture"],
            "options": options,
            "input_px": options.get("img_size") or stated["input_size"][-1],
            "mean": stated["mean"],
            "std": stated["std"],
            "digest": digest_files([self.folder / _WEIGHTS]),
        }
        write_text(self.folder / CONFIG, json.dumps(config, indent=2))

    def load(self, device: "torch.device", dtype: "torch.dtype", threads: int) -> Network:
        import torch

        from .fusion import fuse_mobilenet, fuse_resnet, unfuse_attention
        from .pooling import Pooled

        network = self.network()
        for rewrite in (fuse_resnet, fuse_mobilenet, unfuse_attention):
            rewrite(network, device, dtype)
        return Pooled(network, self.pooling).to(device, dtype).to(memory_format=torch.channels_last)

    def network(self) -> "torch.nn.Module":
        """Return the model as timm builds it, in float32, without the blocks that the pooling does not need."""
        from safetensors.torch import load_file

        from .pooling import cut_short

        network = _create(self.config["architecture"], self.config["options"], pretrained=False)
        cut_short(network, self.pooling)
        network.load_state_dict(load_file(self.folder / _WEIGHTS))
        return network.eval()


def _create(name: str, options: dict[str, Any], **more: Any) -> "torch.nn.Module":
    import timm

    # JSON cannot hold the classes that some foundation models need, so those are given by name.
    if isinstance(options.get("mlp_layer"), str):
        options = options | {"mlp_layer": getattr(timm.layers, options["mlp_layer"])}
    network: torch.nn.Module = timm.create_model(name, **dict[str, Any](num_classes=0) | options | more)
    return network
