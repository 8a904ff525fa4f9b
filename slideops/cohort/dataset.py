"""data/ holds all that training needs: slides/, annotations/, labels.csv and splits.csv."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

import pandas as pd

from ..errors import refuse_newer
from ..slides.discovery import annotation_files, find_slides
from ..slides.naming import slide_id_of
from ..slides.slide import Slide
from .file_index import FileIndex

FORMAT_VERSION = 1
SLIDES, ANNOTATIONS, LABELS, SPLITS, FORMAT = "slides", "annotations", "labels.csv", "splits.csv", "format_version"
DEPARTED = "departed.csv"  # the slides that earlier versions held and this one does not, if there are any


@dataclass(frozen=True)
class Entry:
    """An entry is a slide with what a table says of it. In a data version, the slide has its digest and scale."""

    slide: Slide
    patient: str = ""
    label: str = ""
    site: str = ""
    split: str = ""


@dataclass(frozen=True)
class Dataset:
    version: str
    entries: list[Entry]

    @classmethod
    def read(cls, folder: Path, version: str, file_index: FileIndex) -> "Dataset":
        slides = {slide.slide_id: slide for slide in stored_slides(folder)}
        entries = [
            Entry(
                file_index.digested(replace(slides[row.file], slide_id=row.slide_id, mpp=float(row.mpp))),
                row.patient_id,
                row.label,
                row.site,
                row.split,
            )
            for row in _read(folder, LABELS).itertuples()
        ]
        file_index.save()
        return cls(version, entries)


@dataclass(frozen=True)
class Versioned:
    """This is a slide that some data version holds, as the last such version knew it."""

    slide_id: str  # as the table named it
    file: str  # its id in slides/
    digest: str
    patient_id: str
    label: str
    split: str
    version: str


def stored_slides(folder: Path) -> list[Slide]:
    """A run that was killed while a file changed its suffix has left both. The later copy is the lab's."""
    if not (folder / SLIDES).is_dir():
        return []
    notes = annotation_files(folder / ANNOTATIONS) if (folder / ANNOTATIONS).is_dir() else {}
    found = sorted(find_slides([folder / SLIDES]).slides, key=lambda slide: _copied_at(slide.path))
    return [
        replace(slide, folders=(), annotations=max(notes.get(name, ()), key=_copied_at, default=None))
        for name, slide in {slide.slide_id: slide for slide in found}.items()
    ]


def _copied_at(file: Path) -> int:
    return file.stat().st_mtime_ns


def versioned_slides(folder: Path, version: str, digest_of: Callable[[Slide], str]) -> list[Versioned]:
    """Return the slides of the version that is in the folder. One whose file is lost has no digest."""
    if not (folder / LABELS).exists():
        return []
    digests = {slide.slide_id: digest_of(slide) for slide in stored_slides(folder)}
    return [
        Versioned(row.slide_id, row.file, digests.get(row.file, ""), row.patient_id, row.label, row.split, version)
        for row in _read(folder, LABELS).itertuples()
    ]


def slide_id_at(path: PurePath) -> str:
    """Return the id of the slide that a file of slides/ or annotations/ belongs to. `path` starts at data/."""
    kind, name, *within = path.parts
    if kind == ANNOTATIONS:
        return path.stem
    return name if within else slide_id_of(name)


def departed_slides(folder: Path) -> list[Versioned]:
    rows = _read(folder, DEPARTED).to_dict("records") if (folder / DEPARTED).exists() else []
    return [Versioned(**row) for row in rows]


def stored_splits(folder: Path) -> dict[str, str]:
    return dict(_read(folder, SPLITS).itertuples(index=False)) if (folder / SPLITS).exists() else {}


def _read(folder: Path, name: str) -> pd.DataFrame:
    refuse_newer(folder, int((folder / FORMAT).read_text(encoding="utf-8")), FORMAT_VERSION)
    return pd.read_csv(folder / name, dtype=str, keep_default_na=False)


def cases_of(entries: Iterable[Entry], by_patient: bool) -> dict[str, list[Entry]]:
    """Group the entries by what a label belongs to: a slide, or a patient."""
    cases = defaultdict(list)
    for entry in entries:
        cases[entry.patient if by_patient else entry.slide.slide_id].append(entry)
    return cases
