"""MLflow's SQLite database."""

import sqlite3
from contextlib import closing
from pathlib import Path

from ..cohort.study import Study
from ..files import write_text, written


def prepare_database(database: Path, study: Study) -> None:
    """Create it whole or not at all, and follow the study if it has moved: MLflow stores absolute paths."""
    if not database.exists():
        from mlflow.store.db.utils import _initialize_tables, create_sqlalchemy_engine

        with written(database) as partial:
            engine = create_sqlalchemy_engine(f"sqlite:///{partial}")
            _initialize_tables(engine)
            engine.dispose()
    note, here = study.work / "location", f"{study.root}/"
    before = note.read_text(encoding="utf-8") if note.exists() else here
    if before != here and database.is_relative_to(study.root):
        places = [
            "experiments.artifact_location",
            "runs.artifact_uri",
            "model_versions.source",
            "model_versions.storage_location",
        ]
        with closing(sqlite3.connect(database)) as connection, connection:
            for table, column in (place.split(".") for place in places):
                moved = f"?2 || substr({column}, length(?1) + 1)"
                connection.execute(
                    f"UPDATE {table} SET {column} = {moved} WHERE instr({column}, ?1) = 1", (before, here)
                )
    if before != here or not note.exists():
        write_text(note, here)
