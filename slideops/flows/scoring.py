from pathlib import Path

from ..cohort.dataset import Entry
from ..cohort.study import Study
from ..errors import SlideopsError
from ..services.registry import CHAMPION, Registry
from ..serving.registered_model import RegisteredModel
from ..serving.scoring.inbox import Arrivals, Inbox
from ..serving.scoring.output import Output
from ..serving.scoring.sources import regions_for, score_entries, score_sources
from ..serving.summary import Summary
from ..slides.discovery import with_annotations
from ..utils.logging import log
from ..utils.names import counted
from .steps import publish, step, study_flow


@study_flow
def score(
    folder: Path,
    sources: list[str],
    out: Path,
    model: str = CHAMPION,
    mpp: float | None = None,
    labels: Path | None = None,
    annotations: Path | None = None,
) -> Summary:
    """Score slides with one model, resolved once."""
    study = Study.open(folder)
    registered = step(RegisteredModel.named, Registry(study), model)
    return _published(step(score_sources, study, registered, sources, out, mpp, labels, annotations))


@study_flow
def score_inbox(folder: Path) -> None:
    """Score the inbox's new slides with the champion. The run fails if any of them does, so that someone looks."""
    study = Study.open(folder)
    inbox = Inbox(study)
    registry = Registry(study)
    failures = 0
    if not (champion := registry.champion_number()):
        log.warning("The study has no champion yet, so the inbox waits.")
        return
    for batch in inbox.batches(str(champion)):
        failed = (
            _score_arrivals(study, step(RegisteredModel.named, registry, batch.version), batch) if batch.slides else []
        )
        inbox.close(batch, failed)
        failures += len(failed)
    if failures:
        raise SlideopsError(
            f"{counted(failures, 'slide')} could not be scored. See the newest folder in {inbox.results}."
        )


def _score_arrivals(study: Study, model: RegisteredModel, batch: Arrivals) -> list[str]:
    """Return the keys of the slides that failed."""
    output = Output(batch.folder, model.identity)
    slides = with_annotations(batch.slides.values(), regions_for(study, model))
    with output.claimed():
        _published(step(score_entries, study, model, [Entry(slide) for slide in slides], output))
    return [key for key, slide in zip(batch.slides, slides, strict=True) if not output.finished(slide)]


def _published(summary: Summary) -> Summary:
    publish("scoring", f"Scored with version {summary.model_version}", [*summary.lines(), f"See {summary.out}."])
    return summary
