from pathlib import Path

from ..cohort.study import Study
from ..cohort.table import read_batch_table
from ..services.cluster import Cluster
from ..services.registry import CHAMPION, Registry
from ..serving.batch import score_batch
from ..serving.downloads import local_sources
from ..serving.items import described
from ..serving.loading import StoredModel
from ..serving.output import Output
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
    table = labels and read_batch_table(labels, study.settings.labels.label_column)
    stored = step(StoredModel.named, Registry(study), model)
    output = Output(out, stored.identity)
    annotations = annotations or (study.annotations if stored.needs_regions else None)
    with output.claimed(), Cluster(study) as cluster:
        slides = slides_in(step(local_sources, sources, output.work / "downloads"), mpp, skipping=out / "heatmaps")
        items = described(with_annotations(slides, annotations), table, stored.classes)
        summary = step(score_batch, stored, items, output, cluster)
    publish("scoring", f"Scored with version {summary.model_version}", summary.lines())
    return summary
