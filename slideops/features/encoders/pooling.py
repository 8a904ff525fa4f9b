"""Pooling turns an encoder's maps of a cell into one vector."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn

from ...errors import SlideopsError
from ..settings import Moments, Pooling


class Pooled(nn.Module):
    """It gives a timm network's own output, or that after the means of earlier stages, or the moments of its blocks."""

    def __init__(self, network: nn.Module, pooling: Pooling, crop_px: int | None = None) -> None:
        super().__init__()
        self.network: Any = network
        self.pooling = pooling
        self.crop_px = crop_px
        reductions = [info["reduction"] for info in getattr(network, "feature_info", [])]
        # A transformer's blocks all have one resolution, and its own output is what it was trained to give.
        staged = len(set(reductions)) >= 4 and hasattr(network, "forward_intermediates")
        self.stages = pooling == "stages" and staged
        self.blocks = _blocks(network, pooling) if isinstance(pooling, Moments) else {}

    def forward(self, images: Tensor) -> Tensor:
        if self.crop_px:
            margin = (images.shape[-1] - self.crop_px) // 2
            images = images.narrow(2, margin, self.crop_px).narrow(3, margin, self.crop_px)
        if isinstance(self.pooling, Moments):
            sides = (
                [images, images.mT.contiguous(memory_format=torch.channels_last)] if self.pooling.mirrored else [images]
            )
            return torch.stack([self._moments(own, self.pooling.correlated) for own in sides]).mean(0)
        if self.stages:
            last, maps = self.network.forward_intermediates(images, indices=4)
            return torch.cat([*(stage.mean((2, 3)) for stage in maps[:-1]), self.network.forward_head(last)], dim=1)
        output: Tensor = self.network(images)
        return joined_tokens(output, self.network.num_prefix_tokens) if output.ndim == 3 else output

    def _moments(self, images: Tensor, correlated: int) -> Tensor:
        maps = self.network.forward_intermediates(images, norm=True, intermediates_only=True, **self.blocks)
        channels, pairs = zip(*(moments_of(own, correlated) for own in maps), strict=True)
        return torch.cat([*channels, *pairs], dim=1)


def joined_tokens(tokens: Tensor, prefix: int) -> Tensor:
    """Return the class token and the mean of the patches, which follow the `prefix` of class and register tokens."""
    return torch.cat([tokens[:, 0], tokens[:, prefix:].mean(1)], dim=1)


def moments_of(maps: Tensor, correlated: int) -> tuple[Tensor, Tensor]:
    """Return each channel's mean and spread over the places, and the correlation of each pair of the first few."""
    if correlated > maps.shape[1]:
        raise SlideopsError(f"A pooled block has {maps.shape[1]} channels. Set the view's `correlated` to no more.")
    places = maps.flatten(2).mT.float()
    mean = places.mean(1, keepdim=True)
    centred = places - mean
    spread = centred.square().mean(1, keepdim=True).sqrt()
    scaled = centred[..., :correlated] / (spread[..., :correlated] + 1e-3)
    rows, columns = torch.triu_indices(correlated, correlated, 1, device=maps.device)
    correlations = (scaled.mT @ scaled)[:, rows, columns] / places.shape[1]
    return torch.cat([mean[:, 0], spread[:, 0]], dim=1), correlations


def cut_short(network: Any, pooling: Pooling) -> None:
    """Remove all that follows the last block that is pooled, so that it is neither run nor stored."""
    if isinstance(pooling, Moments):
        try:
            network.prune_intermediate_layers(**_blocks(network, pooling))
        except (AssertionError, AttributeError, IndexError) as error:
            raise SlideopsError(f"The encoder has no blocks {list(pooling.blocks)} to pool: {error}") from error


def _blocks(network: Any, pooling: Moments) -> dict[str, Any]:
    """MobileNets and EfficientNets offer all their blocks only when asked. They count the stem as block 0."""
    every = "extra_blocks" in inspect.signature(network.forward_intermediates).parameters
    return {"indices": sorted(pooling.blocks)} | ({"extra_blocks": True} if every else {})


class ChannelsLast(nn.Sequential):
    """It takes pixels in the order in which they lie in memory, which is also ONNX Runtime's own for int8."""

    def forward(self, images: Tensor) -> Tensor:
        features: Tensor = self[0](images.permute(0, 3, 1, 2))
        return features
