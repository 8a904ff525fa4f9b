"""Points flows at the Prefect server that records them: the one that is named, or the study's own."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any

from filelock import FileLock

from ..cohort.study import Study
from ..errors import SlideopsError
from ..logs import libraries_logging_to
from ..privacy import redacted
from .addresses import prefect_url
from .faults import explained
from .prefect_server import Server, own_server, wait_for


@contextmanager
def orchestrated(study: Study, scheduling: int | None = None, modules: Sequence[str] = ()) -> Iterator[Server]:
    """Flows called in this block report to the study's server.

    `scheduling` is the port of one that runs schedules. `modules` are imported while it starts.
    """
    with explained(study.root), ExitStack() as stack:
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
        stack.callback(EventsWorker.drain_all, timeout=5)
        stack.callback(APILogWorker.drain_all, timeout=5)
        yield server
