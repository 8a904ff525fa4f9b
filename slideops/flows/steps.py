"""What the flows share."""

import json
import os
import urllib.request
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from prefect import flow, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas import FlowRun, State
from prefect.flows import Flow

from ..privacy import redacted
from ..progress import log

P = ParamSpec("P")
R = TypeVar("R")


def step(function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
    """Run as a Prefect task. The arguments are bound first, or Prefect would walk through every slide in them."""

    def bound() -> R:
        return function(*args, **kwargs)

    result: R = task(name=function.__name__, cache_policy=NO_CACHE, persist_result=False)(bound)()
    return result


def study_flow(function: Callable[P, R]) -> Flow[P, R]:
    return flow(persist_result=False, on_failure=[_call_webhook], on_crashed=[_call_webhook])(function)


def publish(key: str, heading: str, lines: list[str]) -> None:
    """An artifact of the flow run. The lines are indented as code, so that users' text stays text."""
    body = "\n".join(f"    {part}" for line in lines[:500] for part in line.splitlines())
    create_markdown_artifact(f"# {heading}\n\n{body}", key=key)


def _call_webhook(flow: Flow[Any, Any], run: FlowRun, state: State[Any]) -> None:
    """For a scheduled run, which nobody is watching. The address is a secret, so no log names it."""
    if (url := os.environ.get("SLIDEOPS_WEBHOOK")) and run.deployment_id:
        text = redacted(f"slideops {flow.name} run {run.name} failed: {state.message}")
        body = json.dumps({"text": text, "flow": flow.name, "run_id": str(run.id), "state": state.name}).encode()
        try:
            urllib.request.urlopen(
                urllib.request.Request(url, body, {"Content-Type": "application/json"}), timeout=15
            ).close()
        except (OSError, ValueError) as error:
            log.warning("The webhook could not be called (%s).", type(error).__name__)
