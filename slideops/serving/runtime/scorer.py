"""A model at work. A registered model runs its own copy of this, and of all that it imports.

Later releases call `score` and `close` on that copy, so `score` takes and gives plain data, which only ever gains keys.
"""

import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import NoTissueError, SlideError
from ...features.pipeline import Pipeline
from ...features.store import Embedded, Store
from ...models.method import Case
from ...models.model import Model
from ...slides.slide import Slide

Plain = dict[str, Any]


class Scorer:
    def __init__(self, folder: Path) -> None:
        self.model = Model.load(folder)
        self._open = ExitStack()
        self._pipeline: Pipeline | None = None  # kept between calls, so that a served model answers quickly
        self._lock = threading.RLock()

    def score(self, cases: Sequence[Mapping[str, Any]], features: Path | None = None) -> Iterator[Plain]:
        """Each case has `slides`, with the fields of Slide, and may have a `site`. `features` is a store to use."""
        slides = [Slide(**fields) for case in cases for fields in case["slides"]]
        with self._lock, tempfile.TemporaryDirectory() as scratch:
            store = Store(features or Path(scratch), self.model.manifest.features, self.model.weights)
            self._pipeline = self._pipeline or self._open.enter_context(Pipeline(store))
            embedded = self._pipeline.run(slides, store.folder, self.model.cell_sizes)
            try:
                for case in cases:
                    yield self._judge(list(islice(embedded, len(case["slides"]))), case.get("site", ""))
                next(embedded, None)  # the pipeline reports as it ends
            except BaseException:
                embedded.close()
                self.close()
                raise

    def close(self) -> None:
        self._pipeline = None
        self._open.close()

    def _judge(self, slides: list[Embedded], site: str) -> Plain:
        manifest, usable = self.model.manifest, tuple(slide for slide in slides if not slide.error)
        try:
            if not usable:
                raise slides[0].error or SlideError()
            prediction = self.model.predict(Case("", usable, site=site))
            if not np.isfinite(prediction.scores).all():
                raise SlideError("the model's score for it is not a number")
        except SlideError as error:
            return {"status": "no_tissue" if isinstance(error, NoTissueError) else "error", "message": str(error)}
        support = manifest.calibration.support(prediction.scores)
        call, runner_up = (-support).argsort(kind="stable")[:2]
        distances, unlike = zip(*map(self.model.ood.judge, usable), strict=True)
        reasons = list(dict.fromkeys(reason for own in unlike for reason in own))
        doubts = [f"unlike the training slides: {'; '.join(reasons)}"] if reasons else []
        if support[call] < manifest.review_below:
            doubts.append(f"uncertain between {manifest.classes[call]} and {manifest.classes[runner_up]}")
        if any(slide.error and not isinstance(slide.error, NoTissueError) for slide in slides):
            doubts.append("some of its slides could not be read")
        probabilities = manifest.calibration.probabilities(prediction.scores)
        notes = []
        if (likeliest := probabilities.argmax()) != call:
            why = "the target sensitivity" if any(manifest.calibration.offsets) else "weighing the classes equally"
            notes.append(f"{manifest.classes[likeliest]} is the likelier class in this cohort; the call comes of {why}")
        # On a scale of severity, even a healthy slide shows what speaks for its likeliest disease.
        shown = 1 + support[1:].argmax() if manifest.ordered else call
        return {
            "status": "review" if doubts else "ok",
            "message": "; ".join(doubts + notes),
            "prediction": manifest.classes[call],
            "probabilities": dict(zip(manifest.classes, probabilities.tolist(), strict=True)),
            "support": dict(zip(manifest.classes, support.tolist(), strict=True)),
            "unfamiliar": bool(reasons),
            "distance": max(distances),
            "slides": [
                {
                    "digest": s.slide.digest,
                    "facts": asdict(s.info),
                    "heat": vars(heat) | {"values": heat.values[:, shown]},
                }
                for s, heat in zip(usable, prediction.heats, strict=True)
            ],
        }
