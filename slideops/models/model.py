"""A trained model, and the folder of plain files that holds it. Nothing in it is pickled."""

import hmac
import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import JsonValue
from safetensors import numpy as numpy_files

from ..errors import refuse_newer
from ..evaluation.calibration import Calibration
from ..evaluation.ood import OodDetector
from ..features.encoders.encoder import Weights
from ..features.settings import FeatureSettings
from ..utils.names import patient_key
from ..utils.settings import Settings
from .method import Case, Context, Method, Prediction
from .recipes import Params, build_method

FORMAT_VERSION = 2
MANIFEST, LEARNT, OOD, ENCODER = "model.json", "learnt-{}.safetensors", "familiarity.safetensors", "encoder"


class Member(Settings):
    params: Params
    weight: float


class Manifest(Settings):
    format_version: int = FORMAT_VERSION
    method: str
    members: tuple[Member, ...]  # best first
    features: FeatureSettings
    classes: tuple[str, ...]
    ordered: bool  # the classes go from least to most severe
    by_patient: bool  # a label belongs to a patient, whose slides make one bag
    annotation_classes: dict[str, str]
    calibration: Calibration
    review_below: float
    dataset_version: str
    trained_on: tuple[str, ...]  # the marks of its patients and slides, keyed by that version's secret
    training: dict[str, JsonValue]  # what a batch is compared with to find drift


@dataclass(frozen=True)
class Model:
    manifest: Manifest
    weights: Weights
    methods: list[Method[Any]]
    ood: OodDetector

    @classmethod
    def load(cls, folder: Path) -> "Model":
        from safetensors.torch import load_file

        manifest, weights = read_manifest(folder), Weights(folder / ENCODER)
        context = Context(
            manifest.classes, manifest.features, weights, 0, manifest.annotation_classes, manifest.ordered
        )
        methods = [build_method(manifest.method, member.params, context) for member in manifest.members]
        for index, method in enumerate(methods):
            method.restore(load_file(folder / LEARNT.format(index)))
        return cls(manifest, weights, methods, OodDetector.from_arrays(numpy_files.load_file(folder / OOD)))

    @property
    def cell_sizes(self) -> list[float]:
        """The smallest size is always among them, as it tells unfamiliar slides."""
        return sorted({self.manifest.features.cell_um[0], *(um for method in self.methods for um in method.cell_sizes)})

    def predict(self, case: Case) -> Prediction:
        return joined_prediction(self.methods, [member.weight for member in self.manifest.members], case)


def joined_prediction(methods: Sequence[Method[Any]], weights: Sequence[float], case: Case) -> Prediction:
    predictions = [method.predict(case) for method in methods]
    # Of the members that have attention, the one with the smallest cells draws the map.
    shown = min(predictions, key=lambda prediction: (prediction.heats[0].heads is None, prediction.heats[0].side))
    return Prediction(np.dot(weights, [prediction.scores for prediction in predictions]), shown.heats)


def read_manifest(folder: Path) -> Manifest:
    stored = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
    refuse_newer("This model", stored["format_version"], FORMAT_VERSION)
    return Manifest.model_validate(stored)


def save_model(folder: Path, manifest: Manifest, weights: Weights, learnt: Sequence[Path], ood: OodDetector) -> None:
    shutil.copytree(weights.folder, folder / ENCODER)
    for index, file in enumerate(learnt):
        shutil.copyfile(file, folder / LEARNT.format(index))
    numpy_files.save_file(ood.arrays(), folder / OOD)
    (folder / MANIFEST).write_text(manifest.model_dump_json(indent=2), encoding="utf-8")


@dataclass(frozen=True)
class Marker:
    secret: bytes = field(repr=False)

    def patient(self, patient_id: str) -> str:
        return self._mark("patient", patient_key(patient_id))

    def slide(self, digest: str) -> str:
        return self._mark("slide", digest)

    def case(self, name: str) -> str:
        return self._mark("case", name)

    @property
    def check(self) -> str:
        """A model holds this mark too, which tells whether a secret is the one that it was marked with."""
        return self._mark("check", "")

    def _mark(self, kind: str, text: str) -> str:
        return hmac.digest(self.secret, f"{kind} {text}".encode(), "sha256")[:16].hex()
