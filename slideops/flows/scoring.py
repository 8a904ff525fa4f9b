from pathlib import Path

from ..cohort.study import Study
from ..cohort.tables.labels import read_batch_table
from ..errors import SlideopsError
from ..services.cluster import Cluster
from ..services.registry import CHAMPION, Registry
from ..serving.records import BatchSlide, described
from ..serving.registered_model import RegisteredModel
from ..serving.scoring.batch import score_batch
from ..serving.scoring.downloads import local_sources
from ..serving.scoring.inbox import Batch, Inbox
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
    stored = step(RegisteredModel.named, Registry(study), model)
    table = labels and read_batch_table(labels, study.table, stored.classes)
    output = Output(out, stored.identity)
    annotations = annotations or (study.annotations if stored.needs_regions else None)
    with output.claimed(), Cluster(study) as cluster:
        slides = slides_in(step(local_sources, sources, output.scratch / "downloads"), mpp)
        items = described(with_annotations(slides, annotations), table, stored.classes)
        summary = step(score_batch, stored, TrainingPatients(stored, study), items, output, cluster)
    publish("scoring", f"Scored with version {summary.model_version}", summary.lines())
    return summary


@study_flow
def score_inbox(folder: Path) -> None:
    """Score the inbox's new slides with the champion. The run fails if any of them does, so that someone looks."""
    study = Study.open(folder)
    inbox, registry, failures = Inbox(study), Registry(study), 0
    if not (champion := registry.champion_number()):
        log.warning("The study has no champion yet, so the inbox waits.")
        return
    for batch in inbox.batches(str(champion)):
        failed = _score(registry, batch) if batch.slides else []
        inbox.close(batch, failed)
        failures += len(failed)
    if failures:
        raise SlideopsError(f"{failures} slide(s) could not be scored. See the newest folder in {inbox.results}.")


def _score(registry: Registry, batch: Batch) -> list[str]:
    """Returns the keys of the slides that failed."""
    study, stored = registry.study, step(RegisteredModel.named, registry, batch.version)
    slides = with_annotations(batch.slides.values(), study.annotations if stored.needs_regions else None)
    output = Output(batch.folder, stored.identity)
    with output.claimed(), Cluster(study) as cluster:
        items = [BatchSlide(slide) for slide in slides]
        summary = step(score_batch, stored, TrainingPatients(stored, study), items, output, cluster)
    publish("scoring", f"Scored with version {summary.model_version}", [*summary.lines(), f"See {batch.folder}."])
    return [key for key, slide in zip(batch.slides, slides, strict=True) if not output.finished(slide)]
