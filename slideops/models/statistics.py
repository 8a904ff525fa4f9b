"""What the training cells are like, by which every cell is standardised and whitened."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from ..features.reading import read_sample

_SAMPLED_SLIDES, _SAMPLED_CELLS = 256, 16_384
_DIRECTIONS = 96  # beyond these, a direction's variance is too small for whitening to change it


@dataclass(frozen=True)
class Statistics:
    mean: Tensor
    deviation: Tensor
    directions: Tensor  # of greatest variance, after standardising
    variances: Tensor

    @classmethod
    def of(cls, files: Sequence[Path]) -> "Statistics":
        sample = files[:: math.ceil(len(files) / _SAMPLED_SLIDES)]
        cells = torch.cat([torch.from_numpy(read_sample(f, _SAMPLED_CELLS // len(sample))) for f in sample]).float()
        deviation, mean = torch.std_mean(cells, dim=0, correction=0)
        # The floor keeps a feature that is all but constant in training from exploding on another slide.
        deviation += 0.02 * deviation.median() + 1e-6
        cells = (cells - mean) / deviation
        variances, directions = torch.linalg.eigh(cells.T @ cells / len(cells))
        return cls(mean, deviation, directions.T[-_DIRECTIONS:].contiguous(), variances[-_DIRECTIONS:].clamp(min=0))

    def whitener(self, strength: float) -> Tensor | None:
        """Shrinks each direction by a power of its variance, leaving the weakest as they are."""
        gains = ((self.variances + 1) / (self.variances[0] + 1)) ** (-strength / 2)
        return self.directions * (1 - gains).sqrt()[:, None] if strength else None
