"""A search and its outcome are recorded as MLflow runs."""

import json
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from ..models.artifacts import FIXED_OUT_OF_FOLD, OUT_OF_FOLD, PLAN, SEARCH, SOFTWARE, predictions_table
from ..models.model import Marker
from ..models.recipes import Params
from ..services.cluster import Cluster
from ..utils.files import atomic_write
from ..utils.hashing import digest_of
from ..utils.logging import advance
from ..utils.names import counted
from ..utils.parallel import usable_cores
from ..version import code_version
from .final_model import FinalModel
from .plan import Plan
from .successive_halving import SuccessiveHalving
from .tracking import RANKED_BY, Run
from .trial import Job, Trial, fit_trial

_LIBRARIES = ("torch", "timm", "ray", "mlflow", "scikit-learn", "scipy")


def train(plan: Plan, job: Job, run: Run, folder: Path, cluster: Cluster, marker: Marker) -> FinalModel:
    """`folder` keeps the trials, and must be this plan's own."""
    shared = plan.lineage | {"encoder": plan.recipe.encoder_names}
    run.log(shared)
    run.log_data_version(plan.dataset_version)
    run.log_text(PLAN, plan.model_dump_json(indent=2))
    run.log_text(SOFTWARE, json.dumps({name: version(name) for name in _LIBRARIES}))
    trials = search(job, plan.recipe.candidates, folder / digest_of(code_version()), cluster)
    names = _names(trials)
    weights: dict[int, float] = {}
    try:
        final = FinalModel.of(job, trials, plan.recipe.committee)
        weights = {index: weight / sum(final.ensemble.values()) for index, weight in final.ensemble.items()}
    finally:  # even where every trial diverged
        ranking = sorted(range(len(trials)), key=lambda index: (trials[index].short, job.loss(trials[index].scores)))
        for rank, index in enumerate(ranking, 1):
            run.log_trial(names[index], job, trials[index], shared, rank, weights.get(index, 0))
    joined = "; ".join(f"{names[index]} ({weight:.0%})" for index, weight in weights.items())
    run.note(f"The search ranked {counted(len(trials), 'trial')} by {RANKED_BY}. The model joins: {joined}.")
    best = trials[next(iter(final.ensemble))]
    # A class's name need not be one that MLflow takes for a metric.
    errors = {f"cv_{name}": value for name, value in final.calibration_errors().items() if "/" not in name}
    run.log({**best.params, "committee": "; ".join(names[index] for index in final.ensemble)}, errors)
    run.log_scores(job, final.nested_scores, final.predictions, step=len(best.history))
    run.log_figures(job, final.predictions)
    members = [{"name": names[index], "losses": list(map(job.loss, trials[index].history))} for index in weights]
    run.log_text(SEARCH, json.dumps({"finished": sum(not trial.short for trial in trials), "members": members}))
    for name, predictions in ((OUT_OF_FOLD, final.predictions), (FIXED_OUT_OF_FOLD, final.unsearched)):
        run.log_text(name, predictions_table(job.target, predictions, job.cases, marker, fold=job.folds))
    return final


def _names(trials: Sequence[Trial]) -> list[str]:
    """Name them by the settings that the search varies."""
    varied = [key for key in trials[0].params if len({repr(trial.params.get(key)) for trial in trials}) > 1]
    varied = sorted(varied, key=lambda key: key not in ("cell_um", "heads"))[:4]
    return [
        " ".join(f"{key}={trial.params.get(key)}".removesuffix(".0") for key in varied) or "trial" for trial in trials
    ]


def search(job: Job, candidates: Sequence[Params], folder: Path, cluster: Cluster, whole: bool = False) -> list[Trial]:
    """Return one trial for each candidate. The first is always finished and, with `whole`, so are the others."""
    halving = SuccessiveHalving(job, candidates, folder, whole)
    if waiting := halving.waiting():
        advance("Training", *halving.progress())
        if (len(candidates) > 1 and not whole) or cluster.address:
            from .ray_tune import run_on_tune

            run_on_tune(halving, cluster)
        else:  # nothing to search and nowhere to send it, so Ray would only add its start-up
            for trial in waiting:
                with atomic_write(trial.folder) as partial:
                    fit_trial(job, trial.params, False, usable_cores(), partial)
                advance("Training", *halving.progress())
    return halving.results()
