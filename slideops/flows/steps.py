"""All the flows share these helpers."""

import functools
import json
import logging
from collections.abc import Callable
from typing import Any

from prefect import task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.context import FlowRunContext
from prefect.filesystems import WritableFileSystem
from prefect.flows import Flow
from prefect.logging.handlers import APILogHandler

from ..services.error_translation import translating_errors
from ..utils.logging import log
from ..utils.names import readable

_TO_PREFECT = APILogHandler(logging.INFO)
_TO_PREFECT.addFilter(lambda _: FlowRunContext.get() is not None)


class _Nowhere(WritableFileSystem):
    """Prefect pickles a failed flow's exception, slides' ids and all, even when told to persist no result."""

    async def read_path(self, path: str) -> bytes:
        raise FileNotFoundError(path)

    async def write_path(self, path: str, content: bytes) -> None:
        pass


class _StudyFlow[**P, R](Flow[P, R]):
    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """Prefect could not send its server a file's name that is not UTF-8."""
        return dict(json.loads(readable(json.dumps(parameters, default=str, ensure_ascii=False))))


def step[**P, R](function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
    """Run as a Prefect task. The arguments are bound first, or Prefect would walk through every slide in them."""

    def bound() -> R:
        with translating_errors():
            return function(*args, **kwargs)

    result: R = task(name=function.__name__, cache_policy=NO_CACHE, persist_result=False)(bound)()
    return result


def study_flow[**P, R](function: Callable[P, R]) -> Flow[P, R]:
    @functools.wraps(function)
    def logged(*args: P.args, **kwargs: P.kwargs) -> R:
        log.addHandler(_TO_PREFECT)
        with translating_errors():
            return function(*args, **kwargs)

    made = _StudyFlow(logged, persist_result=False)
    made.result_storage = _Nowhere()
    return made


def publish(key: str, heading: str, lines: list[str]) -> None:
    """Make an artifact of the flow run. The lines are indented as code, so that users' text stays text."""
    body = "\n".join(f"    {part}" for line in lines[:500] for part in line.splitlines())
    create_markdown_artifact(f"# {heading}\n\n{readable(body)}", key=key)
