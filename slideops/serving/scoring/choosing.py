"""A name says which model scores. The usual names are found without MLflow, which takes longer to load than a slide."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from ...cohort.study import Study
from ...services.addresses import local_path, mlflow_uri, sqlite_file
from ...utils.logging import libraries_logging_to
from ..registered_model import RegisteredModel

_VERSION = """
    SELECT version, run_id, source FROM model_versions WHERE name = :study
    AND version = coalesce((SELECT version FROM registered_model_aliases WHERE name = :study AND alias = :name), :name)
"""
_TAGS = "SELECT key, value FROM model_version_tags WHERE name = ? AND version = ?"


def chosen_model(study: Study | None, name: str) -> RegisteredModel:
    """`name` is a version, an alias, an MLflow URI or a model's folder."""
    if study is None or Path(name, "MLmodel").exists():
        return RegisteredModel.in_folder(Path(name), name)
    return _in_the_study(study, name) or _from_the_registry(study, name)


def _in_the_study(study: Study, name: str) -> RegisteredModel | None:
    """All else is left to the registry: a server, a study that has moved, a name that is not there, another schema."""
    if not (database := sqlite_file(mlflow_uri(study))):
        return None
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)) as connection:
        for number, run_id, source in connection.execute(_VERSION, {"study": study.settings.name, "name": name}):
            if (folder := local_path(source)) and folder.is_relative_to(study.work) and folder.exists():
                tags = dict(connection.execute(_TAGS, [study.settings.name, number]))
                return RegisteredModel.of(folder, number, study.settings.name, run_id, tags)
    return None


def _from_the_registry(study: Study, name: str) -> RegisteredModel:
    from ...services.registry import Registry

    with libraries_logging_to(study.scratch):
        return RegisteredModel.named(Registry(study), name)
