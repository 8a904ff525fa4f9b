"""An xlsx file → the text of its visible sheets."""

import zlib
from pathlib import Path
from xml.parsers import expat
from zipfile import BadZipFile

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from ..errors import SlideopsError
from .limits import check_size, check_workbook

DAMAGE = (
    BadZipFile, CalamineError, EOFError, LookupError, OSError, RuntimeError, ValueError,
    expat.ExpatError, zlib.error,
)  # fmt: skip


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
