"""Writes what this release stores, to be kept for ever: `python tests/stored/make.py NEW.tar.xz`.

`study` has classes and slides in place. `outcome/study` has survival, a lab's own features, a batch and a report.
"""

import json
import os
import shutil
import sys
import tarfile
from pathlib import Path

import timm
import torch
from PIL import Image
from safetensors.torch import save_file

sys.path.insert(0, str(Path(__file__).parents[1]))
from labs import configure, graded_study, read_csv, tissue, write_csv

from slideops import api

ROOT = Path("/tmp/example")  # MLflow stores absolute paths, so this one says nothing of whoever ran it
OPTIONS = {"layers": [1, 1, 1, 1], "channels": [4, 4, 8, 8]}  # a tiny encoder, to keep the file small

target, lab, study = Path(sys.argv[1]).resolve(), ROOT / "lab", ROOT / "study"
os.environ["USER"] = os.environ["LOGNAME"] = "example"
os.environ["GIT_CONFIG_GLOBAL"] = os.environ["GIT_CONFIG_SYSTEM"] = os.devnull
(lab / "slides").mkdir(parents=True)
os.chdir(ROOT)
for n in range(20):
    Image.fromarray(tissue(n, 224, 224, (0, 0) if n % 2 else None)).reduce(2).save(lab / f"slides/s{n}.jpg")
write_csv(lab / "labels.csv", [{"slide_id": f"s{n}", "patient_id": f"p{n}", "label": "ab"[n % 2]} for n in range(20)])
api.init(study, lab / "slides", lab / "labels.csv", mpp=1, in_place=True)
torch.manual_seed(0)
save_file(timm.create_model("resnet18", num_classes=0, **OPTIONS).state_dict(), study / "tiny.safetensors")
encoder = {"name": "resnet18", "weights": "tiny.safetensors", "options": OPTIONS}
recipe = {"features": {"encoder": encoder, "precision": "fp32"}, "search": [], "folds": 2}
configure(study, slides="../lab/slides", labels={"path": "../lab/labels.csv"}, recipes={"default": recipe})
result = api.retrain(study)
api.promote(study, force=True)
api.score(lab / "slides", ROOT / "scored", study=study, mpp=1)

features, outcome = graded_study(ROOT / "outcome", "survival", count=48)
table = {"path": "../lab/labels.csv", "label_column": "label", "event_column": "died"}
configure(outcome, slides="../lab/features", labels=table)
api.retrain(outcome)
api.promote(outcome, force=True)
api.report(ROOT / "outcome/paper", study=outcome)
batch = api.score([features / "features/s0.h5", features / "features/s1.h5"], ROOT / "outcome/results", study=outcome)

expected = {
    "risks": list(batch.table.prediction),
    "dataset_version": result.dataset_version,
    "probabilities": [float(row["p_b"]) for row in read_csv(ROOT / "scored/predictions.csv")],
    "sides": {row["patient"]: row["split"] for row in read_csv(study / "data/splits.csv")},
}
(ROOT / "expected.json").write_text(json.dumps(expected))


def needed(entry):
    unneeded = {"scored", "prefect", "dvc", "tmp", "hooks", "logs", "__pycache__", "ledger.json", "model_card.html"}
    unneeded |= {"figures", "slideops.log"}
    return None if unneeded & set(Path(entry.name).parts) or "/cv_" in entry.name else entry


with tarfile.open(target, "w:xz") as archive:
    archive.add(ROOT, ".", filter=needed)
shutil.rmtree(ROOT)
