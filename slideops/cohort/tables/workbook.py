"""An xlsx file is read as the text of its visible sheets. The limits here hold for every table."""

import resource
import zlib
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from ...errors import SlideError, SlideopsError
from ...slides.pool import ReaderPool

MAX_BYTES = 100_000_000  # of the file, and of a workbook's text once it is unpacked
MAX_ROWS = 1_048_576  # as many as Excel holds
MAX_CELLS = 10_000_000
_MOST_MEMORY = 2 << 30  # ample for a workbook within those
_DAMAGE = (BadZipFile, CalamineError, EOFError, LookupError, OSError, RuntimeError, ValueError, zlib.error)
_SMALLER = "Copy only the rows and columns that the study needs into a new file."

Sheets = dict[str, list[list[str]]]


def check_size(path: Path, *, size: int = 0, rows: int = 0, cells: int = 0) -> None:
    for count, limit, unit in ((size, MAX_BYTES, "bytes"), (rows, MAX_ROWS, "rows"), (cells, MAX_CELLS, "cells")):
        if count > limit:
            raise SlideopsError(f"{path.name} takes more than {limit:,} {unit}, the limit for a table. {_SMALLER}")


def read_workbook(path: Path) -> Sheets:
    """A small file can make calamine allocate without bound, and then abort. So it reads in a process with a cap."""
    with ReaderPool(1, single_use=True) as readers:
        result = readers.submit(_read_capped, path).result()
    if isinstance(result, SlideError) or "limit exceeded" in str(result if isinstance(result, Exception) else ""):
        limits = f"{MAX_CELLS:,} cells or {MAX_BYTES:,} bytes, the limits for a table"
        raise SlideopsError(f"{path.name} is damaged, or takes more than {limits}. {_SMALLER}")
    if isinstance(result, SlideopsError):
        raise result
    return result


def _read_capped(path: Path) -> Sheets | SlideopsError:
    hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
    resource.setrlimit(resource.RLIMIT_DATA, (hard if 0 < hard < _MOST_MEMORY else _MOST_MEMORY, hard))
    try:
        _check_archive(path)
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        return {
            sheet.name: _rows(book.get_sheet_by_name(sheet.name, load_merged_cells=True), path)
            for sheet in book.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
        }
    except SlideopsError as error:
        return error
    except _DAMAGE as error:
        return SlideopsError(f"{path.name} is damaged or is not an xlsx workbook ({error}). Save it as xlsx or CSV.")


def _check_archive(path: Path) -> None:
    with ZipFile(path) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            raise ValueError("it is another kind of archive, such as ods, xlsb or Numbers")
        parts = [part for part in archive.infolist() if part.filename.lower().endswith((".xml", ".rels"))]
        check_size(path, size=sum(part.file_size for part in parts))
        if any(b"<!DOCTYPE" in archive.read(part) for part in parts):
            raise ValueError("it declares XML entities")


def _rows(sheet: CalamineSheet, path: Path) -> list[list[str]]:
    last_row, last_column = sheet.end or (0, 0)
    check_size(path, rows=last_row + 1, cells=(last_row + 1) * (last_column + 1))
    rows = [[_text(cell) for cell in row] for row in sheet.to_python(skip_empty_area=False)]
    merged = sheet.merged_cell_ranges or []
    check_size(path, size=sum(len(cell) for row in rows for cell in row))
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
