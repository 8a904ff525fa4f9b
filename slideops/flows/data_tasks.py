"""The data version that a flow works on."""

from ..cohort.dataset import Dataset
from ..cohort.file_index import FileIndex
from ..cohort.ingest import ingest
from ..cohort.study import Study
from ..cohort.versioning.versions import data_lock, folder_of, pinned_version, record_version
from ..errors import SlideopsError
from ..utils.files import sweep_partials
from ..utils.logging import log
from .steps import step
from .validating import checked, prepare


def current_dataset(study: Study, scheduled: bool = False) -> Dataset:
    """Takes in what is new in the lab. The caller holds the study's lock."""
    with data_lock(study):
        for folder in (study.data, study.trials, study.features):
            sweep_partials(folder)
        step(prepare, study)
        if study.is_clone_away_from_its_lab and pinned_version(study):
            log.info("The lab's table is not on this machine, so the study's pinned data is used as it is.")
        else:
            cohort, validation = checked(study, scheduled)
            for line in validation.lines(brief=True):
                log.info(line)
            step(ingest, cohort, study)
        return Dataset.read(study.data, step(record_version, study), FileIndex(study.work))


def pinned_dataset(study: Study) -> Dataset:
    """The last version, whatever the lab has done since. The caller holds the data lock."""
    step(prepare, study)
    if not (version := pinned_version(study)) or not study.data.exists():
        raise SlideopsError("The study has no data version here yet. Run `slideops retrain`.")
    return Dataset.read(folder_of(study, version), version, FileIndex(study.work))
