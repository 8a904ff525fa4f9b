from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..cohort.dataset import Dataset
from ..cohort.study import Study
from ..cohort.versioning.forgotten import successor
from ..cohort.versioning.versions import export_version
from ..models.artifacts import OUT_OF_FOLD, PLAN, read_table
from ..services.cluster import Cluster
from ..services.registry import Registry
from ..serving.promotion.restating import RESTATES
from ..training.plan import Plan
from .model_tasks import embed, search_and_register
from .steps import step, study_flow


@dataclass(frozen=True)
class Reproduced:
    original: int
    model_version: int  # the new one, which is registered but not put before the gate
    dataset_version: str
    data: Path  # a copy of that version of the data
    same_code: bool
    largest_difference: float | None  # between their out-of-fold probabilities or values; None if the cases differ


@study_flow
def reproduce(folder: Path, version: str) -> Reproduced:
    """Bring back a version's exact data, and train it again with the same recipe and seed."""
    study = Study.open(folder)
    registry = Registry(study)
    original = registry.version(version)
    original = registry.version(original.tags[RESTATES]) if RESTATES in original.tags else original
    plan = Plan.read(registry.artifact(original, PLAN))
    plan = plan.model_copy(update={"dataset_version": successor(study, plan.dataset_version)})
    with study.exclusive(), Cluster(study) as cluster:
        data = step(export_version, study, plan.dataset_version)
        dataset = Dataset.read(study, plan.dataset_version, data)
        prepared = step(embed, study, dataset, plan, cluster, whole=True)
        again = step(search_and_register, study, registry, prepared, cluster, {"reproduces": str(original.version)})
    before, now = (read_table(registry.artifact(v, OUT_OF_FOLD)).set_index("case") for v in (original, again))
    # Release 0.1.0 listed its cases by name.
    before = before.rename(index={case.name: prepared.marker.case(case.name) for case in prepared.job.cases})
    compared = [f"p_{name}" for name in plan.target.classes] or ["prediction"]
    gaps = (before[compared].astype(float) - now[compared].astype(float)).abs().to_numpy()
    difference = None if np.isnan(gaps).any() else float(gaps.max(initial=0))
    same_code = original.tags["code_version"] == again.tags["code_version"]
    return Reproduced(int(original.version), int(again.version), plan.dataset_version, data, same_code, difference)
