"""A study's MLflow experiment and registered model."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.artifacts import download_artifacts
from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.exceptions import MlflowException

from ..cohort.study import Study
from ..errors import SlideopsError
from ..files import write_text, written
from ..privacy import redacted
from .addresses import mlflow_uri

CHAMPION = "champion"
MODEL_FOLDER, CARD = "model", "model_card.html"  # among a run's artifacts


class Registry:
    def __init__(self, study: Study) -> None:
        self.study, self.name, self.uri = study, study.settings.name, mlflow_uri(study)
        os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")  # it would print a password too
        try:
            with FileLock(study.work / "mlflow.lock"):  # processes that create one database at once corrupt it
                if self.uri.startswith("sqlite:///"):
                    _prepare_database(Path(self.uri.removeprefix("sqlite:///")), study)
                self.client = MlflowClient(self.uri, self.uri)
                self.experiment = self._experiment()
        except MlflowException as error:
            raise SlideopsError(redacted(f"Cannot use MLflow at {self.uri}: {error.message}")) from error

    @property
    def model(self) -> RegisteredModel | None:
        found = self.client.search_registered_models(f"name = '{self.name}'")
        return self.client.get_registered_model(self.name) if found else None

    def champion(self) -> ModelVersion | None:
        number = (model := self.model) and model.aliases.get(CHAMPION)
        return self.version(str(number)) if number else None

    def versions(self) -> list[ModelVersion]:
        """Newest first."""
        found = self.client.search_model_versions(f"name = '{self.name}'")
        return sorted(found, key=lambda version: -int(version.version))

    def version(self, name: str) -> ModelVersion:
        """By its number or an alias, bare or as a `models:/` URI."""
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
            self.client.create_registered_model(self.name)
        source = f"{self.client.get_run(run_id).info.artifact_uri}/{MODEL_FOLDER}"
        return self.client.create_model_version(self.name, source, run_id, tags)

    def artifact(self, version: ModelVersion, name: str) -> Path:
        """A file or folder of the version's run: where it lies, or else downloaded once."""
        uri = f"{str(version.source).removesuffix(MODEL_FOLDER)}{name}"
        if uri.startswith(("/", "file:")):
            return Path(download_artifacts(uri))
        folder = self.study.work / "downloads" / str(version.run_id) / name
        with FileLock(self.study.work / "downloads.lock"):
            if not folder.exists():
                with written(folder) as partial:
                    download_artifacts(uri, dst_path=str(partial), tracking_uri=self.uri)
        return folder / name if (folder / name).exists() else folder

    def _experiment(self) -> str:
        if experiment := self.client.get_experiment_by_name(self.name):
            if experiment.lifecycle_stage == "deleted":
                self.client.restore_experiment(experiment.experiment_id)
            return str(experiment.experiment_id)
        served = self.uri.startswith(("http:", "https:"))
        location = self.study.settings.services.artifacts or (None if served else str(self.study.work / "artifacts"))
        return self.client.create_experiment(self.name, location, {"mlflow.experimentKind": "custom_model_development"})


def _prepare_database(database: Path, study: Study) -> None:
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
