"""Registered models, as this release sees them: through the plain interface of the code that each one carries."""

import json
import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml
from mlflow.artifacts import download_artifacts
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from ..errors import SlideopsError
from ..models.model import MANIFEST
from ..services.registry import MODEL_FOLDER, Registry
from ..slides.slide import Slide
from ..utils.hashing import digest_files

if TYPE_CHECKING:
    from .runtime.scorer import Scorer

# The fields of Slide that the code in every registered model takes.
_SLIDE_FIELDS = ("slide_id", "path", "parts", "mpp", "default_mpp", "annotations", "digest")
_LINEAGE = ("dataset_version", "recipe", "code_version", "seed")


@dataclass(frozen=True)
class RegisteredModel:
    folder: Path
    version: str  # its number in the study's registry, or else the URI that it came from
    lineage: dict[str, str]

    @classmethod
    def registered(cls, registry: Registry, version: ModelVersion) -> "RegisteredModel":
        lineage = {"study": registry.name, "run_id": str(version.run_id)} | {
            key: version.tags.get(key, "") for key in _LINEAGE
        }
        return cls(registry.artifact(version, MODEL_FOLDER), str(version.version), lineage)

    @classmethod
    def named(cls, registry: Registry, name: str) -> "RegisteredModel":
        """An alias is resolved here, once, so that whoever holds the result keeps the same model."""
        own = name.startswith((f"models:/{registry.name}/", f"models:/{registry.name}@"))
        if Path(name, "MLmodel").exists():
            return cls(Path(name).resolve(), name, {})
        if own or ":" not in name:
            return cls.registered(registry, registry.version(name))
        try:
            folder = Path(download_artifacts(name, tracking_uri=registry.uri, registry_uri=registry.uri))
        except (MlflowException, OSError) as error:
            raise SlideopsError(f"Cannot get the model {name}: {error}") from error
        return cls(folder.resolve(), name, {})

    @cached_property
    def manifest(self) -> dict[str, Any]:
        return dict(json.loads(self._manifest_file.read_text(encoding="utf-8")))

    @cached_property
    def identity(self) -> str:
        return digest_files([self.folder / "MLmodel", self._manifest_file])

    @property
    def classes(self) -> list[str]:
        return list(self.manifest["classes"])

    @property
    def ordered(self) -> bool:
        """Whether its classes go from least to most severe, as those of every model of format 1 do."""
        return bool(self.manifest.get("ordered", True))

    @property
    def needs_regions(self) -> bool:
        return bool(self.manifest["features"]["region"])

    @contextmanager
    def loaded(self) -> Iterator["Scorer"]:
        """As MLflow would load it, were MLflow not to take a `%25` in its path for a `%`."""
        try:
            flavour = yaml.safe_load((self.folder / "MLmodel").read_bytes())["flavors"]["python_function"]
            if (code := str(self.folder / flavour["code"])) not in sys.path:
                sys.path.append(code)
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


def plain_case(slides: Sequence[Slide], site: str = "") -> dict[str, Any]:
    return {"slides": [{name: getattr(slide, name) for name in _SLIDE_FIELDS} for slide in slides], "site": site}


def checked_answer(answer: dict[str, Any]) -> dict[str, Any]:
    """The code in a model of format 1 calls the first class when its scores are not numbers."""
    finite = all(map(math.isfinite, answer.get("probabilities", {}).values()))
    return answer if finite else {"status": "error", "message": "the model's score for it is not a number"}
