"""The lab's folder and table, read as they are now and joined with what the study already holds."""

from dataclasses import dataclass, field, replace

import pandas as pd

from ..errors import SlideError
from ..names import name_key
from ..progress import log
from ..slides.discovery import find_slides, with_annotations
from ..slides.facts import Facts
from ..slides.grid import Layout
from ..slides.slide import Slide
from .dataset import stored_sides, stored_slides
from .ledger import Ledger
from .matching import match_slides
from .severity import present_classes, respelled
from .splits import assign_sides
from .study import Study
from .table import read_labels


@dataclass(frozen=True)
class Remark:
    slide_id: str | None  # None where it is about the cohort as a whole
    message: str
    row: int | None = None  # in the lab's table

    @property
    def subject(self) -> str:
        return " ".join(filter(None, (self.slide_id, f"(row {self.row})" if self.row else "")))

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.subject, self.message)))


@dataclass(frozen=True)
class Gathered:
    rows: pd.DataFrame  # the table's usable rows, each with its slide, its facts or failure, and its side
    sides: dict[str, str]  # of every patient that the study has ever had
    classes: tuple[str, ...]
    left_out: list[Remark] = field(default_factory=list)


def gather(study: Study, settle_seconds: float = 0) -> Gathered:
    settings, folder = study.settings, study.locate(study.settings.slides)
    table, found = read_labels(study.table), find_slides([folder], skipping=study.data)
    # A slide that has left the lab's folder but not its table stays, with its annotations.
    held = {slide.slide_id: slide for slide in stored_slides(study.data)}
    arriving = [slide for slide in found.slides if slide.changed_within(settle_seconds)]
    ready = {slide.slide_id: slide for slide in set(found.slides) - set(arriving)}
    slides = with_annotations((held | ready).values(), study.annotations)
    table["slide"] = pd.Series(match_slides(table.slide_id, slides), dtype=object)

    listed = {slide.slide_id for slide in match_slides(table.slide_id, found.slides) if slide}
    waits = [slide is not None for slide in match_slides(table.slide_id, arriving)]
    table.loc[table.slide.isna() & pd.Series(waits, dtype=bool), "note"] = (
        "is still being copied, and waits for the next run"
    )
    left_out = [Remark(row.slide_id, row.note, row.row) for row in table[table.note != ""].itertuples()]
    left_out += [Remark(s.slide_id, "has no row in the table") for s in found.slides if s.slide_id not in listed]
    own_files = (study.table.path, study.table.patients, *(slide.annotations for slide in slides))
    others = sorted(set(found.others) - set(own_files))
    left_out += [Remark(None, f"{file.relative_to(folder)} is not a slide") for file in others]

    rows = _examined(study, table[table.note == ""].reset_index(drop=True))
    rows["label"] = respelled(rows.label, settings.classes)
    classes = present_classes(rows.label, settings.classes)
    if new := [name for name in classes if name not in settings.classes]:
        log.warning(f"New class: {', '.join(new)}. Assuming the order {' < '.join(classes)}; state it in study.yaml.")
    sides = assign_sides(rows, stored_sides(study.data), settings.seed)
    rows["side"] = [sides[name_key(patient)] for patient in rows.patient_id]
    return Gathered(rows, sides, classes, left_out)


def _examined(study: Study, rows: pd.DataFrame) -> pd.DataFrame:
    present = {
        row.Index: replace(row.slide, mpp=None if pd.isna(row.mpp) else row.mpp, default_mpp=study.settings.mpp)
        for row in rows.itertuples()
        if row.slide
    }
    layout = Layout(region=study.settings.region_names)
    results = dict(zip(present, Ledger(study.work).examine(list(present.values()), layout), strict=True))
    missing = SlideError(f"no file of that name is in {study.locate(study.settings.slides)}")
    outcomes: list[tuple[Slide | None, Facts | None, str]] = []
    for index in rows.index:
        result = results.get(index, missing)
        outcomes.append((present.get(index), None, str(result)) if isinstance(result, SlideError) else (*result, ""))
    return rows.assign(**pd.DataFrame(outcomes, columns=["slide", "facts", "failure"], dtype=object))
