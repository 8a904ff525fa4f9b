"""A data version's slides, made ready for one plan."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

from mlflow.entities.model_registry import ModelVersion

from ..cohort.dataset import Dataset
from ..cohort.splits import TRAIN
from ..cohort.study import Study
from ..cohort.versioning.versions import secret_of
from ..evaluation.metrics import headline
from ..features.encoders.fetching import fetch_weights
from ..features.store import Store
from ..models.model import Marker
from ..services.cluster import Cluster
from ..services.embedding import embed_dataset
from ..services.registry import Registry
from ..training.plan import Plan
from ..training.trial import Job
from ..utils.files import remove


@dataclass(frozen=True)
class Prepared:
    plan: Plan
    job: Job  # of the training side
    key: str  # equal for two that would train the same model
    embedded: int  # slides that the encoder ran on
    failed: dict[str, str]  # slide → why it could not be embedded


def embed(study: Study, dataset: Dataset, plan: Plan, cluster: Cluster) -> Prepared:
    weights = fetch_weights(plan.recipe.embedding)
    store = Store(study.features, plan.recipe.embedding, weights)
    results = embed_dataset([entry.slide for entry in dataset.entries], store, cluster)
    failed = {result.slide.slide_id: str(result.error) for result in results if result.error}
    training = {entry: result for entry, result in zip(dataset.entries, results, strict=True) if entry.split == TRAIN}
    job, embedded = plan.job(plan.cases(training), weights), sum(result.fresh for result in results)
    return Prepared(plan, job, plan.key(weights, failed), embedded, failed)


def search_and_register(registry: Registry, prepared: Prepared, cluster: Cluster, tags: dict[str, str]) -> ModelVersion:
    # Imported here, so that a retrain with nothing to do never loads PyTorch.
    from ..serving.packaging import package
    from ..training.search import train
    from ..training.tracking import parent_run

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
        cv = json.dumps(headline(fitted.predictions) | fitted.calibration_errors())
        version = registry.register(packaged, run.run_id, tags | plan.lineage | {"cv": cv})
    remove(trials)
    return version
