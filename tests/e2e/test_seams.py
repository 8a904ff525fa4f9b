"""What docs/architecture.md says of adding a head, a target and an encoder, done to a copy of the package."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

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
from ...evaluation.metrics import Verdict
from .target import Shown, Target

class Amount(Target):
    kind: str = "amount"
    headline = ("mae",)
    outputs = property(lambda self: 1)

    @classmethod
    def of(cls, labels, stated): return cls()
    def encode(self, label): return float(label or "nan")
    def decode(self, value): return f"{value:.2f}"
    def strata(self, labels): return ["high" if label > 0 else "low" for label in labels]
    def loss(self, outputs, labels): return (outputs[..., 0] - labels[:, None]) ** 2
    def scale_and_loss(self, scores, labels): return 1, np.mean((scores[:, 0] - labels) ** 2)
    def predict(self, scores): return scores[:, 0].copy(), scores[:, :0]
    def shown(self, scores): return Shown(self.decode(scores[0]), {})
    def beats_chance(self, predictions, source): return Verdict(bool(self.measure(predictions)["mae"] < 0.9), "near")
    def beats_champion(self, paired, margin): return Verdict(False, "it is no nearer")

    def measure(self, predictions, weights=None):
        weights = np.ones(len(predictions.labels)) if weights is None else weights
        return {"mae": weights @ np.abs(predictions.calls - predictions.labels) / weights.sum(-1)}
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

    assert run("retrain")["promoted"]
    run("score", lab / "slides/s0.svs", lab / "slides/s1.svs", "--out", tmp_path / "out")
    low, high = (float(row["prediction"]) for row in read_csv(tmp_path / "out/predictions.csv"))
    assert low < 0 < high
