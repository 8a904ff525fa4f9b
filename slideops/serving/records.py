"""The answer for one slide or patient, and tables of them."""

import csv
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from ..cohort.tables.matching import match_slides
from ..errors import SlideopsError
from ..models.targets.severity import respelled
from ..slides.slide import Slide
from ..utils.files import atomic_write


@dataclass(frozen=True)
class Record:
    slide_id: str  # in a patient's row, the slide that decided it, if one did
    status: str  # ok, review, no_tissue or error
    message: str = ""
    prediction: str = ""
    probabilities: dict[str, float] = field(default_factory=dict)
    support: dict[str, float] = field(default_factory=dict)  # those, were the classes equally common
    unfamiliar: bool = False
    distance: float | None = None  # of its tissue from the training slides; 1 is the limit
    info: dict[str, Any] = field(default_factory=dict)  # the fields of SlideInfo
    digest: str = ""
    patient_id: str = ""
    label: str = ""  # if it is known
    in_training: bool = False

    @property
    def scored(self) -> bool:
        return bool(self.prediction)

    def support_for(self, name: str) -> float:
        return (self.support or self.probabilities).get(name, 0)


def write_records(
    path: Path, rows: Iterable[Record], columns: Sequence[str], classes: Sequence[str], version: str
) -> None:
    """`columns` are fields of Record, among which `probabilities` stands for one column a class."""
    header = [h for c in columns for h in ([f"p_{name}" for name in classes] if c == "probabilities" else [c])]
    with (
        atomic_write(path) as partial,
        partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(header)
        for row in rows:
            values = (
                vars(row) | {f"p_{name}": row.probabilities.get(name) for name in classes} | {"model_version": version}
            )
            writer.writerow(_cell(values[column]) for column in header)


def _cell(value: object) -> object:
    """Text that a spreadsheet would run as a formula gets the apostrophe that makes it text."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value) and not re.fullmatch(r"[+-][\d.]*", value):
        return f"'{value}"
    return value


@dataclass(frozen=True)
class BatchSlide:
    slide: Slide
    patient: str = ""
    label: str = ""
    site: str = ""


def described(slides: Sequence[Slide], table: pd.DataFrame | None, classes: Sequence[str]) -> list[BatchSlide]:
    items = {slide.slide_id: BatchSlide(slide) for slide in slides}
    listed: dict[str, BatchSlide] = {}
    if table is not None:
        matched = match_slides(table.slide_id, slides)
        if not any(matched):
            raise SlideopsError("No id in the table names a slide of this batch. Check its slide column.")
        for slide, label, row in zip(matched, respelled(table.label, classes), table.itertuples(), strict=True):
            if slide:
                item = BatchSlide(
                    replace(slide, mpp=None if pd.isna(row.mpp) else row.mpp), row.patient_id, label, row.site
                )
                if listed.setdefault(slide.slide_id, item) != item:
                    raise SlideopsError(
                        f"Record {row.Index} of the table lists {slide.slide_id} again, with other values."
                    )
    return list((items | listed).values())
