"""A study is made from a lab's folder and table, and what was assumed is written down."""

import re
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..errors import SlideopsError
from ..models.targets.class_names import known_order, why_not_classes
from ..slides.discovery import find_slides, refuse_clashes, with_annotations
from ..slides.naming import PHOTOS
from ..utils.logging import log
from ..utils.names import label_key, respelled
from ..utils.settings import checked
from .settings import FORMAT_VERSION, StudySettings
from .study import SETTINGS_FILE, Study
from .tables.columns import TableSource, listed
from .tables.headers import open_tables
from .tables.labels import labels_in
from .tables.unused_columns import open_questions
from .versioning.versions import POINTER, create_repository


def create_study(
    folder: Path, slides: Path, table: TableSource, annotations: Path | None, mpp: float | None, classes: Sequence[str]
) -> Study:
    found = find_slides([slides]).slides
    refuse_clashes(found)
    if not slides.is_dir() or not found:
        raise SlideopsError(f"{slides} is not a folder that holds slides. Check --slides.")
    with_annotations(found, annotations)
    tables = open_tables(table)
    source = tables.source
    all_rows = labels_in(tables, classes)
    rows = all_rows.query("note == ''")
    classes = _classes_in_order(respelled(rows.label, classes), classes)
    for note, count in all_rows.note[all_rows.note.str.startswith("has no label (")].value_counts().items():
        log.warning(f"Each of {count} row(s) {note}. If that is a class, list it with the others in --classes.")
    for question in open_questions(tables):
        log.warning(f"Before a retrain can run: {question}.")
    by_patient = source.patients is not None and (rows.groupby("patient_id").label.nunique() == 1).all()
    photos = [slide for slide in found if slide.path.suffix.lower() in PHOTOS]
    if photos and mpp is None and rows.mpp.isna().all():
        log.warning(
            f"{len(photos)} of the slides are photos, which state no scale. Set mpp in {folder / SETTINGS_FILE}."
        )
    return write_study(
        folder,
        id=secrets.token_hex(8),
        slides=slides,
        labels=source.model_dump(exclude_defaults=True),
        annotations=annotations,
        mpp=mpp,
        labels_belong_to="patient" if by_patient else "slide",
        classes=classes,
    )


def _classes_in_order(labels: Sequence[str], stated: Sequence[str]) -> Sequence[str]:
    """Return nothing where no order is stated or surely known."""
    if reason := why_not_classes(labels, stated):
        raise SlideopsError(f"{reason[0].upper()}{reason[1:]}.")
    if len(set(map(label_key, stated)) - {""}) < len(stated):
        raise SlideopsError("--classes must name each class once, with commas between them.")
    if stated and (unlisted := sorted(set(labels) - set(stated))):
        raise SlideopsError(f"The table also has the label(s) {listed(unlisted)}. Add them to --classes.")
    return stated or known_order(labels) or ()


def write_study(folder: Path, **stated: Any) -> Study:
    root = folder.resolve()
    # Each retrain rewrites data/, so a lab's own folder of that name must never become the study's.
    for name in (SETTINGS_FILE, "data", POINTER, ".dvc"):
        if (root / name).exists():
            raise SlideopsError(f"{root} already holds {name}, which a new study would replace. Choose another folder.")
    name = re.sub(r"[^\w .-]+", "-", root.name).strip(" .-") or "study"
    study = Study(root, checked(StudySettings, format_version=FORMAT_VERSION, name=name, **stated, recipe="default"))
    study.save()
    create_repository(study)
    return study
