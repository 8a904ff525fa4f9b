"""One configuration across five folds, beside torchmil's ABMIL at one bag a step. Both times include reading."""

import argparse
import resource
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from cohorts import glas_folder
from heads import DEFAULT, Cohort, Peer
from needle import patient_groups
from sklearn.metrics import roc_auc_score

from slideops.features.hdf5 import FeatureWriter
from slideops.features.reading import read_bag, read_info
from slideops.features.store import Embedded
from slideops.models.heads.bags import training_set
from slideops.models.method import Case
from slideops.slides.grid import Grid
from slideops.slides.resolution import Resolution
from slideops.training.trial import Job

COLUMNS, ROWS, LESION = 100, 50, 10


def large_bags(glas: list[Case], count: int, folder: Path) -> list[Case]:
    """Bags of 5,000 GlaS cells from one group of patients each. In half, a square of 100 is malignant."""
    groups, rng, cases = patient_groups(pd.read_csv(glas_folder() / "labels.csv")), np.random.default_rng(0), []
    pools = {}
    for case in glas:
        pools.setdefault(groups[case.patient], ([], []))[case.label].append(
            read_bag(case.slides[0].files[112]).features
        )
    pools = [[np.concatenate(own).astype(np.float32) for own in pool] for pool in pools.values() if all(pool)]
    places = np.argwhere(np.ones((ROWS, COLUMNS)))
    grid = Grid(
        Resolution(0, 1, 1), 224, places[:, ::-1] * 224, places, np.zeros(len(places), int), np.ones(len(places))
    )
    info = replace(read_info(glas[0].slides[0].files[112]), cells=len(places))
    for index in range(count):
        group, label = index // 2 % len(pools), index % 2
        lesion = ((places >= 20) & (places < 20 + LESION)).all(axis=1) & bool(label)
        benign, malignant = (pool[rng.integers(len(pool), size=len(places))] for pool in pools[group])
        writer = FeatureWriter(folder / f"{index}.h5", "", DEFAULT.embedding, info, grid)
        writer.append(np.where(lesion[:, None], malignant, benign))
        writer.commit()
        cases.append(
            Case(str(index), (Embedded(glas[0].slides[0].slide, {112.0: folder / f"{index}.h5"}),), str(group), label)
        )
    return cases


def ours(job: Job) -> tuple[np.ndarray, float]:
    training_set.cache_clear()
    started = time.perf_counter()
    *_, scores = job.method_with(DEFAULT.candidates[0]).fit(job.cases, job.folds)
    return scores, time.perf_counter() - started


def main(options: argparse.Namespace, scratch: Path) -> None:
    cohort = Cohort.named("glas", options.work.resolve())
    glas = cohort.cases(DEFAULT)
    large = large_bags(glas, options.bags, scratch)
    abmil = Peer(options.torchmil, "abmil.py")

    def theirs(job: Job) -> tuple[np.ndarray, float]:
        return abmil("folds", job.cases, job.folds, 0)

    for fit in (ours, theirs):  # so that neither is charged for its imports
        fit(cohort.job(DEFAULT, glas[::10], 0))
    for name, cases in (("GlaS", glas), (f"{len(large)} bags of 5,000 cells", large)):
        job = cohort.job(DEFAULT, cases, 0)
        (our_scores, our_time), (their_scores, their_time) = ours(job), theirs(job)
        areas = [roc_auc_score(job.labels, np.diff(scores)[:, 0]) for scores in (our_scores, their_scores)]
        print(f"{name}: slideops {our_time:.2f} s, ABMIL {their_time:.1f} s: {their_time / our_time:.1f}×; ", end="")
        print(f"AUROC {areas[0]:.3f} against {areas[1]:.3f}", flush=True)
    if options.stream:
        seconds = ours(cohort.job(DEFAULT, (large * options.stream)[: options.stream], 0))[1]
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        print(f"{options.stream:,} bags of 5,000 cells: {seconds:.0f} s, in {peak / 1e6:.1f} GB of memory")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("torchmil", help="the Python of an environment with torchmil and h5py")
    parser.add_argument("--work", type=Path, required=True, help="keeps the features")
    parser.add_argument("--bags", type=int, default=56)
    parser.add_argument("--stream", type=int, default=0, help="also fit this many bags, by repeating those files")
    with tempfile.TemporaryDirectory() as folder:
        main(parser.parse_args(), Path(folder))
