"""The default recipe beside torchmil's ABMIL: the same encoder and patient folds, with each search inside the folds."""

import argparse
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from cohorts import glas_folder
from heads import RECIPE, Abmil, context, embedded_cases, outcomes
from needle import FIELD, write_needle_cohort
from safetensors.torch import load_file

from slideops.cohort.settings import StudySettings
from slideops.cohort.study import Study
from slideops.evaluation.intervals import bootstrap, interval
from slideops.evaluation.metrics import summary
from slideops.models.method import Case, Prediction
from slideops.models.model import joined_prediction
from slideops.models.recipes import build_method
from slideops.services.cluster import Cluster
from slideops.training.final_model import join
from slideops.training.plan import patient_folds
from slideops.training.search import search
from slideops.training.trial import Job

OUTER_FOLDS = 4


def default_recipe(job: Job, test: list[Case], cluster: Cluster) -> list[Prediction]:
    with tempfile.TemporaryDirectory() as folder:
        trials = search(job, RECIPE.candidates, Path(folder), cluster)
        committee, _ = join(trials, job.labels, RECIPE.committee)
        methods = [build_method(job.method, trials[index].params, job.context) for index in committee]
        for method, index in zip(methods, committee, strict=True):
            method.restore(load_file(trials[index].learnt))
    return [joined_prediction(methods, list(committee.values()), case) for case in test]


def measure(name: str, cohort: Path, options: argparse.Namespace, abmil: Abmil, cluster: Cluster) -> None:
    cases, table = embedded_cases(cohort, options.work / "features"), pd.read_csv(cohort / "labels.csv", index_col=0)
    # As ABMIL is usually run, nothing is done about stain.
    plain = embedded_cases(cohort, options.work / "features", stain_normalisation=False)
    results, seconds, found = defaultdict(list), defaultdict(float), []
    for seed in range(options.seeds):
        outer, margins = patient_folds(cases, OUTER_FOLDS, seed), defaultdict(lambda: np.empty(len(cases)))
        margins["ABMIL, usual"], seconds["ABMIL, usual"] = abmil("usual", plain, outer, seed)
        for fold in range(OUTER_FOLDS):
            train, test = (
                [case for case, own in zip(cases, outer, strict=True) if (own == fold) == side] for side in (0, 1)
            )
            inner = np.full(len(cases), -1)
            inner[outer != fold] = patient_folds(train, RECIPE.folds, seed)
            started = time.perf_counter()
            predictions = default_recipe(Job(RECIPE.method, context(seed), train, inner[outer != fold]), test, cluster)
            seconds["slideops"] += time.perf_counter() - started
            margins["slideops"][outer == fold] = [np.diff(prediction.scores)[0] for prediction in predictions]
            theirs, took = abmil("searched", cases, inner, seed)
            margins["ABMIL, searched"][outer == fold] = theirs[outer == fold]
            seconds["ABMIL, searched"] += took
            for case, prediction in zip(test, predictions, strict=True):
                if "x" in table and case.label == prediction.scores.argmax() == 1:
                    heat = prediction.heats[0]
                    offset = heat.coords[heat.values.argmax()] + heat.side / 2 - table.loc[case.name, ["x", "y"]]
                    found.append(((offset >= 0) & (offset < FIELD)).all())
        for method, own in margins.items():
            results[method].append(outcomes(cases, own))
    for metric in ("balanced_accuracy", "auroc"):
        means = {method: np.mean([summary(run)[metric] for run in runs]) for method, runs in results.items()}
        draws = {method: np.mean([bootstrap(run)[metric] for run in runs], axis=0) for method, runs in results.items()}
        print(f"{name}, {metric}: slideops {means['slideops']:.3f}")
        for peer in ("ABMIL, usual", "ABMIL, searched"):
            low, high = interval(draws["slideops"] - draws[peer])
            ratio = (1 - means["slideops"]) / (1 - means[peer])
            print(f"  {peer} {means[peer]:.3f}; our lead {low:+.3f} to {high:+.3f}; our error {ratio:.2f} of theirs")
    print(f"{name}: searches took {seconds['slideops']:.0f} s, and ABMIL's {seconds['ABMIL, searched']:.0f} s")
    if found:
        print(f"{name}: the most attended cell is in the lesion in {np.mean(found):.0%} of {len(found)} true positives")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("torchmil", help="the Python of an environment with torchmil and h5py")
    parser.add_argument("--work", type=Path, required=True, help="keeps the needle cohort and the features")
    parser.add_argument("--cohort", nargs="+", choices=["glas", "needle"], default=["glas", "needle"])
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    options.work = options.work.resolve()
    torch.set_num_threads(1)
    if not (options.work / "needle").exists():
        write_needle_cohort(glas_folder(), options.work / "needle")
    with Cluster(Study(options.work, StudySettings(name="benchmark", slides=".", labels={"path": "."}))) as cluster:
        peer = Abmil(options.torchmil)
        for name in options.cohort:
            measure(name, glas_folder() if name == "glas" else options.work / name, options, peer, cluster)
