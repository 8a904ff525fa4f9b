"""The slide of each row is examined: whether it can be used, what it holds, and whether it is there twice."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from ..errors import SlideError
from ..features.settings import FeatureKind
from ..slides.discovery import with_annotations
from ..slides.grid import Layout
from ..slides.slide import Slide
from ..slides.survey import SURVEYS, Examined
from ..slides.twins import find_twins
from ..utils.logging import grouped
from ..utils.names import readable
from .dataset import Versioned
from .file_index import FileIndex
from .lab import Lab
from .study import Study
from .tables.headers import open_tables
from .tables.labels import labels_in
from .tables.matching import bare_id, match_slides
from .versioning.forgotten import Forgotten


def examined(lab: Lab, rows: pd.DataFrame) -> pd.DataFrame:
    study = lab.study
    present = {
        row.Index: replace(row.slide, mpp=None if pd.isna(row.mpp) else row.mpp, default_mpp=study.settings.mpp)
        for row in rows.itertuples()
        if row.slide
    }
    layout = Layout(region=study.settings.region_names)
    found = FileIndex(study.shared).examine(list(present.values()), layout, study.features / SURVEYS, lab.fetched)
    results = dict(zip(present, found, strict=True))
    namesakes = defaultdict(list)
    for slide in lab.found.slides:
        namesakes[slide.name].append(slide)
    outcomes: list[tuple[object, ...]] = []
    for row in rows.itertuples():
        result = results.get(row.Index) or SlideError(_why_unmatched(study, namesakes[bare_id(row.slide_id)]))
        if isinstance(result, SlideError):
            outcomes.append((present.get(row.Index), None, "", "", str(result)))
        else:
            outcomes.append((*result, ""))
    return rows.assign(**pd.DataFrame(outcomes, columns=[*Examined._fields, "failure"], dtype=object))


def share_of_slides(lab: Lab, task: int, tasks: int) -> dict[str, Slide | SlideError]:
    """Check one task's share of the labelled slides, and return each by its id, with its digest and scale."""
    study = lab.study
    table = labels_in(open_tables(study.table, lab.found.slides), study.settings)
    table = Forgotten.of(study).noted(table)
    usable = table[table.note == ""].sort_values("slide_id")
    in_lab = with_annotations(lab.found.slides, study.annotations)
    usable["slide"] = pd.Series(match_slides(usable.slide_id, in_lab), usable.index, object)
    rows = examined(lab, usable[usable.slide.notna()][task::tasks].reset_index(drop=True))
    return {
        row.slide_id: SlideError(row.failure) if row.failure else replace(row.slide, mpp=row.info.mpp)
        for row in rows.itertuples()
    }


def settle_kind(rows: pd.DataFrame) -> FeatureKind | None:
    """Return the kind that most files of features are, and fail the rows of any other."""
    kinds = {text: FeatureKind.model_validate_json(text) for text in set(rows.kind) - {""}}
    if not kinds:
        return None
    usual = FeatureKind.commonest([kinds[text] for text in rows.kind if text])
    for text, kind in kinds.items():
        if not kind.agrees_with(usual):
            rows.loc[rows.kind == text, "failure"] = f"its features are {kind}, and most of the others are {usual}"
    return usual


def twins_among(rows: pd.DataFrame, lab: Lab) -> list[tuple[int, int]]:
    """Return the pairs of rows whose files differ and show one picture."""
    read = rows[rows.failure == ""]
    owners = list(zip(read.patient_id, read.label, strict=True))
    if lab.study.settings.imported_features:
        first = dict[str, int]()
        found = [(first.setdefault(values, index), index) for index, values in enumerate(read.thumbnail)]
    else:
        found = find_twins(list(read.slide), list(read.thumbnail), owners, lab.fetched)
    pairs = ((read.index[one], read.index[other]) for one, other in found)
    return [(one, other) for one, other in pairs if rows.slide[one].digest != rows.slide[other].digest]


def changed_in_place(rows: pd.DataFrame, last: Sequence[Versioned]) -> list[str]:
    before = {slide.file: slide.digest for slide in last}
    remarks = []
    for slide in rows.slide[rows.failure == ""]:
        if not slide.path.exists():
            remarks.append(
                (slide.slide_id, "it is gone from the lab's folder, so only its stored features can be used")
            )
        elif before.get(slide.slide_id, slide.digest) != slide.digest:
            remarks.append((slide.slide_id, "its file has changed since the last data version"))
    return grouped(remarks)


def _why_unmatched(study: Study, namesakes: Sequence[Slide]) -> str:
    paths = [readable(str(slide.path)) for slide in namesakes]
    if len(paths) > 1:
        return f"it could be {' or '.join(paths[:5])}. Write its folder too, as in {namesakes[0].placed_id}"
    if paths:
        return f"no file of that name is in that folder, though there is {paths[0]}"
    return f"no file of that name is in {study.bucket or study.lab}"
