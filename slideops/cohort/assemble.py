"""The lab's folder and table are read as they are now, and joined with what the study already holds."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..errors import SlideError
from ..slides.discovery import Found, find_slides, refuse_clashes, with_annotations
from ..slides.grid import Layout
from ..slides.survey import SURVEYS
from ..slides.twins import find_twins
from ..utils.names import name_key, patient_key, readable, respelled
from .dataset import Versioned, departed_slides, stored_splits, versioned_slides
from .file_index import FileIndex
from .splits import assign_splits, earlier_splits
from .study import Study
from .tables.headers import open_tables
from .tables.labels import labels_in
from .tables.matching import bare_id, match_slides
from .tables.unused_columns import open_questions
from .tables.values import commonest
from .versioning.archive import match_archived
from .versioning.versions import pinned_version


@dataclass(frozen=True)
class Issue:
    slide_id: str | None  # None where it is about the cohort as a whole
    message: str
    row: int | None = None  # in the lab's table

    @property
    def subject(self) -> str:
        return " ".join(filter(None, (self.slide_id, f"(row {self.row})" if self.row else "")))

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.subject, self.message)))


@dataclass(frozen=True)
class Cohort:
    rows: pd.DataFrame  # the table's usable rows, each with its slide, its facts or failure, and its side
    splits: dict[str, str]  # of every patient that the study has ever had
    strata: list[str]  # for classes, their names in order
    left_out: list[Issue]
    questions: list[Issue]  # about the table as a whole; each stops a retrain
    notes: list[str]  # what the user should know, though it stops nothing
    leaving: list[Versioned]  # the slides of the last data version that the next would lack
    departed: list[Versioned]  # those, and the slides that left earlier and have not come back
    last_size: int  # the slides in the last data version


def assemble(study: Study, settle_seconds: float = 0) -> Cohort:
    settings = study.settings
    file_index = FileIndex(study.work)
    tables = open_tables(study.table)
    found = find_slides([study.locate(settings.slides)])
    refuse_clashes(found.slides)
    last = versioned_slides(study.data, pinned_version(study) or "", lambda slide: file_index.digested(slide).digest)
    history = list({slide.file: slide for slide in departed_slides(study.data) + last}.values())

    table = _with_slides(study, labels_in(tables, settings.classes), found, history, settle_seconds)
    rows = _examined(study, table[table.note == ""].reset_index(drop=True), found, file_index)
    rows["label"] = respelled(rows.label, [*(slide.label for slide in last), *settings.classes])
    target = settings.target_for(list(rows.label))
    rows["failure"] = [row.failure or target.fault_in(row.label) for row in rows.itertuples()]
    rows["stratum"] = pd.Series(target.strata(np.array([target.encode(label) for label in rows.label])), dtype=object)

    # Where each slide is declared a patient, the slides `7` and `007` are two.
    same_patient = patient_key if tables.patient_column else name_key
    spelling = commonest(rows.patient_id, same_patient)
    rows["patient_id"] = rows.patient_id.map(spelling)
    twins = _twins(rows)
    if tables.patient_column is None:
        spelling |= _join_twins(rows, twins)
    rows["twin"] = _at_odds(rows, twins)

    stored = stored_splits(study.data)
    rows["earlier_splits"] = pd.Series(earlier_splits(rows, stored, history, same_patient), dtype=object)
    splits = assign_splits(rows, _brought_up_to_date(stored, rows, same_patient), settings.seed)
    rows["assigned"] = [splits[name_key(patient)] for patient in rows.patient_id]

    problems, notes = target.doubts(list(rows.label), settings)
    merged = [f"patient {typed!r} is taken to be {kept!r}" for typed, kept in spelling.items() if typed != kept]
    return Cohort(
        rows=rows,
        splits=splits,
        strata=list(dict.fromkeys([*target.classes, *rows.stratum])),
        left_out=list(_left_out(study, table, found)),
        questions=[Issue(None, question) for question in (*open_questions(tables), *problems)],
        notes=notes + merged,
        leaving=_absent(last, rows),
        departed=_absent(history, rows),
        last_size=len(last),
    )


def _with_slides(
    study: Study, table: pd.DataFrame, found: Found, history: Sequence[Versioned], settle_seconds: float
) -> pd.DataFrame:
    """A slide that has left the lab's folder but not its table is taken from the study, with its annotations."""
    arriving = {slide for slide in found.slides if slide.changed_within(settle_seconds)}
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


def _left_out(study: Study, table: pd.DataFrame, found: Found) -> Iterator[Issue]:
    yield from (Issue(row.slide_id, row.note, row.row) for row in table[table.note != ""].itertuples())
    listed = set(table.in_lab)
    yield from (Issue(slide.slide_id, "has no row in the table") for slide in found.slides if slide not in listed)
    annotations = (slide.annotations for slide in with_annotations(found.slides, study.annotations))
    for file in sorted(set(found.others) - {study.table.path, study.table.patients, *annotations}):
        yield Issue(None, f"{readable(str(file.relative_to(study.locate(study.settings.slides))))} is not a slide")


def _examined(study: Study, rows: pd.DataFrame, found: Found, file_index: FileIndex) -> pd.DataFrame:
    present = {
        row.Index: replace(row.slide, mpp=None if pd.isna(row.mpp) else row.mpp, default_mpp=study.settings.mpp)
        for row in rows.itertuples()
        if row.slide
    }
    layout = Layout(region=study.settings.region_names)
    examined = file_index.examine(list(present.values()), layout, study.features / SURVEYS)
    results = dict(zip(present, examined, strict=True))
    namesakes = {slide.slide_id: slide.path for slide in found.slides}
    outcomes: list[tuple[object, ...]] = []
    for row in rows.itertuples():
        if namesake := namesakes.get(bare_id(row.slide_id)):
            missing = f"no file of that name is in that folder, though there is {readable(str(namesake))}"
        else:
            missing = f"no file of that name is in {study.locate(study.settings.slides)}"
        result = results.get(row.Index, SlideError(missing))
        if isinstance(result, SlideError):
            outcomes.append((present.get(row.Index), None, "", str(result)))
        else:
            outcomes.append((*result, ""))
    return rows.assign(**pd.DataFrame(outcomes, columns=["slide", "info", "thumbnail", "failure"], dtype=object))


def _join_twins(rows: pd.DataFrame, twins: Sequence[tuple[int, int]]) -> dict[str, str]:
    """Where no patient is named, twins with one label are of one patient. Return who became whom."""
    joined = {}
    for one, other in twins:
        kept, joining = sorted(rows.patient_id[[one, other]])
        if rows.label[one] == rows.label[other]:
            joined[joining] = kept
            rows["patient_id"] = rows.patient_id.replace(joining, kept)
    return joined


def _twins(rows: pd.DataFrame) -> list[tuple[int, int]]:
    """Return the pairs of rows whose files differ and show one picture."""
    read = rows[rows.failure == ""]
    owners = list(zip(read.patient_id, read.label, strict=True))
    found = find_twins([slide.path for slide in read.slide], list(read.thumbnail), owners)
    pairs = ((read.index[one], read.index[other]) for one, other in found)
    return [(one, other) for one, other in pairs if rows.slide[one].digest != rows.slide[other].digest]


def _at_odds(rows: pd.DataFrame, twins: Sequence[tuple[int, int]]) -> list[str | None]:
    """For each row, name a twin that has another patient or label."""
    named = {}
    for pair in twins:
        one, other = rows.loc[list(pair)].itertuples()
        if (one.patient_id, one.label) != (other.patient_id, other.label):
            named[one.Index], named[other.Index] = (f"{row.slide_id} (row {row.row})" for row in (other, one))
    return [named.get(index) for index in rows.index]


def _brought_up_to_date(stored: dict[str, str], rows: pd.DataFrame, key: Callable[[str], str]) -> dict[str, str]:
    """Give every form of a present patient's id that patient's side, or none if the patient is new."""
    earlier = dict(zip(map(key, rows.patient_id), rows.earlier_splits, strict=True))
    ids = {*stored, *map(name_key, rows.patient_id)}
    return {name: splits[0] for name in ids if (splits := earlier.get(key(name), [stored.get(name)]))}


def _absent(slides: Sequence[Versioned], rows: pd.DataFrame) -> list[Versioned]:
    present = {mark for slide in rows.slide.dropna() for mark in (slide.slide_id.casefold(), slide.digest) if mark}
    return [slide for slide in slides if not {slide.file.casefold(), slide.digest} & present]
