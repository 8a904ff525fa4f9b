from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from ..cohort.study import Study
from ..evaluation.metrics import Metrics
from ..services.cluster import Cluster
from ..services.registry import Registry
from ..serving.promotion.decisions import DECISION, list_versions
from ..training.plan import Plan, study_recipe
from .data_tasks import validate_and_version
from .model_tasks import embed, search_and_register
from .promoting import decide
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
            prepared = step(embed, study, dataset, Plan.of(study, dataset, name, chosen), cluster)
            existing = next((v for v in registry.versions() if v.tags.get(INPUTS) == prepared.key), None)
            version = existing or step(search_and_register, study, registry, prepared, cluster, {INPUTS: prepared.key})
        # A run that was killed may have registered a version without deciding on it.
        decision = None if DECISION in version.tags else decide(study, registry, version, dataset)
    info = next(info for info in list_versions(registry) if info.version == int(version.version))
    unchanged = f"nothing has changed since version {info.version}, so nothing was trained"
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
    )
