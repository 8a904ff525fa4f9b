"""The lab's folder and table are read as they are now, and joined with what the study already holds."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from ..features.settings import FeatureKind
from ..models.targets.target import Target
from ..slides.discovery import Found, with_annotations
from ..utils.names import commonest, name_key, patient_key, readable, respelled
from .changes import Changes
from .corrections import Correction, corrected
from .dataset import Versioned, departed_slides, stored_splits, versioned_slides
from .examination import changed_in_place, examined, settle_kind, twins_among
from .file_index import FileIndex
from .lab import Lab
from .splits import assign_splits, earlier_splits
from .study import Study
from .tables.from_paths import is_normal_tissue
from .tables.headers import UNKNOWN_PATIENTS, open_tables
from .tables.labels import labels_in
from .tables.matching import match_slides
from .tables.unused_columns import open_questions
from .versioning.archive import match_archived
from .versioning.forgotten import FORGOTTEN_NOTE, Forgotten
from .versioning.versions import pinned_version


@dataclass(frozen=True)
class Issue:
    slide_id: str | None  # None where it is about the cohort as a whole
    message: str
    row: int | None = None  # in the lab's table

    @property
    def subject(self) -> str:
        row = f"row {self.row}" if self.row else ""
        return f"{self.slide_id} ({row})" if self.slide_id and row else self.slide_id or row

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.subject, self.message)))


@dataclass(frozen=True)
class Cohort:
    rows: pd.DataFrame  # the table's usable rows, each with its slide, its facts or failure, and its side
    splits: dict[str, str]  # of every patient that the study has ever had
    target: Target
    left_out: list[Issue]
    questions: list[Issue]  # about the table as a whole; each stops a retrain
    notes: list[str]  # what the user should know, though it stops nothing
    leaving: list[Versioned]  # the slides of the last data version that the next would lack
    departed: list[Versioned]  # those, and the slides that left earlier and have not come back
    corrections: list[Correction]
    changes: Changes
    other_column: bool  # the labels of the last data version came from another column
    feature_kind: FeatureKind | None  # of its files, if they hold features


def assemble(study: Study, settle_seconds: float = 0) -> Cohort:
    settings = study.settings
    lab = Lab(study)
    tables = open_tables(study.table, () if study.table.path else lab.found.slides)
    found = lab.found
    last, history = _versioned(study)
    forgotten = Forgotten.of(study)
    table = _with_slides(study, forgotten.noted(labels_in(tables, settings)), found, history, settle_seconds)
    rows = examined(lab, table[table.note == ""].reset_index(drop=True))
    reviewed = corrected(study, rows, partial(examined, lab))
    rows = reviewed.rows
    # A forgotten patient's slide is not taken in under another id either.
    returned = [row.slide_id for row in rows.itertuples() if row.slide and forgotten.has("content", row.slide.digest)]
    table.loc[table.slide_id.isin(returned), "note"] = FORGOTTEN_NOTE
    rows = rows[~rows.slide_id.isin(returned)].reset_index(drop=True)
    feature_kind = settle_kind(rows)
    rows["label"] = respelled(rows.label, [*(slide.label for slide in last), *settings.classes])
    target = settings.target_for(list(rows.label))
    rows["failure"] = [row.failure or target.fault_in(row.label) for row in rows.itertuples()]
    rows["stratum"] = pd.Series(target.strata(np.array([target.encode(label) for label in rows.label])), dtype=object)

    # Where each slide is declared a patient, the slides `7` and `007` are two.
    same_patient = patient_key if tables.name_patients else name_key
    spelling = commonest(rows.patient_id, same_patient)
    rows["patient_id"] = rows.patient_id.map(spelling)
    twins = twins_among(rows, lab)
    if not tables.name_patients:
        spelling |= _join_twins(rows, twins)
    rows["twin"] = _at_odds(rows, twins)

    stored = _shared_splits(study, same_patient)
    rows["earlier_splits"] = pd.Series(earlier_splits(rows, stored, history, same_patient), dtype=object)
    splits = assign_splits(rows, _brought_up_to_date(stored, rows, same_patient), settings.seed)
    rows["assigned"] = [splits[name_key(patient)] for patient in rows.patient_id]

    problems, notes = target.doubts(list(rows.label), settings)
    notes += [f"{slide}: {which}" for slide, which in reviewed.notes]
    notes += [UNKNOWN_PATIENTS] if tables.assume_patients else []
    merged = [f"patient {typed!r} is taken to be {kept!r}" for typed, kept in spelling.items() if typed != kept]
    return Cohort(
        rows=rows,
        splits=splits,
        target=target,
        left_out=[*_left_out(study, table, found, forgotten), *(Issue(*own) for own in reviewed.left_out)],
        questions=[Issue(None, question) for question in (*open_questions(tables), *problems)],
        notes=notes + merged + changed_in_place(rows, last) if settings.in_place else notes + merged,
        leaving=_absent(last, rows),
        departed=_absent(history, rows),
        corrections=reviewed.corrections,
        changes=Changes.between(last, rows, target),
        other_column=study.last_label_column not in (None, settings.labels.label_column),
        feature_kind=feature_kind,
    )


def _versioned(study: Study) -> tuple[list[Versioned], list[Versioned]]:
    """Return the slides of the last data version, and those of every version."""
    file_index = FileIndex(study.shared)
    last = versioned_slides(study.data, pinned_version(study) or "", lambda slide: file_index.digested(slide).digest)
    return last, list({slide.file: slide for slide in departed_slides(study.data) + last}.values())


def _shared_splits(study: Study, key: Callable[[str], str]) -> dict[str, str]:
    """A patient who is new to this study keeps the side that a study which shares with it has given them."""
    splits = stored_splits(study.data)
    for relative in study.relatives:
        placed = set(map(key, splits))
        splits |= {name: side for name, side in stored_splits(relative.data).items() if key(name) not in placed}
    return splits


def _with_slides(
    study: Study, table: pd.DataFrame, found: Found, history: Sequence[Versioned], settle_seconds: float
) -> pd.DataFrame:
    """A slide that has left the lab's folder but not its table is taken from the study, with its annotations."""
    arriving = {slide for slide in found.slides if not study.bucket and slide.changed_within(settle_seconds)}
    ready = [slide for slide in found.slides if slide not in arriving]
    in_lab = dict(enumerate(match_slides(table.slide_id, found.slides)))
    slides = {index: slide for index, slide in in_lab.items() if slide and slide not in arriving}
    slides |= match_archived(study, table[(table.note == "") & ~table.index.isin(slides)], history, ready)
    annotated = dict(zip(slides, with_annotations(slides.values(), study.annotations), strict=True))
    waiting = [index for index, slide in in_lab.items() if slide and index not in slides]
    table.loc[waiting, "note"] = "is still being copied, and waits for the next run"
    return table.assign(
        slide=pd.Series([annotated.get(index) for index in table.index], dtype=object),
        in_lab=pd.Series(in_lab, dtype=object),
    )


def _left_out(study: Study, table: pd.DataFrame, found: Found, forgotten: Forgotten) -> Iterator[Issue]:
    """Nothing that is said here names a forgotten patient or their slides, since it goes into the logs."""
    for row in table[table.note != ""].itertuples():
        yield Issue(None if row.note == FORGOTTEN_NOTE else row.slide_id, row.note, row.row)
    listed = set(table.in_lab)
    for slide in (slide for slide in found.slides if slide not in listed):
        normal = study.table.path is None and is_normal_tissue(slide)
        if forgotten.has("slide", slide.name):
            yield Issue(None, "a slide in the lab's folder is of a patient who has been forgotten")
            continue
        yield Issue(slide.slide_id, "is normal tissue, by its barcode" if normal else "has no row in the table")
    wanted = "a slide's features" if study.settings.imported_features else "a slide"
    annotations = (slide.annotations for slide in with_annotations(found.slides, study.annotations))
    for file in sorted(set(found.others) - {*study.table.files, *annotations}):
        yield Issue(None, f"{readable(str(file.relative_to(study.lab)))} is not {wanted}")


def _join_twins(rows: pd.DataFrame, twins: Sequence[tuple[int, int]]) -> dict[str, str]:
    """Where no patient is named, twins with one label are of one patient. Return who became whom."""
    joined = {}
    for one, other in twins:
        kept, joining = sorted(rows.patient_id[[one, other]])
        if rows.label[one] == rows.label[other]:
            joined[joining] = kept
            rows["patient_id"] = rows.patient_id.replace(joining, kept)
    return joined


def _at_odds(rows: pd.DataFrame, twins: Sequence[tuple[int, int]]) -> list[str | None]:
    """For each row, name a twin that has another patient or label."""
    named = {}
    for pair in twins:
        one, other = rows.loc[list(pair)].itertuples()
        if (one.patient_id, one.label) != (other.patient_id, other.label):
            named[one.Index], named[other.Index] = (Issue(row.slide_id, "", row.row).subject for row in (other, one))
    return [named.get(index) for index in rows.index]


def _brought_up_to_date(stored: dict[str, str], rows: pd.DataFrame, key: Callable[[str], str]) -> dict[str, str]:
    """Give every form of a present patient's id that patient's side, or none if the patient is new."""
    earlier = dict(zip(map(key, rows.patient_id), rows.earlier_splits, strict=True))
    ids = {*stored, *map(name_key, rows.patient_id)}
    return {name: splits[0] for name in ids if (splits := earlier.get(key(name), [stored.get(name)]))}


def _absent(slides: Sequence[Versioned], rows: pd.DataFrame) -> list[Versioned]:
    present = {mark for slide in rows.slide.dropna() for mark in (slide.slide_id.casefold(), slide.digest) if mark}
    return [slide for slide in slides if not {slide.file.casefold(), slide.digest} & present]
