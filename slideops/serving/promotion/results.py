"""A version's results are its stored predictions on each side of the split, and what is measured from them."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from mlflow.entities.model_registry import ModelVersion
from numpy.typing import NDArray

from ...cohort.tables.columns import TableSource
from ...cohort.tables.values import EXTERNAL, TEST, TRAIN
from ...evaluation.intervals import Interval
from ...evaluation.metrics import Predictions, defined
from ...models.artifacts import HELD_OUT, OUT_OF_FOLD, PLAN, REFOLDED, classes_in, predictions_of, read_table
from ...models.targets.target import Target, stored_target
from ...services.registry import SITES, Registry

SPLIT_NAMES = {TEST: "Held out", EXTERNAL: "External", TRAIN: "Out of fold"}


@dataclass(frozen=True)
class Measured:
    cases: int
    patients: int
    counts: dict[str, int]  # by class, or whatever else the target counts
    metrics: dict[str, float | None]
    intervals: dict[str, Interval]
    details: dict[str, Any]
    caveat: str
    sites: dict[str, Measured]  # empty where no case names its site

    @classmethod
    def of(cls, target: Target, predictions: Predictions, sites: NDArray[np.str_] | None = None) -> Measured:
        patients = len(set(predictions.patients))
        named = np.unique(sites).tolist() if sites is not None and any(sites) else []
        return cls(
            cases=len(predictions.labels),
            patients=patients,
            counts=target.counts(predictions.labels),
            metrics=defined(target.measure(predictions)),
            intervals=target.intervals(predictions) if patients > 1 else {},
            details={} if sites is None else target.details(predictions),
            caveat=target.caveat(predictions),
            sites={name: cls.of(target, predictions[np.asarray(sites == name)]) for name in named},
        )


@dataclass(frozen=True)
class Results:
    version: ModelVersion
    plan: dict[str, Any]
    target: Target  # it knows every label here, though the model may not
    tables: dict[str, pd.DataFrame]  # by side of the split; none is empty
    refolded: pd.DataFrame | None  # the training side, under the kind of folds that the study does not use

    @classmethod
    def of(cls, registry: Registry, version: ModelVersion, held_out: str = "") -> Results:
        """`held_out` takes the place of the stored table of that name."""
        plan = json.loads(registry.artifact(version, PLAN).read_bytes())
        training = read_table(registry.artifact(version, OUT_OF_FOLD))
        present = registry.artifacts(version)
        if not held_out and HELD_OUT in present:
            held_out = registry.current_artifact(version, HELD_OUT).read_text(encoding="utf-8")
        unseen = pd.DataFrame(**json.loads(held_out or '{"columns": ["split"]}'))
        tables = {side: unseen[unseen.split == side] for side in (TEST, EXTERNAL)}
        # Classes may have been renamed, or added, between training and the gate.
        trained = stored_target(plan)
        later = classes_in(unseen)
        names = dict(zip(trained.classes, later, strict=False))
        tables[TRAIN] = _renamed(training, names).assign(split=TRAIN, dataset_version=plan["dataset_version"])
        refolded = _renamed(read_table(registry.artifact(version, REFOLDED)), names) if REFOLDED in present else None
        filled = {side: own for side, own in tables.items() if len(own)}
        return cls(version, plan, trained.renamed(names).widened(later), filled, refolded)

    @cached_property
    def predictions(self) -> dict[str, Predictions]:
        return {side: predictions_of(table, self.target) for side, table in self.tables.items()}

    @cached_property
    def measured(self) -> dict[str, Measured]:
        sites = {side: table.site.to_numpy(str) for side, table in self.tables.items()}
        return {side: Measured.of(self.target, own, sites[side]) for side, own in self.predictions.items()}

    @property
    def folds_by(self) -> str:
        return str(self.plan.get("folds_by", "patient"))

    @property
    def refolded_by(self) -> str:
        return "patient" if self.folds_by == "site" else "site"

    @cached_property
    def measured_refolded(self) -> Measured | None:
        if self.refolded is None:
            return None
        return Measured.of(self.target, predictions_of(self.refolded, self.target), self.refolded.site.to_numpy(str))

    @property
    def measured_by_site(self) -> Measured | None:
        """These are under the folds that keep each site whole, if there are any."""
        return self.measured[TRAIN] if self.folds_by == "site" else self.measured_refolded

    def assume_patients(self, source: TableSource) -> bool:
        """Tell whether each slide stands for a patient only because nobody has said whose it is."""
        alone = all(table.patient_id.is_unique for table in self.tables.values())
        return alone and not (source.files or source.one_slide_per_patient)

    @property
    def site_findings(self) -> list[str]:
        return list(json.loads(self.version.tags.get(SITES, "{}")).get("findings", ()))


def _renamed(table: pd.DataFrame, names: dict[str, str]) -> pd.DataFrame:
    columns = {f"p_{old}": f"p_{new}" for old, new in names.items()}
    return table.rename(columns=columns).replace({"label": names, "prediction": names})
