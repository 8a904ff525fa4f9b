import sys

from ..cohort.study import Study
from ..files import held
from ..privacy import redacted
from ..progress import log
from ..services.orchestration import orchestrated
from ..services.scheduler import serve
from . import scheduled


def serve_schedules(study: Study, port: int) -> None:
    timetable = scheduled.timetable(study)
    lock = held(study.work / "schedule.lock", f"`slideops schedule` is already serving {study.root}.")
    with lock, orchestrated(study, scheduling=port) as server:
        for name, (cron, first) in timetable.items():
            log.info(f"{name} runs at '{cron}', next on {first:%Y-%m-%d %H:%M} {study.settings.schedule.timezone}.")
        password = f" Its password is the whole line in {study.work / 'prefect/password'}." if server.password else ""
        log.info(f"Prefect is at {redacted(server.url).removesuffix('/api')}.{password} Ctrl-C stops the schedule.")
        command = [sys.executable, "-P", "-m", scheduled.__name__, str(study.root)]
        serve(study, server, {name: cron for name, (cron, _) in timetable.items()}, command)
