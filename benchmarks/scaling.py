"""A first retrain on imported features, as a whole command: on TCGA's lung slides, and on many more bags like them."""

import argparse
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from cohorts import glas_folder
from timing import SLIDEOPS, timed

LUNG = glas_folder().with_name("tcga") / "lung"


def write_larger(folder: Path, bags: int) -> None:
    """Each bag is a lung slide's with a little noise, and keeps that slide's patient and label."""
    table = pd.read_csv(LUNG / "labels.csv").sample(bags, replace=True, random_state=0)
    noise = np.random.default_rng(0)
    (folder / "features").mkdir(parents=True)
    for number, slide in enumerate(table.slide_id):
        with h5py.File(LUNG / f"features/{slide}.h5") as file:
            features = file["features"][:].astype(np.float32)
        with h5py.File(folder / f"features/s{number}.h5", "w") as file:
            file["features"] = noise.normal(features, features.std() / 10).astype(np.float16)
    table.assign(slide_id=[f"s{number}" for number in range(bags)]).to_csv(folder / "labels.csv", index=False)


def first_retrain(lab: Path, study: Path) -> float:
    timed(*SLIDEOPS, "init", study, "--features", lab / "features", "--labels", lab / "labels.csv")
    return timed(*SLIDEOPS, "retrain", "--study", study)[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bags", type=int, default=10_000)
    bags = parser.parse_args().bags
    with tempfile.TemporaryDirectory() as scratch:
        small = first_retrain(LUNG, Path(scratch, "lung"))
        print(f"Lung: {small:.0f} s", flush=True)
        write_larger(lab := Path(scratch, "lab"), bags)
        large = first_retrain(lab, Path(scratch, "large"))
        print(f"{bags:,} bags: {large:.0f} s, which is {large / small:.1f} times as long")
