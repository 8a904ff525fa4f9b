"""A column that a study does not use may still put a patient on the wrong side, if it means what it seems to."""

import re
from collections import defaultdict
from collections.abc import Iterator

from ...utils.names import patient_key, says_nothing
from .columns import PATIENT, SPLIT, header_key
from .headers import Tables
from .sheet import Sheet
from .values import EXTERNAL, TEST, split_named

_OF_A_PERSON = re.compile(r"patient|subject|participant|donor|mrn|medicalrecord|^nhs|^pat(id|n)|^hospital(no|number)")
_NOT_AN_ID = re.compile(r"age$|ageat|sex|gender|weight|height|bmi|date|birth|dob|year|status|time|days|months|survival")
_YES = ("1", "x", "y", "yes", "true")
_OTHERWISE = "If it means something else, list it in labels.unrelated_columns in study.yaml"


def open_questions(tables: Tables) -> Iterator[str]:
    """Yield each question that the user must answer before anything is trained."""
    source = tables.source
    used = (source.slide_column, *source.label_columns, tables.patient_column, tables.join_column)
    settled = {header_key(name) for name in (*used, *source.unrelated_columns) if name}
    for sheet in tables.sheets:
        unused = [name for name in dict.fromkeys(sheet.columns) if header_key(name) not in settled]
        split_column = SPLIT.find(unused, sheet.name, source.split_column)
        for name in unused:
            if name != split_column and sheet.header.count(name) == 1:
                yield from _about_sides(sheet, name, sheet.column(split_column))
                chosen = tables.patient_column if sheet is tables.slides else tables.join_column
                yield from _about_patients(sheet, name, chosen or source.slide_column or "")


def _about_sides(sheet: Sheet, name: str, given: list[str]) -> Iterator[str]:
    ticked_side = split_named(re.sub(r"^is", "", header_key(name)))
    for number, cell, split in zip(sheet.numbers, sheet.column(name), given, strict=True):
        side = ticked_side if cell.casefold() in _YES else split_named(cell)
        # A row that has its own side has answered, unless this would keep it out of the study altogether.
        if (side == TEST and not split_named(split)) or (side == EXTERNAL and split_named(split) != EXTERNAL):
            yield (
                f"the column {name!r} of {sheet.name} marks row {number} as {side}, but is not the split column, so "
                f"that case could be trained on. If it gives the split, set labels.split_column to it. {_OTHERWISE}"
            )
            return


def _about_patients(sheet: Sheet, name: str, chosen: str) -> Iterator[str]:
    key = header_key(name)
    if not _OF_A_PERSON.search(key) or _NOT_AN_ID.search(key) or _OF_A_PERSON.search(header_key(chosen)):
        return
    cases: dict[str, dict[str, str]] = defaultdict(dict)
    for person, case in zip(sheet.column(name), sheet.column(chosen), strict=True):
        if case and not says_nothing(person):
            cases[patient_key(person)][patient_key(case)] = case
    # A column such as the patient's group has a few values, each of many cases.
    is_an_id = PATIENT.rank(name) is not None or len(cases) > max(5, sum(map(len, cases.values())) / 5)
    if is_an_id and (linked := next((list(own.values()) for own in cases.values() if len(own) > 1), None)):
        yield (
            f"the column {name!r} of {sheet.name} gives {linked[0]} and {linked[1]} one patient, but patients are told "
            f"apart by {chosen!r}. If it names the patient, set labels.patient_column to it. {_OTHERWISE}"
        )
