"""A candidate is a registered version, with what it learnt from set against the study's data as they are now."""

from collections.abc import Sequence
from dataclasses import replace

from mlflow.entities.model_registry import ModelVersion

from ...cohort.dataset import Dataset, Entry, cases_of
from ...cohort.study import Study
from ...models.artifacts import OUT_OF_FOLD, odds_in, read_table
from ...models.recipes import learns_order
from ...models.targets.class_names import renaming
from ...models.targets.target import Target
from ...services.registry import Registry
from ...utils.names import counted
from ..records import Record
from ..registered_model import RegisteredModel
from ..training_patients import TrainingPatients
from .decisions import FORGOTTEN


class Candidate:
    def __init__(self, study: Study, registry: Registry, version: ModelVersion, dataset: Dataset) -> None:
        self.version = version
        self.number = int(version.version)
        self.model = RegisteredModel.registered(registry, version)
        self.forgotten = FORGOTTEN in version.tags
        trained = TrainingPatients(self.model, study)
        entries = dataset.entries
        self.told_apart = trained.known
        seen = trained.among((entry.slide.digest, entry.patient) for entry in entries)
        self.patients = {entry.patient for entry, own in zip(entries, seen, strict=True) if own}

        table = read_table(registry.artifact(version, OUT_OF_FOLD))
        rows = {row["case"]: row for row in table.to_dict("records")}
        cases = cases_of(entries, self.model.manifest["by_patient"])
        own_rows = {tuple(case): rows.get(trained.mark_of_case(name)) for name, case in cases.items()}
        self._rows = {case: row for case, row in own_rows.items() if row and case[0].patient in self.patients}
        labels = [(row["label"], case[0].label) for case, row in self._rows.items()]
        self.names = renaming(labels) if self.model.target.classes else {}
        self.target = self.model.target.renamed(self.names)
        self._relabelled = sum(not self.learnt(case) for case in self._rows)
        self._removed = trained.slides_missing_from(entries, table.patient_id.nunique())

        # The study's settings say nothing of a class that it no longer has.
        classes = self.target.classes
        self._of_another_kind = self.target.kind != study.settings.target
        stands = classes and not self._of_another_kind and {entry.label for entry in entries}.issuperset(classes)
        self.wanted: Target = study.settings.target_for(classes) if stands else self.target

    @property
    def changed_settings(self) -> list[str]:
        """These differ between the model and study.yaml."""
        return [name for name, value in self.wanted.stated.items() if self.model.target.stated[name] != value]

    @property
    def can_be_restated(self) -> bool:
        """The code in a model of format 1 knows nothing of it, and some methods learn the order of the classes."""
        reordered = (self.wanted.classes, self.wanted.ordered) != (self.target.classes, self.target.ordered)
        learnt_the_order = learns_order(self.model.manifest["method"], self.target)
        return self.model.manifest["format_version"] > 1 and not (reordered and learnt_the_order)

    @property
    def why_outdated(self) -> str:
        """It completes "version 3 …", and is empty for a version that rests on nothing which has been overruled."""
        withdrawn = {
            "a patient who has been forgotten": self.forgotten,
            f"{counted(self._relabelled, 'label that has', 'labels that have')} since been changed": self._relabelled,
            f"{counted(self._removed, 'slide')} since removed or rescanned": self._removed > 0,
        }
        if causes := [cause for cause, holds in withdrawn.items() if holds]:
            return f"was trained on {' and '.join(causes)}"
        if self._of_another_kind:
            return "predicts another kind of target than study.yaml now names"
        return "cannot take the settings in study.yaml" if self.changed_settings and not self.can_be_restated else ""

    def learnt(self, case: Sequence[Entry]) -> bool:
        """Tell whether it was trained on this case, under the label that the case has now."""
        row = self._rows.get(tuple(case))
        return bool(row and self.target.still_holds(self.names.get(row["label"], row["label"]), case[0].label))

    def out_of_fold(self, case: Sequence[Entry]) -> Record | None:
        row = self._rows.get(tuple(case))
        return Record("", "ok", prediction=row["prediction"], probabilities=odds_in(row)) if row else None

    def can_answer(self, case: Sequence[Entry]) -> bool:
        """No model is judged on a patient that it trained on, except by the fit that left that patient out."""
        return case[0].patient not in self.patients or tuple(case) in self._rows

    def in_present_names(self, record: Record) -> Record:
        odds = {self.names.get(name, name): chance for name, chance in record.probabilities.items()}
        return replace(record, prediction=self.names.get(record.prediction, record.prediction), probabilities=odds)
