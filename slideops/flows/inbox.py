from pathlib import Path

from ..cohort.study import Study
from ..errors import SlideopsError
from ..progress import log
from ..services.cluster import Cluster
from ..services.registry import Registry
from ..serving.batch import score_batch
from ..serving.inbox import Batch, Inbox
from ..serving.items import Item
from ..serving.loading import StoredModel
from ..serving.output import Output
from ..serving.seen import TrainingPatients
from ..slides.discovery import with_annotations
from .steps import publish, step, study_flow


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
    study, stored = registry.study, step(StoredModel.named, registry, batch.version)
    slides = with_annotations(batch.slides.values(), study.annotations if stored.needs_regions else None)
    output = Output(batch.folder, stored.identity)
    with output.claimed(), Cluster(study) as cluster:
        items = [Item(slide) for slide in slides]
        summary = step(score_batch, stored, TrainingPatients(stored, study), items, output, cluster)
    publish("scoring", f"Scored with version {summary.model_version}", [*summary.lines(), f"See {batch.folder}."])
    return [key for key, slide in zip(batch.slides, slides, strict=True) if not output.finished(slide)]
