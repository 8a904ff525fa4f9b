"""What each training run keeps among its artifacts: its plan, and its out-of-fold predictions as tables."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ..evaluation.metrics import Integers, Predictions
from .method import Case
from .model import Marker

PLAN = "plan.json"
OUT_OF_FOLD = "out_of_fold.json"  # of the registered model
FIXED_OUT_OF_FOLD = "out_of_fold_fixed.json"  # of the configuration that was fixed before the search


def predictions_table(predictions: Predictions, cases: Sequence[Case], folds: Integers, marker: Marker) -> str:
    """In the layout that the MLflow UI shows as a table. Neither its cells nor its order tell who a case is."""
    names = np.array(predictions.classes)
    about = {
        "case": [marker.case(c.name) for c in cases],
        "patient_id": list(map(marker.patient, predictions.patients)),
        "site": [c.site for c in cases],
        "fold": folds,
    }
    calls = {"label": names[predictions.labels], "prediction": names[predictions.calls]}
    probabilities = {f"p_{name}": column for name, column in zip(names, predictions.probabilities.T, strict=True)}
    return str(pd.DataFrame(about | calls | probabilities).sort_values("case").to_json(orient="split", index=False))


def read_table(path: Path) -> pd.DataFrame:
    return pd.DataFrame(**json.loads(path.read_bytes()))


def read_predictions(path: Path, classes: Sequence[str]) -> Predictions:
    table = read_table(path)
    labels, calls = (table[column].map(list(classes).index).to_numpy() for column in ("label", "prediction"))
    probabilities = table.reindex(columns=[f"p_{name}" for name in classes], fill_value=0).to_numpy(float)
    return Predictions(classes, labels, calls, probabilities, table.patient_id.to_numpy(str))
