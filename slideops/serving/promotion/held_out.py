"""A challenger and the champion are evaluated on the patients that neither trained on, each by its own code."""

import json
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import numpy as np
from mlflow.entities import Metric
from mlflow.entities.model_registry import ModelVersion
from numpy.typing import NDArray

from ...cohort.dataset import Dataset, Entry, cases_of
from ...cohort.lab import SLIDES_AT_ONCE, Lab
from ...cohort.splits import EXTERNAL, TEST
from ...cohort.study import Study
from ...errors import SlideopsError
from ...evaluation.metrics import Predictions, Verdict
from ...models.artifacts import FIXED_OUT_OF_FOLD, read_predictions
from ...models.targets.target import Target
from ...services.registry import Registry
from ...slides.slide import Slide
from ...utils.files import in_use
from ...utils.logging import quiet
from ..records import Record, predictions_in
from ..registered_model import RegisteredModel, Request
from ..training_patients import TrainingPatients

FEW_PATIENTS = 30  # below this, out-of-fold predictions join the held-out ones against chance


@dataclass(frozen=True)
class HeldOutResults:
    target: Target
    predictions: Predictions
    is_held_out: NDArray[np.bool_]  # the rest are external
    sites: NDArray[np.str_]
    uses: int  # how many decisions the held-out patients have served, this one included

    @property
    def held_out(self) -> Predictions:
        return self.predictions[self.is_held_out]

    @property
    def external(self) -> Predictions:
        return self.predictions[~self.is_held_out]

    def record(self, registry: Registry, version: ModelVersion) -> None:
        parts = {"test": self.target.metrics(self.held_out) | {"decisions_served": self.uses}}
        if not self.is_held_out.all():
            parts["external"] = self.target.metrics(self.external)
        now = int(time.time() * 1000)
        for part, values in parts.items():
            registry.client.set_model_version_tag(registry.name, version.version, part, json.dumps(values))
            metrics = [Metric(f"{part}_{k}", v, now, self.uses) for k, v in values.items() if isinstance(v, float)]
            registry.client.log_batch(str(version.run_id), metrics)


class HeldOutEvaluation:
    def __init__(
        self, study: Study, registry: Registry, version: ModelVersion, champion: int | None, dataset: Dataset
    ) -> None:
        self._study = study
        self._registry = registry
        self._version = version
        self._challenger = RegisteredModel.registered(registry, version)
        self._champion = RegisteredModel.registered(registry, registry.version(str(champion))) if champion else None
        self._target = self._challenger.target.widened([entry.label for entry in dataset.entries])
        trained = [TrainingPatients(model, study) for model in (self._challenger, self._champion) if model]
        self._held_out = self._unseen([entry for entry in dataset.entries if entry.split == TEST], trained)
        self._external = self._unseen([entry for entry in dataset.entries if entry.split == EXTERNAL], trained[:1])

    def assess(self, uses: int) -> HeldOutResults:
        cases = self._held_out + self._external
        predictions = self._predictions(self._records(self._challenger, cases), cases)
        sites = np.array([case[0].site for case in cases], str)
        return HeldOutResults(self._target, predictions, np.arange(len(cases)) < len(self._held_out), sites, uses)

    def judge(self, held_out: Predictions) -> Verdict:
        """`held_out` are the challenger's answers."""
        if self._champion is None:
            return self._against_chance(held_out)
        # A champion that does not know the classes is easy to beat, so chance is the bar as well.
        other_classes = set(self._champion.target.classes) != set(self._challenger.target.classes)
        if other_classes and not (verdict := self._against_chance(held_out)).promote:
            return verdict
        try:
            records = self._records(self._champion, self._held_out)
        except SlideopsError as error:
            return Verdict(False, f"it cannot be compared with the champion. {error}")
        # What the champion could not read says nothing for the challenger.
        read = np.array([record.scored for record in records], bool)
        incumbent = self._predictions(records, self._held_out)
        return self._target.beats_champion(held_out[read], incumbent[read], self._study.settings.sensitivity_margin)

    def _against_chance(self, held_out: Predictions) -> Verdict:
        """It is judged on predictions that no selection has seen, such as those of the configuration that was fixed."""
        count = len(set(held_out.patients))
        if count >= FEW_PATIENTS and len(set(held_out.labels)) > 1:
            return self._target.beats_chance(held_out, f"{count} held-out patients")
        fixed = read_predictions(self._registry.artifact(self._version, FIXED_OUT_OF_FOLD), self._target)
        source = f"{count} held-out and {len(set(fixed.patients))} out-of-fold patients"
        return self._target.beats_chance(held_out + fixed, source)

    def _unseen(self, entries: Sequence[Entry], trained: Sequence[TrainingPatients]) -> list[list[Entry]]:
        """A patient is dropped whole if any model trained on them, or on one of their slides under another id."""
        slides = [(entry.slide.digest, entry.patient) for entry in entries]
        seen = {entry.patient for patients in trained for entry in compress(entries, patients.among(slides))}
        unseen = (entry for entry in entries if entry.patient not in seen)
        return list(cases_of(unseen, self._study.settings.by_patient).values())

    def _records(self, model: RegisteredModel, cases: Sequence[Sequence[Entry]]) -> list[Record]:
        """In place, a slide that cannot be trusted to be the versioned one is scored by its stored features alone."""
        lab = Lab(self._study)
        store = self._study.features

        def scored(requests: Sequence[Request], downloaded: bool = False) -> list[Record]:
            def trusted(slide: Slide) -> Slide:
                unread = (self._study.bucket and not downloaded) or lab.loss_of(slide)
                return replace(slide, path=store / "absent" / slide.path.name) if unread else slide

            safe = [replace(own, slides=list(map(trusted, own.slides)), store=store) for own in requests]
            return [replace(record, heat=None) for record in model.score(safe)]

        requests = list(map(Request.of, cases))
        with quiet(), in_use(store):
            records = scored(requests)
            waiting = [index for index, own in enumerate(records) if self._study.bucket and own.status != "ok"]
            waiting = [index for index in waiting if not records[index].scored or len(cases[index]) > 1]
            for start in range(0, len(waiting), SLIDES_AT_ONCE):
                chunk = waiting[start : start + SLIDES_AT_ONCE]
                with tempfile.TemporaryDirectory() as folder:
                    local = [
                        replace(requests[i], slides=lab.downloaded(requests[i].slides, Path(folder))) for i in chunk
                    ]
                    for index, record in zip(chunk, scored(local, downloaded=True), strict=True):
                        records[index] = record
        return [replace(record, label=case[0].label) for record, case in zip(records, cases, strict=True)]

    def _predictions(self, records: Sequence[Record], cases: Sequence[Sequence[Entry]]) -> Predictions:
        return predictions_in(records, self._target, [case[0].patient for case in cases])
