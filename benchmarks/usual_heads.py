"""An epoch of each usual head on five folds of TCGA lung, beside torchmil's at the same widths, on one core."""

import argparse
import subprocess
import time

import pandas as pd
import torch
from cohorts import glas_folder
from heads import classes_of, job_of
from tcga import cases_in
from timing import PEERS

from slideops.models.recipes import load_recipe

EPOCHS = 2

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("torchmil", help="the Python of an environment with torchmil and h5py")
    python = parser.parse_args().torchmil
    torch.set_num_threads(1)
    folder = glas_folder().with_name("tcga") / "lung"
    table = pd.read_csv(folder / "labels.csv")
    target = classes_of(table)
    cases = cases_in(folder, table, target)
    # The first run reads the features. CLAM is left out, since torchmil's raises an error in its loss on these bags.
    for index, name in enumerate(["abmil", "abmil", "transmil"]):
        recipe = load_recipe(
            name, {name: {"params": {"epochs": EPOCHS, "steps": 1, "final_fit": False}}}, imported=True
        )
        job = job_of(recipe, target, cases, seed=0)
        method = job.method_with(recipe.candidates[0])
        method.rounds = 1
        started = time.process_time()
        list(method.fit(job.cases, job.folds))
        ours = (time.process_time() - started) / EPOCHS
        if index:
            a_step = float(subprocess.check_output([python, PEERS / "torchmil_step.py", name, folder / "features"]))
            theirs = a_step * len(cases) * (recipe.folds - 1)
            print(f"{name}: slideops {ours:.1f} s, torchmil {theirs:.1f} s: {theirs / ours:.1f}×", flush=True)
