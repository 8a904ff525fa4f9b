"""A lab's label table, or its slide table and patient table → one row a slide."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import pandas as pd

from ..errors import SlideopsError
from ..names import name_key
from .columns import LABEL, MPP, PATIENT, SITE, SLIDE, SPLIT, TableSource, listed
from .headers import Tables, open_tables
from .sheet import Sheet, read_sheet
from .values import FORMULA_ERROR, classes_of, commonest, parse_mpp, parse_split

COLUMNS = ["row", "slide_id", "patient_id", "label", "split", "site", "mpp", "note"]

T = TypeVar("T")


@dataclass(frozen=True)
class _Entry:
    """What one row of either table says."""

    patient: str
    label_cell: str
    split: str
    site: str


def read_labels(source: TableSource) -> pd.DataFrame:
    """One row for each row of the slide table. A row can be used where its `note` is empty."""
    tables = open_tables(source)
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
    spelling = commonest(patients, name_key)
    scales = _parsed(slides, MPP.find(slides.columns, slides.name), parse_mpp)

    rows = []
    for number, slide, patient, own, mpp in zip(slides.numbers, slide_ids, patients, entries, scales, strict=True):
        said = [own, *joined.get(name_key(own.patient), [])]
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
    spelling = commonest([entry.patient for entry in entries], name_key)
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
    spelling = commonest(sites, name_key)
    return list(map(_Entry, patients, sheet.column(label_column), splits, map(spelling.__getitem__, sites)))


def _by_patient(tables: Tables, slides: list[_Entry]) -> dict[str, list[_Entry]]:
    if tables.patients is None:
        return {}
    groups = defaultdict(list)
    for entry in dict.fromkeys(_entries(tables.patients, tables.join_column, tables.source.label_column)):
        if entry.patient:
            groups[name_key(entry.patient)].append(entry)
    if not any(name_key(entry.patient) in groups for entry in slides):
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
