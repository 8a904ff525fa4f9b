"""Whatever a user names is scored into a folder, with a study or without one."""

from collections.abc import Sequence
from pathlib import Path

from ...cohort.dataset import Entry
from ...cohort.study import Study
from ...cohort.tables.columns import TableSource
from ...cohort.tables.labels import read_batch_table
from ...errors import SlideopsError
from ...services.cluster import Cluster
from ...slides.discovery import slides_in, with_annotations
from ..registered_model import RegisteredModel
from ..summary import Summary
from .batch import Batch, described
from .downloads import local_sources
from .output import Output, note_scored_into


def score_sources(
    study: Study | None,
    model: RegisteredModel,
    sources: Sequence[str],
    out: Path,
    mpp: float | None,
    labels: Path | None,
    annotations: Path | None,
) -> Summary:
    own = (study.data, study.work, study.root / ".dvc") if study else ()
    if any(map(out.is_relative_to, own)):
        raise SlideopsError(f"{out} is among the study's own files. Choose another folder for the results.")
    table = labels and read_batch_table(labels, study.table if study else TableSource(), model.target)
    output = Output(out, model.identity)
    with output.claimed():
        slides = slides_in(local_sources(sources, output.scratch / "downloads"), mpp, model.reads_features)
        annotated = with_annotations(slides, annotations or regions_for(study, model))
        return score_entries(study, model, described(annotated, table, model.target.classes), output)


def score_entries(study: Study | None, model: RegisteredModel, entries: Sequence[Entry], output: Output) -> Summary:
    if study:
        note_scored_into(study, output.folder)
    with Cluster(study) as cluster:
        return Batch(model, study, output, cluster).score(entries)


def regions_for(study: Study | None, model: RegisteredModel) -> Path | None:
    return study.annotations if study and model.needs_regions else None
