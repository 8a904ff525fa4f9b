"""A CSV, TSV or xlsx file is read as a header and numbered rows of text."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from ...errors import SlideopsError
from .columns import ROLES, header_key, listed
from .workbook import check_size, read_workbook

DELIMITERS = "\t;,|"
HEADER_WITHIN = 50  # rows with text
ZIP_MAGIC, OLD_EXCEL_MAGIC = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
INVISIBLE = "\u200b\u200e\u200f\u2060\ufeff"

Row = tuple[int, list[str]]  # the number that a spreadsheet shows beside it, and its cells


@dataclass(frozen=True)
class Sheet:
    name: str
    header: list[str]
    rows: list[Row]

    @property
    def columns(self) -> list[str]:
        return [name for name in self.header if name]

    @property
    def numbers(self) -> list[int]:
        return [number for number, _ in self.rows]

    def column(self, name: str | None) -> list[str]:
        """Return blanks where the sheet has no such column."""
        copies = [
            [cells[index] if index < len(cells) else "" for _, cells in self.rows]
            for index, header in enumerate(self.header)
            if header == name
        ]
        if any(copy != copies[0] for copy in copies[1:]):
            raise SlideopsError(f"{self.name} has {len(copies)} columns named {name!r}. Rename all but one.")
        return copies[0] if copies else [""] * len(self.rows)


def read_sheet(path: Path, named: Iterable[str | None] = ()) -> Sheet:
    """`named` holds the columns that the user asked for, which help to tell the header from a title."""
    known = {key for role in ROLES for group in role.spellings for key in group.split()}
    known |= {header_key(name) for name in named if name}
    try:
        check_size(path, size=path.stat().st_size)
        with path.open("rb") as file:
            magic = file.read(4)
        if magic == OLD_EXCEL_MAGIC:
            raise SlideopsError(
                f"{path.name} is an old xls workbook or has a password. Save it as xlsx, with no password."
            )
        sheet = _from_workbook(path, known) if magic == ZIP_MAGIC else _from_text(path, known)
    except OSError as error:
        raise SlideopsError(f"Cannot read the table {path}: {error.strerror}.") from error
    if not sheet.rows:
        raise SlideopsError(f"{path.name} has no rows. A table needs a header, and rows of data below it.")
    return sheet


def _from_workbook(path: Path, known: set[str]) -> Sheet:
    sheets = {name: _below_header(path, rows, known) for name, rows in read_workbook(path).items()}
    scores = {name: min(_likeness(sheet.header, known)[0], 2) for name, sheet in sheets.items() if sheet.rows}
    best = [name for name, score in scores.items() if score == max(scores.values())]
    if len(best) > 1:
        raise SlideopsError(
            f"In {path.name}, the table could be on any of the sheets {listed(best)}. "
            "Hide the others, or save the sheet as a file of its own."
        )
    return sheets[best[0]] if best else Sheet(path.name, [], [])


def _from_text(path: Path, known: set[str]) -> Sheet:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise _not_utf8(path, "is not UTF-8 text") from error
    if "\0" in text:
        raise _not_utf8(path, "holds NUL bytes, so it is damaged or is not UTF-8 text")
    text = text.rstrip(DELIMITERS + "\n\x1a")  # Excel writes out rows that were only ever formatted
    check_size(path, rows=text.count("\n") + 1, cells=max(map(text.count, DELIMITERS)))
    if stated := re.match(r'"?sep=(.)"?[,;\t]*\n', text, re.IGNORECASE):
        delimiter = stated[1]
        text = text[stated.end() :]
    else:
        delimiter = max(DELIMITERS, key=lambda delimiter: _fit(text[:1_000_000], delimiter, known))
    rows: list[list[str]] = []
    try:
        rows.extend(csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True))
    except (csv.Error, ValueError) as error:
        raise SlideopsError(
            f"{path.name}, row {len(rows) + 1}: {error}. Look there for a quotation mark without its partner."
        ) from error
    sheet = _below_header(path, rows, known)
    for number, cells in sheet.rows:
        if any(cells[len(sheet.header) :]):
            raise SlideopsError(
                f"{path.name}, row {number} has more cells than the header ({listed(sheet.columns)}). "
                f"Give every column a name, and put quotation marks around a value that holds {delimiter!r}."
            )
    return sheet


def _not_utf8(path: Path, fault: str) -> SlideopsError:
    return SlideopsError(
        f"{path.name} {fault}: its encoding may be UTF-16 (“Unicode Text”) or a code page such as "
        "Windows-1252. In Excel, save it as “CSV UTF-8” or as xlsx."
    )


def _fit(text: str, delimiter: str, known: set[str]) -> tuple[int, int]:
    top: list[Row] = []
    with suppress(csv.Error):
        rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        top.extend(islice(_numbered(rows), HEADER_WITHIN))
    names, filled = max((_likeness(cells, known) for _, cells in top), default=(0, 0))
    return names, filled if names else sum(len(cells) > 1 for _, cells in top)


def _likeness(cells: list[str], known: set[str]) -> tuple[int, int]:
    """Tell how much a row looks like a header: by the names in it, or, with none, by being full."""
    filled = [cell for cell in cells if cell]
    names = len(known.intersection(map(header_key, set(filled))))
    return names, min(len(filled), 2) if names else len(filled)


def _below_header(path: Path, rows: Iterable[list[str]], known: set[str]) -> Sheet:
    numbered = list(_numbered(rows))
    start, header = max(numbered[:HEADER_WITHIN], key=lambda row: _likeness(row[1], known), default=(0, []))
    # Tables that were pasted together repeat the header.
    return Sheet(path.name, header, [(n, cells) for n, cells in numbered if n > start and cells != header])


def _numbered(rows: Iterable[list[str]]) -> Iterator[Row]:
    for number, row in enumerate(rows, 1):
        cells = [unicodedata.normalize("NFC", cell.strip().strip(INVISIBLE).strip()) for cell in row]
        if any(cells):
            yield number, cells
