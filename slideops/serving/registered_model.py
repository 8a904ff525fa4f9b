"""This release sees a registered model through the plain interface of the code that the model carries."""

import json
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from ..cohort.dataset import Entry
from ..errors import SlideopsError, refuse_newer
from ..models.model import FORMAT_VERSION, MANIFEST
from ..models.targets.target import Target, stored_target
from ..slides.shared_buffers import memfd_create
from ..slides.slide import Slide
from ..utils.files import Relocation, write_text
from ..utils.hashing import digest_files
from .records import Record
from .runtime.scorer import PlainCase, Scorer

if TYPE_CHECKING:  # an exported model scores without loading MLflow
    from mlflow.entities.model_registry import ModelVersion

    from ..services.registry import Registry

LINEAGE_FILE = "lineage.json"  # in an exported model

# The fields of Slide that the code in every registered model takes.
_SLIDE_FIELDS = ("slide_id", "path", "parts", "mpp", "default_mpp", "annotations", "digest")
_LINEAGE = ("dataset_version", "recipe", "code_version", "seed")


@dataclass(frozen=True)
class Request:
    """It asks for one answer on these slides together."""

    slides: Sequence[Slide]
    site: str = ""
    store: Path | None = None  # where their features are, or are to be, kept

    @classmethod
    def of(cls, entries: Sequence[Entry]) -> Request:
        return cls([entry.slide for entry in entries], entries[0].site)

    def relocated(self, move: Relocation) -> Request:
        return replace(self, slides=[slide.relocated(move) for slide in self.slides])

    def plain(self) -> PlainCase:
        return {
            "slides": [{name: getattr(own, name) for name in _SLIDE_FIELDS} for own in self.slides],
            "site": self.site,
        }


@dataclass(frozen=True)
class RegisteredModel:
    folder: Path
    version: str  # its number in the study's registry, or else the URI that it came from
    lineage: dict[str, str]

    @classmethod
    def registered(cls, registry: Registry, version: ModelVersion) -> RegisteredModel:
        return cls.of(registry.model_folder(version), version.version, registry.name, str(version.run_id), version.tags)

    @classmethod
    def of(cls, folder: Path, number: object, study: str, run_id: str, tags: dict[str, str]) -> RegisteredModel:
        return cls(
            folder, str(number), {"study": study, "run_id": run_id} | {key: tags.get(key, "") for key in _LINEAGE}
        )

    @classmethod
    def in_folder(cls, folder: Path, name: str) -> RegisteredModel:
        lineage = json.loads((folder / LINEAGE_FILE).read_bytes()) if (folder / LINEAGE_FILE).exists() else {}
        return cls(folder.resolve(), lineage.pop("version", name), lineage)

    @classmethod
    def named(cls, registry: Registry, name: str) -> RegisteredModel:
        """An alias is resolved here, once, so that whoever holds the result keeps the same model."""
        from mlflow.artifacts import download_artifacts
        from mlflow.exceptions import MlflowException

        own = name.startswith((f"models:/{registry.name}/", f"models:/{registry.name}@"))
        if own or ":" not in name:
            return cls.registered(registry, registry.version(name))
        try:
            folder = Path(download_artifacts(name, tracking_uri=registry.uri, registry_uri=registry.uri))
        except (MlflowException, OSError) as error:
            raise SlideopsError(f"Cannot get the model {name}: {error}") from error
        return cls.in_folder(folder, name)

    @cached_property
    def manifest(self) -> dict[str, Any]:
        manifest = dict(json.loads(self._manifest_file.read_bytes()))
        refuse_newer(f"Model {self.version}", manifest["format_version"], FORMAT_VERSION)
        return manifest

    @cached_property
    def identity(self) -> str:
        return digest_files([self.folder / "MLmodel", self._manifest_file])

    @cached_property
    def target(self) -> Target:
        return stored_target(self.manifest)

    @property
    def needs_regions(self) -> bool:
        return bool(self.manifest["features"]["region"])

    @property
    def reads_features(self) -> bool:
        return bool(self.manifest["features"].get("imported"))

    def score(self, requests: Sequence[Request]) -> Iterator[Record]:
        with self.loaded() as scorer:
            for store, group in groupby(requests, lambda request: request.store):
                alike = list(group)
                answers = scorer.score([request.plain() for request in alike], store)
                for answer, request in zip(answers, alike, strict=True):
                    yield Record.parse(request.slides[0].slide_id, answer)

    def copy_to(self, folder: Path, **changes: object) -> Path:
        """Make a copy that can be written to, with these changes to its manifest. Return where that lies."""
        shutil.copytree(
            self.folder, folder, ignore=shutil.ignore_patterns("__pycache__"), copy_function=shutil.copyfile
        )
        for path in (folder, *folder.rglob("*/")):
            path.chmod(path.stat().st_mode | 0o700)  # the study's own may be read-only
        manifest = folder / self._manifest_file.relative_to(self.folder)
        write_text(manifest, json.dumps(self.manifest | changes, indent=2))
        return manifest

    def relocated(self, move: Relocation) -> RegisteredModel:
        return replace(self, folder=move(self.folder))

    @contextmanager
    def loaded(self) -> Iterator[Scorer]:
        """Load it as MLflow would load it, were MLflow not to take a `%25` in its path for a `%`."""
        try:
            flavour = yaml.safe_load((self.folder / "MLmodel").read_bytes())["flavors"]["python_function"]
            if (code := str(self.folder / flavour["code"])) not in sys.path:
                sys.path.append(code)
            vars(os).setdefault("memfd_create", memfd_create)  # the code in earlier models takes it for granted
            if self.manifest["format_version"] == 1:
                _guard_private_operators(flavour["loader_module"].partition(".")[0])
            scorer = import_module(flavour["loader_module"])._load_pyfunc(self.folder / flavour["data"]).get_raw_model()
        except Exception as error:  # its own copy of slideops has its own kinds of error
            raise SlideopsError(f"Cannot load model {self.version}: {error}") from error
        with closing(scorer):
            yield scorer

    @property
    def _manifest_file(self) -> Path:
        if found := next(self.folder.glob(f"data/*/{MANIFEST}"), None):
            return found
        raise SlideopsError(f"{self.folder} is not a model that slideops made.")


def _guard_private_operators(package: str) -> None:
    """The code in a model of format 1 calls private parts of PyTorch without asking whether they are still there."""
    from ..features.encoders import device, fusion

    vars(import_module(f"{package}.features.device"))["has_bf16"] = device.has_bf16
    here = device.best_device()
    if not fusion.can_fuse(here, device.fastest_float(here)):
        vars(import_module(f"{package}.features.fusion"))["fuse_resnet"] = fusion.fuse_resnet
