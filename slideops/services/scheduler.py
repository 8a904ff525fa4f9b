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
from prefect.client.schemas.actions import DeploymentScheduleCreate, DeploymentUpdate
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.client.schemas.schedules import CronSchedule
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled, Crashed, Pending

from ..cohort.study import Study
from ..errors import SlideopsError
from ..utils.logging import log
from ..utils.privacy import redacted
from .prefect_server import Server
from .process_cleanup import cleaned_up

_POLL_SECONDS = 3
_SERVED = "served"  # slideops takes this tag off when it pauses a deployment, so one that has it was paused by a person
_UNDER_WAY = [StateType.PENDING, StateType.RUNNING, StateType.CANCELLING]


def serve(study: Study, server: Server, crons: Mapping[str, str], command: Sequence[str]) -> NoReturn:
    """Serve until interrupted. A flow whose cron line is empty is taken off the server.

    `command` is given a flow's name and a run's id, and carries that run out.
    """
    with get_client(sync_client=True) as client:
        deployments = [_Deployment.create(client, study, flow, cron) for flow, cron in crons.items() if cron]
        for flow in (flow for flow, cron in crons.items() if not cron):
            with suppress(ObjectNotFound):
                client.delete_deployment(client.read_deployment_by_name(f"{flow}/{study.settings.name}").id)
        try:
            reachable = True
            while True:
                try:
                    for deployment in deployments:
                        _take_next_run(deployment, study, server, command)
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
                with suppress(HTTPError, ObjectNotFound):
                    deployment.pause()


def _take_next_run(deployment: _Deployment, study: Study, server: Server, command: Sequence[str]) -> None:
    with suppress(ObjectNotFound):  # anyone may delete a run at any moment
        if run := deployment.resumed_run() or deployment.claim():
            finished = False
            try:
                finished = deployment.carry_out(run, [*command, deployment.flow, str(run.id)], server)
            finally:
                if not finished:
                    _end_its_search(study)


def _end_its_search(study: Study) -> None:
    """A run that was killed could not tell MLflow so."""
    from .registry import Registry

    with suppress(SlideopsError), study.exclusive():
        Registry(study).end_abandoned_runs()


@dataclass(frozen=True)
class _Deployment:
    client: SyncPrefectClient
    study: str
    flow: str
    id: UUID

    @classmethod
    def create(cls, client: SyncPrefectClient, study: Study, flow: str, cron: str) -> _Deployment:
        name = study.settings.name
        timezone = study.settings.schedule.timezone
        paused = False
        active = True
        with suppress(ObjectNotFound):
            before = client.read_deployment_by_name(f"{flow}/{name}")
            paused = before.paused and _SERVED in before.tags
            active = all(own.active for own in before.schedules)
        if paused or not active:
            log.warning(f"{flow} was paused in Prefect, and stays so until it is turned on there.")
        schedule = DeploymentScheduleCreate(schedule=CronSchedule(cron=cron, timezone=timezone), active=active)
        flow_id = client.create_flow_from_name(flow)
        return cls(
            client,
            name,
            flow,
            client.create_deployment(flow_id, name, schedules=[schedule], paused=paused, tags=[_SERVED]),
        )

    def pause(self) -> None:
        if not self.client.read_deployment(self.id).paused:
            self.client.update_deployment(self.id, DeploymentUpdate(tags=[]))
            self.client.pause_deployment(self.id)

    def resumed_run(self) -> FlowRun | None:
        """Between runs nothing is under way. What claims to be was resumed, or was killed along with its scheduler."""
        for run in self.client.read_flow_runs(
            deployment_filter=DeploymentFilter.model_validate({"id": {"any_": [self.id]}}),
            flow_run_filter=FlowRunFilter.model_validate({"state": {"type": {"any_": _UNDER_WAY}}}),
        ):
            states = [state.type for state in self.client.read_flow_run_states(run.id)]
            if states[-2:] == [StateType.PAUSED, StateType.RUNNING]:
                self.client.set_flow_run_state(run.id, Pending(), force=True)
                return self.client.read_flow_run(run.id)
            self._conclude(run, "it was killed")
        return None

    def claim(self) -> FlowRun | None:
        """Claim the latest run that is due. It does the work of any before it."""
        while len(due := self.client.get_scheduled_flow_runs_for_deployments([self.id], datetime.now(UTC))) > 1:
            for missed in due[:-1]:
                skipped: State[None] = Cancelled(name="Skipped", message="A later run does its work.")
                self.client.set_flow_run_state(missed.id, skipped, force=True)
        accepted = due and self.client.set_flow_run_state(due[0].id, Pending()).status.value == "ACCEPT"
        return self.client.read_flow_run(due[0].id) if accepted else None

    def carry_out(self, run: FlowRun, command: Sequence[str], server: Server) -> bool:
        """Return whether its process ended by itself."""
        # A run is safe to kill at any moment, so that is how it is stopped or paused: leaving this block does it.
        try:
            with cleaned_up() as cleanup:
                environment = os.environ | server.environment | cleanup.environment
                process = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, start_new_session=True)
                while process.poll() is None and not self._must_stop(run):
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(_POLL_SECONDS)
        except KeyboardInterrupt:
            with suppress(HTTPError, ObjectNotFound):
                self.client.set_flow_run_state(run.id, Cancelled(message="The schedule was stopped."), force=True)
            raise
        self._conclude(run, f"its process ended with status {process.wait()}; see .slideops/slideops.log")
        return process.returncode == 0

    def _must_stop(self, run: FlowRun) -> bool:
        try:
            return self.client.read_flow_run(run.id).state_type in (
                StateType.CANCELLING,
                StateType.CANCELLED,
                StateType.PAUSED,
            )
        except ObjectNotFound:
            log.warning(f"{self.study}: {self.flow} run {run.name} was deleted, and so is stopped.")
            return True
        except HTTPError:
            return False

    def _conclude(self, run: FlowRun, why_unfinished: str) -> None:
        state = self.client.read_flow_run(run.id).state
        assert state
        if not (state.is_final() or state.is_paused()):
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
