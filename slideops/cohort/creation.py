"""A study is made from a lab's folder and table, and what was assumed is written down."""

import os
import re
import secrets
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..errors import SlideopsError
from ..models.recipes import with_strong_encoder
from ..models.targets.target import TargetSettings
from ..slides.discovery import require_some, with_annotations
from ..slides.naming import PHOTOS
from ..slides.slide import Slide
from ..utils.logging import grouped, log
from ..utils.names import respelled
from ..utils.settings import checked
from .lab import find_in
from .settings import FORMAT_VERSION, StudySettings
from .study import SETTINGS_FILE, Study
from .tables.columns import TableSource
from .tables.from_paths import joined_by_barcode
from .tables.headers import UNKNOWN_PATIENTS, open_tables
from .tables.labels import labels_in
from .tables.unused_columns import open_questions
from .versioning.versions import POINTER, create_repository

_LARGE_BYTES = 1_000_000_000
_MOST_FAULTS = 5  # `validate` lists them all
_INHERITED = {"mpp", "folds_by", "annotation_classes", "region", "recipe", "seed", "services", "imported_features"}


def create_study(folder: Path, table: TableSource, classes: Sequence[str], **stated: Any) -> Study:
    """`stated` are settings of study.yaml, among which `slides` must be."""
    place = stated["slides"]
    features = stated.get("imported_features", False)
    if "encoder" in stated:
        if features:
            raise SlideopsError("A study of features has no slides for an encoder to see. Remove --encoder.")
        stated |= {"recipe": "default", "recipes": with_strong_encoder(stated.get("recipes", {}), stated["encoder"])}
        del stated["encoder"]
    found = _found_at(place, features)
    with_annotations(found, stated["annotations"])
    tables = open_tables(joined_by_barcode(table, found), found)
    source = tables.source
    wanted = checked(TargetSettings, target=stated.get("target", "class"), classes=classes)
    all_rows = labels_in(tables, wanted)
    rows = all_rows.query("note == ''")
    labels = respelled(rows.label, classes)
    classes = wanted.kind.classes_to_state(labels, classes)
    target = wanted.target_for(labels)
    for note, count in all_rows.note[all_rows.note.str.startswith("has no label (")].value_counts().items():
        advice = " If that is a class, list it with the others in --classes." if target.classes else ""
        log.warning(f"{f'Each of {count} rows' if count > 1 else 'One row'} {note}.{advice}")
    faults = ((f"row {row.row}", target.fault_in(row.label)) for row in rows.itertuples())
    for line in grouped((row, fault) for row, fault in faults if fault)[:_MOST_FAULTS]:
        log.warning(f"Before a retrain can run, mend {line}.")
    for question in open_questions(tables):
        log.warning(f"Before a retrain can run: {question}.")
    agree = (rows.groupby("patient_id").label.nunique() == 1).all()
    by_patient = target.is_of_patients or (source.patients is not None and agree)
    photos = [slide for slide in found if slide.path.suffix.lower() in PHOTOS]
    if tables.assume_patients:
        log.warning(UNKNOWN_PATIENTS)
    if photos and stated["mpp"] is None and rows.mpp.isna().all():
        log.warning(
            f"{len(photos)} of the slides are photos, which state no scale. Set mpp in {folder / SETTINGS_FILE}."
        )
    if stated.get("in_place") is None:
        stated["in_place"] = isinstance(place, str) or _is_too_much_to_copy(found, folder)
    return write_study(
        folder,
        id=secrets.token_hex(8),
        labels=source.model_dump(exclude_defaults=True),
        labels_belong_to="patient" if by_patient else "slide",
        classes=classes,
        **{name: value for name, value in stated.items() if value is not False},
    )


def create_from(folder: Path, other: Study, table: TableSource, classes: Sequence[str], **stated: Any) -> Study:
    """Ask another question of the same slides. Whatever is not stated is as in the other study."""
    if not (table.label_column or table.path):
        raise SlideopsError("Name the new label with --label-column, or another table with --labels.")
    other.require_writable()
    settings = other.settings
    columns = {} if table.path else other.table.model_dump(exclude_defaults=True, exclude={"event_column"})
    inherited = settings.model_dump(include=_INHERITED, exclude_unset=True) | {
        "slides": other.bucket or other.lab,
        "annotations": other.annotations,
        "recipes": _located(settings.recipes, other),
        "shares_with": os.path.relpath(other.origin.root, folder.resolve()),
    }
    study = create_study(
        folder,
        TableSource(**columns | table.model_dump(exclude_defaults=True)),
        classes,
        **{"mpp": None} | inherited | {name: value for name, value in stated.items() if value} | {"in_place": True},
    )
    study.announce()
    return study


def _located(settings: Any, study: Study) -> Any:
    """A recipe names local weights by a path that starts at its own study."""
    if isinstance(settings, dict):
        return {key: _located(own, study) for key, own in settings.items()}
    if isinstance(settings, list):
        return [_located(own, study) for own in settings]
    is_path = isinstance(settings, str) and settings and os.path.exists(study.root / settings)  # noqa: PTH110
    return str(study.root / settings) if is_path else settings


def _found_at(place: Path | str, features: bool) -> list[Slide]:
    if isinstance(place, Path) and place.is_file():
        raise SlideopsError(f"{place} is not a folder. Name the folder that holds it and the others.")
    with tempfile.TemporaryDirectory() as stubs:
        found = find_in(place, None, features) if isinstance(place, Path) else find_in(Path(stubs), place, features)
    require_some(found, str(place), features)
    return found.slides


def _is_too_much_to_copy(slides: Sequence[Slide], folder: Path) -> bool:
    from dvc_objects.fs.system import reflink

    size = sum(slide.bytes for slide in slides)
    if size < _LARGE_BYTES:
        return False
    with tempfile.TemporaryDirectory(dir=next(filter(Path.exists, (folder / "_").resolve().parents))) as trial:
        try:
            reflink(str(slides[0].path), f"{trial}/copy")
        except OSError:
            log.info(f"A copy would take {size / 1e9:,.1f} GB, so the files are left in place. --copy copies them.")
            return True
    return False


def write_study(folder: Path, **stated: Any) -> Study:
    root = folder.resolve()
    # Each retrain rewrites data/, so a lab's own folder of that name must never become the study's.
    for name in (SETTINGS_FILE, "data", POINTER, ".dvc"):
        if (root / name).exists():
            raise SlideopsError(f"{root} already holds {name}, which a new study would replace. Choose another folder.")
    name = re.sub(r"[^\w .-]+", "-", root.name).strip(" .-") or "study"
    study = Study(
        root, checked(StudySettings, format_version=FORMAT_VERSION, name=name, **{"recipe": "default"} | stated)
    )
    study.save()
    create_repository(study)
    return study
