"""What docs/architecture.md says of adding a head, a target and an encoder, done to a copy of the package."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from labs import configure, read_csv, write_csv

import slideops

HEAD = """
import torch
from .head import Attended, Head

class Maximum(Head):
    @classmethod
    def of(cls, params, width, outputs, members):
        head = cls()
        head.weights = torch.nn.Parameter(torch.zeros(members, outputs, width))
        return head

    def forward(self, batch):
        cells = batch.padded(batch.times(self.weights), -torch.inf)
        return Attended(cells.amax(-1), cells[:, :, -1:].softmax(-1))
"""
TARGET = """
import numpy as np
from .number import Number

class Amount(Number):
    kind: str = "amount"
    headline = ("mae", "largest_error")

    def loss(self, outputs, labels): return (outputs[..., 0] - labels).abs()

    def measure(self, predictions, weights=None):
        errors = np.abs(predictions.calls - predictions.labels) * (1 if weights is None else weights > 0)
        return super().measure(predictions, weights) | {"largest_error": errors.max(-1, initial=0)}
"""
ENCODER = """
import json
from .encoder import CONFIG, Encoder

class Histogram(Encoder):
    requirements = ()

    @classmethod
    def takes(cls, view, precision): return view.encoder.name == "histogram"

    def save(self, view):
        (self.folder / CONFIG).write_text(json.dumps({"input_px": 112, "mean": [0] * 3, "std": [1] * 3, "digest": "1"}))

    def load(self, device, dtype, threads):
        import torch
        return lambda images: (images[:, 1, ..., None] < torch.linspace(0.2, 0.6, 9).to(device)).float().mean((1, 2))
"""


@pytest.mark.slow
def test_a_new_head_target_and_encoder_each_take_a_file_and_a_line(shared_prefect, lab, study, tmp_path):
    package = shutil.copytree(Path(slideops.__file__).parent, tmp_path / "new/slideops")
    for file, source, listed_in, line in (
        ("models/heads/maximum.py", HEAD, "params.py", 'HEADS["max"] = (HeadParams, "maximum:Maximum")'),
        ("models/targets/amount.py", TARGET, "target.py", 'TARGETS["amount"] = "amount:Amount"'),
        ("features/encoders/histogram.py", ENCODER, "encoder.py", 'ENCODERS.insert(0, "histogram:Histogram")'),
    ):
        (package / file).write_text(source)
        with (package / file).with_name(listed_in).open("a") as listing:
            listing.write(line)
    write_csv(
        lab / "labels.csv", [row | {"label": n % 2 * 2 - 1} for n, row in enumerate(read_csv(lab / "labels.csv"))]
    )
    recipe = {"features": {"encoder": "histogram"}, "params": {"head": "max", "learning_rate": 0.02}, "search": []}
    configure(study, target="amount", classes=[], recipes={"default": recipe})

    def run(*arguments):
        environment = os.environ | {"PYTHONPATH": str(package.parent), "XDG_CACHE_HOME": str(tmp_path / "cache")}
        command = [sys.executable, "-m", "slideops", *arguments, "--study", study, "--json"]
        return json.loads(subprocess.check_output(command, env=environment, cwd=tmp_path))

    result = run("retrain")
    assert result["promoted"] and result["cv"]["largest_error"] >= result["cv"]["mae"]
    run("score", lab / "slides/s0.svs", lab / "slides/s1.svs", "--out", tmp_path / "out")
    low, high = (float(row["prediction"]) for row in read_csv(tmp_path / "out/predictions.csv"))
    assert low < 0 < high
