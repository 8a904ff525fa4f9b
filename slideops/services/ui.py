"""The MLflow UI is served on a study."""

import os
import socket
import subprocess
import sys
import time
import webbrowser

from ..errors import SlideopsError
from ..utils.logging import log
from ..utils.privacy import redacted
from .addresses import listening_on
from .process_cleanup import cleaned_up
from .registry import Registry


def serve_ui(registry: Registry, port: int) -> None:
    runs = f"#/experiments/{registry.experiment}/runs?workflowType=machine_learning"
    if registry.uri.startswith(("http:", "https:")):
        show_page("The study's runs are", f"{redacted(registry.uri).rstrip('/')}/{runs}")
        return
    listening_on(port).close()
    # In variables, as the database's address may hold a password and anyone can list a command's arguments.
    settings = {"MLFLOW_BACKEND_STORE_URI": registry.uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    command = ["-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    with cleaned_up() as cleanup:
        server = subprocess.Popen(
            [sys.executable, *command], env=os.environ | settings | cleanup.environment, cwd=cleanup.folder
        )
        while server.poll() is None and not _answers(port):
            time.sleep(0.1)
        if server.poll() is None:
            show_page("The study's runs are", f"http://127.0.0.1:{port}/{runs}")
        raise SlideopsError(f"The MLflow server stopped with status {server.wait()}. See .slideops/slideops.log.")


def _answers(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def show_page(what: str, url: str) -> None:
    log.info(f"{what} at {url}", extra={"screen_only": "token=" in url})
    if sys.platform == "darwin" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):
        webbrowser.open(url)
