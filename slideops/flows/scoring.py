from pathlib import Path

from ..cohort.study import Study
from ..cohort.table import read_batch_table
from ..errors import SlideopsError
from ..services.cluster import Cluster
from ..services.registry import CHAMPION, Registry
from ..serving.batch import score_batch
from ..serving.downloads import local_sources
from ..serving.items import described
from ..serving.loading import StoredModel
from ..serving.output import Output
from ..serving.seen import TrainingPatients
from ..serving.summary import Summary
from ..slides.discovery import slides_in, with_annotations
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
    stored = step(StoredModel.named, Registry(study), model)
    table = labels and read_batch_table(labels, study.table, stored.classes)
    output = Output(out, stored.identity)
    annotations = annotations or (study.annotations if stored.needs_regions else None)
    with output.claimed(), Cluster(study) as cluster:
        slides = slides_in(step(local_sources, sources, output.scratch / "downloads"), mpp)
        items = described(with_annotations(slides, annotations), table, stored.classes)
        summary = step(score_batch, stored, TrainingPatients(stored, study), items, output, cluster)
    publish("scoring", f"Scored with version {summary.model_version}", summary.lines())
    return summary
