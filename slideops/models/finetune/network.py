"""Each fold has its own ResNet and head. What does not train is held, and run, once for them all."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any

import torch
from timm.models import ResNet, ResNetV2
from torch import Tensor, nn

from ...errors import SlideopsError
from ...features.encoders.device import best_device, has_bf16
from ...features.encoders.fusion import fuse_resnet
from ...features.encoders.timm_encoder import TimmEncoder
from ...slides.readers.base import Pixels
from ..heads.grid_attention import GridAttention
from ..method import Context


class FoldNetworks(nn.Module):
    """Batch norm keeps its pretrained statistics, so that no image's result depends on those beside it."""

    centre: Tensor
    spread: Tensor

    def __init__(self, context: Context, train_all: bool, members: int, head: dict[str, Any]) -> None:
        super().__init__()
        encoder = context.pretrained
        if not isinstance(encoder, TimmEncoder):
            raise SlideopsError(
                "This recipe trains one of timm's ResNets. Name one in the recipe's `features.encoder`."
            )
        network: Any = encoder.network()
        early, last = _stages(network, encoder.config["architecture"])
        self.device = best_device()
        self._bf16 = context.features.precision != "fp32" and has_bf16(self.device)
        self._mean, self._std = (255 * torch.tensor(encoder.config[k]).to(self.device) for k in ("mean", "std"))
        self._dtype = torch.bfloat16 if self._bf16 else torch.float32
        frozen = deepcopy(network)
        fuse_resnet(frozen, self.device, self._dtype)
        self.trunk = nn.Sequential(*([] if train_all else _stages(frozen, "")[0])).requires_grad_(False)
        tail = nn.Sequential(*(early if train_all else []), *last)
        self.tails = nn.ModuleList(deepcopy(tail) for _ in range(members))
        attention = GridAttention(network.num_features, context.target.outputs, **head)
        self.heads = nn.ModuleList(deepcopy(attention) for _ in range(members))
        self.register_buffer("centre", torch.zeros(members, network.num_features))
        self.register_buffer("spread", torch.ones(members))
        self.to(self.device).eval()
        for part in (self.trunk, self.tails):
            part.to(memory_format=torch.channels_last)

    def shared(self, pixels: Pixels) -> Tensor:
        images = (torch.from_numpy(pixels).to(self.device) - self._mean) / self._std
        return self._run(self.trunk, images.permute(0, 3, 1, 2).to(self._dtype, memory_format=torch.channels_last))

    def maps(self, member: int, shared: Tensor) -> Tensor:
        """The axes are image, row, column and feature."""
        maps = self._run(self.tails[member], shared).permute(0, 2, 3, 1).float()
        return (maps - self.centre[member]) / self.spread[member]

    def features(self, member: int, shared: Tensor) -> Tensor:
        return self.maps(member, shared).mean((1, 2))

    @torch.no_grad()
    def standardise(self, chunks: Iterator[Pixels], folds: Tensor) -> None:
        """A ResNet's features are all positive and much alike, and a head learns far sooner from centred ones."""
        features = torch.cat([self.features(0, self.shared(pixels)) for pixels in chunks])
        for member in range(len(self.heads)):
            others = features[folds != member]
            self.centre[member] = others.mean(0)
            self.spread[member] = others.var(0, correction=0).mean().sqrt().clamp(min=1e-3)

    def learnt(self) -> dict[str, Tensor]:
        """The trunk is left out: the model carries it as its encoder."""
        state = self.state_dict().items()
        return {name: value.cpu().contiguous().clone() for name, value in state if not name.startswith("trunk.")}

    def restore(self, state: dict[str, Tensor]) -> None:
        self.load_state_dict({name: state[name] for name in self.learnt()}, strict=False)

    def _run(self, layers: nn.Module, inputs: Tensor) -> Tensor:
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self._bf16):
            outputs: Tensor = layers(inputs)
        return outputs


def members_in(state: dict[str, Tensor]) -> int:
    return len({name.split(".")[1] for name in state if name.startswith("heads.")})


def _stages(network: Any, name: str) -> tuple[Sequence[nn.Module], Sequence[nn.Module]]:
    """Return all that precedes the last stage, and the last stage."""
    if isinstance(network, ResNet):
        early = ("conv1", "bn1", "act1", "maxpool", "layer1", "layer2", "layer3")
        return [network.get_submodule(part) for part in early], [network.get_submodule("layer4")]
    if isinstance(network, ResNetV2):
        return [network.stem, *network.stages[:-1]], [network.stages[-1], network.norm]
    raise SlideopsError(
        f"This recipe trains a ResNet, and the encoder '{name}' is not one. "
        "Set the recipe's `features.encoder` to one, such as resnet18.tv_in1k."
    )
