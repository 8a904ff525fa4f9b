"""A search and its outcome, recorded as MLflow runs."""

from collections.abc import Sequence
from pathlib import Path

from ..digests import digest_of
from ..models.artifacts import FIXED_OUT_OF_FOLD, OUT_OF_FOLD, PLAN, outcomes_table
from ..models.marks import Marker
from ..services.cluster import Cluster
from ..version import code_version
from .fitting import Fitted
from .plan import Plan
from .search import search
from .tracking import Run
from .trial import Job, Trial


def train(plan: Plan, job: Job, run: Run, folder: Path, cluster: Cluster, marker: Marker) -> Fitted:
    """`folder` keeps the trials, and must be this plan's own."""
    shared = plan.lineage | {"encoder": plan.recipe.features.encoder.name}
    run.log(shared)
    run.log_data_version(plan.dataset_version)
    run.log_text(PLAN, plan.model_dump_json(indent=2))
    trials = search(job, plan.recipe.candidates, folder / digest_of(code_version()), cluster)
    names = _names(trials)
    for name, trial in zip(names, trials, strict=True):
        run.log_trial(name, job, trial, shared)

    fitted = Fitted.of(plan, job, trials)
    best, committee = trials[next(iter(fitted.committee))], "; ".join(names[index] for index in fitted.committee)
    # A class's name need not be one that MLflow takes for a metric.
    errors = {f"cv_{name}": value for name, value in fitted.calibration_errors().items() if "/" not in name}
    run.log({**best.params, "committee": committee}, errors)
    run.log_scores(job, fitted.unchosen, fitted.outcomes, step=len(best.history))
    run.log_figures(fitted.outcomes)
    run.log_text(OUT_OF_FOLD, outcomes_table(fitted.outcomes, job.cases, job.folds, marker))
    run.log_text(FIXED_OUT_OF_FOLD, outcomes_table(fitted.unsearched, job.cases, job.folds, marker))
    return fitted


def _names(trials: Sequence[Trial]) -> list[str]:
    """By the settings that the search varies."""
    varied = [key for key in trials[0].params if len({repr(trial.params[key]) for trial in trials}) > 1][:4]
    return [" ".join(f"{key}={trial.params[key]}".removesuffix(".0") for key in varied) or "trial" for trial in trials]
