"""These tasks make a data version's slides ready for one plan, and train on them."""

import json
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from mlflow.entities.model_registry import ModelVersion

from ..cohort.dataset import Dataset
from ..cohort.lab import Lab
from ..cohort.study import Study
from ..cohort.tables.values import TRAIN
from ..cohort.versioning.versions import secret_of
from ..errors import LostSlideError, SlideopsError
from ..models.model import Marker
from ..models.recipes import METHODS
from ..services.cluster import Cluster
from ..services.embedding import embed_dataset
from ..services.registry import SITES, Registry
from ..training.plan import Plan, store_for
from ..training.trial import Job
from ..utils.files import remove
from ..utils.names import counted
from .screening import settle_screening


@dataclass(frozen=True)
class Prepared:
    plan: Plan
    job: Job  # of the training side
    key: str  # equal for two that would train the same model
    marker: Marker
    embedded: int  # slides that the encoder ran on
    failed: dict[str, str]  # slide → why it could not be embedded


def embed(study: Study, dataset: Dataset, plan: Plan, cluster: Cluster, whole: bool = False) -> Prepared:
    """With `whole`, a slide that was versioned in place and has been lost stops it."""
    lab = Lab(study)
    results = embed_dataset(
        [entry.slide for entry in dataset.entries], store_for(plan.recipe, study.features), lab, cluster
    )
    if METHODS[plan.recipe.method].reads == "pixels":
        results = [replace(result, error=result.error or lab.loss_of(result.slide)) for result in results]
    if whole and (lost := [result for result in results if isinstance(result.error, LostSlideError)]):
        names = "\n".join(f"  {result.slide.slide_id} ({result.slide.path.name}): {result.error}" for result in lost)
        raise SlideopsError(
            f"Data version {dataset.version} needs {counted(len(lost), 'slide')} that cannot be had, nor can stored "
            f"features stand in. Put these back as they were:\n{names}"
        )
    failed = {result.slide.slide_id: str(result.error) for result in results if result.error}
    training = {entry: result for entry, result in zip(dataset.entries, results, strict=True) if entry.split == TRAIN}
    embedded = sum(result.fresh for result in results)
    marker = Marker(secret_of(study, plan.dataset_version))
    return Prepared(plan, plan.job(plan.cases(training)), plan.key(failed), marker, embedded, failed)


def search_and_register(
    study: Study, registry: Registry, prepared: Prepared, cluster: Cluster, tags: dict[str, str]
) -> ModelVersion:
    # Imported here, so that a retrain with nothing to do never loads PyTorch.
    from ..serving.packaging import package
    from ..training.search import train
    from ..training.sites import check_sites
    from ..training.tracking import parent_run

    plan, job, screening = settle_screening(study, prepared.plan, prepared.job, cluster)
    with (
        parent_run(registry, f"{plan.recipe_name} on {plan.dataset_version[:8]}") as run,
        tempfile.TemporaryDirectory() as scratch,
    ):
        model, packaged = Path(scratch, "model"), Path(scratch, "packaged")
        final = train(plan, job, run, study.trials / prepared.key, cluster, prepared.marker)
        final.save(model, plan, prepared.marker)
        package(model, packaged)
        if sites := check_sites(plan, final, run, study.trials / prepared.key, cluster, prepared.marker):
            tags = tags | {SITES: json.dumps(sites)}
        cv = json.dumps(plan.target.metrics(final.predictions) | final.calibration_errors())
        version = registry.register(packaged, run.run_id, tags | plan.lineage | screening | {"cv": cv})
    remove(study.trials)
    return version
