"""An xlsx file → the text of its visible sheets."""

import zlib
from pathlib import Path
from xml.parsers import expat
from zipfile import BadZipFile, ZipFile

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from ...errors import SlideopsError

DAMAGE = (
    BadZipFile, CalamineError, EOFError, LookupError, OSError, RuntimeError, ValueError,
    expat.ExpatError, zlib.error,
)  # fmt: skip
MAX_BYTES = 100_000_000  # of the file, and of a workbook's text once it is unpacked
MAX_ROWS = 1_048_576  # as many as Excel holds
MAX_CELLS = 10_000_000


def read_workbook(path: Path) -> dict[str, list[list[str]]]:
    try:
        check_workbook(path)
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        return {
            sheet.name: _rows(book.get_sheet_by_name(sheet.name, load_merged_cells=True), path)
            for sheet in book.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
        }
    except DAMAGE as error:
        raise SlideopsError(
            f"{path.name} is damaged or is not an xlsx workbook ({error}). Save it again as xlsx or CSV."
        ) from error


def _rows(sheet: CalamineSheet, path: Path) -> list[list[str]]:
    rows = [[_text(cell) for cell in row] for row in sheet.to_python(skip_empty_area=False)]
    merged = sheet.merged_cell_ranges or []
    check_size(path, cells=sum(abs(bottom - top) for (top, _), (bottom, _) in merged))
    # A patient or diagnosis merged down several rows holds for each of them.
    for (top, column), (bottom, _) in merged:
        for row in rows[top + 1 : bottom + 1]:
            row[column : column + 1] = rows[top][column : column + 1]
    return rows


def _text(cell: object) -> str:
    if isinstance(cell, bool):
        return str(cell).upper()
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def check_size(path: Path, *, size: int = 0, rows: int = 0, cells: int = 0) -> None:
    for count, limit, unit in (
        (size, MAX_BYTES, "bytes"),
        (rows, MAX_ROWS, "rows"),
        (cells, MAX_CELLS, "cells"),
    ):
        if count > limit:
            raise SlideopsError(
                f"{path.name} takes more than {limit:,} {unit}, the limit for a table. "
                "Copy only the rows and columns that the study needs into a new file."
            )


def check_workbook(path: Path) -> None:
    with ZipFile(path) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            raise ValueError("it is another kind of archive, such as ods, xlsb or Numbers")
        parts = [part for part in archive.infolist() if part.filename.lower().endswith((".xml", ".rels"))]
        check_size(path, size=sum(part.file_size for part in parts))
        extent = _Extent(path)
        for part in sorted(parts, key=lambda part: "sharedstrings" not in part.filename.lower()):
            with archive.open(part) as file:
                extent.add(file.read(part.file_size))


class _Extent:
    """Adds up what calamine would allocate, since it aborts the process when memory runs out.

    It fills the rectangle around a sheet's values, and copies a shared string into each cell that uses it.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.string_sizes: list[int] = []
        self.size = self.cells = self.row = self.column = self.height = self.width = 0
        self.tag = self.cell_type = ""

    def add(self, xml: bytes) -> None:
        self.cells += self.height * self.width
        self.row = self.column = self.height = self.width = 0
        self.cell_type = ""
        parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler = self.on_element
        parser.CharacterDataHandler = self.on_text
        parser.StartDoctypeDeclHandler = self.on_doctype
        parser.Parse(xml, True)

    def on_doctype(self, *_: object) -> None:
        raise ValueError("it declares XML entities")

    def on_element(self, name: str, attributes: dict[str, str]) -> None:
        self.tag = name.rpartition(":")[2]
        if self.tag == "si":
            self.string_sizes.append(0)
            self.cell_type = "si"
        elif self.tag == "row":
            self.row, self.column = int(attributes.get("r", self.row + 1)), 0
        elif self.tag == "c":
            self.column += 1
            self.cell_type = attributes.get("t", "")
            if place := attributes.get("r"):
                letters = place.rstrip("0123456789")
                self.row, self.column = int(place[len(letters) :]), 0
                for letter in letters[:8].upper():
                    self.column = self.column * 26 + ord(letter) - ord("@")
        elif self.tag in ("v", "is"):
            self.height, self.width = max(self.height, self.row), max(self.width, self.column)
            check_size(self.path, size=self.size, rows=self.height, cells=self.cells + self.height * self.width)

    def on_text(self, text: str) -> None:
        if self.cell_type == "si":
            self.string_sizes[-1] += len(text)
        elif self.cell_type == "s" and self.tag == "v" and text.isdecimal():
            self.size += self.string_sizes[int(text)]
