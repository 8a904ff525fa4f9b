"""Features carry the mark of the hospital that made a slide, so folds that mix hospitals can flatter a model."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import SlideopsError
from ..evaluation.metrics import defined
from ..models.artifacts import REFOLDED, predictions_table
from ..models.model import Marker
from ..models.refolding import refolded_figures
from ..services.cluster import Cluster
from ..utils.hashing import digest_of
from ..utils.names import metric_name
from ..version import code_version
from .final_model import FinalModel
from .plan import Plan
from .search import search
from .tracking import Run

_TELLING_LEAD = 0.1  # over chance; an AUROC of 0.55


def check_sites(
    plan: Plan, final: FinalModel, run: Run, folder: Path, cluster: Cluster, marker: Marker
) -> dict[str, Any] | None:
    """Train the model's own trials again under the other kind of folds, and return both figures with the findings."""
    job = final.job
    if len({case.site for case in job.cases} - {""}) < 2:
        return None
    of_the_site = _about_the_site_alone(plan, final)
    other = "patient" if plan.folds_by == "site" else "site"
    members = [final.trials[index].params for index in final.ensemble]
    try:
        refolded = replace(job, folds=plan.folds(job.cases, other))
        trials = search(refolded, members, folder / digest_of(code_version(), other), cluster, whole=True)
        both = {plan.folds_by: final.predictions, other: FinalModel.of(refolded, trials, len(trials)).predictions}
    except SlideopsError as error:
        findings = [f"There are no figures with folds by {other}: {str(error).removesuffix('.')}.", *of_the_site]
        return {f"by_{plan.folds_by}": job.target.metrics(final.predictions), f"by_{other}": None, "findings": findings}
    run.log_text(REFOLDED, predictions_table(job.target, both[other], job.cases, marker, fold=refolded.folds))
    return refolded_figures(job.target, both["patient"], both["site"], of_the_site)


def _about_the_site_alone(plan: Plan, final: FinalModel) -> list[str]:
    job = replace(final.job, method="site", folds=plan.folds(final.job.cases, "patient"))
    [scores] = job.method_with({}).fit(job.cases, job.folds)
    predictions = job.predictions(scores)
    name = job.target.signal[0]
    value = defined(job.target.measure(predictions))[name]
    if job.target.lead(value) < _TELLING_LEAD or not job.target.beats_chance(predictions, "").promote:
        return []
    return [
        f"The site alone predicts the label, with {metric_name(name)} {value:.2f}. A model can score that well by "
        "recognising the hospital, so trust the figures that keep each site whole."
    ]
