"""In TransMIL (Shao et al. 2021) the cells attend to each other, and a class token gathers the answer.

A bag is filled up to a square by repeating its first cells. Bags that fill the same square are run together.
"""

import math
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from .bag_batch import BagBatch
from .head import Attended, Head
from .layers import LayerNorm, Linear
from .params import TransMilParams

_RESIDUAL_KERNEL, _POSITION_KERNELS, _INVERSE_STEPS = 33, (7, 5, 3), 6
_EXACT_UP_TO = 8  # times as many tokens as landmarks; the inverse alone takes as long as exact attention on so many


class TransMil(Head):
    def __init__(self, params: TransMilParams, width: int, outputs: int, members: int) -> None:
        super().__init__()
        self.embedding = Linear(members, width, params.hidden)
        self.token = nn.Parameter(torch.randn(members, 1, 1, params.hidden))
        self.first = SelfAttention(params, members)
        self.position = PositionEncoding(members * params.hidden)
        self.second = SelfAttention(params, members)
        self.norm = LayerNorm(members, params.hidden)
        self.classifier = Linear(members, params.hidden, outputs)

    @classmethod
    def of(cls, params: TransMilParams, width: int, outputs: int, members: int) -> Self:
        return cls(params, width, outputs, members)

    def forward(self, batch: BagBatch) -> Attended:
        cells = self.embedding.of_cells(batch).relu()
        sizes = torch.tensor(batch.sizes, device=cells.device)
        starts = sizes.cumsum(0) - sizes
        sides = sizes.double().sqrt().ceil().long()
        logits = cells.new_zeros(len(cells), len(sizes), self.classifier.bias.shape[-1])
        attention = cells.new_zeros(cells.shape[:2])
        for side in sides.unique().tolist():
            bags = sides == side
            rows = starts[bags, None] + torch.arange(side**2, device=cells.device) % sizes[bags, None]
            logits[:, bags], weights = self._of_squares(cells.index_select(1, rows.flatten()).unflatten(1, rows.shape))
            attention.index_add_(1, rows.flatten(), weights.flatten(1))
        return Attended(logits.transpose(0, 1), batch.padded(attention.T[..., None], 0))

    def _of_squares(self, cells: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits by member and bag, and the class token's last attention to each cell."""
        tokens = torch.cat([self.token.expand(-1, cells.shape[1], -1, -1), cells], dim=2)
        tokens = self.first(tokens)[0]
        tokens = torch.cat([tokens[:, :, :1], self.position(tokens[:, :, 1:])], dim=2)
        tokens, weights = self.second(tokens)
        return self.classifier(self.norm(tokens[:, :, :1]))[:, :, 0], weights


class SelfAttention(nn.Module):
    """It is Nyström's approximation for a large bag, and exact wherever that costs no more."""

    def __init__(self, params: TransMilParams, members: int) -> None:
        super().__init__()
        self.params = params
        self.norm = LayerNorm(members, params.hidden)
        self.projection = Linear(members, params.hidden, 3 * params.hidden, bias=False)
        self.out = Linear(members, params.hidden, params.hidden)
        maps = members * params.heads
        self.residual = nn.Conv2d(maps, maps, (_RESIDUAL_KERNEL, 1), groups=maps, bias=False)

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        heads = self.params.heads
        projected = self.projection(self.norm(tokens)).unflatten(-1, (3, heads, -1))
        # Each is by bag, member and head together, token and feature.
        query, key, value = projected.permute(3, 1, 0, 4, 2, 5).flatten(2, 3)
        # A convolution that pads for itself is thirty times slower on so narrow a picture.
        padded = functional.pad(value, (0, 0, _RESIDUAL_KERNEL // 2, _RESIDUAL_KERNEL // 2))
        mixed = self._attended(query, key, value) + self.residual(padded)
        joined = mixed.unflatten(1, (-1, heads)).permute(1, 0, 3, 2, 4).flatten(3)
        weights = _softmax(query[:, :, :1].detach(), key[:, :, 1:].detach())[:, :, 0].unflatten(1, (-1, heads))
        added = functional.dropout(self.out(joined), self.params.dropout, self.training)
        return tokens + added, weights.mean(2).transpose(0, 1)

    def _attended(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        attend = functional.scaled_dot_product_attention
        if query.shape[2] <= _EXACT_UP_TO * self.params.landmarks:
            return attend(query, key, value)
        # The landmarks are the means of runs of tokens.
        queries, keys = (functional.adaptive_avg_pool2d(own, (self.params.landmarks, None)) for own in (query, key))
        return attend(query, keys, _inverse(_softmax(queries, keys)) @ attend(queries, key, value))


class PositionEncoding(nn.Module):
    """The paper's pyramid adds three convolutions of the square to itself. Their kernels add up to one."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        kernels = (torch.empty(channels, 1, side, side).uniform_(-1, 1) / side for side in _POSITION_KERNELS)
        self.kernels = nn.ParameterList(kernels)
        self.bias = nn.Parameter(torch.zeros(channels))

    def forward(self, cells: Tensor) -> Tensor:
        members, bags, count, _ = cells.shape
        side = math.isqrt(count)
        largest = max(_POSITION_KERNELS)
        kernel = torch.stack([functional.pad(own, [(largest - own.shape[-1]) // 2] * 4) for own in self.kernels]).sum(0)
        squares = cells.permute(1, 0, 3, 2).reshape(bags, -1, side, side)
        added = functional.conv2d(squares, kernel, self.bias, padding=largest // 2, groups=len(kernel))
        return cells + added.reshape(bags, members, -1, count).permute(1, 0, 3, 2)


def _softmax(query: Tensor, key: Tensor) -> Tensor:
    return (query @ key.mT / math.sqrt(query.shape[-1])).softmax(-1)


def _inverse(matrices: Tensor) -> Tensor:
    """Approach the pseudo-inverse as Xiong et al. 2021 do. The rows sum to one."""
    identity = torch.eye(matrices.shape[-1], device=matrices.device)
    inverse = matrices.mT / matrices.sum(-2).amax(-1)[..., None, None]
    for _ in range(_INVERSE_STEPS):
        product = matrices @ inverse
        inverse = inverse @ (13 * identity - product @ (15 * identity - product @ (7 * identity - product))) / 4
    return inverse
