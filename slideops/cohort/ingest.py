"""Ingesting brings data/ into line with a cohort that has passed validation. The lab's own files are only read."""

import json
import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd
from dvc_objects.fs.system import reflink

from ..errors import SlideopsError
from ..slides.slide import Slide
from ..utils.files import atomic_write, remove, require_room, write_text
from ..utils.logging import log, tracked
from ..utils.names import counted, readable
from ..utils.tables import csv_text
from .assemble import Cohort
from .corrections import as_table
from .dataset import (
    ANNOTATIONS,
    CORRECTIONS,
    DEPARTED,
    FEATURE_KIND,
    FORMAT,
    FORMAT_VERSION,
    IN_PLACE,
    LABELS,
    SLIDES,
    SPLITS,
    belongs_to,
    stored_slides,
    versioned_slides,
)
from .file_index import FileIndex
from .study import Study
from .versioning.archive import recovery_folder


def ingest(cohort: Cohort, study: Study) -> None:
    data = study.data
    file_index = FileIndex(study.shared)
    rows = cohort.rows.sort_values("slide_id")
    earlier = {slide.file for slide in versioned_slides(data, "", file_index.known_digest) + cohort.departed}
    in_place = study.settings.in_place
    copies = {slide: _copy_of(slide, data / SLIDES) for slide in rows.slide if not in_place}
    stale = [slide for slide, copy in copies.items() if not _is_current(copy, file_index)]
    size = sum(slide.bytes for slide in stale)
    require_room(data.parent, size, f"Versioning {counted(len(stale), 'slide')}", "move the study to a larger disk")
    notes = {
        s.annotations: data / ANNOTATIONS / f"{s.slide_id}{s.annotations.suffix}" for s in rows.slide if s.annotations
    }
    for original, copy in notes.items():
        if not (copy.exists() and copy.read_bytes() == original.read_bytes()):
            _copy(original, copy)
    try:
        for slide in tracked("Copying slides", stale, stale):
            _copy_slide(slide, copies[slide], file_index)
    finally:
        file_index.save()

    labels = rows[["slide_id", "patient_id", "label", "site"]].assign(
        split=rows.assigned,
        mpp=[repr(info.mpp) for info in rows["info"]],
        file=[slide.slide_id for slide in rows.slide],
    )
    splits = pd.DataFrame(sorted(cohort.splits.items()), columns=["patient", "split"])
    write_text(data / FORMAT, f"{FORMAT_VERSION if in_place or cohort.feature_kind else 1}\n")
    if cohort.feature_kind:
        write_text(data / FEATURE_KIND, cohort.feature_kind.model_dump_json())
    _write_table(data / SPLITS, splits)
    if cohort.corrections:
        _write_table(data / CORRECTIONS, as_table(cohort.corrections))
    else:
        remove(data / CORRECTIONS)
    if cohort.departed:  # before the labels, which are the only other record of these slides
        _write_table(data / DEPARTED, pd.DataFrame(cohort.departed).sort_values("file"))
    if in_place:
        # A run that is killed between the two tables must leave every slide of the old labels listed.
        _list_in_place(study, [*stored_slides(data, study.lab), *rows.slide])
    _write_table(data / LABELS, labels)
    if in_place:
        _list_in_place(study, list(rows.slide))
    else:
        remove(data / IN_PLACE)
    if not cohort.departed:
        remove(data / DEPARTED)
    # A study that has turned from copying to listing keeps its copy of any slide that the lab no longer has.
    kept = {*notes.values(), *(file for slide in rows.slide for file in copies.get(slide, slide).files)}
    _clear_others(study, kept, earlier | {slide.slide_id for slide in rows.slide})
    remove(recovery_folder(study))
    study.note_label_column()


def _list_in_place(study: Study, slides: Sequence[Slide]) -> None:
    lab = study.lab
    listed = {}
    for slide in slides:
        paths = [str(file.relative_to(lab) if file.is_relative_to(lab) else file) for file in slide.files]
        listed[slide.slide_id] = (slide.slide_id, json.dumps(paths), slide.digest)
    _write_table(study.data / IN_PLACE, pd.DataFrame(sorted(listed.values()), columns=["file", "paths", "digest"]))


def _write_table(path: Path, table: pd.DataFrame) -> None:
    write_text(path, csv_text(table))


def _clear_others(study: Study, kept: set[Path], known: set[str]) -> None:
    """What has left the table leaves this version, and earlier ones still hold it. None holds what a user put here."""
    aside = study.work / "set-aside" / f"{datetime.now(UTC):%Y-%m-%d_%H%M%S}"
    files = [file for folder in (SLIDES, ANNOTATIONS) for file in (study.data / folder).rglob("*") if file.is_file()]
    for file in set(files) - kept:
        name = file.relative_to(study.data)
        if belongs_to(name, known):
            remove(file)
        else:
            os.renames(file, aside / name)
            log.warning(f"{file} is not the study's, and was moved to {aside}. Slides belong in the lab's folder.")


def _copy_of(slide: Slide, folder: Path) -> Slide:
    folder /= slide.slide_id if slide.needs_a_folder else slide.slide_id.rpartition("/")[0]
    first, *rest = (folder / readable(str(file.relative_to(slide.path.parent))) for file in slide.files)
    return replace(slide, path=first, parts=tuple(rest))


def _is_current(copy: Slide, file_index: FileIndex) -> bool:
    return all(file.exists() for file in copy.files) and file_index.digested(copy).digest == copy.digest


def _copy_slide(slide: Slide, copy: Slide, file_index: FileIndex) -> None:
    for original, file in zip(slide.files, copy.files, strict=True):
        _copy(original, file)
    if file_index.digested(slide).digest != slide.digest:
        raise SlideopsError(f"{slide.path} changed after it was checked. Run again once it has been copied in full.")
    file_index.copied(copy)


def _copy(original: Path, copy: Path) -> None:
    with atomic_write(copy) as partial:
        try:
            reflink(str(original), str(partial))
        except OSError:  # this file system cannot share blocks between files
            shutil.copyfile(original, partial)
