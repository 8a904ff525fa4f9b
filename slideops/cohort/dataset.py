"""The layout of data/: slides/, annotations/, labels.csv and splits.csv. It says all that training needs."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from ..errors import refuse_newer
from ..slides.discovery import find_slides, with_annotations
from ..slides.slide import Slide
from .ledger import Ledger

FORMAT_VERSION = 1
SLIDES, ANNOTATIONS, LABELS, SPLITS, FORMAT = "slides", "annotations", "labels.csv", "splits.csv", "format_version"


@dataclass(frozen=True)
class Entry:
    slide: Slide  # with its digest and its resolved scale
    patient: str
    label: str
    site: str
    side: str


@dataclass(frozen=True)
class Dataset:
    version: str
    entries: list[Entry]

    @classmethod
    def read(cls, folder: Path, version: str, ledger: Ledger) -> "Dataset":
        slides = {slide.slide_id: slide for slide in stored_slides(folder)}
        entries = [
            Entry(
                ledger.digested(replace(slides[row.file], slide_id=row.slide_id, mpp=float(row.mpp))),
                row.patient_id,
                row.label,
                row.site,
                row.split,
            )
            for row in _read(folder, LABELS).itertuples()
        ]
        ledger.save()
        return cls(version, entries)


def stored_slides(folder: Path) -> list[Slide]:
    if not (folder / SLIDES).is_dir():
        return []
    annotations = folder / ANNOTATIONS
    return with_annotations(find_slides([folder / SLIDES]).slides, annotations if annotations.is_dir() else None)


def stored_sides(folder: Path) -> dict[str, str]:
    return dict(_read(folder, SPLITS).itertuples(index=False)) if (folder / SPLITS).exists() else {}


def _read(folder: Path, name: str) -> pd.DataFrame:
    refuse_newer(folder, int((folder / FORMAT).read_text(encoding="utf-8")), FORMAT_VERSION)
    return pd.read_csv(folder / name, dtype=str, keep_default_na=False)


def cases_of(entries: Iterable[Entry], by_patient: bool) -> dict[str, list[Entry]]:
    """What each label belongs to, by its name: a slide, or all the slides of a patient."""
    cases = defaultdict(list)
    for entry in entries:
        cases[entry.patient if by_patient else entry.slide.slide_id].append(entry)
    return cases
