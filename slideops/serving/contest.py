"""A challenger and the champion, on the held-out patients that neither trained on."""

import numpy as np
from mlflow.entities.model_registry import ModelVersion

from ..cohort.dataset import Dataset
from ..cohort.splits import EXTERNAL, TEST
from ..errors import SlideopsError
from ..models.artifacts import FIXED_OUT_OF_FOLD, read_outcomes
from ..models.metrics import Outcomes
from ..services.registry import Registry
from .assessment import Assessment
from .evaluation import evaluate, unseen_cases
from .gate import FEW_PATIENTS, Verdict, beats_champion, beats_chance
from .loading import StoredModel
from .seen import TrainingPatients


class Contest:
    def __init__(self, registry: Registry, version: ModelVersion, champion: int | None, dataset: Dataset) -> None:
        self._registry, self._version, self._features = registry, version, registry.study.features
        self._challenger = challenger = StoredModel.registered(registry, version)
        self._champion = StoredModel.registered(registry, registry.version(str(champion))) if champion else None
        self._classes = list(dict.fromkeys([*challenger.classes, *sorted(entry.label for entry in dataset.entries)]))
        trained = [TrainingPatients(model, registry.study) for model in (challenger, self._champion) if model]
        by_patient = registry.study.settings.by_patient
        self._held_out = unseen_cases(dataset.entries, TEST, trained, by_patient)
        self._external = unseen_cases(dataset.entries, EXTERNAL, trained[:1], by_patient)

    def assess(self, uses: int) -> Assessment:
        cases = self._held_out + self._external
        outcomes = evaluate(self._challenger, cases, self._classes, self._features)
        sites = np.array([case[0].site for case in cases], str)
        return Assessment(outcomes, np.arange(len(cases)) < len(self._held_out), sites, uses)

    def judge(self, held_out: Outcomes) -> Verdict:
        """`held_out` are the challenger's answers."""
        if self._champion is None:
            return self._against_chance(held_out)
        # A champion that does not know the classes is easy to beat, so chance is the bar as well.
        other_classes = set(self._champion.classes) != set(self._challenger.classes)
        if other_classes and not (verdict := self._against_chance(held_out)).promote:
            return verdict
        return self._against(self._champion, held_out)

    def _against(self, champion: StoredModel, held_out: Outcomes) -> Verdict:
        try:
            incumbent = evaluate(champion, self._held_out, self._classes, self._features)
        except SlideopsError as error:
            return Verdict(False, f"it cannot be compared with the champion. {error}")
        # What the champion could not read says nothing for the challenger.
        read = (incumbent.probabilities.sum(axis=1) > 0) | (not set(champion.classes) & set(self._classes))
        return beats_champion(held_out[read], incumbent[read], self._registry.study.settings.sensitivity_margin)

    def _against_chance(self, held_out: Outcomes) -> Verdict:
        """On predictions that no selection has seen, such as those of the configuration fixed before the search."""
        count = len(set(held_out.patients))
        if count >= FEW_PATIENTS and len(set(held_out.labels)) > 1:
            return beats_chance(held_out, f"{count} held-out patients")
        fixed = read_outcomes(self._registry.artifact(self._version, FIXED_OUT_OF_FOLD), self._classes)
        return beats_chance(held_out + fixed, f"{count} held-out and {len(set(fixed.patients))} out-of-fold patients")
