"""With no Prefect server to report to, a batch is scored without a flow. Most of a small one's time is imports."""

import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from ...cohort.study import Study
from ...errors import SlideopsError
from ...services.addresses import mlflow_uri, sqlite_file
from ...services.error_translation import translating_errors
from ...slides.pool import ReaderPool
from ...utils.logging import libraries_logging_to

if TYPE_CHECKING:
    from ..registered_model import RegisteredModel
    from ..summary import Summary


def score_directly(
    study: Study | None,
    name: str,
    sources: Sequence[str],
    out: Path,
    mpp: float | None,
    labels: Path | None,
    annotations: Path | None,
) -> "Summary":
    with translating_errors(study.root if study else None):
        model = _model(study, name)
        from .sources import score_sources

        return score_sources(study, model, sources, out, mpp, labels, annotations)


def _model(study: Study | None, name: str) -> "RegisteredModel":
    """Only this needs MLflow. Where the registry is a file, another process loads that while this one loads PyTorch."""
    if study is None or Path(name, "MLmodel").exists():
        from ..registered_model import RegisteredModel

        return RegisteredModel.in_folder(Path(name), name)
    if "mlflow" in sys.modules or ":" in name or not (study.writable and sqlite_file(mlflow_uri(study))):
        return _from_the_registry(study, name)
    with ReaderPool(1, single_use=True) as other:
        asked = other.submit(_from_the_registry, study, name)
        import_module("torch" if study.settings.imported_features else "timm")
        found = asked.result()
    # If that failed, it is tried again here, for the error to be the usual one.
    return _from_the_registry(study, name) if isinstance(found, SlideopsError) else found


def _from_the_registry(study: Study, name: str) -> "RegisteredModel":
    from ...services.registry import Registry
    from ..registered_model import RegisteredModel

    with libraries_logging_to(study.scratch):
        return RegisteredModel.named(Registry(study), name)
