"""A version's answers on the held-out and external patients, and their record in the registry."""

import json
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from mlflow.entities import Metric
from mlflow.entities.model_registry import ModelVersion
from numpy.typing import NDArray

from ...cohort.dataset import Dataset, Entry, cases_of
from ...cohort.splits import EXTERNAL, TEST
from ...errors import SlideopsError
from ...evaluation.metrics import HEADLINE, Predictions, headline
from ...evaluation.significance import FEW_PATIENTS, Verdict, beats_champion, beats_chance
from ...models.artifacts import FIXED_OUT_OF_FOLD, read_predictions
from ...services.registry import Registry
from ...utils.logging import quiet
from ..registered_model import RegisteredModel, checked_answer, plain_case
from ..training_patients import TrainingPatients

LabelledCase = Sequence[Entry]


@dataclass(frozen=True)
class HeldOutResults:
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
        parts = {"test": headline(self.held_out) | {"decisions_served": self.uses}}
        if not self.is_held_out.all():
            parts["external"] = headline(self.external)
        now = int(time.time() * 1000)
        for part, values in parts.items():
            registry.client.set_model_version_tag(registry.name, version.version, part, json.dumps(values))
            metrics = [Metric(f"{part}_{n}", v, now, self.uses) for n in HEADLINE if isinstance(v := values[n], float)]
            registry.client.log_batch(str(version.run_id), metrics)


def unseen_cases(
    entries: Iterable[Entry], split: str, trained: Sequence[TrainingPatients], by_patient: bool
) -> list[LabelledCase]:
    """A patient is dropped whole if any model trained on them, or on one of their slides under another id."""
    own = [entry for entry in entries if entry.split == split]
    slides = [(entry.slide.digest, entry.patient) for entry in own]
    seen = {entry.patient for patients in trained for entry in compress(own, patients.among(slides))}
    return list(cases_of((entry for entry in own if entry.patient not in seen), by_patient).values())


def evaluate(
    model: RegisteredModel, cases: Sequence[LabelledCase], classes: Sequence[str], features: Path
) -> Predictions:
    with model.loaded() as scorer, quiet():
        plain = [plain_case([entry.slide for entry in case], case[0].site) for case in cases]
        answers = [{k: v for k, v in answer.items() if k != "slides"} for answer in scorer.score(plain, features)]
    answers = list(map(checked_answer, answers))
    return predictions_from(answers, [c[0].label for c in cases], [c[0].patient for c in cases], classes)


def predictions_from(
    answers: Sequence[Mapping[str, Any]], labels: Sequence[str], patients: Sequence[str], classes: Sequence[str]
) -> Predictions:
    """Classes are matched by name. No answer, or a class that is not among these, is simply wrong."""
    index = {name: place for place, name in enumerate(classes)}
    probabilities = [[(answer.get("probabilities") or {}).get(name, 0) for name in classes] for answer in answers]
    return Predictions(
        classes,
        np.array([index[label] for label in labels], np.int64),
        np.array([index.get(answer.get("prediction", ""), len(classes)) for answer in answers], np.int64),
        np.array(probabilities, float).reshape(len(answers), len(classes)),
        np.array(patients, str),
    )


class HeldOutEvaluation:
    def __init__(self, registry: Registry, version: ModelVersion, champion: int | None, dataset: Dataset) -> None:
        self._registry, self._version, self._features = registry, version, registry.study.features
        self._challenger = challenger = RegisteredModel.registered(registry, version)
        self._champion = RegisteredModel.registered(registry, registry.version(str(champion))) if champion else None
        self._classes = list(dict.fromkeys([*challenger.classes, *sorted(entry.label for entry in dataset.entries)]))
        trained = [TrainingPatients(model, registry.study) for model in (challenger, self._champion) if model]
        by_patient = registry.study.settings.by_patient
        self._held_out = unseen_cases(dataset.entries, TEST, trained, by_patient)
        self._external = unseen_cases(dataset.entries, EXTERNAL, trained[:1], by_patient)

    def assess(self, uses: int) -> HeldOutResults:
        cases = self._held_out + self._external
        predictions = evaluate(self._challenger, cases, self._classes, self._features)
        sites = np.array([case[0].site for case in cases], str)
        return HeldOutResults(predictions, np.arange(len(cases)) < len(self._held_out), sites, uses)

    def judge(self, held_out: Predictions) -> Verdict:
        """`held_out` are the challenger's answers."""
        if self._champion is None:
            return self._against_chance(held_out)
        # A champion that does not know the classes is easy to beat, so chance is the bar as well.
        other_classes = set(self._champion.classes) != set(self._challenger.classes)
        if other_classes and not (verdict := self._against_chance(held_out)).promote:
            return verdict
        return self._against(self._champion, held_out)

    def _against(self, champion: RegisteredModel, held_out: Predictions) -> Verdict:
        try:
            incumbent = evaluate(champion, self._held_out, self._classes, self._features)
        except SlideopsError as error:
            return Verdict(False, f"it cannot be compared with the champion. {error}")
        # What the champion could not read says nothing for the challenger.
        read = (incumbent.probabilities.sum(axis=1) > 0) | (not set(champion.classes) & set(self._classes))
        return beats_champion(held_out[read], incumbent[read], self._registry.study.settings.sensitivity_margin)

    def _against_chance(self, held_out: Predictions) -> Verdict:
        """On predictions that no selection has seen, such as those of the configuration fixed before the search."""
        count = len(set(held_out.patients))
        if count >= FEW_PATIENTS and len(set(held_out.labels)) > 1:
            return beats_chance(held_out, f"{count} held-out patients")
        fixed = read_predictions(self._registry.artifact(self._version, FIXED_OUT_OF_FOLD), self._classes)
        return beats_chance(held_out + fixed, f"{count} held-out and {len(set(fixed.patients))} out-of-fold patients")
