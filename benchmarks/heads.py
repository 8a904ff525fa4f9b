"""What the benchmarks of classifiers share: embedded two-class cohorts, and ABMIL in its own environment."""

import json
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from needle import GLAS_MPP
from timing import PEERS

from slideops.evaluation.metrics import Predictions
from slideops.features.encoders.fetching import fetch_weights
from slideops.features.source import embed
from slideops.features.store import Store
from slideops.models.method import Case, Context
from slideops.models.recipes import load_recipe
from slideops.slides.discovery import slides_in

CLASSES = ("benign", "malignant")
RECIPE = load_recipe("default", {})


def context(seed: int) -> Context:
    return Context(CLASSES, RECIPE.embedding, fetch_weights(RECIPE.embedding), seed)


def embedded_cases(cohort: Path, features: Path, **changes: object) -> list[Case]:
    settings, table = RECIPE.embedding.model_copy(update=changes), pd.read_csv(cohort / "labels.csv", index_col=0)
    results = embed(
        slides_in([cohort / "slides"], GLAS_MPP), Store(features, settings, fetch_weights(settings)), settings.cell_um
    )
    cases = [Case(result.slide.slide_id, (result,)) for result in results]
    return [replace(c, patient=table.patient_id[c.name], label=CLASSES.index(table.label[c.name])) for c in cases]


def outcomes(cases: list[Case], margins: np.ndarray) -> Predictions:
    labels, patients = np.array([case.label for case in cases]), np.array([case.patient for case in cases])
    return Predictions(CLASSES, labels, (margins > 0).astype(int), np.column_stack([-margins, margins]), patients)


class Abmil:
    def __init__(self, python: str) -> None:
        self._process = subprocess.Popen(
            [python, PEERS / "abmil.py"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def __call__(self, mode: str, cases: list[Case], folds: np.ndarray, seed: int) -> tuple[np.ndarray, float]:
        files = {um: [str(case.slides[0].files[um]) for case in cases] for um in cases[0].slides[0].files}
        task = {
            "mode": mode,
            "files": files,
            "labels": [case.label for case in cases],
            "folds": folds.tolist(),
            "seed": seed,
        }
        print(json.dumps(task), file=self._process.stdin, flush=True)
        answer = json.loads(self._process.stdout.readline())
        return np.array(answer["scores"]), answer["seconds"]
