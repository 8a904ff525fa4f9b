"""Where each service is: the tool's usual variable, else study.yaml, else this machine."""

import os
import re
from pathlib import Path

from ..cohort.study import Study


def mlflow_uri(study: Study) -> str:
    uri = _chosen_tracking_uri() or study.settings.services.mlflow
    if uri is None:
        return f"sqlite:///{study.work / 'mlflow.db'}"
    uri = with_driver(uri)
    return f"sqlite:///{study.root / uri.removeprefix('sqlite:///')}" if uri.startswith("sqlite:///") else uri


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
