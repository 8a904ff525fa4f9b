"""A service is where the tool's usual variable says, or else where study.yaml says, or else on this machine."""

import os
import re
import socket
from pathlib import Path
from urllib.parse import quote, unquote

from ..cohort.study import Study
from ..errors import SlideopsError

_SQLITE = "sqlite:///"


def mlflow_uri(study: Study) -> str:
    """A relative path starts where it was written: at the current folder for the variable, as in MLflow itself."""
    chosen = _chosen_tracking_uri()
    uri = with_driver(chosen or study.settings.services.mlflow or sqlite_uri(study.work / "mlflow.db"))
    start = Path.cwd() if chosen else study.root
    return sqlite_uri((start / file).resolve()) if (file := sqlite_file(uri)) else uri


def sqlite_uri(file: Path) -> str:
    """In an address, a path's `?` would begin a query and its `%25` would be a `%`."""
    return _SQLITE + _escaped(file)


def sqlite_file(uri: str) -> Path | None:
    return Path(unquote(uri.removeprefix(_SQLITE))) if uri.startswith(_SQLITE) else None


def folder_uri(folder: Path) -> str:
    """MLflow reads even a plain path as an address."""
    return str(folder) if _escaped(folder) == str(folder) else folder.as_uri()


def local_path(uri: str) -> Path | None:
    """Return the file that one of MLflow's addresses names, if it is on this machine."""
    return Path(unquote(uri.removeprefix("file://"))) if uri.startswith(("/", "file://")) else None


def _escaped(path: Path) -> str:
    return re.sub("[%?#]", lambda sign: quote(sign[0]), str(path))


def artifact_store(study: Study, mlflow: str) -> str | None:
    """None leaves it to the server."""
    if named := study.settings.services.artifacts:
        return named if ":/" in named else folder_uri(study.locate(Path(named)))
    return None if mlflow.startswith(("http:", "https:")) else folder_uri(study.work / "artifacts")


def with_driver(uri: str) -> str:
    """Name the one that slideops's `postgres` extra installs, which is not SQLAlchemy's default."""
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


def listening_on(port: int) -> socket.socket:
    """Only this machine can reach it. The port 0 is any that is free."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise SlideopsError(f"Port {port} is in use. Choose another with --port.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
