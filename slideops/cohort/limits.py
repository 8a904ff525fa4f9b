"""How large a label table may be."""

from pathlib import Path

from ..errors import SlideopsError

MAX_BYTES = 100_000_000  # of the file, and of a workbook's text once it is unpacked
MAX_ROWS = 1_048_576  # as many as Excel holds
MAX_CELLS = 10_000_000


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
