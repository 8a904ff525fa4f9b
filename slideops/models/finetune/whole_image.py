"""These are the whole-image arms of Czyzewski et al. 2021."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.special import softmax

from ...evaluation.metrics import Floats, Integers, Scores
from ...features.store import Embedded
from ...slides.readers.base import Box
from ..method import Case, Heat, Prediction
from ..params import TuningParams
from .crops import TURNS, Whole
from .tissue_grid import TissueGrid
from .trainer import Example, Tuned


class WholeImage(Tuned[TuningParams]):
    def fit(self, cases: Sequence[Case], folds: Integers) -> Iterator[Scores]:
        bags = [list(map(self._image, case.slides)) for case in cases]

        def draw_epoch(rng: np.random.Generator) -> list[Example]:
            turned = ([replace(image, turn=int(rng.integers(TURNS))) for image in bag] for bag in bags)
            return [Example(bag, case.label, fold) for bag, case, fold in zip(turned, cases, folds, strict=True)]

        self.tuner.train(draw_epoch, int(folds.max()) + 1)
        yield np.stack([self._maps(bag, fold).mean((0, 1, 2)) for bag, fold in zip(bags, folds, strict=True)])

    def predict(self, case: Case) -> Prediction:
        images = list(map(self._image, case.slides))
        maps = self._maps(images, None)
        return Prediction(maps.mean((0, 1, 2)), list(map(_heat, case.slides, images, maps, strict=True)))

    def diagnostics(self, cases: Sequence[Case]) -> dict[str, Floats]:
        areas = [np.mean([math.prod(self._image(slide).box[2:]) for slide in case.slides]) for case in cases]
        return {"downscaling": np.array(areas) / self.params.px**2}

    def _image(self, slide: Embedded) -> Whole:
        tissue = TissueGrid.of(slide)
        everything = Box(0, 0, tissue.info.width, tissue.info.height)
        return Whole(slide.slide, tissue.box if self.context.features.region else everything)

    @torch.no_grad()
    def _maps(self, images: Sequence[Whole], fold: int | None) -> Floats:
        """Return class activation maps by image, row, column and class. Their mean is the logits."""
        shared = map(self.tuner.networks.shared, self.tuner.read([image] for image in images))
        members = self.tuner.members(fold)
        maps = [
            [self.tuner.each_alone(member, self.tuner.networks.maps(member, one)[0]) for member in members]
            for one in shared
        ]
        return np.asarray(np.mean(maps, axis=1))


def _heat(slide: Embedded, image: Whole, logits: Floats) -> Heat:
    tissue = TissueGrid.of(slide)
    shape = np.array(logits.shape[1::-1])
    within = (tissue.coords + tissue.side / 2 - image.box[:2]) / image.box[2:]
    columns, rows = np.minimum(within * shape, shape - 1).astype(int).T
    return tissue.heat(softmax(logits, axis=-1)[rows, columns])
