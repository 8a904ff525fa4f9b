"""Makes a study from a lab's folder and table, writing down what it assumed."""

import re
import secrets
from pathlib import Path
from typing import Any

from ..errors import SlideopsError
from ..progress import log
from ..settings import checked
from ..slides.discovery import find_slides, with_annotations
from ..slides.naming import PHOTOS
from .columns import TableSource
from .headers import resolve_columns
from .repository import POINTER, create_repository
from .settings import FORMAT_VERSION, StudySettings
from .severity import guess_order
from .study import SETTINGS_FILE, Study
from .table import read_labels


def create_study(folder: Path, slides: Path, table: TableSource, annotations: Path | None, mpp: float | None) -> Study:
    found = find_slides([slides]).slides
    if not slides.is_dir() or not found:
        raise SlideopsError(f"{slides} is not a folder that holds slides. Check --slides.")
    with_annotations(found, annotations)
    source = resolve_columns(table)
    rows = read_labels(source).query("note == ''")
    classes = guess_order(rows.label)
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
        positive_class=classes[-1] if len(classes) == 2 else None,
    )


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
