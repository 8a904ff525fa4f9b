"""A trained model is a folder of plain files. Nothing in it is pickled."""

import hmac
import json
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import JsonValue
from safetensors import numpy as numpy_files

from ..errors import refuse_newer
from ..evaluation.ood import OodDetector
from ..features.encoders.encoder import Encoder, encoder_for
from ..features.settings import FeatureSettings
from ..features.store import Store
from ..utils.names import patient_key
from ..utils.settings import Settings
from .method import Case, Context, Method, Prediction
from .recipes import METHODS, Params, build_method
from .targets.target import AnyTarget

FORMAT_VERSION = 2
MANIFEST = "model.json"
COARSEST_HEAT_UM = 224
_LEARNT, _OOD = "learnt-{}.safetensors", "ood.safetensors"


class Member(Settings):
    params: Params
    weight: float


class Manifest(Settings):
    format_version: int = FORMAT_VERSION
    method: str
    members: tuple[Member, ...]  # best first
    features: FeatureSettings
    encoders: dict[float, str]  # by cell size: the folder of each view's, or of the network that it fine-tuned
    target: AnyTarget  # with its calibration
    by_patient: bool  # a label belongs to a patient, whose slides make one bag
    annotation_classes: dict[str, str]
    dataset_version: str
    trained_on: tuple[str, ...]  # the marks of its patients and slides, keyed by that version's secret
    training: dict[str, JsonValue]  # what a batch is compared with to find drift


@dataclass(frozen=True)
class Model:
    manifest: Manifest
    store: Store  # says how its features are made, wherever they are then kept
    methods: list[Method[Any]]
    ood: OodDetector

    @classmethod
    def load(cls, folder: Path) -> Model:
        from safetensors.torch import load_file

        manifest = read_manifest(folder)
        features = manifest.features
        encoders = encoders_in(folder, manifest)
        pretrained = encoders.pop(features.cell_um[0]) if METHODS[manifest.method].fine_tunes else None
        context = Context(manifest.target, features, pretrained, annotation_classes=manifest.annotation_classes)
        methods = [build_method(manifest.method, member.params, context) for member in manifest.members]
        for index, method in enumerate(methods):
            method.restore(load_file(folder / _LEARNT.format(index)))
        ood = OodDetector.from_arrays(numpy_files.load_file(folder / _OOD))
        return cls(manifest, Store(folder, features, encoders), methods, ood)

    @property
    def cell_sizes(self) -> list[float]:
        return sorted(self.store.encoders) or [self.manifest.features.cell_um[0]]

    def predict(self, case: Case) -> Prediction:
        return joined_prediction(self.methods, [member.weight for member in self.manifest.members], case)


def joined_prediction(methods: Sequence[Method[Any]], weights: Sequence[float], case: Case) -> Prediction:
    predictions = [method.predict(case) for method in methods]
    coarse = [getattr(method.params, "cell_um", 0) > COARSEST_HEAT_UM for method in methods]
    # Of the members that are fine enough and have attention, the one with the smallest cells draws the map.
    order = [
        (flag, own.heats[0].heads is None, own.heats[0].side) for flag, own in zip(coarse, predictions, strict=True)
    ]
    shown = predictions[order.index(min(order))]
    return Prediction(np.dot(weights, [prediction.scores for prediction in predictions]), shown.heats)


def read_manifest(folder: Path) -> Manifest:
    stored = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
    refuse_newer("This model", stored["format_version"], FORMAT_VERSION)
    return Manifest.model_validate(stored)


def encoders_in(folder: Path, manifest: Manifest) -> dict[float, Encoder]:
    features = manifest.features
    return {
        um: encoder_for(features.view(um), features.precision, folder / own) for um, own in manifest.encoders.items()
    }


def save_model(
    folder: Path, manifest: Manifest, encoders: Iterable[Encoder], learnt: Sequence[Path], ood: OodDetector
) -> None:
    folder.mkdir()
    for source in {encoder.folder for encoder in encoders}:
        shutil.copytree(source, folder / source.name)
    for index, file in enumerate(learnt):
        shutil.copyfile(file, folder / _LEARNT.format(index))
    numpy_files.save_file(ood.arrays(), folder / _OOD)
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
