"""Screening is tried against encoding every cell, on a sample of the lab's cases, and widened until it does no harm."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain, zip_longest

import numpy as np

from ..errors import SlideopsError
from ..evaluation.metrics import Scores, defined
from ..features.screening import cells_encoded
from ..features.settings import EVERY_CELL, FeatureSettings, Screening
from ..features.store import Embedded
from ..models.method import Case
from ..models.recipes import Params
from ..slides.slide import Slide
from ..utils.logging import log
from ..utils.names import metric_name
from ..utils.settings import Settings
from .trial import Job

_SAMPLE, _LEAST_OF_A_STRATUM = 24, 3
_TOLERANCE = 0.1  # of the loss that knowing nothing has

Embedder = Callable[[Sequence[Slide], FeatureSettings], Sequence[Embedded]]


class Tried(Settings):
    """These are out-of-fold figures of the strong view on the sample: screened, and with every cell encoded."""

    cases: int
    share: float  # of their cells, that screening encoded
    screened: dict[str, float | None]
    whole: dict[str, float | None]
    costs_accuracy: bool


class Audit(Settings):
    tried: tuple[Tried, ...]  # narrowest first
    chosen: Screening

    def sentences(self) -> list[str]:
        said = []
        for own in self.tried:
            figures = [
                f"{metric_name(name)} {value:.3f} against {whole:.3f}"
                for name, value in own.screened.items()
                if value is not None and (whole := own.whole[name]) is not None
            ]
            said.append(
                f"On {own.cases} training cases that were also encoded in full, encoding {own.share:.1%} of the grid "
                f"cells gave {', '.join(figures)}, so it was {'not ' if own.costs_accuracy else ''}chosen."
            )
        if self.chosen == EVERY_CELL:
            reason = "" if said else ", since too few training slides were large enough to try screening on"
            said.append(f"The strong encoder sees every grid cell{reason}.")
        return said


def audited(job: Job, params: Params, embed: Embedder) -> tuple[Job, Audit | None]:
    """Return the job with the narrowest screening that the fixed configuration, `params`, shows to do no harm."""
    view = job.context.features.screened
    if not (view and view.screening and view.screening.share < 1):
        return job, None
    screening = view.screening
    params = params | {"cell_um": view.cell_um}
    tried: list[Tried] = []
    while screening != EVERY_CELL:
        screened = [row for row, case in enumerate(job.cases) if _share([case], view.cell_um) < 1]
        sample = _sample(job, screened)
        if sample:
            log.info(f"Trying screening against every grid cell, on {len(sample)} cases.")
            tried.append(_compared(job, _with(job, EVERY_CELL, sample, embed), params, sample, view.cell_um))
            if not tried[-1].costs_accuracy:
                break
        screening = screening.widened() if sample else EVERY_CELL
        job = _with(job, screening, screened, embed)  # the other cases were encoded whole already
    audit = Audit(tried=tuple(tried), chosen=screening)
    log.info(" ".join(audit.sentences()))
    return job, audit


def _sample(job: Job, rows: Sequence[int]) -> list[int]:
    """Strata take turns, and cases go by content, so that a later retrain finds most of its sample stored."""
    strata = job.target.strata(job.labels)
    ordered = sorted(rows, key=lambda row: job.cases[row].slides[0].slide.digest)
    groups = [[row for row in ordered if strata[row] == name] for name in sorted(set(strata))]
    if sum(len(group) >= _LEAST_OF_A_STRATUM for group in groups) < min(2, len(groups)):
        return []
    return [row for row in chain(*zip_longest(*groups)) if row is not None][:_SAMPLE]


def _with(job: Job, screening: Screening, rows: Sequence[int], embed: Embedder) -> Job:
    features = job.context.features.with_screening(screening)
    results = embed([own.slide for row in rows for own in job.cases[row].slides], features)
    if failed := next((result for result in results if result.error), None):
        raise SlideopsError(
            f"To find what screening costs, more of the slide {failed.slide.slide_id} must be encoded, but "
            f"{failed.error}. Put it back as it was, or take its row out of the table."
        )
    fresh = iter(results)
    cases = list(job.cases)
    for row in rows:
        cases[row] = replace(cases[row], slides=tuple(next(fresh) for _ in cases[row].slides))
    return replace(job, cases=cases, context=replace(job.context, features=features))


def _compared(job: Job, whole: Job, params: Params, sample: list[int], cell_um: float) -> Tried:
    """Both learn from all the cases, and they differ only in the sample's features."""
    target = job.target
    labels = job.labels[sample]

    def loss(scores: Scores) -> float:
        return target.scale_and_loss(scores[sample], labels)[1]

    def figures(scores: Scores) -> dict[str, float | None]:
        if not np.isfinite(scores).all():
            raise SlideopsError("Training diverged while screening was tried. Lower the recipe's learning_rate.")
        measured = defined(target.measure(job.predictions(scores)[np.isin(np.arange(len(scores)), sample)]))
        return {name: measured[name] for name in target.headline} | {"loss": loss(scores)}

    ours, theirs = (list(own.method_with(params).fit(own.cases, own.folds))[-1] for own in (job, whole))
    return Tried(
        cases=len(sample),
        share=_share([job.cases[row] for row in sample], cell_um),
        screened=figures(ours),
        whole=figures(theirs),
        costs_accuracy=loss(ours) - loss(theirs) > _TOLERANCE * loss(np.zeros_like(ours)),
    )


def _share(cases: Sequence[Case], cell_um: float) -> float:
    encoded, cells = np.sum([cells_encoded(own.files[cell_um]) for case in cases for own in case.slides], axis=0)
    return float(encoded / cells)
