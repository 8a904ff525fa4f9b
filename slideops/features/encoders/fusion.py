"""Networks are rewritten to run faster. In a ResNet, convolution, batch norm, shortcut and ReLU become one kernel."""

from functools import cache
from itertools import pairwise
from typing import Any

import torch
from timm.layers.attention import Attention
from timm.layers.norm_act import BatchNormAct2d
from timm.models import EfficientNet, MobileNetV3
from timm.models.resnet import BasicBlock, Bottleneck, ResNet
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

_ACTIVATIONS: dict[type, str] = {
    nn.Identity: "none",
    nn.ReLU: "relu",
    nn.Hardswish: "hardswish",
}  # as oneDNN names them


def fuse_resnet(network: nn.Module, device: torch.device, dtype: torch.dtype) -> None:
    """Rewrite it in place. Any other network, and any block with extra parts, is left as it is."""
    if type(network) is not ResNet or not can_fuse(device, dtype):
        return
    resnet: Any = network

    def fused(conv: nn.Conv2d, norm: nn.BatchNorm2d, activation: str = "relu") -> nn.Module:
        folded = fuse_conv_bn_eval(conv, norm).to(device, dtype)
        return _FusedConv(folded.to(memory_format=torch.channels_last), activation)

    if _plain([resnet.conv1, resnet.bn1, resnet.act1]):
        resnet.conv1 = fused(resnet.conv1, resnet.bn1)
        resnet.bn1 = nn.Identity()
        resnet.act1 = nn.Identity()
    if device.type == "cpu" and type(resnet.maxpool) is nn.MaxPool2d:
        resnet.maxpool = _MaxPool()
    for stage in (resnet.layer1, resnet.layer2, resnet.layer3, resnet.layer4):
        for index, block in enumerate(stage):
            shortcut = list(block.downsample or [])
            parts = [part for part in block.children() if part is not block.downsample]
            if type(block) in (BasicBlock, Bottleneck) and _plain(parts + shortcut):
                depth = 2 if type(block) is BasicBlock else 3
                convs = [fused(getattr(block, f"conv{i}"), getattr(block, f"bn{i}")) for i in range(1, depth + 1)]
                stage[index] = _FusedBlock(
                    convs, fused(shortcut[-2], shortcut[-1], "none") if shortcut else nn.Identity()
                )


def fuse_mobilenet(network: nn.Module, device: torch.device, dtype: torch.dtype) -> None:
    """Each batch norm, and on a CPU its activation too, becomes part of the convolution before it."""
    if type(network) not in (MobileNetV3, EfficientNet):
        return
    for parent in list(network.modules()):
        for (first, conv), (second, norm) in pairwise(list(parent.named_children())):
            if type(conv) is nn.Conv2d and type(norm) is BatchNormAct2d:
                folded = fuse_conv_bn_eval(conv, norm).to(device, dtype).to(memory_format=torch.channels_last)
                whole = device.type == "cpu" and type(norm.act) in _ACTIVATIONS and can_fuse(device, dtype)
                setattr(parent, first, _FusedConv(folded, _ACTIVATIONS[type(norm.act)]) if whole else folded)
                setattr(parent, second, nn.Identity() if whole else norm.act)


def unfuse_attention(network: nn.Module, device: torch.device, dtype: torch.dtype) -> None:
    """On a CPU, PyTorch's fused attention gains nothing from bf16, and plain products take half its time."""
    if device.type == "cpu" and dtype == torch.bfloat16:
        for module in network.modules():
            if type(module) is Attention:
                vars(module)["fused_attn"] = False


@cache
@torch.no_grad()
def can_fuse(device: torch.device, dtype: torch.dtype) -> bool:
    """The fused operators are private, and a model outlives its PyTorch. So they are used only if they still work."""
    with torch.random.fork_rng([]):
        conv = nn.Conv2d(8, 8, 3, padding=1)
    assert conv.bias is not None
    conv.weight.fill_(1 / 64)
    conv.bias.fill_(0.25)
    conv = conv.to(device, dtype).to(memory_format=torch.channels_last)
    images = torch.linspace(-1, 1, 512).view(1, 8, 8, 8).to(device, dtype, memory_format=torch.channels_last)
    expected = [conv(images), conv(images).relu(), (conv(images) + images).relu()]
    try:
        found = [
            _FusedConv(conv, "none")(images),
            _FusedConv(conv, "relu")(images),
            _FusedConv(conv, "relu")(images, images),
        ]
        return torch.allclose(torch.stack(found), torch.stack(expected), atol=0.05)
    except AttributeError, RuntimeError, TypeError:
        return False


def _plain(parts: list[nn.Module]) -> bool:
    return all(type(part) in (nn.Conv2d, nn.BatchNorm2d, nn.ReLU, nn.Identity) for part in parts)


class _FusedBlock(nn.Module):
    def __init__(self, convs: list[nn.Module], shortcut: nn.Module) -> None:
        super().__init__()
        self.body = nn.Sequential(*convs[:-1])
        self.last = convs[-1]
        self.shortcut = shortcut

    def forward(self, x: Tensor) -> Any:
        return self.last(self.body(x), self.shortcut(x))


class _FusedConv(nn.Module):
    def __init__(self, conv: Any, activation: str) -> None:
        super().__init__()
        self._weight = conv.weight.detach()
        self._bias = conv.bias.detach()
        self._activation = activation
        self._for_cudnn = (conv.stride, conv.padding, conv.dilation, conv.groups)
        self._for_onednn = (conv.padding, conv.stride, conv.dilation, conv.groups)
        self._packed: Tensor | None = None

    def forward(self, x: Tensor, shortcut: Tensor | None = None) -> Any:
        if x.is_cuda:
            if shortcut is not None:
                return torch.cudnn_convolution_add_relu(x, self._weight, shortcut, 1, self._bias, *self._for_cudnn)
            convolve = torch.cudnn_convolution_relu if self._activation == "relu" else torch.conv2d
            return convolve(x, self._weight, self._bias, *self._for_cudnn)
        onednn = torch.ops.mkldnn
        if self._packed is None:  # the best layout of the weights depends on the input's shape
            self._packed = onednn._reorder_convolution_weight(self._weight, *self._for_onednn, x.shape)
        kernel = (self._packed, self._bias, *self._for_onednn)
        if shortcut is not None:
            return onednn._convolution_pointwise.binary(x, shortcut, *kernel, "add", None, "relu", [], None)
        return onednn._convolution_pointwise(x, *kernel, self._activation, [], None)


class _MaxPool(nn.Module):
    """On a CPU, this 3 × 3 pool is several times faster than PyTorch's, which also finds indices."""

    def forward(self, x: Tensor) -> Tensor:
        for axis in (2, 3):
            even, odd = (x[(slice(None),) * axis + (slice(start, None, 2),)] for start in (0, 1))
            x = even.clone(memory_format=torch.channels_last)
            for start in (0, 1):  # each odd line neighbours the even line before it and the one after
                count = min(odd.shape[axis], even.shape[axis] - start)
                lines = x.narrow(axis, start, count)
                torch.maximum(lines, odd.narrow(axis, 0, count), out=lines)
        return x
