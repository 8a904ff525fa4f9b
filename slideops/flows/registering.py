"""From embedded slides to a registered version."""

import json
import tempfile
from pathlib import Path

from mlflow.entities.model_registry import ModelVersion

from ..cohort.versions import secret_of
from ..files import remove
from ..models.marks import Marker
from ..services.cluster import Cluster
from ..services.registry import Registry
from ..serving.figures import figures
from .embedding import Prepared


def search_and_register(registry: Registry, prepared: Prepared, cluster: Cluster, tags: dict[str, str]) -> ModelVersion:
    # Imported here, so that a retrain with nothing to do never loads PyTorch.
    from ..serving.packaging import package
    from ..training.tracking import parent_run
    from ..training.train import train

    plan, trials = prepared.plan, registry.study.trials
    with (
        parent_run(registry, f"{plan.recipe_name} on {plan.dataset_version[:8]}") as run,
        tempfile.TemporaryDirectory() as scratch,
    ):
        model, packaged = Path(scratch, "model"), Path(scratch, "packaged")
        marker = Marker(secret_of(registry.study, plan.dataset_version))
        fitted = train(plan, prepared.job, run, trials / prepared.key, cluster, marker)
        fitted.save(model, marker)
        package(model, packaged)
        cv = json.dumps(figures(fitted.outcomes) | fitted.calibration_errors())
        version = registry.register(packaged, run.run_id, tags | plan.lineage | {"cv": cv})
    remove(trials)
    return version
