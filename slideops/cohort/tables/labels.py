"""A lab's label table, or its slide table and patient table, is read as one row for each slide."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from ...errors import SlideopsError
from ...models.targets.target import Cells, Target, TargetSettings
from ...utils.names import FORMULA_ERROR, commonest, name_key
from .columns import LABEL, MPP, PATIENT, SITE, SLIDE, SPLIT, Role, TableSource, listed
from .headers import Tables
from .sheet import Sheet, read_sheet
from .values import parse_mpp, parse_split

COLUMNS = ["row", "slide_id", "patient_id", "label", "split", "site", "mpp", "note"]


@dataclass(frozen=True)
class _Entry:
    """This is what one row of either table says."""

    patient: str
    label_cells: Cells
    split: str
    site: str


def labels_in(tables: Tables, stated: TargetSettings) -> pd.DataFrame:
    """Return one row for each row of the slide table. A row can be used where its `note` is empty."""
    slides = tables.slides
    source = tables.source
    entries = _entries(slides, tables.patient_column, source)
    joined = _by_patient(tables, entries)
    every_entry = entries + [entry for group in joined.values() for entry in group]
    label_of = stated.kind.read_labels(source.label_columns, [own.label_cells for own in every_entry], stated.classes)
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
        labels = sorted({label_of[entry.label_cells] for entry in said} - {""})
        splits = sorted({entry.split for entry in said} - {""})
        if len(splits) > 1:
            raise SlideopsError(
                f"{slides.name}, row {number}: the tables put patient {patient} in both "
                f"{' and '.join(splits)}. Keep each patient in one set."
            )
        note = _note(slide, patient, said, labels, needs_join=tables.patients is not None)
        label = labels[0] if len(labels) == 1 else ""
        site = next((entry.site for entry in said if entry.site), "")
        rows.append((number, slide, spelling[patient], label, "".join(splits), site, mpp, note))
    return pd.DataFrame(rows, columns=COLUMNS)


def read_batch_table(path: Path, usual: TableSource, target: Target) -> pd.DataFrame:
    """Read slide_id, patient_id, label, site and mpp for slides to be scored. Only the first is needed.

    The columns that the study's own table uses, which `usual` names, come before any that merely look right.
    """
    sheet = read_sheet(path, [usual.slide_column, *usual.label_columns, usual.patient_column])

    def column(role: Role, named: str | None, *taken: str | None) -> str | None:
        free = [name for name in sheet.columns if name not in taken]
        return role.find(free, sheet.name, named) or role.find(free, sheet.name)

    wanted = usual.label_columns or target.usual_columns
    named = [found for name in wanted if (found := LABEL.find(sheet.columns, sheet.name, name))]
    if len(named) < len(wanted):  # a column that merely looks like a label holds classes, if anything
        named = [found] if target.classes and (found := column(LABEL, None)) else []
    slide_column = column(SLIDE, usual.slide_column, *named) or SLIDE.require(sheet.columns, sheet.name)
    patients = _patients(sheet, column(PATIENT, usual.patient_column))
    cells = _label_cells(sheet, named)
    label_of = target.read_labels(named, cells, target.classes) if named else dict.fromkeys(cells, "")
    for number, own in zip(sheet.numbers, cells, strict=True):
        if label_of[own] and (fault := target.fault_in(label_of[own])):
            raise SlideopsError(f"{sheet.name}, row {number}: {fault}.")
    spelling = commonest(patients, name_key)
    table = pd.DataFrame(
        {
            "slide_id": sheet.column(slide_column),
            "patient_id": [spelling[patient] for patient in patients],
            "label": [label_of[own] for own in cells],
            "site": _sites(sheet, [name for name in sheet.columns if name not in named]),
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
        written = [cell for entry in said for cell in entry.label_cells if cell]
        return f"has no label ({listed(written)})" if written else "has no label"
    return ""


def _entries(sheet: Sheet, patient_column: str | None, source: TableSource) -> list[_Entry]:
    others = [name for name in sheet.columns if name not in (patient_column, *source.label_columns)]
    splits = _parsed(sheet, SPLIT.find(others, sheet.name, source.split_column), parse_split)
    labels = _label_cells(sheet, source.label_columns)
    return list(map(_Entry, _patients(sheet, patient_column), labels, splits, _sites(sheet, others), strict=True))


def _label_cells(sheet: Sheet, columns: Sequence[str]) -> list[Cells]:
    return [own[1:] for own in zip(sheet.numbers, *map(sheet.column, columns), strict=True)]


def _patients(sheet: Sheet, column: str | None) -> list[str]:
    return ["" if FORMULA_ERROR.fullmatch(cell) else cell for cell in sheet.column(column)]


def _sites(sheet: Sheet, among: list[str]) -> list[str]:
    sites = sheet.column(SITE.find(among, sheet.name))
    spelling = commonest(sites, name_key)
    return [spelling[site] for site in sites]


def _by_patient(tables: Tables, slides: list[_Entry]) -> dict[str, list[_Entry]]:
    if tables.patients is None:
        return {}
    groups = defaultdict(list)
    for entry in dict.fromkeys(_entries(tables.patients, tables.join_column, tables.source)):
        if entry.patient:
            groups[name_key(entry.patient)].append(entry)
    if not any(name_key(entry.patient) in groups for entry in slides):
        raise SlideopsError(
            f"No patient in the column {tables.patient_column!r} of {tables.slides.name} is in the column "
            f"{tables.join_column!r} of {tables.patients.name}. Write the ids the same way in both "
            "(Excel drops leading zeros), or name another column with --patient-column."
        )
    return groups


def _parsed[T](sheet: Sheet, column: str | None, parse: Callable[[str], T]) -> list[T]:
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
