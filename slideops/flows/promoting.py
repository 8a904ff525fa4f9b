from pathlib import Path

from mlflow.entities.model_registry import ModelVersion

from ..cohort.study import Study
from ..cohort.versioning.versions import data_lock
from ..errors import SlideopsError
from ..services.registry import Registry
from ..serving.promotion.decisions import Decision
from ..serving.promotion.gate import Gate
from ..utils.logging import log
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
        return decide(Gate(study, registry, pinned_dataset(study)), versions[0], force)


def decide(gate: Gate, version: ModelVersion, force: bool = False) -> Decision:
    decision = _published(step(gate.promote, version, force))
    if decision.promoted and (adopted := adopt_settings(gate)):  # it may be older than the settings
        log.warning(f"Version {adopted.version} then took its place: {adopted.reason}.")
    return decision


def adopt_settings(gate: Gate) -> Decision | None:
    decision = step(gate.adopt_settings)
    return decision and _published(decision)


def _published(decision: Decision) -> Decision:
    evidence = [f"{name}: {value:.4g}" for name, value in decision.evidence.items()]
    outcome = "promoted" if decision.promoted else "not promoted"
    publish("promotion", f"Version {decision.version} {outcome}", [decision.reason, *evidence])
    log.info(f"Version {decision.version} {decision.outcome}.", extra={"log_only": True})
    return decision
