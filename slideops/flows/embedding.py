"""A data version's slides, made ready for one plan."""

from dataclasses import dataclass

from ..cohort.dataset import Dataset
from ..cohort.splits import TRAIN
from ..cohort.study import Study
from ..features.fetching import fetch_weights
from ..features.store import Store
from ..services.cluster import Cluster
from ..services.embedding import embed_dataset
from ..training.plan import Plan
from ..training.trial import Job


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
    training = {entry: result for entry, result in zip(dataset.entries, results, strict=True) if entry.side == TRAIN}
    job, embedded = plan.job(plan.cases(training), weights), sum(result.fresh for result in results)
    return Prepared(plan, job, plan.key(weights, failed), embedded, failed)
