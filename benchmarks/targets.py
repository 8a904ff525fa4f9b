"""Survival on the five folds that HIPT published, and a number, each through `init` and `retrain`."""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from cohorts import glas_folder
from timing import SLIDEOPS

PUBLISHED = {"kirc": 0.642, "kirp": 0.670}  # mean c-index in Chen et al., CVPR 2022
TCGA = glas_folder().with_name("tcga")


def retrained(organ: str, table: pd.DataFrame, *options: str) -> dict:
    """The sites are left out, since the check on them takes time and changes no model."""
    with tempfile.TemporaryDirectory() as folder:
        table.drop(columns="site").to_csv(labels := Path(folder, "labels.csv"), index=False)
        study = Path(folder, "study")
        for command in (
            ["init", study, "--features", TCGA / organ / "features", "--labels", labels, "--in-place", *options],
            ["retrain", "--study", study, "--json"],
        ):
            done = subprocess.run([*SLIDEOPS, *command], capture_output=True, check=True)
    return json.loads(done.stdout)


def measure_survival(name: str) -> None:
    table = pd.read_csv(TCGA / "kidney/labels.csv").merge(
        pd.read_csv(TCGA / f"kidney/published_survival_folds_{name}.csv")
    )
    figures = []
    for fold in sorted(set(table.fold)):
        split = table.assign(split=np.where(table.fold == fold, "test", "train"))
        figures.append(
            retrained("kidney", split, "--time-column", "months", "--event-column", "died")["test"]["c_index"]
        )
    print(
        f"{name}: c-index {np.mean(figures):.3f} ± {np.std(figures):.3f}, published {PUBLISHED[name]:.3f}", flush=True
    )


def measure_number(name: str) -> None:
    result = retrained("lung", pd.read_csv(TCGA / "lung/labels.csv"), "--target", "number", "--label-column", name)
    print(f"{name}: out of fold {result['cv']}; held out {result['test']}; {result['reason']}", flush=True)


TASKS = {"kirc": measure_survival, "kirp": measure_survival, "mutated_genes": measure_number}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", nargs="+", choices=TASKS, default=list(TASKS))
    for task in parser.parse_args().task:
        TASKS[task](task)
