"""A slide that the lab no longer has may still be in data/, or in an earlier version."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from ...errors import SlideopsError
from ...slides.slide import Slide
from ...utils.files import write_text
from ...utils.logging import log
from ...utils.names import counted, patient_key
from ..dataset import FEATURE_KIND, SLIDES, Versioned, stored_slides
from ..study import Study
from ..tables.matching import folders_in, match_slides
from .versions import export_slides


def match_archived(
    study: Study, rows: pd.DataFrame, history: Sequence[Versioned], in_lab: Sequence[Slide]
) -> dict[int, Slide]:
    """Find a slide for each of these rows that can have one. The lab's file of the same id takes a slide's place."""
    if rows.empty:
        return {}
    stored = {slide.slide_id: slide for own in (study.origin, study) for slide in stored_slides(own.data, own.lab)}
    known = {slide.file: slide for slide in history}
    candidates = [
        Slide(name, study.data / SLIDES / name, folders=folders_in(known[name].slide_id) if name in known else ())
        for name in sorted((stored.keys() | known.keys()) - {slide.slide_id for slide in in_lab})
    ]
    matched = {}
    lost = dict[str, dict[int, str]]()
    for row, slide in zip(rows.itertuples(), match_slides(rows.slide_id, candidates), strict=True):
        if slide and slide.slide_id in stored:
            matched[row.Index] = stored[slide.slide_id]
        # For another patient, the row is of a new slide that has the name of an old one and has yet to arrive.
        elif (
            slide
            and not study.settings.in_place
            and patient_key(known[slide.slide_id].patient_id) == patient_key(row.patient_id)
        ):
            lost.setdefault(known[slide.slide_id].version, {})[row.Index] = slide.slide_id
    for version, names in lost.items():
        recovered = _recovered(study, version, set(names.values()))
        matched |= {index: recovered[name] for index, name in names.items() if name in recovered}
    return matched


def recovery_folder(study: Study) -> Path:
    """Slides wait here between validation and the next data version."""
    return study.work / "recovered"


def _recovered(study: Study, version: str, names: set[str]) -> dict[str, Slide]:
    folder = recovery_folder(study) / version
    if study.settings.imported_features:
        write_text(folder / FEATURE_KIND, "")
    try:
        export_slides(study, version, names, folder)
    except SlideopsError as error:
        log.warning(f"{counted(len(names), 'archived slide')} could not be brought back. {error}")
    return {slide.slide_id: slide for slide in stored_slides(folder)}
