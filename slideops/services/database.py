"""MLflow's SQLite database."""

import sqlite3
from contextlib import closing
from pathlib import Path

from ..cohort.study import Study
from ..files import write_text, written
from .addresses import SQLITE

_PATHS = {
    "experiments": ["artifact_location"],
    "runs": ["artifact_uri"],
    "model_versions": ["source", "storage_location"],
}


def prepare_database(database: Path, study: Study) -> None:
    if not database.exists():
        _create(database)
    if database.is_relative_to(study.root):
        _follow_move(database, study.work / "location", f"{study.root}/")


def _create(database: Path) -> None:
    """Whole or not at all."""
    from mlflow.store.db.utils import _initialize_tables, create_sqlalchemy_engine

    with written(database) as partial:
        engine = create_sqlalchemy_engine(f"{SQLITE}{partial}")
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
