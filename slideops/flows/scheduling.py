"""These flows run on a schedule, each run in a process of its own."""

import asyncio
import logging
import sys
from datetime import datetime
from functools import partial
from pathlib import Path
from uuid import UUID
from zoneinfo import available_timezones

from ..cohort.study import Study
from ..errors import SlideopsError
from ..services.prefect_server import orchestrated
from ..services.process_cleanup import scratch_space, spare_children
from ..services.scheduler import serve
from ..serving.scoring.inbox import Inbox
from ..utils.files import try_lock
from ..utils.logging import log
from ..utils.parallel import collect_less_often, off_the_event_loop
from ..utils.privacy import redacted

RETRAIN, SCORE = "retrain", "score-inbox"


def serve_schedules(study: Study, port: int) -> None:
    times = timetable(study)
    lock = try_lock(study.work / "schedule.lock", f"`slideops schedule` is already serving {study.root}.")
    with lock, orchestrated(study, scheduling=port) as server:
        for name, (cron, first) in times.items():
            log.info(f"{name} runs at '{cron}', next on {first:%Y-%m-%d %H:%M} {study.settings.schedule.timezone}.")
        password = f" Its password is the whole line in {study.work / 'prefect/password'}." if server.password else ""
        log.info(f"Prefect is at {redacted(server.url).removesuffix('/api')}.{password} Ctrl-C stops the schedule.")
        command = [sys.executable, "-P", "-m", __name__, str(study.root)]
        serve(study, server, {name: times[name][0] if name in times else "" for name in (RETRAIN, SCORE)}, command)


def timetable(study: Study) -> dict[str, tuple[str, datetime]]:
    """Return each flow that has a cron line, with that line and its next time."""
    from prefect.server.schemas.schedules import CronSchedule

    schedule = study.settings.schedule
    found = dict[str, tuple[str, datetime]]()
    if schedule.timezone not in available_timezones():
        raise SlideopsError(f"schedule.timezone in study.yaml is '{schedule.timezone}'. Use a name like Europe/Paris.")
    for name, key, cron in ((RETRAIN, "retrain", schedule.retrain), (SCORE, "score", schedule.score)):
        if cron:
            try:
                dates = CronSchedule(cron=cron, timezone=schedule.timezone).get_dates(1)
                found[name] = cron, off_the_event_loop(partial(asyncio.run, dates))[0]
            except ValueError, IndexError:
                raise SlideopsError(
                    f"schedule.{key} in study.yaml is '{cron}', which is not a cron line that ever fires. "
                    'Give the minute, hour, day, month and weekday, such as "0 2 * * *" for two every night.'
                ) from None
    if not found:
        raise SlideopsError('Nothing is scheduled. Set schedule.retrain or schedule.score in study.yaml: "0 2 * * *".')
    if SCORE in found:
        Inbox(study)
    return found


def _run(folder: Path, name: str, run_id: UUID) -> None:
    from prefect.client.orchestration import get_client
    from prefect.flow_engine import run_flow

    from .retraining import retrain
    from .scoring import score_inbox

    log.setLevel(logging.INFO)
    with get_client(sync_client=True) as client:
        run = client.read_flow_run(run_id)
    if name == SCORE:
        run_flow(score_inbox, run, {"folder": folder}, return_type="state")
    else:
        run_flow(retrain, run, {"folder": folder, "scheduled": True}, return_type="state")


if __name__ == "__main__":
    collect_less_often()
    spare_children()
    with scratch_space():
        _run(Path(sys.argv[1]), sys.argv[2], UUID(sys.argv[3]))
