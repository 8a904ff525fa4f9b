"""data/ holds all that training needs: slides/ or a list of them, annotations/, labels.csv and splits.csv."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from ..errors import refuse_newer
from ..features.settings import FeatureKind
from ..slides.discovery import annotation_files, find_slides
from ..slides.naming import slide_id_of
from ..slides.slide import Slide
from ..utils.names import readable
from ..utils.tables import read_text_table
from .file_index import FileIndex
from .study import Study

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 2  # a version that has neither of the last two files below is still written as format 1
SLIDES, ANNOTATIONS, LABELS, SPLITS, FORMAT = "slides", "annotations", "labels.csv", "splits.csv", "format_version"
DEPARTED = "departed.csv"  # the slides that earlier versions held and this one does not, if there are any
CORRECTIONS = "corrections.csv"  # those of `slideops review` that stand, if there are any
IN_PLACE = "slides.csv"  # stands for slides/ where the slides are left in place: the paths and digest of each
FEATURE_KIND = "features.json"  # says what kind of features the files hold, if they are not slides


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
    feature_kind: FeatureKind | None = None

    @classmethod
    def read(cls, study: Study, version: str, folder: Path | None = None) -> Dataset:
        """`folder` holds the version, if the study's data/ does not."""
        folder = folder or study.data
        file_index = FileIndex(study.shared)
        slides = {slide.slide_id: slide for slide in stored_slides(folder, study.lab)}
        slides = {name: slide if slide.digest else file_index.digested(slide) for name, slide in slides.items()}
        entries = [
            Entry(
                replace(slides[row.file], slide_id=row.slide_id, mpp=float(row.mpp)),
                row.patient_id,
                row.label,
                row.site,
                row.split,
            )
            for row in _read(folder, LABELS).itertuples()
        ]
        file_index.save()
        kind = folder / FEATURE_KIND
        return cls(version, entries, FeatureKind.model_validate_json(kind.read_bytes()) if kind.exists() else None)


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


def stored_slides(folder: Path, lab: Path = Path()) -> list[Slide]:
    """Those that were left in place have the digest that they were versioned with, and need not be there still."""
    notes = annotation_files(folder / ANNOTATIONS, placed=True) if (folder / ANNOTATIONS).is_dir() else {}
    return [
        replace(slide, annotations=max(notes.get(name, ()), key=_copied_at, default=None))
        for name, slide in {slide.slide_id: slide for slide in _copies(folder) + _listed(folder, lab)}.items()
    ]


def _listed(folder: Path, lab: Path) -> list[Slide]:
    rows = _read(folder, IN_PLACE).itertuples() if (folder / IN_PLACE).exists() else ()
    files = ((row, [lab / path for path in json.loads(row.paths)]) for row in rows)
    return [Slide(row.file, first, tuple(rest), digest=row.digest) for row, (first, *rest) in files]


def _copies(folder: Path) -> list[Slide]:
    """A run that was killed while a file changed its suffix has left both. The later copy is the lab's."""
    found = (
        find_slides([folder / SLIDES], (folder / FEATURE_KIND).exists()).slides if (folder / SLIDES).is_dir() else []
    )
    copies = []
    for slide in sorted(found, key=lambda slide: _copied_at(slide.path)):
        own_folder = readable(slide.path.parent.relative_to(folder.absolute() / SLIDES).as_posix())
        name = own_folder if slide.needs_a_folder else slide.placed_id
        copies.append(replace(slide, slide_id=name, folders=()))
    return copies


def _copied_at(file: Path) -> int:
    return file.stat().st_mtime_ns


def versioned_slides(folder: Path, version: str, digest_of: Callable[[Slide], str]) -> list[Versioned]:
    """Return the slides of the version that is in the folder. One whose file is lost has no digest."""
    if not (folder / LABELS).exists():
        return []
    digests = {slide.slide_id: slide.digest or digest_of(slide) for slide in stored_slides(folder)}
    return [
        Versioned(row.slide_id, row.file, digests.get(row.file, ""), row.patient_id, row.label, row.split, version)
        for row in _read(folder, LABELS).itertuples()
    ]


def belongs_to(path: PurePath, names: set[str]) -> bool:
    """Tell whether a file of slides/ or annotations/ is part of one of these slides. `path` starts at data/."""
    kind, *folders, name = path.parts
    own = "/".join([*folders, path.stem if kind == ANNOTATIONS else slide_id_of(name)])
    return own in names or any("/".join(folders[: depth + 1]) in names for depth in range(len(folders)))


def departed_slides(folder: Path) -> list[Versioned]:
    rows = _read(folder, DEPARTED).to_dict("records") if (folder / DEPARTED).exists() else []
    return [Versioned(**row) for row in rows]


def stored_splits(folder: Path) -> dict[str, str]:
    return dict(_read(folder, SPLITS).itertuples(index=False)) if (folder / SPLITS).exists() else {}


def _read(folder: Path, name: str) -> pd.DataFrame:
    refuse_newer(folder, int((folder / FORMAT).read_text(encoding="utf-8")), FORMAT_VERSION)
    return read_text_table(folder / name)


def cases_of(entries: Iterable[Entry], by_patient: bool) -> dict[str, list[Entry]]:
    """Group the entries by what a label belongs to: a slide, or a patient."""
    cases = defaultdict(list)
    for entry in entries:
        cases[entry.patient if by_patient else entry.slide.slide_id].append(entry)
    return cases
