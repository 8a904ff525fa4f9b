"""Search, record and save: from embedded cases to a model folder, with its MLflow runs."""

from collections.abc import Sequence
from pathlib import Path

from ..errors import SlideopsError
from ..features.weights import Weights
from ..files import digest_of
from ..models.artifacts import FIXED_OUT_OF_FOLD, OUT_OF_FOLD, PLAN, outcomes_table
from ..models.folds import patient_folds
from ..models.method import Case
from ..services.cluster import Cluster
from ..version import code_version
from .fitting import Fitted, outcomes_of
from .plan import Plan
from .search import search
from .tracking import Run
from .trial import Job, Trial


def job_for(plan: Plan, cases: list[Case], weights: Weights) -> Job:
    for index, name in enumerate(plan.classes):
        if len({case.patient for case in cases if case.label == index}) < 2:
            raise SlideopsError(
                f"Fewer than two training patients of class '{name}' could be embedded. Mend their slides."
            )
    return Job(plan.recipe.method, plan.context(weights), cases, patient_folds(cases, plan.recipe.folds, plan.seed))


def lineage(plan: Plan) -> dict[str, str]:
    return {
        "dataset_version": plan.dataset_version,
        "recipe": plan.recipe_name,
        "code_version": code_version(),
        "seed": str(plan.seed),
    }


def run_search(plan: Plan, job: Job, run: Run, folder: Path, cluster: Cluster) -> list[Trial]:
    """`folder` keeps the trials, and must be this plan's own."""
    shared = lineage(plan) | {"encoder": plan.recipe.features.encoder.name}
    run.log(shared)
    run.log_data_version(plan.dataset_version)
    run.log_text(PLAN, plan.model_dump_json(indent=2))
    trials = search(job, plan.recipe.candidates, folder / digest_of(code_version()), cluster)
    for name, trial in zip(_names(trials), trials, strict=True):
        run.log_trial(name, job, trial, shared)
    return trials


def train(plan: Plan, job: Job, run: Run, folder: Path, cluster: Cluster) -> Fitted:
    trials = run_search(plan, job, run, folder, cluster)
    names = _names(trials)
    fitted = Fitted.of(plan, job, trials)
    best, committee = next(iter(fitted.committee)), "; ".join(names[index] for index in fitted.committee)
    run.log(
        {**trials[best].params, "committee": committee}, {f"cv_{k}": v for k, v in fitted.calibration_errors().items()}
    )
    run.log_scores(job, fitted.scores, fitted.outcomes, step=len(trials[best].history))
    run.log_figures(fitted.outcomes)
    run.log_text(OUT_OF_FOLD, outcomes_table(fitted.outcomes, job.cases, job.folds))
    run.log_text(FIXED_OUT_OF_FOLD, outcomes_table(outcomes_of(job, trials[0].scores), job.cases, job.folds))
    return fitted


def _names(trials: Sequence[Trial]) -> list[str]:
    """By the settings that the search varies."""
    varied = [key for key in trials[0].params if len({repr(trial.params[key]) for trial in trials}) > 1][:4]
    return [" ".join(f"{key}={trial.params[key]}".removesuffix(".0") for key in varied) or "trial" for trial in trials]
