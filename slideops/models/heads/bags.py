"""Stored features become batches of tensors, which are kept on the device as far as a budget allows."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...features.encoders.device import has_bf16
from ...features.reading import read_bag, read_info
from ...utils.parallel import usable_cores, usable_memory
from .bag_batch import BagBatch, neighbours_of, smoother_of
from .params import HeadParams
from .standardisation import Standardisation

Files = tuple[Path, ...]  # the feature files of one case

_SIZED_CASES = 16  # enough to choose how many go in a group
_BATCH_BAGS, _BATCH_CELLS = 32, 20_000
_SHARE_OF_MEMORY = 0.25  # for all the trials on a machine together


@dataclass(frozen=True)
class Loaded:
    """These are the standardised cells of some cases, end to end."""

    features: Tensor
    places: NDArray[np.int64]  # row, column, with the slides laid out far apart
    sizes: list[int]
    weights: Tensor
    _batches: dict[tuple[int, float], BagBatch] = field(default_factory=dict)

    @classmethod
    def read(
        cls, cases: Sequence[Files], standardisation: Standardisation, device: torch.device, dtype: torch.dtype
    ) -> Loaded:
        bags = [[read_bag(file) for file in files] for files in cases]
        sizes = [sum(len(bag.places) for bag in own) for own in bags]
        centre, unit = standardisation.common
        scale, shift = (1 / unit).to(device), (-centre / unit).to(device)
        features = torch.empty(sum(sizes), len(scale), device=device, dtype=dtype)
        places = []
        start = 0
        next_row = 0
        for bag in (bag for own in bags for bag in own):
            for chunk in torch.from_numpy(bag.features).to(device).split(len(bag.places) if features.is_cuda else 256):
                torch.addcmul(shift, chunk, scale, out=features[start : start + len(chunk)])  # within the cache
                start += len(chunk)
            places.append(bag.places + np.array([next_row, 0]))
            next_row = int(places[-1][:, 0].max()) + 100
        weights = torch.from_numpy(np.concatenate([bag.weights for own in bags for bag in own])).to(device)
        return cls(features, np.concatenate(places), sizes, weights)

    def batch(self, params: HeadParams) -> BagBatch:
        key = (params.kernel, params.smoothing)
        device = self.features.device
        if key not in self._batches:
            neighbours = torch.from_numpy(neighbours_of(self.places, params.kernel)).to(device)
            smoother = smoother_of(self.places, params.smoothing).to(device) if params.smoothing else None
            self._batches[key] = BagBatch(self.features, neighbours, self.sizes, smoother, weights=self.weights)
        return self._batches[key]


class TrainingSet:
    """The cases are dealt into fixed groups. A group that does not fit in the budget is read each time it is needed."""

    def __init__(
        self, cases: tuple[Files, ...], folds: tuple[int, ...], members: int, seed: int, device: torch.device
    ) -> None:
        self._cases = cases
        self._device = device
        self._dtype = torch.bfloat16 if has_bf16(device) else torch.float32
        by_fold: dict[int, list[Path]] = defaultdict(list)
        for files, fold in zip(cases, folds, strict=True):
            by_fold[fold] += files
        self.standardisation = Standardisation.of([by_fold[fold] for fold in sorted(by_fold)], members)
        sized = cases[:: math.ceil(len(cases) / _SIZED_CASES)]
        mean_cells = np.mean([sum(read_info(file).cells for file in files) for files in sized])
        per_group = int(np.clip(_BATCH_CELLS // mean_cells, 4, _BATCH_BAGS))
        self.groups = np.array_split(
            np.random.default_rng(seed).permutation(len(cases)), math.ceil(len(cases) / per_group)
        )
        self._kept: dict[int, Loaded] = {}
        self._means: dict[tuple[int, float], BagBatch] = {}
        memory = torch.cuda.mem_get_info()[1] if device.type == "cuda" else usable_memory()
        self._room = memory * _SHARE_OF_MEMORY / usable_cores()

    def batch(self, group: int, params: HeadParams) -> BagBatch:
        """A head that sees only each bag's mean is given that, which is found once and is small enough to keep."""
        if not params.sees_only_means:
            return self._loaded(group).batch(params)
        key = (group, params.smoothing)
        if key not in self._means:
            self._means[key] = self._loaded(group).batch(params).means()
        return self._means[key]

    def _loaded(self, group: int) -> Loaded:
        if group in self._kept:
            return self._kept[group]
        cases = [self._cases[index] for index in self.groups[group]]
        loaded = Loaded.read(cases, self.standardisation, self._device, self._dtype)
        if loaded.features.nbytes <= self._room:
            self._room -= loaded.features.nbytes
            self._kept[group] = loaded
        return loaded


# Ray reuses its actors, so each loads the features of a cell size once for all its trials.
training_set = lru_cache(maxsize=3)(TrainingSet)
