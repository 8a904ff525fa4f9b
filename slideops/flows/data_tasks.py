"""These tasks give a flow the data version that it works on."""

import time

from ..cohort import validation
from ..cohort.assemble import Cohort, assemble
from ..cohort.dataset import Dataset
from ..cohort.ingest import ingest
from ..cohort.study import Study
from ..cohort.versioning.versions import data_lock, folder_of, pinned_version, record_version, restore_data
from ..errors import InvalidCohortError, SlideopsError
from ..utils.files import atomic_write, sweep_partials
from ..utils.logging import log
from .steps import publish, step


def validate_and_version(study: Study, scheduled: bool = False) -> Dataset:
    """Take in what is new in the lab, commit it and push it. The caller holds the study's lock."""
    with data_lock(study):
        for folder in (study.data, study.trials, study.features):
            sweep_partials(folder)
        study.announce()
        step(prepare, study)
        if study.is_clone_away_from_its_lab and pinned_version(study):
            log.info("The lab's table is not on this machine, so the study's pinned data is used as it is.")
        else:
            cohort, result = validate_cohort(study, scheduled)
            for line in result.lines(brief=True):
                log.info(line)
            step(ingest, cohort, study)
        return Dataset.read(study, step(record_version, study))


def pinned_dataset(study: Study) -> Dataset:
    """Return the last version, whatever the lab has done since. The caller holds the data lock."""
    step(prepare, study)
    if not (version := pinned_version(study)) or not study.data.exists():
        raise SlideopsError("The study has no data version here yet. Run `slideops retrain`.")
    return Dataset.read(study, version, folder_of(study, version))


def prepare(study: Study) -> None:
    """Bring back what a fresh clone lacks: the pinned data or, for a synthetic study, the lab that it comes from."""
    lab = study.lab.parent
    if study.settings.synthetic_slides is None:
        restore_data(study)
    elif not lab.exists():
        from ..demo.cohort import write_cohort

        with atomic_write(lab) as partial:
            write_cohort(partial, slides=study.settings.synthetic_slides)


def validate_cohort(study: Study, scheduled: bool = False) -> tuple[Cohort, validation.Validation]:
    """Nobody watches a scheduled run, so it waits for files that are being written, and doubts a table that shrank."""
    settle_seconds = study.settings.schedule.settle_seconds if scheduled else 0
    for table in study.table.files:
        if settle_seconds and table.exists():
            time.sleep(min(max(table.stat().st_ctime + settle_seconds - time.time(), 0), settle_seconds))
    cohort = step(assemble, study, settle_seconds)
    return cohort, step(validate, cohort, study.settings.by_patient, scheduled)


def validate(cohort: Cohort, by_patient: bool, scheduled: bool) -> validation.Validation:
    result = validation.validate(cohort, by_patient, scheduled)
    publish("validation", f"Validation {'passed' if result.ok else 'failed'}", result.lines())
    if not result.ok:
        raise InvalidCohortError(result)
    return result
