import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

from mlflow.entities.model_registry import ModelVersion

from ..cohort.study import Study
from ..files import remove
from ..services.cluster import Cluster
from ..services.registry import Registry
from ..serving.decisions import DECISION
from ..serving.results import Figures, figures, list_versions
from ..training.plan import Plan, study_recipe
from .promoting import decide
from .steps import step, study_flow
from .versioning import Prepared, current_dataset, embed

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
    cv: Figures
    test: Figures | None
    external: Figures | None


@study_flow
def retrain(folder: Path, recipe: str | None = None, settle_seconds: float = 0) -> Retrained:
    """Validate, version, embed, search, register, promote."""
    study = Study.open(folder)
    name = recipe or study.settings.recipe
    chosen = study_recipe(study, name)
    with study.exclusive():
        with Cluster(study) as cluster:
            dataset = current_dataset(study, settle_seconds)
            plan, registry = Plan.of(study, dataset, name, chosen), Registry(study)
            prepared = step(embed, study, dataset, plan, cluster)
            key = plan.key(prepared.weights, prepared.failed)
            existing = next((version for version in registry.versions() if version.tags.get(INPUTS) == key), None)
            version = existing or step(search_and_register, registry, plan, prepared, cluster, {INPUTS: key})
        # A run that was killed may have registered a version without deciding on it.
        decision = None if DECISION in version.tags else decide(registry, version, dataset)
    info = next(info for info in list_versions(registry) if info.version == int(version.version))
    return Retrained(
        dataset_version=dataset.version,
        run_id=info.run_id,
        model_version=info.version,
        trained=existing is None,
        promoted=bool(decision and decision.promoted),
        reason=decision.reason
        if decision
        else f"nothing has changed since version {info.version}, so nothing was trained",
        slides_embedded=prepared.embedded,
        failed=prepared.failed,
        cv=info.cv,
        test=info.test,
        external=info.external,
    )


def search_and_register(
    registry: Registry, plan: Plan, prepared: Prepared, cluster: Cluster, tags: dict[str, str]
) -> ModelVersion:
    # Imported here, so that a retrain with nothing to do never loads PyTorch.
    from ..serving.packaging import package
    from ..training.tracking import parent_run
    from ..training.train import job_for, lineage, train

    trials = registry.study.work / "search"
    job = job_for(plan, prepared.cases, prepared.weights)
    with (
        parent_run(registry, f"{plan.recipe_name} on {plan.dataset_version[:8]}") as run,
        tempfile.TemporaryDirectory() as scratch,
    ):
        fitted = train(plan, job, run, trials / plan.key(prepared.weights, prepared.failed), cluster)
        fitted.save(Path(scratch, "model"))
        package(Path(scratch, "model"), Path(scratch, "packaged"))
        cv = figures(fitted.outcomes) | fitted.calibration_errors()
        version = registry.register(
            Path(scratch, "packaged"), run.run_id, tags | lineage(plan) | {"cv": json.dumps(cv)}
        )
    remove(trials)
    return version
