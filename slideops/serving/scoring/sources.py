"""Whatever a user names is scored into a folder, with a study or without one."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ...cohort.dataset import Entry
from ...cohort.study import Study
from ...cohort.tables.columns import TableSource
from ...cohort.tables.matching import match_slides
from ...errors import SlideopsError
from ...services.cluster import Cluster
from ...slides.discovery import slides_in, with_annotations
from ...slides.slide import Slide
from ...utils.names import respelled
from ..registered_model import RegisteredModel
from ..summary import Summary
from .batch import Batch
from .downloads import local_sources
from .output import SCORED_INTO, Output

if TYPE_CHECKING:
    import pandas as pd


def score_sources(
    study: Study | None,
    model: RegisteredModel,
    sources: Sequence[str],
    out: Path,
    mpp: float | None,
    labels: Path | None,
    annotations: Path | None,
) -> Summary:
    if study:
        study.refuse_own(out)
    table = None
    if labels:
        from ...cohort.tables.labels import read_batch_table  # only a table needs pandas

        table = read_batch_table(labels, study.table if study else TableSource(), model.target)
    output = Output(out, model.identity)
    with output.claimed():
        slides = slides_in(local_sources(sources, output.scratch / "downloads"), mpp, model.reads_features)
        annotated = with_annotations(slides, annotations or regions_for(study, model))
        entries = list(map(Entry, annotated)) if table is None else _described(annotated, table, model.target.classes)
        return score_entries(study, model, entries, output)


def _described(slides: Sequence[Slide], table: pd.DataFrame, classes: Sequence[str]) -> list[Entry]:
    """Return each slide with what the table says of it."""
    matched = match_slides(table.slide_id, slides)
    if not any(matched):
        raise SlideopsError("No id in the table names a slide of this batch. Check its slide column.")
    listed: dict[str, Entry] = {}
    for slide, label, row in zip(matched, respelled(table.label, classes), table.itertuples(), strict=True):
        if slide:
            entry = Entry(replace(slide, mpp=None if math.isnan(row.mpp) else row.mpp), row.patient_id, label, row.site)
            if listed.setdefault(slide.slide_id, entry) != entry:
                raise SlideopsError(f"Row {row.Index} of the table lists {slide.slide_id} again, with other values.")
    return [listed.get(slide.slide_id, Entry(slide)) for slide in slides]


def score_entries(study: Study | None, model: RegisteredModel, entries: Sequence[Entry], output: Output) -> Summary:
    if study:
        study.note_folder(SCORED_INTO, output.folder)
    with Cluster(study) as cluster:
        return Batch(model, study, output, cluster).score(entries)


def regions_for(study: Study | None, model: RegisteredModel) -> Path | None:
    return study.annotations if study and model.needs_regions else None
