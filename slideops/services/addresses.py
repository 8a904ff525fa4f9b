"""Where each service is: the tool's usual variable, else study.yaml, else this machine."""

import os
import re
from pathlib import Path

from ..cohort.study import Study

SQLITE = "sqlite:///"


def mlflow_uri(study: Study) -> str:
    """A relative path starts where it was written: at the current folder for the variable, as in MLflow itself."""
    chosen = _chosen_tracking_uri()
    uri = with_driver(chosen or study.settings.services.mlflow or f"{SQLITE}{study.work / 'mlflow.db'}")
    start = Path.cwd() if chosen else study.root
    return f"{SQLITE}{(start / uri.removeprefix(SQLITE)).resolve()}" if uri.startswith(SQLITE) else uri


def artifact_store(study: Study, mlflow: str) -> str | None:
    """None leaves it to the server."""
    if named := study.settings.services.artifacts:
        return study.address_of(named)
    return None if mlflow.startswith(("http:", "https:")) else str(study.work / "artifacts")


def with_driver(uri: str) -> str:
    """The one that slideops's `postgres` extra installs, which is not SQLAlchemy's default."""
    return re.sub(r"^postgres(ql)?://", "postgresql+psycopg2://", uri)


def _chosen_tracking_uri() -> str | None:
    """`mlflow run` sets the variable even if nobody chose: to a database beside the project, not the study's."""
    uri = os.environ.get("MLFLOW_TRACKING_URI")
    unchosen = ("sqlite:///mlflow.db", f"sqlite:///{Path.cwd() / 'mlflow.db'}")
    return None if "MLFLOW_EXPERIMENT_ID" in os.environ and uri in unchosen else uri


def prefect_url(study: Study) -> str | None:
    return os.environ.get("PREFECT_API_URL") or study.settings.services.prefect


def ray_address(study: Study) -> str | None:
    return os.environ.get("RAY_ADDRESS") or study.settings.services.ray
