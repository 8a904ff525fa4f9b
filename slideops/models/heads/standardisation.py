"""Each member standardises and whitens every cell by what its own training cells are like."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from ...features.reading import read_sample
from .bag_batch import Scaling

_SAMPLED_SLIDES, _SAMPLED_CELLS = 256, 6_000
_DIRECTIONS = 96  # beyond these, a direction's variance is too small for whitening to change it


@dataclass(frozen=True)
class Standardisation:
    """Each tensor has the members on its first axis. None has seen its own fold."""

    mean: Tensor
    deviation: Tensor
    directions: Tensor  # of greatest variance, after standardising
    variances: Tensor

    @classmethod
    def of(cls, folds: Sequence[Sequence[Path]], members: int) -> Standardisation:
        """`folds` holds each fold's feature files. A member past the last fold sees them all."""
        samples = [_sample(files, len(folds)) for files in folds]
        described = [_described(torch.cat(samples[:member] + samples[member + 1 :])) for member in range(members)]
        return cls(*map(torch.stack, zip(*described, strict=True)))

    @property
    def common(self) -> tuple[Tensor, Tensor]:
        """Cells are kept in this centre and unit, so that 16 bits lose little. `scaling` undoes them."""
        return self.mean.mean(0), self.deviation.mean(0)

    def scaling(self, whitening: float, device: torch.device) -> Scaling:
        """Whitening shrinks each direction by a power of its variance, and leaves the weakest as they are."""
        centre, unit = self.common
        gains = ((self.variances + 1) / (self.variances[:, :1] + 1)) ** (-whitening / 2)
        whitener = self.directions * (1 - gains).sqrt()[..., None]
        return Scaling(
            scale=(unit / self.deviation)[:, None].to(device),
            shift=((centre - self.mean) / self.deviation)[:, None].to(device),
            whitener=whitener.to(device) if whitening else None,
        )


def _sample(files: Sequence[Path], folds: int) -> Tensor:
    chosen = files[:: math.ceil(len(files) * folds / _SAMPLED_SLIDES)]
    each = _SAMPLED_CELLS // folds // len(chosen)
    return torch.cat([torch.from_numpy(read_sample(file, each)) for file in chosen]).float()


def _described(cells: Tensor) -> tuple[Tensor, ...]:
    deviation, mean = torch.std_mean(cells, 0, correction=0)
    # This keeps a feature that is all but constant in training from exploding on another slide.
    deviation += 0.02 * deviation.median() + 1e-6
    count = min(_DIRECTIONS, len(mean))
    # Rows of zeros add no variance, and give every member as many directions.
    scaled = functional.pad((cells - mean) / deviation, (0, 0, 0, max(count - len(cells), 0)))
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        _, lengths, directions = torch.svd_lowrank(scaled, min(count + 16, *scaled.shape))
    return mean, deviation, directions.T[:count].flip(0), lengths[:count].flip(0) ** 2 / len(cells)
