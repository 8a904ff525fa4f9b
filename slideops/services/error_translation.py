"""A full disk and a failing S3 surface as any library's own kind of error. Here they get one plain message each."""

import re
import shutil
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import SlideopsError
from ..utils.privacy import redacted

_NO_ROOM = 1_000_000  # bytes


@contextmanager
def translating_errors(folder: Path | None = None) -> Iterator[None]:
    """`folder` is on the disk to look at, as a server whose disk is full says only that it failed."""
    try:
        yield
    except Exception as error:
        told = traceback.format_exc()
        again = "and run again: finished work is kept."
        if redacted(told) != told:  # libraries quote addresses, passwords included, and Prefect records every cause
            raise SlideopsError(redacted(str(error))) from None
        if isinstance(error, SlideopsError):
            raise
        if re.search("disk is full|No space left", told) or (folder and shutil.disk_usage(folder).free < _NO_ROOM):
            where = "the study, the output or the temporary files"
            raise SlideopsError(f"The disk that holds {where} is full. Make room, {again}") from error
        if re.search(r"^boto(3|core)\.\w+\.\w+: ", told, re.MULTILINE):
            raise SlideopsError(f"S3 failed: {error}. Check it and the credentials, {again}") from error
        raise
