"""Each study runs its own Prefect server, on loopback, unless it names another."""

import os
import secrets
import subprocess
import sys
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

from filelock import FileLock

from ..cohort.study import Study
from ..errors import SlideopsError
from ..utils.files import write_text
from ..utils.logging import libraries_logging_to
from ..utils.parallel import off_the_event_loop
from ..utils.privacy import redacted
from .addresses import listening_on, prefect_url
from .empty_databases import copy_empty_database, keep_empty_database
from .error_translation import translating_errors
from .process_cleanup import cleaned_up

_START_SECONDS = 300
_UNFINISHED = "creating"  # marks a database whose tables a killed run may have left half made
_UVICORN = "import slideops.utils.parallel as s; s.collect_less_often(); import uvicorn; uvicorn.main()"
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass(frozen=True)
class Server:
    url: str
    password: str | None = None  # as user:password
    process: subprocess.Popen[bytes] | None = None  # of the study's own

    @property
    def environment(self) -> dict[str, str]:
        """With these, another process can use it."""
        own = {"PREFECT_API_AUTH_STRING": self.password, "PREFECT_API_KEY": ""} if self.password else {}
        return {"PREFECT_API_URL": self.url, **own}

    def alive(self) -> bool:
        return self.process is None or self.process.poll() is None


@contextmanager
def own_server(study: Study, scheduling: int | None) -> Iterator[Server]:
    home = study.scratch / "prefect"
    home.mkdir(mode=0o700, exist_ok=True)
    if (home / _UNFINISHED).exists() or not (home / "prefect.db").exists():
        (home / _UNFINISHED).touch()
        for file in home.glob("prefect.db*"):
            file.unlink()
        copy_empty_database("prefect", home / "prefect.db")
    # Whoever can reach a Prefect server can have code run, so even on loopback it asks for a password.
    if not (home / "password").exists():
        write_text(home / "password", f"slideops:{secrets.token_hex(16)}")
    password = (home / "password").read_text(encoding="utf-8")
    listener = listening_on(scheduling or 0)
    origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
    environment = {
        "PREFECT_HOME": str(home),
        "PREFECT_SERVER_DATABASE_CONNECTION_URL": "sqlite+aiosqlite:///prefect.db",  # its home's path may hold a `?`
        "PREFECT_SERVER_API_AUTH_STRING": password,
        "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": origin,
        "PREFECT_API_BLOCKS_REGISTER_ON_START": "false",
        "PREFECT__SERVER_FINAL": "1",
        "PREFECT_UI_API_URL": f"{origin}/api",
        "PREFECT_UI_STATIC_DIRECTORY": str(home / "ui"),
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    }
    if scheduling is None:
        environment |= {"PREFECT__SERVER_EPHEMERAL": "1", "PREFECT_UI_ENABLED": "0"}
    command = [sys.executable, "-P", "-c", _UVICORN, "--factory", "prefect.server.api.server:create_app"]
    with cleaned_up() as cleanup:
        with listener:
            process = subprocess.Popen(
                [*command, "--fd", str(listener.fileno()), "--log-level", "error"],
                env=os.environ | environment | cleanup.environment,
                cwd=home,
                pass_fds=[listener.fileno()],
                start_new_session=True,  # it must outlive a Ctrl-C, to record that the run was stopped
            )
        try:
            yield Server(f"{origin}/api", password, process)
        finally:
            process.kill()
            process.wait()


def wait_for(server: Server, study: Study) -> None:
    """The socket already listens, so a request simply waits until the server takes it."""
    try:
        _DIRECT.open(f"{server.url}/health", timeout=_START_SECONDS).close()
    except OSError as error:
        raise SlideopsError(
            f"The study's Prefect server did not start ({error}). "
            "Deleting .slideops/prefect loses only the history of flow runs."
        ) from error
    home = study.scratch / "prefect"
    if (home / _UNFINISHED).exists():
        keep_empty_database("prefect", home / "prefect.db")
        (home / _UNFINISHED).unlink()


@contextmanager
def orchestrated(study: Study, scheduling: int | None = None, modules: Sequence[str] = ()) -> Iterator[Server]:
    """Flows called in this block report to the study's server.

    `scheduling` is the port of one that runs schedules. `modules` are imported while it starts.
    """
    with translating_errors(study.root), ExitStack() as stack:
        named = prefect_url(study)
        if named:
            server = Server(named)
        else:
            starting = stack.enter_context(ExitStack())
            starting.enter_context(FileLock(study.scratch / "prefect.lock"))  # two must not create one database
            server = stack.enter_context(own_server(study, scheduling))
        # Imported only now, so that the server starts meanwhile.
        from prefect import settings
        from prefect.client.orchestration import get_client
        from prefect.events.worker import EventsWorker
        from prefect.logging.handlers import APILogWorker

        changes: dict[Any, object] = {settings.PREFECT_API_URL: server.url}
        if redacted(server.url) != server.url:  # Prefect logs a link to each run
            changes[settings.PREFECT_UI_URL] = redacted(server.url).removesuffix("/api")
        for module in ("prefect.main", *modules):
            import_module(module)
        stack.enter_context(libraries_logging_to(study.scratch))
        if server.process:
            wait_for(server, study)
            starting.close()
            changes |= {settings.PREFECT_API_AUTH_STRING: server.password, settings.PREFECT_API_KEY: ""}
        stack.enter_context(settings.temporary_settings(changes))
        with get_client(sync_client=True) as client:
            if error := client.api_healthcheck():
                raise SlideopsError(redacted(f"Cannot reach the Prefect server at {server.url}: {error}"))
        for worker in (EventsWorker, APILogWorker):
            stack.callback(off_the_event_loop, partial(worker.drain_all, timeout=5))
        yield server
