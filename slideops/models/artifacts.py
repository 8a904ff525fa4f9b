"""Each training run keeps its plan among its artifacts, and its out-of-fold predictions as tables."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from ..evaluation.metrics import Integers, Predictions
from .method import Case
from .model import Marker
from .targets.target import Target

PLAN = "plan.json"
OUT_OF_FOLD = "out_of_fold.json"  # of the registered model
FIXED_OUT_OF_FOLD = "out_of_fold_fixed.json"  # of the configuration that was fixed before the search


def predictions_table(
    target: Target, predictions: Predictions, cases: Sequence[Case], folds: Integers, marker: Marker
) -> str:
    """It has the layout that the MLflow UI shows as a table. Neither its cells nor its order tell who a case is."""
    columns = {
        "case": [marker.case(case.name) for case in cases],
        "patient_id": list(map(marker.patient, predictions.patients)),
        "site": [case.site for case in cases],
        "fold": folds,
    }
    return with_answers(pd.DataFrame(columns), target, predictions)


def with_answers(cases: pd.DataFrame, target: Target, predictions: Predictions) -> str:
    answers: dict[str, Any] = {
        "label": list(map(target.decode, predictions.labels)),
        "prediction": list(map(target.decode, predictions.calls)),
    }
    answers |= {f"p_{name}": own for name, own in zip(target.classes, predictions.probabilities.T, strict=True)}
    return as_text(cases[["case", "patient_id", "site", "fold"]].assign(**answers).sort_values("case"))


def as_text(table: pd.DataFrame) -> str:
    return str(table.to_json(orient="split", index=False))


def odds_in(row: Mapping[str, Any]) -> dict[str, float]:
    return {key[2:]: row[key] for key in row if key.startswith("p_")}


def read_table(path: Path) -> pd.DataFrame:
    return pd.DataFrame(**json.loads(path.read_bytes()))


def read_predictions(path: Path, target: Target) -> Predictions:
    table = read_table(path)
    odds = list(map(odds_in, table.to_dict("records")))
    return target.predictions(table.label, table.prediction, odds, table.patient_id)
