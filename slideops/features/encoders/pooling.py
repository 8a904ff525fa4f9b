"""Pooling turns an encoder's maps of a cell into one vector."""

from typing import Any

import torch
from torch import Tensor, nn

from ..settings import Pooling


class Pooled(nn.Module):
    """It gives a timm network's own pooled output, after the means of earlier stages if asked."""

    def __init__(self, network: nn.Module, pooling: Pooling) -> None:
        super().__init__()
        self.network: Any = network
        reductions = [info["reduction"] for info in getattr(network, "feature_info", [])]
        # A transformer's blocks all have one resolution, and its own output is what it was trained to give.
        staged = len(set(reductions)) >= 4 and hasattr(network, "forward_intermediates")
        self.stages = pooling == "stages" and staged

    def forward(self, images: Tensor) -> Tensor:
        if not self.stages:
            output: Tensor = self.network(images)
            if output.ndim == 3:  # a model that pools nothing: its class token and the mean of its patches
                return torch.cat([output[:, 0], output[:, self.network.num_prefix_tokens :].mean(1)], dim=1)
            return output
        last, maps = self.network.forward_intermediates(images, indices=4)
        return torch.cat([*(stage.mean((2, 3)) for stage in maps[:-1]), self.network.forward_head(last)], dim=1)


class ChannelsLast(nn.Sequential):
    """It takes pixels in the order in which they lie in memory, which is also ONNX Runtime's own for int8."""

    def forward(self, images: Tensor) -> Tensor:
        features: Tensor = self[0](images.permute(0, 3, 1, 2))
        return features
