"""MLflow and Prefect take seconds to make their tables. So the user's cache keeps an empty database of each."""

import shutil
import sqlite3
from contextlib import closing, suppress
from importlib.metadata import version
from pathlib import Path

from platformdirs import user_cache_path

from ..utils.files import atomic_write


def copy_empty_database(library: str, database: Path) -> bool:
    """Return whether there was one."""
    if found := _kept_at(library).exists():
        shutil.copyfile(_kept_at(library), database)
    return found


def keep_empty_database(library: str, database: Path) -> None:
    """Nothing of any study may have been written to it yet."""
    with (
        suppress(OSError, sqlite3.Error),
        atomic_write(_kept_at(library)) as copy,
        closing(sqlite3.connect(database)) as source,
        closing(sqlite3.connect(copy)) as target,
    ):
        source.backup(target)


def _kept_at(library: str) -> Path:
    return user_cache_path("slideops") / "databases" / f"{library}-{version(library)}.db"
