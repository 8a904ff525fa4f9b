"""Small synthetic labs, and the command line as a user runs it."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import cv2
import h5py
import numpy as np
import yaml

from slideops import api
from slideops.cohort.study import Study
from slideops.demo.svs import write_svs

SLIDEOPS = str(Path(sys.executable).with_name("slideops"))
# A few candidates, so that a retrain takes seconds.
SMALL_SEARCH = {"default": {"params": {"steps": 60}, "search": {"heads": [0, 1]}, "folds": 3, "committee": 2}}
ONE_TRIAL = {"default": {"params": {"steps": 60, "heads": 1, "learning_rate": 0.02}, "search": [], "folds": 3}}
GRID = np.array([(1000 + 512 * x, 2000 + 512 * y) for y in range(6) for x in range(6)])
GRADES = ["Barrett's esophagus, negative for dysplasia", "=low-grade $dysplasia$ <b>*", "High-grade dysplasia or worse"]
TARGETS = {
    "class": {},
    "ordinal": {"target": "ordinal", "classes": GRADES},
    "number": {"target": "number"},
    "survival": {"time_column": "label", "event_column": "died"},
}


def tissue(seed, width=448, height=448, lesion=None):
    """Pink stroma with nuclei. `lesion` is the x, y of a square crowded with larger ones."""
    rng = np.random.default_rng(seed)
    pixels = np.empty((height, width, 3), np.uint8)
    pixels[:] = np.array([225, 165, 200]) + rng.integers(-8, 8, 3)
    for x, y in rng.integers(0, (width, height), (width * height // 700, 2)).tolist():
        cv2.circle(pixels, (x, y), int(rng.integers(3, 6)), (120, 70, 150), cv2.FILLED)
    if lesion:
        for x, y in (rng.integers(12, 212, (70, 2)) + lesion).tolist():
            cv2.circle(pixels, (x, y), int(rng.integers(8, 12)), (95, 50, 135), 4)
    grain = rng.integers(-10, 10, (height, width, 1))
    return cv2.GaussianBlur((pixels + grain).clip(0, 255).astype(np.uint8), (3, 3), 0)


def add_slides(lab, numbers, folder="slides", table="labels.csv"):
    """Slide n is `s<n>`, of patient `p<n>`; the odd ones are tumours, with a box drawn around the lesion."""
    (lab / folder).mkdir(parents=True, exist_ok=True)
    (lab / "annotations").mkdir(exist_ok=True)
    rows = read_csv(lab / table) if (lab / table).exists() else []
    for n in numbers:
        lesion = (224 * (n // 2 % 2), 224 * (n // 4 % 2)) if n % 2 else None
        write_svs(lab / folder / f"s{n}.svs", tissue(n, lesion=lesion), 0.5)
        if lesion:
            write_box(lab / "annotations" / f"s{n}.geojson", "tumor", *lesion, 224, 224)
        label = "tumor" if lesion else "normal"
        rows.append({"slide_id": f"s{n}", "patient_id": f"p{n}", "label": label, "site": "AB"[n // 2 % 2]})
    write_csv(lab / table, rows)
    return lab


def features_of(n, width=16, shift=3.0):
    """Return 36 cells of features. In an odd slide, the last four are a lesion."""
    features = np.random.default_rng(n).normal(size=(36, width)).astype(np.float32)
    features[-4:, :4] += shift * (n % 2)
    return features


def add_features(lab, numbers, folder="features", table="labels.csv", **options):
    """It is as `add_slides`, for a lab that has only TRIDENT's files."""
    (lab / folder).mkdir(parents=True, exist_ok=True)
    rows = read_csv(lab / table) if (lab / table).exists() else []
    for n in numbers:
        with h5py.File(lab / folder / f"s{n}.h5", "w") as file:
            file.create_dataset("features", data=features_of(n, **options)).attrs["encoder"] = "uni_v1"
            file.create_dataset("coords", data=GRID).attrs.update(
                patch_size=256, target_magnification=20, patch_size_level0=512
            )
        rows.append({"slide_id": f"s{n}", "patient_id": f"MRN{n:05}", "label": "tumor" if n % 2 else "normal"})
    write_csv(lab / table, rows)
    return lab


def make_feature_study(study, lab, **settings):
    """It has one candidate, so that a retrain starts no Ray."""
    api.init(study, features=lab / "features", labels=lab / "labels.csv")
    configure(study, **({"recipes": ONE_TRIAL} | settings))
    return study


def graded_study(folder, kind, count=90, **options):
    """Its labels follow the first feature. There are three sites, and the last twelve patients are external."""
    lab = add_features(folder / "lab", range(count))
    rng = np.random.default_rng(0)
    rows = read_csv(lab / "labels.csv")
    truth = np.array([6 * features_of(n)[:, 0].mean() - n % 2 for n in range(count)]) + rng.normal(size=count) / 4
    for n, (row, own) in enumerate(zip(rows, truth, strict=True)):
        grade = GRADES[np.searchsorted(np.quantile(truth, [0.4, 0.7]), own)]
        label = {"number": f"{50 + 10 * own:.1f}", "survival": f"{10 * np.exp(-own):.1f}"}.get(kind, grade)
        row |= {"label": label, "died": int(n % 5 > 0), "site": "ABC"[n // 2 % 3]}
        row["split"] = "external" if n >= count - 12 else ""
    write_csv(lab / "labels.csv", rows)
    api.init(folder / "study", features=lab / "features", labels=lab / "labels.csv", **TARGETS[kind], **options)
    configure(folder / "study", recipes=ONE_TRIAL)
    return lab, folder / "study"


def write_box(path, name, x, y, width, height):
    ring = [[x, y], [x + width, y], [x + width, y + height], [x, y + height], [x, y]]
    geometry = {"type": "Polygon", "coordinates": [ring]}
    path.write_text(
        json.dumps({"type": "Feature", "geometry": geometry, "properties": {"classification": {"name": name}}})
    )


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def write_csv(path, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)))
        writer.writeheader()
        writer.writerows(rows)


def change_row(table, slide_id, /, **values):
    write_csv(table, [row | values if row["slide_id"] == slide_id else row for row in read_csv(table)])


def configure(study, **settings):
    path = study / "study.yaml"
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | settings))


def make_study(study, lab, **settings):
    api.init(study, lab / "slides", lab / "labels.csv", annotations=lab / "annotations")
    configure(study, **({"recipes": SMALL_SEARCH} | settings))
    return study


def take_version(study):
    """What a retrain does before it embeds: validate, take in and version. Needs the `shared_prefect` fixture."""
    from slideops.flows.data_tasks import validate_and_version
    from slideops.flows.steps import study_flow

    taken = []
    study_flow(lambda: taken.append(validate_and_version(Study.open(study))))()
    return taken[0]


def splits_of(study):
    return {row["file"]: row["split"] for row in read_csv(study / "data/labels.csv")}


def run(*arguments, status=0, **options):
    done = subprocess.run([SLIDEOPS, *map(str, arguments)], capture_output=True, text=True, check=False, **options)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stdout + done.stderr
    return done


def run_json(*arguments, **options):
    return json.loads(run(*arguments, "--json", **options).stdout)
