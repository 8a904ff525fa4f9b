"""Stored features as batches of tensors: standardised, and kept on the device as far as a budget allows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import psutil
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..features.store import read_bag, read_facts, read_sample
from ..slides.workers import usable_cores
from .batch import Batch, neighbours_of, smoother_of
from .params import AttentionParams

Files = tuple[Path, ...]  # the feature files of one case

_SAMPLED_SLIDES, _SAMPLED_CELLS = 256, 16_384
_SIZED_CASES = 16  # enough to choose how many go in a group
_DIRECTIONS = 96  # beyond these, a direction's variance is too small for whitening to change it
_BATCH_BAGS, _BATCH_CELLS = 32, 20_000
_SHARE_OF_MEMORY = 0.25  # for all the trials on a machine together


@dataclass(frozen=True)
class Statistics:
    """Of the training cells, by which every cell is standardised and whitened."""

    mean: Tensor
    deviation: Tensor
    directions: Tensor  # of greatest variance, after standardising
    variances: Tensor

    @classmethod
    def of(cls, files: Sequence[Path]) -> "Statistics":
        sample = files[:: -(-len(files) // _SAMPLED_SLIDES)]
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


@dataclass(frozen=True)
class Loaded:
    """The standardised cells of some cases, end to end."""

    features: Tensor
    places: NDArray[np.int64]  # row, column, with the slides laid out far apart
    sizes: list[int]
    _batches: dict[tuple[int, float], Batch] = field(default_factory=dict)

    @classmethod
    def read(cls, cases: Sequence[Files], statistics: Statistics, device: torch.device, dtype: torch.dtype) -> "Loaded":
        bags = [[read_bag(file) for file in files] for files in cases]
        sizes = [sum(len(bag.places) for bag in own) for own in bags]
        scale = (1 / statistics.deviation).to(device)
        shift = -statistics.mean.to(device) * scale
        features = torch.empty(sum(sizes), len(scale), device=device, dtype=dtype)
        places, start, next_row = [], 0, 0
        for bag in (bag for own in bags for bag in own):
            for chunk in torch.from_numpy(bag.features).to(device).split(len(bag.places) if features.is_cuda else 256):
                torch.addcmul(shift, chunk, scale, out=features[start : start + len(chunk)])  # within the cache
                start += len(chunk)
            places.append(bag.places + np.array([next_row, 0]))
            next_row = places[-1][:, 0].max() + 100
        return cls(features, np.concatenate(places), sizes)

    def batch(self, params: AttentionParams, whitener: Tensor | None) -> Batch:
        key, device = (params.kernel, params.smoothing), self.features.device
        if key not in self._batches:
            neighbours = torch.from_numpy(neighbours_of(self.places, params.kernel)).to(device)
            smoother = smoother_of(self.places, params.smoothing).to(device) if params.smoothing else None
            self._batches[key] = Batch(self.features, neighbours, self.sizes, smoother)
        return replace(self._batches[key], whitener=whitener)


class TrainingSet:
    """Cases dealt into fixed groups. A group that does not fit in the budget is read each time it is needed."""

    def __init__(self, cases: tuple[Files, ...], seed: int, device: torch.device) -> None:
        self._cases, self._device = cases, device
        on_gpu = device.type == "cuda"
        self._dtype = torch.bfloat16 if on_gpu or torch.cpu._is_avx512_bf16_supported() else torch.float32
        self.statistics = Statistics.of([file for files in cases for file in files])
        sized = cases[:: -(-len(cases) // _SIZED_CASES)]
        mean_cells = np.mean([sum(read_facts(file).cells for file in files) for files in sized])
        per_group = int(np.clip(_BATCH_CELLS // mean_cells, 4, _BATCH_BAGS))
        self.groups = np.array_split(np.random.default_rng(seed).permutation(len(cases)), -(-len(cases) // per_group))
        self._kept: dict[int, Loaded] = {}
        memory = torch.cuda.mem_get_info()[1] if on_gpu else psutil.virtual_memory().total
        self._room = memory * _SHARE_OF_MEMORY / usable_cores()

    def __getitem__(self, group: int) -> Loaded:
        if group in self._kept:
            return self._kept[group]
        cases = [self._cases[index] for index in self.groups[group]]
        loaded = Loaded.read(cases, self.statistics, self._device, self._dtype)
        if loaded.features.nbytes <= self._room:
            self._room -= loaded.features.nbytes
            self._kept[group] = loaded
        return loaded


# Ray reuses its actors, so each loads the features of a cell size once for all its trials.
training_set = lru_cache(maxsize=2)(TrainingSet)
