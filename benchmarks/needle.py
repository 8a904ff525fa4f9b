"""The needle cohorts are slides composed of real GlaS fields, of which half have one malignant field."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from slideops.demo.svs import write_svs

GLAS_MPP = 0.62
FIELD = (768, 512)
GROUPS = 8


def patient_groups(glas: pd.DataFrame) -> dict[str, int]:
    """Deal the patients into groups that each have benign and malignant fields."""
    counts = pd.crosstab(glas.patient_id, glas.label)
    totals, groups = np.zeros((GROUPS, 2)), {}
    for patient in counts.sum(axis=1).sort_values(ascending=False, kind="stable").index:
        own = counts.loc[patient].to_numpy()
        groups[patient] = int(np.argmax((np.sqrt(totals + own) - np.sqrt(totals)).sum(axis=1)))
        totals[groups[patient]] += own
    return groups


def write_needle_cohort(glas_folder: Path, folder: Path, across: int, slides: int = 96, seed: int = 0) -> None:
    """A slide has `across` × `across` fields, all from one group of patients, which its `patient_id` names."""
    glas = pd.read_csv(glas_folder / "labels.csv")
    images = {name: Image.open(glas_folder / "slides" / f"{name}.jpg") for name in glas.slide_id}
    glas = glas[[images[name].width >= FIELD[0] and images[name].height >= FIELD[1] for name in glas.slide_id]]
    group_of = glas.patient_id.map(patient_groups(glas))
    pools = [pool for _, pool in glas.groupby(group_of) if pool.label.nunique() == 2]
    rng = np.random.default_rng(seed)
    (folder / "slides").mkdir(parents=True)
    rows = []
    for index in range(slides):
        group, positive = index // 2 % len(pools), index % 2
        pool, needle = pools[group], rng.integers(across**2) if positive else -1
        fields = []
        for place in range(across**2):
            name = rng.choice(pool.slide_id[pool.label == ("malignant" if place == needle else "benign")])
            field = np.asarray(images[name])[: FIELD[1], : FIELD[0]]
            fields.append(field[:: rng.choice([1, -1]), :: rng.choice([1, -1])])
        pixels = np.vstack([np.hstack(fields[row : row + across]) for row in range(0, across**2, across)])
        write_svs(folder / "slides" / f"needle_{index}.svs", pixels, GLAS_MPP, quality=90)
        x, y = (needle % across * FIELD[0], needle // across * FIELD[1]) if positive else (None, None)
        rows.append((f"needle_{index}", f"group_{group}", "malignant" if positive else "benign", x, y))
    pd.DataFrame(rows, columns=["slide_id", "patient_id", "label", "x", "y"]).to_csv(folder / "labels.csv", index=False)
