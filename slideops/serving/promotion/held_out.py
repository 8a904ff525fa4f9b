"""A challenger and the champion are evaluated, each by its own code, and never by a fit that saw the patient."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from mlflow.entities import Metric
from mlflow.entities.model_registry import ModelVersion
from numpy.typing import NDArray

from ...cohort.dataset import Dataset, Entry, cases_of
from ...cohort.study import Study
from ...cohort.tables.values import EXTERNAL, TEST, TRAIN
from ...cohort.versioning.versions import secret_of
from ...errors import SlideopsError
from ...evaluation.metrics import Predictions, Verdict
from ...evaluation.significance import Paired
from ...models.artifacts import FIXED_OUT_OF_FOLD, HELD_OUT, predictions_of, predictions_table, read_table
from ...models.method import Case as Named
from ...models.model import Marker
from ...models.targets.target import Target
from ...services.registry import Registry
from ..records import Record, predictions_in
from .candidate import Candidate
from .own_slides import score_cases

Case = tuple[Entry, ...]

FEW_PATIENTS = 30  # below this, out-of-fold predictions join the held-out ones against chance


@dataclass(frozen=True)
class HeldOutResults:
    target: Target
    predictions: Predictions
    is_held_out: NDArray[np.bool_]  # the rest are external
    table: str  # the same, as it is stored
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
        registry.client.log_text(str(version.run_id), self.table, HELD_OUT)
        now = int(time.time() * 1000)
        for part, values in parts.items():
            registry.client.set_model_version_tag(registry.name, version.version, part, json.dumps(values))
            metrics = [Metric(f"{part}_{k}", v, now, self.uses) for k, v in values.items() if isinstance(v, float)]
            if registry.is_active(str(version.run_id)):
                registry.client.log_batch(str(version.run_id), metrics)


class HeldOutEvaluation:
    def __init__(
        self, study: Study, registry: Registry, challenger: Candidate, champion: Candidate | None, dataset: Dataset
    ) -> None:
        self._study = study
        self._registry = registry
        self._challenger = challenger
        self._champion = champion
        self._target = challenger.target.widened([entry.label for entry in dataset.entries])
        self._version = dataset.version
        self._names = {tuple(own): name for name, own in cases_of(dataset.entries, study.settings.by_patient).items()}
        self._cases = list(self._names)
        self._answers: dict[tuple[int, Case], Record] = {}
        seen = challenger.patients | (champion.patients if champion else set())
        self._held_out = [case for case in self._cases if case[0].split == TEST and case[0].patient not in seen]

    def assess(self, uses: int) -> HeldOutResults:
        external = [
            own for own in self._cases if own[0].split == EXTERNAL and own[0].patient not in self._challenger.patients
        ]
        cases = self._held_out + external
        predictions = self._predictions(self._challenger, cases)
        table = predictions_table(
            self._target,
            predictions,
            [Named(self._names[case], (), site=case[0].site) for case in cases],
            Marker(secret_of(self._study, self._version)),
            split=[case[0].split for case in cases],
            dataset_version=self._version,
        )
        return HeldOutResults(self._target, predictions, np.arange(len(cases)) < len(self._held_out), table, uses)

    def judge(self, held_out: Predictions) -> Verdict:
        """`held_out` are the challenger's answers."""
        champion = self._champion
        if champion is None:
            return self._against_chance(held_out)
        if self._challenger.why_outdated and not champion.why_outdated:
            return Verdict(False, f"it {self._challenger.why_outdated}")
        outdated = "" if self._challenger.why_outdated else champion.why_outdated
        # A champion that is outdated, or has other classes, is easy to replace. So chance is the bar as well.
        other_classes = set(champion.target.classes) != set(self._challenger.target.classes)
        verdict = self._against_chance(held_out) if outdated or other_classes else Verdict(True, "")
        if verdict.promote and not (champion.forgotten and outdated):
            verdict = self._against_champion(champion, bool(outdated))
        if not outdated:
            return verdict
        link = (
            "and this one can take its place:" if verdict.promote else "but this one is not fit to take its place, as"
        )
        return replace(verdict, reason=f"version {champion.number} {outdated}, {link} {verdict.reason}")

    def _against_champion(self, champion: Candidate, outdated: bool) -> Verdict:
        both = (self._challenger, champion)
        training = [
            own
            for own in self._cases
            if own[0].split == TRAIN and all(c.told_apart and c.can_answer(own) for c in both)
        ]
        cases = self._held_out + training
        try:
            theirs = self._predictions(champion, cases)
        except SlideopsError as error:
            return Verdict(False, f"it cannot be compared with the champion. {error}".removesuffix("."))
        ours = self._predictions(self._challenger, cases)
        # What the champion could not read says nothing for the challenger.
        read = np.array([self._answers[champion.number, case].scored for case in cases], bool)
        established = np.array(list(map(champion.learnt, cases)), bool)
        overruled = np.array([champion.out_of_fold(case) is not None for case in cases], bool) & ~established
        held_out = np.arange(len(cases)) < len(self._held_out)
        paired = Paired(ours[read], theirs[read], established[read], overruled[read], held_out[read], outdated)
        return self._target.beats_champion(paired, self._study.settings.sensitivity_margin)

    def _against_chance(self, held_out: Predictions) -> Verdict:
        """It is judged on predictions that no selection has seen, such as those of the configuration that was fixed."""
        count = len(set(held_out.patients))
        if self._target.telling_patients(held_out) >= FEW_PATIENTS:
            return self._target.beats_chance(held_out, f"{count} held-out patients")
        table = read_table(self._registry.artifact(self._challenger.version, FIXED_OUT_OF_FOLD))
        fixed = predictions_of(table, self._target.renamed({new: old for old, new in self._challenger.names.items()}))
        source = f"{count} held-out and {len(set(fixed.patients))} out-of-fold patients"
        return self._target.beats_chance(held_out + fixed, source)

    def _predictions(self, candidate: Candidate, cases: Sequence[Case]) -> Predictions:
        """A case that it was trained on gets its out-of-fold answer, and any other is scored."""
        known = {case: candidate.out_of_fold(case) or self._answers.get((candidate.number, case)) for case in cases}
        waiting = [case for case, record in known.items() if record is None]
        if waiting or not self._answers:  # the challenger is loaded even with nothing to score, to show that it can be
            known |= zip(waiting, score_cases(self._study, candidate.model, waiting), strict=True)
        self._answers |= {(candidate.number, case): record for case, record in known.items() if record}
        records = [
            replace(candidate.in_present_names(self._answers[candidate.number, case]), label=case[0].label)
            for case in cases
        ]
        return predictions_in(records, self._target, [case[0].patient for case in cases])
