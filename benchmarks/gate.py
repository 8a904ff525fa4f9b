"""The promotion gate in simulated labs, which grow from 60 to 400 TCGA patients in 17 retrains.

The gate is the real one. The model is logistic regression on a patient's mean features, calibrated as ours are. What
serves is measured on the patients that the lab never gets.
"""

import argparse
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from cohorts import glas_folder
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from threadpoolctl import threadpool_limits

from slideops.evaluation.metrics import Predictions
from slideops.evaluation.significance import Paired
from slideops.features.reading import read_mean
from slideops.models.targets.classes import Classes
from slideops.training.folds import patient_folds

SIZES = range(60, 401, 20)
MARGIN = 0.05


@dataclass(frozen=True)
class Lab:
    """Its patients arrive in this order, and every fifth is held out."""

    features: np.ndarray
    labels: np.ndarray

    @classmethod
    def of(cls, cohort: str) -> Lab:
        folder = glas_folder().with_name("tcga") / cohort
        table = pd.read_csv(folder / "labels.csv").drop_duplicates("patient_id")
        features = np.stack([read_mean(folder / f"features/{name}.h5") for name in table.slide_id])
        return cls((features - features.mean(axis=0)) / features.std(axis=0), pd.factorize(table.label)[0])

    @property
    def target(self) -> Classes:
        return Classes(classes=tuple(map(str, range(self.labels.max() + 1))))

    def damaged(self, how: str, rows: np.ndarray, rng: np.random.Generator) -> Lab:
        if how == "corrupted features":
            features = self.features.copy()
            features[rows] = features[rng.permutation(rows)]  # as if each file held another patient's features
            return replace(self, features=features)
        labels, wrong = self.labels.copy(), rng.permutation(rows)[: len(rows) // 2]
        labels[wrong] = (labels[wrong] + rng.integers(1, self.target.outputs, len(wrong))) % self.target.outputs
        return replace(self, labels=labels)


class Version:
    def __init__(self, lab: Lab, size: int) -> None:
        self.lab, self.size = lab, size
        self.trained = np.flatnonzero(np.arange(size) % 5 > 0)
        features, labels = lab.features[self.trained], lab.labels[self.trained]
        folds = patient_folds(self.trained, labels, 5, 0)
        self.out_of_fold = np.empty((len(labels), lab.target.outputs))
        for own in (folds == fold for fold in range(5)):
            self.out_of_fold[own] = _fit(features[~own], labels[~own]).predict_log_proba(features[own])
        self.model = _fit(features, labels)
        self.target = lab.target.calibrated(self.out_of_fold, labels)
        calls = self.model.predict(lab.features[SIZES[-1] :])
        self.accuracy = 100 * balanced_accuracy_score(lab.labels[SIZES[-1] :], calls)

    def answers(self, lab: Lab, size: int) -> Predictions:
        scores = self.model.predict_log_proba(lab.features[:size])
        scores[self.trained] = self.out_of_fold
        calls, probabilities = self.target.predict(scores.clip(-50))
        return Predictions(lab.target.classes, lab.labels[:size], calls, probabilities, np.arange(size).astype(str))

    def replaces(self, champion: Version) -> bool:
        cases = np.arange(self.size)
        learnt = np.isin(cases, champion.trained)
        kept = self.lab.labels[cases] == champion.lab.labels[cases]
        answers = (version.answers(self.lab, self.size) for version in (self, champion))
        paired = Paired(*answers, learnt & kept, learnt & ~kept, cases % 5 == 0, outdated=bool((learnt & ~kept).any()))
        return self.target.beats_champion(paired, MARGIN).promote


def _fit(features: np.ndarray, labels: np.ndarray) -> LogisticRegression:
    return LogisticRegression(alpha=20, class_weight="balanced", tol=1e-3).fit(features, labels)


def simulate(whole: Lab, rng: np.random.Generator) -> tuple[list[Version], list[tuple[str, int, Version]]]:
    """Return one lab's versions, and damaged challengers, each with the number of the last sound version before it."""
    order = rng.permutation(len(whole.labels))
    while np.bincount(whole.labels[order[: SIZES[0]]], minlength=whole.target.outputs).min() < 5:
        order = rng.permutation(order)
    lab = Lab(whole.features[order], whole.labels[order])
    damaged = []
    for last, later in ((0, 2), (1, 2), (2, 7), (4, 6), (7, 17), (12, 17)):
        batches = dict.fromkeys(("wrong labels", "corrupted features"), np.arange(SIZES[last], SIZES[later]))
        for how, rows in (batches | {"earlier labels overturned": np.arange(SIZES[last] // 2)}).items():
            damaged.append((how, last, Version(lab.damaged(how, rows, rng), SIZES[later])))
    return [Version(lab, size) for size in SIZES], damaged


def report(cohort: str, labs: list) -> None:
    behind, changes, admitted = [], [], defaultdict(list)
    for versions, damaged in labs:
        serving = versions[:1]
        for challenger in versions[1:]:
            serving.append(challenger if challenger.replaces(serving[-1]) else serving[-1])
            changes += [challenger.accuracy - serving[-2].accuracy] if serving[-1] is challenger else []
            behind.append(challenger.accuracy - serving[-1].accuracy)
        for how, last, challenger in damaged:
            if challenger.accuracy <= serving[last].accuracy - 5:
                admitted[how].append(challenger.replaces(serving[last]))
    print(f"{cohort}: {len(changes) / len(labs):.1f} promotions a lab; {np.mean(behind):.2f} points behind the newest")
    print(f"  {np.mean(np.less(changes, -2)):.1%} of promotions lose more than 2 points")
    for how, own in admitted.items():
        print(f"  {how}, and 5 points worse: {sum(own)} of {len(own)} promoted")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--orders", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with threadpool_limits(1):
        for cohort in ("lung", "kidney"):
            whole, rng = Lab.of(cohort), np.random.default_rng(options.seed)
            report(cohort, [simulate(whole, rng) for _ in range(options.orders)])
