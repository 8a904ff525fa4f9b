"""Any of timm's models runs in PyTorch with its own input size, statistics and pooling."""

import json
from typing import TYPE_CHECKING, Any, ClassVar

from ...utils.files import write_text
from ...utils.hashing import digest_files
from ...utils.logging import log
from ..settings import Precision, View
from .encoder import CONFIG, Encoder, Network
from .named import source_of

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

        from .pooling import cut_short
        from .timm_loading import described, pretrained

        name = view.encoder.name
        log.info("Fetching the encoder %s", name)
        source = described(name, source_of(view.encoder))
        network = pretrained(name, source)
        cut_short(network, self.pooling)
        stated: Any = network.pretrained_cfg
        save_file({k: v.contiguous().clone() for k, v in network.state_dict().items()}, self.folder / _WEIGHTS)
        config = {
            "architecture": stated["architecture"],
            "options": source.options,
            "input_px": source.px or _side(source.options.get("img_size") or stated["input_size"]),
            "mean": source.mean or stated["mean"],
            "std": source.std or stated["std"],
            "digest": digest_files([self.folder / _WEIGHTS]),
        }
        crop = {"crop_px": source.crop_px} if source.crop_px else {}
        write_text(self.folder / CONFIG, json.dumps(config | crop, indent=2))

    def load(self, device: torch.device, dtype: torch.dtype, threads: int) -> Network:
        import torch

        from .quick_import import import_timm

        import_timm()
        from .fusion import fuse_mobilenet, fuse_resnet, unfuse_attention

        pooled = self.pooled()
        for rewrite in (fuse_resnet, fuse_mobilenet, unfuse_attention):
            rewrite(pooled.get_submodule("network"), device, dtype)
        return pooled.to(device, dtype).to(memory_format=torch.channels_last)

    def pooled(self) -> torch.nn.Module:
        from .pooling import Pooled

        return Pooled(self.network(), self.pooling, self.config.get("crop_px"))

    def network(self) -> torch.nn.Module:
        """Return the model as timm builds it, in float32, without the blocks that the pooling does not need."""
        from safetensors.torch import load_file

        from .pooling import cut_short
        from .timm_loading import build, cheapest_device

        for device in (cheapest_device(self.config["architecture"]), "cpu"):  # some have buffers that are not stored
            network = build(self.config["architecture"], self.config["options"], device, drawn=False)
            cut_short(network, self.pooling)
            network.load_state_dict(load_file(self.folder / _WEIGHTS), assign=device == "meta")
            if not any(tensor.is_meta for tensor in network.buffers()):
                break
        return network.eval()


def _side(size: Any) -> int:
    return int(size if isinstance(size, int) else size[-1])
