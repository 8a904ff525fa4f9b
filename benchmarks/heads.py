"""The benchmarks of classifiers share embedded cohorts, the search, and peers in their own environments."""

import json
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from cohorts import glas_folder
from needle import GLAS_MPP, write_needle_cohort
from safetensors.torch import load_file
from timing import PEERS

from slideops.evaluation.metrics import Predictions
from slideops.features.source import embed
from slideops.features.store import Store
from slideops.models.method import Case, Context, Prediction
from slideops.models.model import joined_prediction
from slideops.models.recipes import Recipe, load_recipe
from slideops.models.targets.class_names import arrange_classes
from slideops.models.targets.classes import Classes
from slideops.models.targets.target import Target
from slideops.slides.discovery import slides_in
from slideops.training.final_model import FinalModel
from slideops.training.folds import patient_folds
from slideops.training.successive_halving import SuccessiveHalving
from slideops.training.trial import Job, fit_trial

DEFAULT = load_recipe("default", {})
RELEASE = load_recipe("default", {"default": {"features": {"views": []}}})  # it has release 0.1.0's features
NEEDLES = {"needle": (4, 96), "hard-needle": (7, 64)}  # fields across, and slides
COHORTS = ["breast", "glas", *NEEDLES]


@dataclass(frozen=True)
class Cohort:
    folder: Path
    mpp: float
    features: Path

    @classmethod
    def named(cls, name: str, work: Path) -> Cohort:
        if name in NEEDLES and not (work / name).exists():
            write_needle_cohort(glas_folder(), work / name, *NEEDLES[name])
        folder = work / name if name in NEEDLES else glas_folder().with_name(name)
        return cls(folder, 0.84 if name == "breast" else GLAS_MPP, work / "features")

    @property
    def table(self) -> pd.DataFrame:
        table = pd.read_csv(self.folder / "labels.csv", index_col=0).sort_index()
        return table if "patient_id" in table else table.assign(patient_id=table.index)

    @property
    def target(self) -> Classes:
        return classes_of(self.table)

    def cases(self, recipe: Recipe, **changes: object) -> list[Case]:
        store = Store.with_encoders(self.features, recipe.embedding.model_copy(update=changes))
        results = embed(slides_in([self.folder / "slides"], self.mpp), store)
        labels = map(self.target.encode, self.table.label)
        rows = zip(results, self.table.itertuples(), labels, strict=True)
        return [Case(row.Index, (result,), row.patient_id, label) for result, row, label in rows]

    def outer_folds(self, seed: int) -> np.ndarray:
        """Where patients are unknown, neighbouring images often share one, so those go by blocks."""
        table = self.table
        return table.block.to_numpy() if "block" in table else patient_folds(table.patient_id, table.label, 4, seed)

    def job(self, recipe: Recipe, cases: list[Case], seed: int) -> Job:
        return job_of(recipe, self.target, cases, seed)

    def predictions(self, calls: np.ndarray, probabilities: np.ndarray) -> Predictions:
        labels = np.array(list(map(self.target.encode, self.table.label)))
        return Predictions(self.target.classes, labels, calls, probabilities, self.table.patient_id.to_numpy(str))


def classes_of(table: pd.DataFrame) -> Classes:
    classes, ordered = arrange_classes(table.label, ())
    return Classes(classes=classes, ordered=ordered)


def job_of(recipe: Recipe, target: Target, cases: list[Case], seed: int) -> Job:
    folds = patient_folds([case.patient for case in cases], [case.label for case in cases], recipe.folds, seed)
    return Job(recipe.method, Context(target, recipe.embedding, seed=seed), cases, folds)


def search_and_predict(recipe: Recipe, job: Job, test: list[Case]) -> tuple[Target, list[Prediction]]:
    """Return the calibrated target, and the final model's prediction of each test case. The trials run in turn."""
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        halving = SuccessiveHalving(job, recipe.candidates, Path(folder))
        while waiting := halving.waiting():
            fit_trial(job, waiting[0].params, waiting[0].short, 1, waiting[0].folder)
        final = FinalModel.of(job, halving.results(), recipe.committee)
        methods = [job.method_with(final.trials[index].params) for index in final.members]
        for method, index in zip(methods, final.members, strict=True):
            method.restore(load_file(final.trials[index].learnt))
    predicted = [joined_prediction(methods, list(final.members.values()), case) for case in test]
    return job.target.calibrated(final.scores, job.labels), predicted


class Peer:
    """A script in peers/ takes tasks on its standard input, in its own environment."""

    def __init__(self, python: str, script: str, *arguments: str) -> None:
        command = [python, PEERS / script, *arguments]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def __call__(self, mode: str, cases: list[Case], folds: np.ndarray, seed: int) -> tuple[np.ndarray, float]:
        files = {um: [str(case.slides[0].files[um]) for case in cases] for um in cases[0].slides[0].files}
        labels = [case.label for case in cases]
        task = {"mode": mode, "files": files, "labels": labels, "folds": folds.tolist(), "seed": seed}
        print(json.dumps(task), file=self._process.stdin, flush=True)
        answer = json.loads(self._process.stdout.readline())
        return np.array(answer["scores"]), answer["seconds"]


@cache
def running(*command: str) -> Peer:
    """Each worker starts a peer once."""
    return Peer(*command)
