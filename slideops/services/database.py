"""MLflow's SQLite database."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from ..cohort.study import Study
from ..files import write_text, written
from .addresses import folder_uri, sqlite_uri

_LOCATION = "location"
_PATHS = {
    "experiments": ["artifact_location"],
    "runs": ["artifact_uri"],
    "model_versions": ["source", "storage_location"],
}


def prepare_database(database: Path, study: Study) -> Path:
    """Return the file to open. MLflow writes to any database that it opens, so a read-only study's is copied."""
    inside = database.is_relative_to(study.root)
    if inside and not study.writable:
        original, database = database, study.scratch / database.name
        for file, copy in ((original, database), (study.work / _LOCATION, study.scratch / _LOCATION)):
            if file.exists():
                shutil.copyfile(file, copy)
    if not database.exists():
        _create(database)
    if inside:
        _follow_move(database, study.scratch / _LOCATION, f"{folder_uri(study.root)}/")
    return database


def _create(database: Path) -> None:
    """Whole or not at all."""
    from mlflow.store.db.utils import _initialize_tables, create_sqlalchemy_engine

    with written(database) as partial:
        engine = create_sqlalchemy_engine(sqlite_uri(partial))
        _initialize_tables(engine)
        engine.dispose()


def _follow_move(database: Path, note: Path, here: str) -> None:
    """MLflow stores absolute paths. `note` holds where the study was when they were written."""
    before = note.read_text(encoding="utf-8") if note.exists() else None
    if before == here:
        return
    if before:
        with closing(sqlite3.connect(database)) as connection, connection:
            for table, column in ((table, column) for table, columns in _PATHS.items() for column in columns):
                moved = f"?2 || substr({column}, length(?1) + 1)"
                connection.execute(
                    f"UPDATE {table} SET {column} = {moved} WHERE instr({column}, ?1) = 1", (before, here)
                )
    write_text(note, here)
