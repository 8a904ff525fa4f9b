"""Adam runs here through PyTorch's function, since making a `torch.optim.Adam` imports the compiler, for 2 s."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

_USUAL: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False, "maximize": False}


class CosineAdam:
    """Each group's rate falls to zero along half a cosine, over `steps`."""

    def __init__(self, groups: Sequence[Mapping[str, Any]], steps: int) -> None:
        self._groups = [(own, group) for group in groups for own in group["params"] if own.requires_grad]
        self._moments = {own: (torch.zeros_like(own), torch.zeros_like(own)) for own, _ in self._groups}
        self._counts = {own: own.new_zeros(()) for own, _ in self._groups}
        self._shares = ((1 + math.cos(math.pi * step / steps)) / 2 for step in range(steps))

    def descend(self, loss: Tensor) -> None:
        """Take one step down the loss's gradient."""
        loss.backward()
        share = next(self._shares)
        with torch.no_grad():
            for own, group in self._groups:
                if own.grad is not None:
                    mean, square = self._moments[own]
                    settings = _USUAL | {"lr": share * group["lr"], "weight_decay": group.get("weight_decay", 0)}
                    adam([own], [own.grad], [mean], [square], [], [self._counts[own]], fused=True, **settings)
                    own.grad = None
