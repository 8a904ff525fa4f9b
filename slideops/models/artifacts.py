"""Each training run keeps its plan among its artifacts, and its predictions as tables."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from ..evaluation.metrics import Predictions
from .method import Case
from .model import Marker
from .targets.target import Target

PLAN = "plan.json"
OUT_OF_FOLD = "out_of_fold.json"  # of the registered model
FIXED_OUT_OF_FOLD = "out_of_fold_fixed.json"  # of the configuration that was fixed before the search
REFOLDED = "out_of_fold_refolded.json"  # under folds by site or, if those are the study's own, by patient
HELD_OUT = "held_out.json"  # of the held-out and external cases, when the version was last before the gate
TABLES = (OUT_OF_FOLD, FIXED_OUT_OF_FOLD, REFOLDED, HELD_OUT)
SEARCH = "search.json"  # the trials that the model joins, with their loss after each round
SOFTWARE = "software.json"


def predictions_table(
    target: Target, predictions: Predictions, cases: Sequence[Case], marker: Marker, **more: object
) -> str:
    """It has the layout that the MLflow UI shows as a table. Neither its cells nor its order tell who a case is."""
    columns = {
        "case": [marker.case(case.name) for case in cases],
        "patient_id": list(map(marker.patient, predictions.patients)),
        "site": [case.site for case in cases],
    }
    return with_answers(pd.DataFrame(columns | more), target, predictions)


def with_answers(cases: pd.DataFrame, target: Target, predictions: Predictions) -> str:
    kept = cases.drop(columns=cases.filter(regex="^(p_|label$|prediction$)").columns)
    return as_text(kept.assign(**answers_of(target, predictions)).sort_values("case"))


def answers_of(target: Target, predictions: Predictions) -> dict[str, Any]:
    answers: dict[str, Any] = {
        "label": list(map(target.decode, predictions.labels)),
        "prediction": list(map(target.decode_call, predictions.calls)),
    }
    return answers | {f"p_{name}": own for name, own in zip(target.classes, predictions.probabilities.T, strict=True)}


def as_text(table: pd.DataFrame) -> str:
    return str(table.to_json(orient="split", index=False, double_precision=15))


def classes_in(table: pd.DataFrame) -> list[str]:
    return [name.removeprefix("p_") for name in table.filter(regex="^p_")]


def odds_in(row: Mapping[str, Any]) -> dict[str, float]:
    return {key[2:]: row[key] for key in row if key.startswith("p_")}


def read_table(path: Path) -> pd.DataFrame:
    return pd.DataFrame(**json.loads(path.read_bytes()))


def predictions_of(table: pd.DataFrame, target: Target) -> Predictions:
    odds = list(map(odds_in, table.to_dict("records")))
    return target.predictions(table.label, table.prediction, odds, table.patient_id)
