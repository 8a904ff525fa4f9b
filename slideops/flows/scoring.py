from pathlib import Path

from ..cohort.dataset import Entry
from ..cohort.study import Study
from ..cohort.tables.labels import read_batch_table
from ..errors import SlideopsError
from ..services.cluster import Cluster
from ..services.registry import CHAMPION, Registry
from ..serving.registered_model import RegisteredModel
from ..serving.scoring.batch import Batch, described
from ..serving.scoring.downloads import local_sources
from ..serving.scoring.inbox import Arrivals, Inbox
from ..serving.scoring.output import Output
from ..serving.summary import Summary
from ..serving.training_patients import TrainingPatients
from ..slides.discovery import slides_in, with_annotations
from ..utils.logging import log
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
    if any(out.is_relative_to(own) for own in (study.data, study.work, study.root / ".dvc")):
        raise SlideopsError(f"{out} is among the study's own files. Choose another folder for the results.")
    registered = step(RegisteredModel.named, Registry(study), model)
    table = labels and read_batch_table(labels, study.table, registered.target.classes)
    output = Output(out, registered.identity)
    with output.claimed():
        slides = slides_in(step(local_sources, sources, output.scratch / "downloads"), mpp)
        annotated = with_annotations(slides, annotations or _regions(study, registered))
        return _score(study, registered, described(annotated, table, registered.target.classes), output)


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
        raise SlideopsError(f"{failures} slide(s) could not be scored. See the newest folder in {inbox.results}.")


def _score_arrivals(study: Study, model: RegisteredModel, batch: Arrivals) -> list[str]:
    """Return the keys of the slides that failed."""
    output = Output(batch.folder, model.identity)
    slides = with_annotations(batch.slides.values(), _regions(study, model))
    with output.claimed():
        _score(study, model, [Entry(slide) for slide in slides], output)
    return [key for key, slide in zip(batch.slides, slides, strict=True) if not output.finished(slide)]


def _regions(study: Study, model: RegisteredModel) -> Path | None:
    return study.annotations if model.needs_regions else None


def _score(study: Study, model: RegisteredModel, entries: list[Entry], output: Output) -> Summary:
    with Cluster(study) as cluster:
        summary = step(Batch(model, TrainingPatients(model, study), output, cluster).score, entries)
    publish("scoring", f"Scored with version {summary.model_version}", [*summary.lines(), f"See {output.folder}."])
    return summary
