from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.entities.model_registry import ModelVersion

from ..cohort.study import Study
from ..evaluation.metrics import Metrics, in_words
from ..services.cluster import Cluster
from ..services.registry import Registry
from ..serving.promotion.decisions import FORGOTTEN, Decision, list_versions
from ..serving.promotion.gate import Gate
from ..training.plan import Plan, study_recipe
from ..utils.logging import log
from .data_tasks import validate_and_version
from .model_tasks import embed, search_and_register
from .promoting import adopt_settings, decide
from .steps import step, study_flow

INPUTS = "inputs"  # the tag that holds the key of a version's plan


@dataclass(frozen=True)
class Retrained:
    dataset_version: str
    run_id: str
    model_version: int
    trained: bool  # false when nothing had changed; the rest then describes the version that was already there
    promoted: bool
    reason: str
    slides_embedded: int
    failed: dict[str, str]  # slide → why it could not be embedded, and so was not used
    cv: Metrics
    test: Metrics | None
    external: Metrics | None
    sites: dict[str, Any] | None = None  # as `slideops models` gives them

    @property
    def table(self) -> pd.DataFrame:
        parts = {"cv": self.cv, "test": self.test, "external": self.external}
        return pd.DataFrame.from_dict({name: own for name, own in parts.items() if own}, orient="index")


@study_flow
def retrain(folder: Path, recipe: str | None = None, scheduled: bool = False) -> Retrained:
    """Validate, version, embed, search, register, promote."""
    study = Study.open(folder)
    name = recipe or study.settings.recipe
    chosen = study_recipe(study, name)
    registry = Registry(study)
    with study.exclusive():
        with Cluster(study) as cluster:
            dataset = validate_and_version(study, scheduled)
            plan = Plan.of(study, dataset, name, chosen)
            gate = Gate(study, registry, dataset)
            adopted = adopt_settings(gate)
            prepared = step(embed, study, dataset, plan, cluster)
            existing = _trained_from(registry, prepared.key)
            version = existing or step(search_and_register, study, registry, prepared, cluster, {INPUTS: prepared.key})
        if gate.awaits(version):
            decision: Decision | None = decide(gate, version)
        else:
            decision = adopted
            version = registry.version(str(adopted.version)) if adopted else version
        if adopted and decision is not adopted:
            log.info(f"Version {adopted.version} became the champion first: {adopted.reason}.")
    info = next(info for info in list_versions(registry) if info.version == int(version.version))
    unchanged = f"nothing has changed since version {info.version}, so nothing was trained"
    outcome = f"Version {info.version}, out of fold: {in_words(info.cv)}" if decision else unchanged.capitalize()
    log.info(outcome, extra={"log_only": True})
    return Retrained(
        dataset_version=dataset.version,
        run_id=info.run_id,
        model_version=info.version,
        trained=existing is None,
        promoted=bool(decision and decision.promoted),
        reason=decision.reason if decision else unchanged,
        slides_embedded=prepared.embedded,
        failed=prepared.failed,
        cv=info.cv,
        test=info.test,
        external=info.external,
        sites=info.sites,
    )


def _trained_from(registry: Registry, key: str) -> ModelVersion | None:
    """Of several that differ only in settings, the champion comes first, and then the newest."""
    same = [own for own in registry.versions() if own.tags.get(INPUTS) == key and FORGOTTEN not in own.tags]
    same.sort(key=lambda version: int(version.version) != registry.champion_number())
    return next(filter(registry.has_files, same), None)
