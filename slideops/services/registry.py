"""The registry is a study's MLflow experiment and registered model."""

import os
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from filelock import BaseFileLock, FileLock
from mlflow import MlflowClient
from mlflow.artifacts import download_artifacts
from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.exceptions import MlflowException

from ..cohort.study import Study
from ..errors import SlideopsError
from ..utils.files import atomic_write, flush, remove, write_text
from ..utils.hashing import digest_of
from ..utils.privacy import redacted
from .addresses import artifact_store, folder_uri, local_path, mlflow_uri, sqlite_file, sqlite_uri
from .empty_databases import copy_empty_database, keep_empty_database

CHAMPION = "champion"
MODEL_FOLDER, CARD = "model", "model_card.html"  # among a run's artifacts
HIDDEN = "mlflow.slideops."  # MLflow's pages show no tag that begins so
SITES = f"{HIDDEN}sites"  # the tag of a version that holds its figures under both kinds of folds
_ABOUT = (
    "These are the models of the slideops study {name}. The one with the alias `champion` is in service. "
    "The tags record each decision, and `slideops models` gives them in full."
)
_STUDY_ID, _ARTIFACTS = "study_id", "artifacts"  # an experiment's tags
_LOCATION = "location"
_PATHS = {
    "experiments": ["artifact_location"],
    "runs": ["artifact_uri"],
    "model_versions": ["source", "storage_location"],
}


class Registry:
    def __init__(self, study: Study) -> None:
        self._study = study
        self.name = study.settings.name
        self.uri = mlflow_uri(study)
        self.origin = digest_of(os.uname().nodename, study.root)[:12]  # tells this folder's runs from its clones'
        os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")  # it would print a password too
        try:
            with self.lock("mlflow"):  # processes that create one database at once corrupt it
                if database := sqlite_file(self.uri):
                    self.uri = sqlite_uri(prepare_database(database, study))
                self.client = MlflowClient(self.uri, self.uri)
                experiment = self.client.get_experiment_by_name(self.name)
        except MlflowException as error:
            raise SlideopsError(redacted(f"Cannot use MLflow at {self.uri}: {error.message}")) from error
        # Studies are often named alike, and one must never be served another's champion.
        if experiment and study.settings.id and experiment.tags.get(_STUDY_ID) not in (None, "", study.settings.id):
            raise SlideopsError(
                f"MLflow at {redacted(self.uri)} already has another study named '{self.name}'. "
                "Change `name` in study.yaml."
            )

    def lock(self, name: str) -> BaseFileLock:
        return FileLock(self._study.scratch / f"{name}.lock")

    @property
    def model(self) -> RegisteredModel | None:
        found = self.client.search_registered_models(f"name = '{self.name}'")
        return self.client.get_registered_model(self.name) if found else None

    def champion_number(self) -> int | None:
        number = (model := self.model) and model.aliases.get(CHAMPION)
        return int(number) if number else None

    def versions(self) -> list[ModelVersion]:
        """The newest comes first."""
        found = self.client.search_model_versions(f"name = '{self.name}'")
        return sorted(found, key=lambda version: -int(version.version))

    def version(self, name: str) -> ModelVersion:
        """Find one by its number or an alias, bare or as a `models:/` URI."""
        name = name.removeprefix(f"models:/{self.name}").lstrip("/@")
        number = model.aliases.get(name, name) if (model := self.model) else name
        if model and str(number).isdecimal():
            try:
                return self.client.get_model_version(self.name, str(number))
            except MlflowException as error:
                if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                    raise
        if name == CHAMPION:
            advice = (
                "See why with `slideops models`, or name a version with --model" if model else "Run `slideops retrain`"
            )
            raise SlideopsError(f"The study '{self.name}' has no champion yet. {advice}.")
        raise SlideopsError(f"The study '{self.name}' has no model version '{name}'. `slideops models` lists them.")

    def register(self, folder: Path, run_id: str, tags: dict[str, str]) -> ModelVersion:
        """The files go first, so that no version ever lacks them."""
        self.client.log_artifacts(run_id, str(folder), MODEL_FOLDER)
        if self.model is None:
            self.client.create_registered_model(self.name, description=_ABOUT.format(name=self.name))
        source = f"{self.client.get_run(run_id).info.artifact_uri}/{MODEL_FOLDER}"
        if stored := local_path(source):
            flush(stored.parent)
        return self.client.create_model_version(self.name, source, run_id, tags)

    def describe(self, number: str, text: str) -> None:
        """Replace what slideops last wrote in a version's description, and keep what people have typed there."""
        version = self.version(str(number))
        present = version.description or ""
        written = version.tags.get(f"{HIDDEN}description")
        described = present.replace(written, text) if written and present else f"{text}\n\n{present}".strip()
        self.client.update_model_version(self.name, version.version, described)
        self.client.set_model_version_tag(self.name, version.version, f"{HIDDEN}description", text)

    def is_active(self, run_id: str) -> bool:
        """MLflow keeps the files of a run that someone has deleted, and takes no more figures for it."""
        return bool(self.client.get_run(run_id).info.lifecycle_stage == "active")

    def has_files(self, version: ModelVersion) -> bool:
        stored = local_path(str(version.source))
        return stored is None or stored.exists()

    def end_abandoned_runs(self) -> None:
        """The caller holds the study's lock, so any of its runs that still claims to be running was killed."""
        unfinished = f"attributes.status = 'RUNNING' and tags.origin = '{self.origin}'"
        for killed in self.client.search_runs([self.experiment], unfinished):
            self.client.set_terminated(killed.info.run_id, "KILLED")

    def model_folder(self, version: ModelVersion) -> Path:
        return self.artifact(version, MODEL_FOLDER)

    def artifacts(self, version: ModelVersion) -> set[str]:
        return {own.path for own in self.client.list_artifacts(str(version.run_id))}

    def current_artifact(self, version: ModelVersion, name: str) -> Path:
        """Return a file that is rewritten now and then, and so must not come from an earlier download."""
        remove(self._study.scratch / "downloads" / str(version.run_id) / name)
        return self.artifact(version, name)

    def artifact(self, version: ModelVersion, name: str) -> Path:
        """Return a file or folder of the version's run: where it lies, or else downloaded once."""
        uri = f"{str(version.source).removesuffix(MODEL_FOLDER)}{name}"
        if stored := local_path(uri):
            if not stored.exists():
                raise SlideopsError(f"Version {version.version} has lost {stored}. Restore it from a backup.")
            return stored
        folder = self._study.scratch / "downloads" / str(version.run_id) / name
        with self.lock("downloads"):
            if not folder.exists():
                with atomic_write(folder) as partial:
                    download_artifacts(uri, dst_path=str(partial), tracking_uri=self.uri)
        return folder / name if (folder / name).exists() else folder

    @cached_property
    def experiment(self) -> str:
        """This is the id of the one that takes new runs."""
        settings = self._study.settings
        client = self.client
        tags = {_STUDY_ID: settings.id or "", _ARTIFACTS: settings.services.artifacts or ""}
        with self.lock("mlflow"):
            if experiment := client.get_experiment_by_name(self.name):
                if experiment.lifecycle_stage == "deleted":
                    client.restore_experiment(experiment.experiment_id)
                if experiment.tags.get(_ARTIFACTS, "") == tags[_ARTIFACTS]:
                    return str(experiment.experiment_id)
                # MLflow fixes an experiment's place for good, so a new place takes a new experiment.
                client.rename_experiment(experiment.experiment_id, f"{self.name} until {datetime.now(UTC):%F %T}")
            kind = {"mlflow.experimentKind": "custom_model_development"}
            return client.create_experiment(self.name, artifact_store(self._study, self.uri), tags | kind)


def prepare_database(database: Path, study: Study) -> Path:
    """Return the file to open. MLflow writes to any database that it opens, so a read-only study's is copied."""
    inside = database.is_relative_to(study.root)
    if inside and not study.writable:
        original = database
        database = study.scratch / database.name
        for file, copy in ((original, database), (study.work / _LOCATION, study.scratch / _LOCATION)):
            if file.exists():
                shutil.copyfile(file, copy)
    if not database.exists():
        _create(database)
    if inside:
        _follow_move(database, study.scratch / _LOCATION, f"{folder_uri(study.root)}/")
    return database


def _create(database: Path) -> None:
    """It appears whole or not at all. Its tables take seconds to make, so an empty one is kept for the next study."""
    from mlflow.store.db.utils import _initialize_tables, create_sqlalchemy_engine

    with atomic_write(database) as partial:
        if not copy_empty_database("mlflow", partial):
            engine = create_sqlalchemy_engine(sqlite_uri(partial))
            _initialize_tables(engine)
            engine.dispose()
            keep_empty_database("mlflow", partial)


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
