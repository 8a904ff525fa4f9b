"""Each member standardises and whitens every cell by what its own training cells are like."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from ...features.hdf5 import read_sample
from .bag_batch import Scaling

_SAMPLED_SLIDES, _SAMPLED_CELLS = 256, 16_384
_DIRECTIONS = 96  # beyond these, a direction's variance is too small for whitening to change it


@dataclass(frozen=True)
class Standardisation:
    """Each tensor has the members on its first axis. None has seen its own fold."""

    mean: Tensor
    deviation: Tensor
    directions: Tensor  # of greatest variance, after standardising
    variances: Tensor

    @classmethod
    def of(cls, folds: Sequence[Sequence[Path]]) -> "Standardisation":
        """`folds` holds each fold's feature files."""
        samples = [_sample(files, len(folds)) for files in folds]
        moments = [(len(cells), cells.sum(0), cells.T @ cells) for cells in samples]
        members = []
        for member in range(len(folds)):
            count, total, products = map(sum, zip(*moments[:member], *moments[member + 1 :], strict=True))
            mean = torch.as_tensor(total) / count
            members.append(_described(mean, torch.as_tensor(products) / count - mean.outer(mean)))
        return cls(*(torch.stack(own).float() for own in zip(*members, strict=True)))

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
    return torch.cat([torch.from_numpy(read_sample(file, each)) for file in chosen]).double()


def _described(mean: Tensor, covariance: Tensor) -> tuple[Tensor, ...]:
    deviation = covariance.diagonal().clamp(min=0).sqrt()
    # This keeps a feature that is all but constant in training from exploding on another slide.
    deviation += 0.02 * deviation.median() + 1e-6
    variances, directions = torch.linalg.eigh((covariance / deviation.outer(deviation)).float())
    return mean, deviation, directions.T[-_DIRECTIONS:], variances[-_DIRECTIONS:].clamp(min=0)
