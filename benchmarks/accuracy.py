"""The default recipe beside release 0.1.0's and torchmil's ABMIL, on the same folds, with each search inside them."""

import argparse
import sys
from functools import partial
from itertools import compress, product
from pathlib import Path

import numpy as np
from heads import COHORTS, DEFAULT, RELEASE, Cohort, running, search_and_predict
from joblib import Parallel, delayed
from needle import FIELD
from scipy.special import softmax

from slideops.evaluation.intervals import bootstrap, interval
from slideops.evaluation.metrics import summary
from slideops.models.method import Case, Heat


def ours(cohort: Cohort, cases: list[Case], tested: np.ndarray, seed: int) -> tuple[np.ndarray, ...]:
    """Return the calls, the probabilities and whether the top cell is in the lesion."""
    test = list(compress(cases, tested))
    target, predicted = search_and_predict(DEFAULT, cohort.job(DEFAULT, list(compress(cases, ~tested)), seed), test)
    scores = np.array([own.scores for own in predicted])
    found = [in_lesion(cohort, case, own.heats[0]) for case, own in zip(test, predicted, strict=True)]
    return *target.predict(scores), np.array(found)


def theirs(mode: str, command: list[str], cohort: Cohort, cases: list[Case], tested: np.ndarray, seed: int) -> tuple:
    folds = np.full(len(cases), -1)
    folds[~tested] = cohort.job(DEFAULT, list(compress(cases, ~tested)), seed).folds
    scores = running(*command)(mode, cases, folds, seed)[0][tested]
    return scores.argmax(axis=1), softmax(scores, axis=1), np.zeros(len(scores), bool)


def in_lesion(cohort: Cohort, case: Case, heat: Heat) -> bool:
    corner = cohort.table.reindex(columns=["x", "y"]).loc[case.name].to_numpy()
    offset = heat.coords[heat.values[:, -1].argmax()] + heat.side / 2 - corner
    return bool(((offset >= 0) & (offset < FIELD)).all())


def measure(name: str, options: argparse.Namespace, parallel: Parallel) -> None:
    cohort = Cohort.named(name, options.work.resolve())
    cases = {"slideops": cohort.cases(DEFAULT)}
    fits = {"slideops": ours}
    if options.release:
        cases["release 0.1.0"] = cohort.cases(RELEASE)
        fits["release 0.1.0"] = partial(theirs, "", [sys.executable, "release.py", options.release])
    if options.torchmil:
        # As ABMIL is usually run, it has a ResNet's output, and nothing is done about stain.
        cases["ABMIL, usual"] = cohort.cases(RELEASE, stain_normalisation=False, stages=False, cell_um=(112.0,))
        cases["ABMIL, searched"] = cases["slideops"]
        fits |= {f"ABMIL, {mode}": partial(theirs, mode, [options.torchmil, "abmil.py"]) for mode in options.abmil}
    cases = {method: cases[method] for method in fits}
    outer = [cohort.outer_folds(seed) for seed in range(options.seeds)]
    tasks = list(product(cases, range(options.seeds), np.unique(outer)))
    done = parallel(
        delayed(fits[method])(cohort, cases[method], outer[seed] == fold, seed) for method, seed, fold in tasks
    )
    runs = {method: [] for method in cases}
    hits = []
    for method, seed in product(cases, range(options.seeds)):
        parts = [part for task, part in zip(tasks, done, strict=True) if task[:2] == (method, seed)]
        order = np.argsort(outer[seed], kind="stable").argsort()
        calls, probabilities, found = (np.concatenate(column)[order] for column in zip(*parts, strict=True))
        runs[method].append(run := cohort.predictions(calls, probabilities))
        hits += found[(run.labels == 1) & (calls == 1)].tolist() if method == "slideops" else []
    report(name, runs)
    if "x" in cohort.table:
        print(f"{name}: the top cell is in the lesion in {sum(hits)} of our {len(hits)} true positives")


def report(name: str, runs: dict[str, list]) -> None:
    for metric in ("balanced_accuracy", "auroc"):
        means = {method: np.mean([summary(run)[metric] for run in own]) for method, own in runs.items()}
        draws = {method: np.mean([bootstrap(run)[metric] for run in own], axis=0) for method, own in runs.items()}
        print(f"{name}, {metric}: slideops {means['slideops']:.3f}")
        for peer in list(runs)[1:]:
            low, high = interval(draws["slideops"] - draws[peer])
            ratio = (1 - means["slideops"]) / (1 - means[peer])
            print(f"  {peer} {means[peer]:.3f}; our lead {low:+.3f} to {high:+.3f}; our error {ratio:.2f} of theirs")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", help="a checkout of release 0.1.0")
    parser.add_argument("--torchmil", help="the Python of an environment with torchmil and h5py")
    parser.add_argument("--abmil", nargs="+", choices=["usual", "searched"], default=["usual", "searched"])
    parser.add_argument("--work", type=Path, required=True, help="keeps the needle cohorts and the features")
    parser.add_argument("--cohort", nargs="+", choices=COHORTS, default=COHORTS)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    with Parallel(n_jobs=-1) as parallel:
        for name in options.cohort:
            measure(name, options, parallel)
