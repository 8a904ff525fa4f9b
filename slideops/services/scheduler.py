"""Prefect keeps the timetable, and this takes its runs one at a time, each in a process of its own.

Prefect's own runner would either let two flows overlap, or replay every run that a long one had delayed.
"""

import json
import os
import subprocess
import time
import urllib.request
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from http.client import HTTPException
from typing import NoReturn
from uuid import UUID

from httpx import HTTPError
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas import FlowRun, State, StateType
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.client.schemas.schedules import CronSchedule
from prefect.states import Cancelled, Crashed, Pending

from ..cohort.study import Study
from ..errors import SlideopsError
from ..utils.logging import log
from ..utils.privacy import redacted
from .prefect_server import Server
from .process_cleanup import cleaned_up

_POLL_SECONDS = 3
_UNDER_WAY = [StateType.PENDING, StateType.RUNNING, StateType.CANCELLING]


def serve(study: Study, server: Server, crons: Mapping[str, str], command: Sequence[str]) -> NoReturn:
    """Serve until interrupted. `command` is given a flow's name and a run's id, and carries that run out."""
    with get_client(sync_client=True) as client:
        deployments = [_Deployment.create(client, study, flow, cron) for flow, cron in crons.items()]
        try:
            reachable = True
            while True:
                try:
                    for deployment in deployments:
                        deployment.end_abandoned_runs()
                        if run := deployment.claim():
                            deployment.carry_out(run, [*command, deployment.flow, str(run.id)], server)
                    reachable = True
                except HTTPError as error:
                    text = f"The Prefect server of {study.settings.name} fails ({type(error).__name__}), so runs wait."
                    if reachable:
                        log.warning(text)
                        call_webhook(text, study=study.settings.name)
                    if not server.alive():
                        raise SlideopsError(
                            "The study's Prefect server has stopped. Start the schedule again."
                        ) from error
                    reachable = False
                time.sleep(_POLL_SECONDS)
        finally:
            for deployment in deployments:
                with suppress(HTTPError):
                    client.pause_deployment(deployment.id)


@dataclass(frozen=True)
class _Deployment:
    client: SyncPrefectClient
    study: str
    flow: str
    id: UUID

    @classmethod
    def create(cls, client: SyncPrefectClient, study: Study, flow: str, cron: str) -> "_Deployment":
        name = study.settings.name
        timezone = study.settings.schedule.timezone
        schedule = DeploymentScheduleCreate(schedule=CronSchedule(cron=cron, timezone=timezone), active=True)
        made = client.create_deployment(client.create_flow_from_name(flow), name, schedules=[schedule], paused=False)
        return cls(client, name, flow, made)

    def end_abandoned_runs(self) -> None:
        """Between runs nothing is under way, so what claims to be was killed along with its scheduler."""
        for run in self.client.read_flow_runs(
            deployment_filter=DeploymentFilter.model_validate({"id": {"any_": [self.id]}}),
            flow_run_filter=FlowRunFilter.model_validate({"state": {"type": {"any_": _UNDER_WAY}}}),
        ):
            self._conclude(run, "it was killed")

    def claim(self) -> FlowRun | None:
        """Claim the latest run that is due. It does the work of any before it."""
        while len(due := self.client.get_scheduled_flow_runs_for_deployments([self.id], datetime.now(UTC))) > 1:
            for missed in due[:-1]:
                skipped: State[None] = Cancelled(name="Skipped", message="A later run does its work.")
                self.client.set_flow_run_state(missed.id, skipped, force=True)
        accepted = due and self.client.set_flow_run_state(due[0].id, Pending()).status.value == "ACCEPT"
        return self.client.read_flow_run(due[0].id) if accepted else None

    def carry_out(self, run: FlowRun, command: Sequence[str], server: Server) -> None:
        # A run is safe to kill at any moment, so that is how it is stopped: leaving this block does it.
        try:
            with cleaned_up() as cleanup:
                environment = os.environ | server.environment | cleanup.environment
                process = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, start_new_session=True)
                while process.poll() is None and not self._is_cancelling(run):
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(_POLL_SECONDS)
        except KeyboardInterrupt:
            with suppress(HTTPError):
                self.client.set_flow_run_state(run.id, Cancelled(message="The schedule was stopped."), force=True)
            raise
        self._conclude(run, f"its process ended with status {process.wait()}; see .slideops/slideops.log")

    def _is_cancelling(self, run: FlowRun) -> bool:
        with suppress(HTTPError):
            return self.client.read_flow_run(run.id).state_type in (StateType.CANCELLING, StateType.CANCELLED)
        return False

    def _conclude(self, run: FlowRun, why_unfinished: str) -> None:
        state = self.client.read_flow_run(run.id).state
        assert state
        if not state.is_final():
            state = Cancelled() if state.is_cancelling() else Crashed(message=why_unfinished)
            self.client.set_flow_run_state(run.id, state, force=True)
        text = f"{self.study}: {self.flow} run {run.name} {state.type.value.lower()}"
        if state.is_failed() or state.is_crashed():
            log.warning(f"{text}: {state.message}")
            # Not the error's own words, which can name slides and patients.
            call_webhook(
                f"{text}. Its log says why.",
                study=self.study,
                flow=self.flow,
                run_id=str(run.id),
                state=str(state.name),
            )
        else:
            log.info(f"{text}.")


def call_webhook(text: str, **details: str) -> None:
    """Call the one that SLIDEOPS_WEBHOOK names, if any. Its address is a secret, so no log names it."""
    if url := os.environ.get("SLIDEOPS_WEBHOOK"):
        body = json.dumps({"text": redacted(text), **details}).encode()
        try:
            request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
            urllib.request.urlopen(request, timeout=15).close()
        except (OSError, ValueError, HTTPException) as error:
            log.warning(f"The webhook could not be called ({type(error).__name__}).")
