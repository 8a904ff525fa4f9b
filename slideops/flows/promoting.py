from pathlib import Path

from mlflow.entities.model_registry import ModelVersion

from ..cohort.dataset import Dataset
from ..cohort.study import Study
from ..cohort.versioning.versions import data_lock
from ..errors import SlideopsError
from ..services.registry import Registry
from ..serving.promotion import gate as promotion
from ..serving.promotion.decisions import Decision
from .data_tasks import pinned_dataset
from .steps import publish, step, study_flow


@study_flow
def promote(folder: Path, version: str | None = None, force: bool = False) -> Decision:
    """Put a version, by default the newest, before the gate."""
    study = Study.open(folder)
    registry = Registry(study)
    versions = [registry.version(version)] if version else registry.versions()
    if not versions:
        raise SlideopsError("The study has no model yet. Run `slideops retrain`.")
    with data_lock(study):
        return decide(study, registry, versions[0], pinned_dataset(study), force)


def decide(study: Study, registry: Registry, version: ModelVersion, dataset: Dataset, force: bool = False) -> Decision:
    decision = step(promotion.promote, study, registry, version, dataset, force)
    evidence = [f"{name}: {value:.4g}" for name, value in decision.evidence.items()]
    outcome = "promoted" if decision.promoted else "not promoted"
    publish("promotion", f"Version {decision.version} {outcome}", [decision.reason, *evidence])
    return decision
