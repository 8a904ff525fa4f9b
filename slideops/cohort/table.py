"""A lab's label table, or its slide table and patient table → one row a slide."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import pandas as pd

from ..errors import SlideopsError
from .columns import LABEL, MPP, PATIENT, SITE, SLIDE, SPLIT, TableSource, listed
from .sheet import Sheet, read_sheet
from .values import FORMULA_ERROR, classes_of, commonest, label_key, parse_mpp, parse_split, patient_key

__all__ = [
    "TableSource",
    "label_key",
    "patient_key",
    "read_batch_table",
    "read_labels",
    "resolve_columns",
]

COLUMNS = ["row", "slide_id", "patient_id", "label", "split", "site", "mpp", "note"]
FILE_NAME = re.compile(r"\.(svs|tiff?|ndpi|mrxs|scn|bif|dcm|png|jpe?g)$", re.IGNORECASE)

T = TypeVar("T")


@dataclass(frozen=True)
class _Tables:
    source: TableSource  # with the slide table first and its columns filled in
    slides: Sheet
    patient_column: str | None
    patients: Sheet | None = None
    join_column: str | None = None


@dataclass(frozen=True)
class _Entry:
    """What one row of either table says."""

    patient: str
    label_cell: str
    split: str
    site: str


def resolve_columns(source: TableSource) -> TableSource:
    return _open(source).source


def read_labels(source: TableSource) -> pd.DataFrame:
    """One row for each row of the slide table. A row can be used where its `note` is empty."""
    tables = _open(source)
    slides, label_column = tables.slides, tables.source.label_column
    entries = _entries(slides, tables.patient_column, label_column)
    joined = _by_patient(tables, entries)
    every_entry = entries + [entry for group in joined.values() for entry in group]
    classes = classes_of(entry.label_cell for entry in every_entry)
    slide_ids = slides.column(tables.source.slide_column)
    patients = [
        entry.patient or (slide if source.one_slide_per_patient else "")
        for entry, slide in zip(entries, slide_ids, strict=True)
    ]
    spelling = commonest(patients, patient_key)
    scales = _parsed(slides, MPP.find(slides.columns, slides.name), parse_mpp)

    rows = []
    for number, slide, patient, own, mpp in zip(slides.numbers, slide_ids, patients, entries, scales, strict=True):
        said = [own, *joined.get(patient_key(own.patient), [])]
        labels = sorted({classes[entry.label_cell] for entry in said} - {""})
        splits = sorted({entry.split for entry in said} - {""})
        if len(splits) > 1:
            raise SlideopsError(
                f"{slides.name}, row {number}: the tables put patient {patient} in both "
                f"{' and '.join(splits)}. Keep each patient on one side."
            )
        note = _note(slide, patient, said, labels, needs_join=tables.patients is not None)
        label = labels[0] if len(labels) == 1 else ""
        site = next((entry.site for entry in said if entry.site), "")
        rows.append((number, slide, spelling[patient], label, "".join(splits), site, mpp, note))
    return pd.DataFrame(rows, columns=COLUMNS)


def read_batch_table(path: Path, label_column: str | None = None) -> pd.DataFrame:
    """What a table says of slides to be scored: slide_id, patient_id, label, site and mpp. Only the first is needed."""
    sheet = read_sheet(path, [label_column])
    label_column = LABEL.find(sheet.columns, sheet.name, label_column) or LABEL.find(sheet.columns, sheet.name)
    slide_column = SLIDE.require([name for name in sheet.columns if name != label_column], sheet.name)
    entries = _entries(sheet, PATIENT.find(sheet.columns, sheet.name), label_column)
    classes = classes_of(entry.label_cell for entry in entries)
    spelling = commonest([entry.patient for entry in entries], patient_key)
    table = pd.DataFrame(
        {
            "slide_id": sheet.column(slide_column),
            "patient_id": [spelling[entry.patient] for entry in entries],
            "label": [classes[entry.label_cell] for entry in entries],
            "site": [entry.site for entry in entries],
            "mpp": _parsed(sheet, MPP.find(sheet.columns, sheet.name), parse_mpp),
        },
        index=sheet.numbers,
    )
    table = table[table.slide_id != ""].drop_duplicates()
    if len(repeated := table[table.slide_id.duplicated()]):
        raise SlideopsError(
            f"{sheet.name}, row {repeated.index[0]}: slide {repeated.slide_id.iloc[0]} is listed above with "
            "other values. Keep one."
        )
    return table


def _note(slide: str, patient: str, said: list[_Entry], labels: list[str], needs_join: bool) -> str:
    if not slide:
        return "has no slide id"
    if not patient:
        return "has no patient id"
    if needs_join and len(said) == 1:
        return f"patient {patient} is not in the patient table"
    if len(labels) > 1:
        return f"has labels that disagree ({listed(labels)})"
    if not labels:
        written = [entry.label_cell for entry in said if entry.label_cell]
        return f"has no label ({listed(written)})" if written else "has no label"
    return ""


def _entries(sheet: Sheet, patient_column: str | None, label_column: str | None) -> list[_Entry]:
    others = [name for name in sheet.columns if name not in (patient_column, label_column)]
    patients = ["" if FORMULA_ERROR.fullmatch(cell) else cell for cell in sheet.column(patient_column)]
    splits = _parsed(sheet, SPLIT.find(others, sheet.name), parse_split)
    sites = sheet.column(SITE.find(others, sheet.name))
    spelling = commonest(sites, patient_key)
    return list(map(_Entry, patients, sheet.column(label_column), splits, map(spelling.__getitem__, sites)))


def _by_patient(tables: _Tables, slides: list[_Entry]) -> dict[str, list[_Entry]]:
    if tables.patients is None:
        return {}
    groups = defaultdict(list)
    for entry in dict.fromkeys(_entries(tables.patients, tables.join_column, tables.source.label_column)):
        if entry.patient:
            groups[patient_key(entry.patient)].append(entry)
    if not any(patient_key(entry.patient) in groups for entry in slides):
        raise SlideopsError(
            f"No patient in the column {tables.patient_column!r} of {tables.slides.name} is in the column "
            f"{tables.join_column!r} of {tables.patients.name}. Write the ids the same way in both "
            "(Excel drops leading zeros), or name another column with --patient-column."
        )
    return groups


def _parsed(sheet: Sheet, column: str | None, parse: Callable[[str], T]) -> list[T]:
    cells = sheet.column(column)
    meaning: dict[str, T] = {}
    for number, cell in zip(sheet.numbers, cells, strict=True):
        try:
            if cell not in meaning:
                meaning[cell] = parse(cell)
        except ValueError as error:
            raise SlideopsError(
                f"{sheet.name}, row {number}: cannot read {cell!r} in the column {column!r}. {error}. "
                "If the column means something else, rename it."
            ) from error
    return [meaning[cell] for cell in cells]


def _open(source: TableSource) -> _Tables:
    named = [source.slide_column, source.label_column, source.patient_column]
    paths = [source.path] if source.patients is None else [source.path, source.patients]
    found = sorted(((path, read_sheet(path, named)) for path in paths), key=lambda t: _slide_rank(t[1], source))
    slides, patients = found[0][1], found[1][1] if source.patients else None
    sheets = [sheet for _, sheet in found]

    free = [name for name in slides.columns if source.slide_column or name not in named]
    slide_column = SLIDE.require(free, slides.name, source.slide_column, _file_name_hint(slides))
    patient_column, join_column = _patient_columns(source, slides, patients, slide_column)
    free = [name for s in sheets for name in s.columns if name not in (slide_column, patient_column, join_column)]
    advice = "" if patients else " (give a patient table with --patients if the labels are in one)"
    label_column = LABEL.require(free, " or ".join(s.name for s in sheets), source.label_column, advice)
    resolved = TableSource(
        path=found[0][0],
        patients=found[1][0] if patients else None,
        slide_column=slide_column,
        label_column=label_column,
        patient_column=source.patient_column if patients and source.patient_column else patient_column,
        one_slide_per_patient=source.one_slide_per_patient,
    )
    return _Tables(resolved, slides, patient_column, patients, join_column)


def _slide_rank(sheet: Sheet, source: TableSource) -> int:
    """Lowest for the table that most clearly lists slides."""
    names = SLIDE.matches(sheet.columns, source.slide_column)
    return (SLIDE.rank(names[0]) or 0) if names else len(SLIDE.spellings)


def _patient_columns(
    source: TableSource, slides: Sheet, patients: Sheet | None, slide_column: str
) -> tuple[str | None, str | None]:
    """The patient's column in the slide table and in the patient table, which may name it differently."""
    given = source.patient_column
    free = [name for name in slides.columns if given or name != slide_column]
    if patients is not None:
        only_there = PATIENT.matches(patients.columns, given) and not PATIENT.matches(free, given)
        column = PATIENT.require(free, slides.name, None if only_there else given)
        same = next((name for name in (given, column) if name and PATIENT.matches(patients.columns, name)), None)
        return column, PATIENT.require(patients.columns, patients.name, same)
    # A patient column wins over --one-slide-per-patient: ignoring it could put a patient on both sides.
    if source.one_slide_per_patient and given is None:
        return PATIENT.find(free, slides.name), None
    advice = ", or pass --one-slide-per-patient if no two slides come from one patient"
    column = PATIENT.require(free, slides.name, given, advice)
    if _holds_file_names(slides, column):
        raise SlideopsError(
            f"The column {column!r} of {slides.name} holds file names, not patient ids. "
            f"Add a column of patient ids and name it with --patient-column{advice}."
        )
    return column, None


def _file_name_hint(sheet: Sheet) -> str:
    names = [name for name in PATIENT.matches(sheet.columns) if _holds_file_names(sheet, name)]
    return f" ({listed(names)} holds file names, not patient ids)" if names else ""


def _holds_file_names(sheet: Sheet, column: str) -> bool:
    return sum(FILE_NAME.search(cell) is not None for cell in sheet.column(column)) > len(sheet.rows) / 2
