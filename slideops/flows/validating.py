from pathlib import Path

from ..cohort.study import Study
from ..cohort.validation import Validation
from .data_tasks import prepare, validate_cohort
from .steps import step, study_flow


@study_flow
def validate(folder: Path) -> Validation:
    """Check the lab's table and slides. The run fails if they would stop a retrain."""
    study = Study.open(folder)
    step(prepare, study)
    return validate_cohort(study)[1]
