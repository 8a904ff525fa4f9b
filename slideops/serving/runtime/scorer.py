"""The scorer is a model at work. A registered model runs its own copy of it, and of all that it imports.

Later releases call `score` and `close` on that copy, so `score` takes and gives plain data, which only ever gains keys.
"""

import tempfile
import threading
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import numpy as np
from numpy.typing import NDArray

from ...errors import NoTissueError, SlideError
from ...features.source import FeatureSource, open_source
from ...features.store import Embedded
from ...models.method import Case, Heat
from ...models.model import Model
from ...models.targets.target import Shown
from ...slides.slide import Slide

NOT_A_NUMBER = "the model's score for it is not a number"


class PlainCase(TypedDict):
    slides: list[dict[str, Any]]  # each has fields of Slide
    site: NotRequired[str]


class PlainHeat(TypedDict):
    coords: NDArray[np.int64]  # x, y of each square at level 0
    side: int
    values: NDArray[np.float32]  # not negative, and on any scale
    heads: NDArray[np.float32] | None  # square, head
    outputs: NotRequired[NDArray[np.float32]]  # square, output: the same as `values`, for each class in order
    strength: NotRequired[float]  # the support for what it shows, from 0 to 1


class PlainSlide(TypedDict):
    digest: str
    facts: dict[str, Any]  # the fields of SlideInfo
    heat: PlainHeat


class Answer(TypedDict):
    status: str  # ok, review, no_tissue or error; the last two come with nothing but a message
    message: str
    prediction: NotRequired[str]
    probabilities: NotRequired[dict[str, float]]
    confidence: NotRequired[float]
    unfamiliar: NotRequired[bool]
    distance: NotRequired[float]
    slides: NotRequired[list[PlainSlide]]


class Scorer:
    def __init__(self, folder: Path) -> None:
        self.model = Model.load(folder)
        self._source: FeatureSource | None = None  # kept between calls, so that a served model answers quickly
        self._lock = threading.RLock()

    def score(self, cases: Sequence[PlainCase], features: Path | None = None) -> Iterator[Answer]:
        """`features` is a store to use."""
        slides = [Slide(**fields) for case in cases for fields in case["slides"]]
        with self._lock, tempfile.TemporaryDirectory() as scratch:
            self._source = self._source or open_source(self.model.store)
            embedded = self._source.bags(slides, features or Path(scratch), self.model.cell_sizes)
            try:
                for case in cases:
                    yield self._judge(list(islice(embedded, len(case["slides"]))), case.get("site", ""))
                next(embedded, None)  # the pipeline reports as it ends
            except BaseException:
                embedded.close()
                self.close()
                raise

    def close(self) -> None:
        if self._source:
            self._source.close()
        self._source = None

    def _judge(self, slides: list[Embedded], site: str) -> Answer:
        usable = tuple(slide for slide in slides if not slide.error)
        try:
            if not usable:
                raise slides[0].error or SlideError()
            prediction = self.model.predict(Case("", usable, site=site))
            if not np.isfinite(prediction.scores).all():
                raise SlideError(NOT_A_NUMBER)
        except SlideError as error:
            return {"status": "no_tissue" if isinstance(error, NoTissueError) else "error", "message": str(error)}
        shown = self.model.manifest.target.shown(prediction.scores)
        distances, unlike = zip(*map(self.model.ood.judge, usable), strict=True)
        reasons = list(dict.fromkeys(reason for own in unlike for reason in own))
        doubts = [f"unlike the training slides: {'; '.join(reasons)}" if reasons else "", shown.doubt]
        doubts += dict.fromkeys(slide.info.pen_doubt for slide in usable)
        if any(slide.error and not isinstance(slide.error, NoTissueError) for slide in slides):
            doubts.append("some of its slides could not be read")
        return {
            "status": "review" if any(doubts) else "ok",
            "message": "; ".join(filter(None, [*doubts, shown.note])),
            "prediction": shown.prediction,
            "probabilities": shown.probabilities,
            "confidence": shown.confidence,
            "unfamiliar": bool(reasons),
            "distance": max(distances),
            "slides": [_plain(slide, heat, shown) for slide, heat in zip(usable, prediction.heats, strict=True)],
        }


def _plain(slide: Embedded, heat: Heat, shown: Shown) -> PlainSlide:
    values = heat.values[:, shown.heat_output]
    own = PlainHeat(coords=heat.coords, side=heat.side, values=values, heads=heat.heads, strength=shown.heat_strength)
    own["outputs"] = heat.values[:, list(shown.outputs)]
    return {"digest": slide.slide.digest, "facts": asdict(slide.info), "heat": own}
