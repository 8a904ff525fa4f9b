"""A batch as a whole: its counts, its drift from the training data and, given labels, its accuracy."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..evaluation.intervals import Interval, intervals
from ..evaluation.metrics import Figures, figures, in_words
from ..utils.logging import grouped
from ..utils.names import patient_key
from .promotion.held_out import outcomes_from
from .records import Row
from .registered_model import StoredModel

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
    metrics: Figures | None  # None without labels; on the slides, or patients, that the model did not train on
    intervals: dict[str, Interval]  # 95%, by patient
    ordered: bool = True  # the classes go from least to most severe

    def lines(self) -> list[str]:
        counts = ", ".join(f"{count} {status}" for status, count in self.statuses.items())
        lines = grouped(self.failures.items())
        lines.append(f"{sum(self.statuses.values())} slides, with model version {self.model_version}: {counts}.")
        lines += [self.drift.message] if self.drift else []
        return lines + ([f"Against the labels: {in_words(self.metrics)}"] if self.metrics else [])


def summarise(model: StoredModel, rows: Sequence[Row], patients: Sequence[Row], out: Path, told_apart: bool) -> Summary:
    """`told_apart` says whether the model's training patients could be recognised."""
    scored = [row for row in rows if row.scored]
    cases = patients if model.manifest["by_patient"] else rows
    labelled = [row for row in cases if row.label and not row.in_training]
    metrics, bounds = None, {}
    if known := [row for row in labelled if row.scored]:
        classes = list(dict.fromkeys([*model.classes, *(row.label for row in known)]))
        people = [patient_key(row.patient_id) or row.slide_id for row in known]
        outcomes = outcomes_from([vars(row) for row in known], [row.label for row in known], people, classes)
        metrics = figures(outcomes)
        caveats = {
            str(metrics["note"]): True,
            f"{len(labelled) - len(known)} labelled case(s) could not be scored, and are left out.": labelled != known,
            "Only the model's own study can tell whom it trained on, so they may be among these.": not told_apart,
            "Some slides name no patient, and may be of patients that it trained on.": any(
                row.label and not row.patient_id for row in rows
            ),
        }
        metrics["note"] = " ".join(caveat for caveat, holds in caveats.items() if holds).strip()
        bounds = {name: own for name, own in intervals(outcomes).items() if name in metrics}
    return Summary(
        out=out,
        model_version=model.version,
        lineage=model.lineage,
        classes=model.classes,
        statuses=dict(Counter(row.status for row in rows)),
        failures={row.slide_id: row.message for row in rows if not row.scored},
        drift=_drift(scored, model) if scored else None,
        metrics=metrics,
        intervals=bounds,
        ordered=model.ordered,
    )


def _drift(rows: Sequence[Row], model: StoredModel) -> Drift:
    from scipy.special import bdtrc

    unfamiliar, calls = sum(row.unfamiliar for row in rows), Counter(row.prediction for row in rows)
    drifted = bool(unfamiliar and bdtrc(unfamiliar - 1, len(rows), _USUALLY_UNFAMILIAR) <= _DRIFT_P)
    batch = {
        name: np.median([row.facts[name] for row in rows], axis=0).tolist() for name in ("colour", "sharpness", "cells")
    }
    message = f"{unfamiliar} of {len(rows)} slides are unlike the training data"
    return Drift(
        drifted=drifted,
        message=message + (", which is more than chance: check the stain, scanner and scale." if drifted else "."),
        unfamiliar_share=unfamiliar / len(rows),
        median_distance=float(np.median([row.distance or 0 for row in rows])),
        batch=batch | {"calls": {name: calls[name] / len(rows) for name in model.classes}},
        training=model.manifest["training"],
    )
