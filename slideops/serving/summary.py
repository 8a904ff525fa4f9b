"""A summary gives a batch's counts, its drift from the training data and, given labels, its accuracy."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..evaluation.intervals import Interval
from ..evaluation.metrics import Metrics, in_words
from ..utils.logging import grouped
from ..utils.names import counted, patient_key
from .records import PREDICTIONS, Record, predictions_in, read_records
from .registered_model import RegisteredModel

if TYPE_CHECKING:
    import pandas as pd

_USUALLY_UNFAMILIAR = 0.15  # of new patients from the training cohort, at most
_DRIFT_P = 0.01


@dataclass(frozen=True)
class Drift:
    drifted: bool
    message: str
    unfamiliar_share: float
    median_distance: float  # 1 is the limit for a single slide
    batch: dict[str, Any]  # the share of each call, and the median colour, sharpness and number of cells
    training: dict[str, Any]  # the same, of the training slides


@dataclass(frozen=True)
class Summary:
    out: Path
    model_version: str
    lineage: dict[str, str]  # study, run_id, dataset_version, recipe, code_version, seed
    classes: list[str]
    statuses: dict[str, int]
    failures: dict[str, str]  # slide → why it has no prediction
    drift: Drift | None  # None if nothing was scored
    metrics: Metrics | None  # None without labels; on the slides, or patients, that the model did not train on
    intervals: dict[str, Interval]  # 95%, by patient
    ordered: bool = True  # the classes go from least to most severe
    synthetic: bool = False  # the model learnt from generated slides
    time: str = field(default_factory=lambda: datetime.now().astimezone().isoformat(timespec="seconds"))

    @property
    def table(self) -> pd.DataFrame:
        """It holds the rows of predictions.csv, with ids and labels as text."""
        table = read_records(self.out / PREDICTIONS)
        return table if self.classes else table.assign(prediction=table.prediction.replace("", "nan").astype(float))

    def lines(self) -> list[str]:
        counts = ", ".join(f"{count} {status}" for status, count in self.statuses.items())
        lines = grouped(self.failures.items())
        lines.append(
            f"{counted(sum(self.statuses.values()), 'slide')}, with model version {self.model_version}: {counts}."
        )
        lines += [self.drift.message] if self.drift else []
        return lines + ([f"Against the labels: {in_words(self.metrics)}"] if self.metrics else [])


def summarise(
    model: RegisteredModel, records: Sequence[Record], patients: Sequence[Record], out: Path, told_apart: bool
) -> Summary:
    """`told_apart` says whether the model's training patients could be recognised."""
    scored = [record for record in records if record.scored]
    cases = patients if model.manifest["by_patient"] else records
    labelled = [record for record in cases if record.label and not record.in_training]
    metrics = None
    bounds = {}
    if known := [record for record in labelled if record.scored]:
        target = model.target.widened([record.label for record in known])
        predictions = predictions_in(known, target, [patient_key(own.patient_id) or own.slide_id for own in known])
        metrics = target.metrics(predictions)
        unnamed = any(record.label and not record.patient_id for record in records)
        strange = " or ".join(map(repr, target.classes[len(model.target.classes) :]))
        caveats = {
            f"The model has no class {strange}, so each such case counts as wrong.": bool(strange),
            str(metrics["note"]): True,
            f"This leaves out {counted(len(labelled) - len(known), 'labelled case')} with no score.": labelled != known,
            "Only the model's own study can tell whom it trained on, so they may be among these.": not told_apart,
            "Some slides name no patient, and may be of patients that it trained on.": unnamed,
        }
        metrics["note"] = " ".join(caveat for caveat, holds in caveats.items() if holds).strip()
        bounds = {name: own for name, own in target.intervals(predictions).items() if name in metrics}
    return Summary(
        out=out,
        model_version=model.version,
        lineage=model.lineage,
        classes=list(model.target.classes),
        statuses=dict(Counter(record.status for record in records)),
        failures={record.slide_id: record.message for record in records if not record.scored},
        drift=_drift(scored, model) if scored else None,
        metrics=metrics,
        intervals=bounds,
        ordered=model.target.ordered,
    )


def _drift(records: Sequence[Record], model: RegisteredModel) -> Drift:
    from scipy.special import bdtrc

    unfamiliar = sum(record.unfamiliar for record in records)
    calls = Counter(record.prediction for record in records)
    drifted = bool(unfamiliar and bdtrc(unfamiliar - 1, len(records), _USUALLY_UNFAMILIAR) <= _DRIFT_P)
    batch = {
        name: np.median([record.info[name] for record in records], axis=0).tolist()
        for name in ("colour", "sharpness", "cells")
    }
    message = f"{unfamiliar} of {len(records)} slides are unlike the training data"
    return Drift(
        drifted=drifted,
        message=message + (", which is more than chance: check the stain, scanner and scale." if drifted else "."),
        unfamiliar_share=unfamiliar / len(records),
        median_distance=float(np.median([record.distance or 0 for record in records])),
        batch=batch | {"calls": {name: calls[name] / len(records) for name in model.target.classes}},
        training=model.manifest["training"],
    )
