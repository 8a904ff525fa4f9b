"""A batch holds the cells of several bags as one matrix, with who neighbours whom."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor
from torch.nn import functional

warnings.filterwarnings("ignore", "Sparse (CSR tensor support is in beta|invariant checks are implicitly disabled)")


def neighbours_of(places: NDArray[np.int64], kernel: int) -> NDArray[np.int64]:
    """For each cell, return the index of each cell under the kernel, row by row, or -1 where there is none."""
    width = places[:, 1].max() - places[:, 1].min() + kernel
    keys = places[:, 0] * width + places[:, 1]
    reach = np.arange(kernel) - kernel // 2
    wanted = keys[:, None] + (reach[:, None] * width + reach).ravel()
    order = np.argsort(keys)
    found = order[np.searchsorted(keys, wanted, sorter=order).clip(max=len(keys) - 1)]
    return np.where(keys[found] == wanted, found, -1)


def smoother_of(places: NDArray[np.int64], share: float) -> Tensor:
    """Return a symmetric matrix in which each cell trades `share` / 9 of itself with each of its neighbours."""
    around = neighbours_of(places, 3)
    present = around >= 0
    weights = np.full(around.shape, share / 9, np.float32)
    weights[:, 4] = 1 - share / 9 * (present.sum(axis=1) - 1)
    matrix = sparse.csr_array((weights[present], (present.nonzero()[0], around[present])))
    return torch.sparse_csr_tensor(matrix.indptr, matrix.indices, matrix.data, matrix.shape, check_invariants=False)


class _Smoothed(torch.autograd.Function):
    """The matrix is its own transpose, which PyTorch would otherwise build at every step."""

    @staticmethod
    def forward(context: Any, values: Tensor, smoother: Tensor) -> Tensor:
        context.smoother = smoother
        return smoother @ values

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return context.smoother @ gradient.contiguous(), None


@dataclass(frozen=True)
class Scaling:
    """Each member standardises and whitens the cells. Both are linear, so they can act on its weights instead."""

    scale: Tensor  # member, 1, feature
    shift: Tensor
    whitener: Tensor | None  # member, direction, feature: a vector v becomes v - whitener.T @ whitener @ v

    def standardised(self, vectors: Tensor) -> Tensor:
        return vectors * self.scale + self.shift

    def folded(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Return the weights and biases that do to the cells as they are what `weights` do to the scaled cells."""
        if self.whitener is not None:
            weights = weights - weights @ self.whitener.mT @ self.whitener
        return weights * self.scale, (weights * self.shift).sum(-1)


@dataclass(frozen=True)
class BagBatch:
    features: Tensor  # cell, feature
    neighbours: Tensor  # cell, place under the kernel: an index into the cells, or -1
    sizes: Sequence[int]  # of the bags
    smoother: Tensor | None = None  # cell, cell, sparse: what mixes each cell with those around it
    scaling: Scaling | None = None
    weights: Tensor | None = None  # cell: how much each counts before attention
    labels: Tensor | None = None  # bag, member: only in training, for a head that has a loss of its own

    def times(self, weights: Tensor) -> Tensor:
        """Return each cell's product with each member's rows. Smoothing is linear, so it acts on the small result."""
        weights, biases = self.scaling.folded(weights) if self.scaling else (weights, weights.new_zeros(()))
        products = functional.linear(self.features, weights.flatten(0, 1).to(self.features.dtype)).float()
        smoothed = products if self.smoother is None else _Smoothed.apply(products, self.smoother)
        return torch.unflatten(smoothed, 1, weights.shape[:2]) + biases

    def means(self) -> BagBatch:
        """Return a batch in which each bag is one cell: the weighted mean of its smoothed cells."""
        weights = self.features.new_ones(len(self.features)).float() if self.weights is None else self.weights
        shares = weights if self.smoother is None else self.smoother @ weights
        bags = zip(shares.split(list(self.sizes)), self.features.split(list(self.sizes)), strict=True)
        means = torch.stack([own @ cells.float() / own.sum() for own, cells in bags])
        return BagBatch(means, torch.arange(len(means), device=means.device)[:, None], [1] * len(means))

    def softmax(self, values: Tensor) -> Tensor:
        """Turn values by cell, member and head into each bag's attention."""
        if self.weights is not None:
            values = values + self.weights.log()[:, None, None]
        return self.padded(values, -torch.inf).softmax(-1)

    def padded(self, values: Tensor, fill: float) -> Tensor:
        """Move the cells from the first axis to the last, and put the bags first."""
        if len(set(self.sizes)) > 1:
            sizes = torch.tensor(self.sizes, device=values.device)[:, None]
            within = torch.arange(max(self.sizes), device=values.device)
            index = torch.where(within < sizes, sizes.cumsum(0) - sizes + within, len(values))
            values = torch.cat([values, torch.full_like(values[:1], fill)]).index_select(0, index.flatten())
        return torch.unflatten(values, 0, (len(self.sizes), -1)).movedim(1, -1).contiguous()
