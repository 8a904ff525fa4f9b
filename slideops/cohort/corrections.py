"""A reviewer's corrections are kept apart from the lab's table, and are laid over it when a cohort is assembled."""

import json
import os
import uuid
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field, fields, replace
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd
from filelock import FileLock

from ..slides.slide import Slide
from ..utils.names import patient_key
from ..utils.tables import read_text_table
from .dataset import CORRECTIONS, stored_slides, stored_splits
from .file_index import FileIndex
from .study import Study
from .tables.values import TRAIN

JOURNAL = "corrections.jsonl"  # in the study's work folder; lines are only ever added


@dataclass(frozen=True)
class Correction:
    action: str  # agree, relabel or unusable
    slide_id: str
    digest: str
    label: str
    patient_id: str
    note: str
    author: str
    paths: str  # of the slide's files, as JSON
    mpp: str
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    time: str = field(default_factory=lambda: datetime.now(UTC).isoformat())
    table_label: str = ""  # what the lab's table said when a retrain first took this in

    def __str__(self) -> str:
        said = "found it unusable" if self.action == "unusable" else f"labelled it {self.label}"
        return f"{self.author} {said} on {self.time[:10]}"


def record(study: Study, correction: Correction) -> None:
    _append(study, asdict(correction))


def undo(study: Study, correction_id: str, author: str) -> None:
    _append(study, {"undoes": correction_id, "author": author, "time": datetime.now(UTC).isoformat()})


def in_force(study: Study) -> list[Correction]:
    """Return those that have not been undone, oldest first. A clone has only those that are in its data version."""
    journal = study.work / JOURNAL
    lines = journal.read_bytes().split(b"\n") if journal.exists() else []
    events = [json.loads(line) for line in lines if line.endswith(b"}")]  # a kill may have cut one short
    table = study.data / CORRECTIONS
    versioned = read_text_table(table) if table.exists() else pd.DataFrame()
    known = {own["id"]: Correction(**own) for own in [*events, *versioned.to_dict("records")] if "id" in own}
    undone = {event.get("undoes") for event in events}
    return sorted((own for own in known.values() if own.id not in undone), key=lambda own: own.time)


def standing(study: Study) -> dict[str, Correction]:
    """The latest correction of each slide stands. They are by the slide's digest."""
    return {own.digest: own for own in in_force(study)}


def as_table(corrections: Iterable[Correction]) -> pd.DataFrame:
    return pd.DataFrame(list(corrections), columns=[own.name for own in fields(Correction)])


@dataclass(frozen=True)
class Corrected:
    rows: pd.DataFrame
    corrections: list[Correction]  # to be versioned
    notes: list[tuple[str, str]]  # by slide: where a correction and the table disagree, which holds
    left_out: list[tuple[str, str]]


def corrected(study: Study, rows: pd.DataFrame, examine: Callable[[pd.DataFrame], pd.DataFrame]) -> Corrected:
    """`rows` are the table's, once examined. A reviewed slide that is not among them is examined and added."""
    corrections = standing(study)
    result = Corrected(rows, [], [], [])
    sides = {patient_key(patient): side for patient, side in stored_splits(study.data).items()} if corrections else {}
    added = []
    for correction in corrections.values():
        own = [bool(slide) and slide.digest == correction.digest for slide in rows.slide]
        if any(own):
            rows = _overruled(study, rows, rows[own].iloc[0], correction, result, sides)
            continue
        result.corrections.append(correction)
        if correction.action != "unusable":
            row = _new_row(study, correction, rows, sides)
            if isinstance(row, str):
                result.left_out.append((correction.slide_id, f"{correction}, but {row}"))
            else:
                added.append(row)
    if added:
        rows = pd.concat([rows, examine(pd.DataFrame(added))])
    return replace(result, rows=rows.reset_index(drop=True))


def _overruled(
    study: Study, rows: pd.DataFrame, row: pd.Series, correction: Correction, result: Corrected, sides: dict[str, str]
) -> pd.DataFrame:
    """Whichever is newer holds: the correction, or a change to the table's label."""
    correction = replace(correction, table_label=correction.table_label or row.label)
    result.corrections.append(correction)
    if patient_key(row.patient_id) not in sides and not row.split:
        rows.loc[row.name, "split"] = TRAIN
    if row.label not in (correction.table_label, correction.label):
        result.notes.append(
            (row.slide_id, f"{correction}, but the table has changed to {row.label} since, which holds")
        )
    elif correction.action == "unusable":
        result.left_out.append((row.slide_id, str(correction)))
        return rows.drop(row.name)
    elif row.label != correction.label:
        result.notes.append((row.slide_id, f"the table says {row.label}, but {correction}, which holds"))
        of_the_patient = rows.patient_id.map(patient_key) == patient_key(row.patient_id)
        rows.loc[of_the_patient if study.settings.by_patient else row.name, "label"] = correction.label
    return rows


def _new_row(
    study: Study, correction: Correction, rows: pd.DataFrame, sides: dict[str, str]
) -> dict[str, object] | str:
    """Return the row, or why there can be none. What was picked for review is no fair test, and only trains."""
    patient = correction.patient_id or (correction.slide_id if study.table.one_slide_per_patient else "")
    if not patient:
        return "it has no patient id. Give one in `slideops review`"
    given = rows.split[(rows.patient_id.map(patient_key) == patient_key(patient)) & (rows.split != "")]
    if {sides.get(patient_key(patient), TRAIN), *given} != {TRAIN}:
        return f"patient {patient} is held out, and a slide that was picked for review would bend their figures"
    file_index = FileIndex(study.shared)
    first, *rest = map(Path, json.loads(correction.paths))
    name = correction.slide_id.rpartition("/")[2]
    # The digest keeps it apart from any slide of that name which the lab has, or will have.
    original = Slide(f"reviewed/{correction.digest[:8]}/{name}", first, tuple(rest))
    copies = [own for own in stored_slides(study.data, study.lab) if own.slide_id == original.slide_id]
    present = (own for own in [original, *copies] if all(map(Path.is_file, own.files)))
    slide = next((own for own in present if file_index.digested(own).digest == correction.digest), None)
    if slide is None or study.bucket:
        return (
            "it is not in the study's bucket" if study.bucket else f"its file is no longer at {first}, or has changed"
        )
    row = {"row": 0, "slide_id": slide.slide_id, "patient_id": patient, "label": correction.label, "split": TRAIN}
    return row | {"site": "", "mpp": float(correction.mpp) or float("nan"), "note": "", "slide": slide, "in_lab": None}


def _append(study: Study, event: dict[str, str]) -> None:
    with FileLock(study.work / "corrections.lock"), (study.work / JOURNAL).open("ab") as journal:
        journal.write(f"\n{json.dumps(event)}".encode())
        journal.flush()
        os.fsync(journal.fileno())
