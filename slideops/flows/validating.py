import time
from pathlib import Path

from ..cohort import validation
from ..cohort.assemble import Cohort, assemble
from ..cohort.study import Study
from ..cohort.validation import Validation
from ..cohort.versioning.versions import restore_data
from ..errors import InvalidCohortError
from ..utils.files import atomic_write
from .steps import publish, step, study_flow


@study_flow
def validate(folder: Path) -> Validation:
    """Check the lab's table and slides. The run fails if they would stop a retrain."""
    study = Study.open(folder)
    step(prepare, study)
    return checked(study)[1]


def prepare(study: Study) -> None:
    """Bring back what a fresh clone lacks: the pinned data or, for a synthetic study, the lab that it comes from."""
    lab = study.table.path.parent
    if study.settings.synthetic_slides is None:
        restore_data(study)
    elif not lab.exists():
        from ..demo.cohort import write_cohort

        with atomic_write(lab) as partial:
            write_cohort(partial, slides=study.settings.synthetic_slides)


def checked(study: Study, scheduled: bool = False) -> tuple[Cohort, Validation]:
    """Nobody watches a scheduled run, so it waits for files that are being written, and doubts a table that shrank."""
    settle_seconds = study.settings.schedule.settle_seconds if scheduled else 0
    for table in filter(None, (study.table.path, study.table.patients)):
        if settle_seconds and table.exists():
            time.sleep(min(max(table.stat().st_ctime + settle_seconds - time.time(), 0), settle_seconds))
    cohort = step(assemble, study, settle_seconds)
    result = step(validation.validate, cohort, study.settings.by_patient, scheduled)
    publish("validation", f"Validation {'passed' if result.ok else 'failed'}", result.lines())
    if not result.ok:
        raise InvalidCohortError(result)
    return cohort, result
