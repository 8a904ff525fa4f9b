"""A study's slides can be embedded ahead of a retrain, by tasks that each take a share and need no server."""

import os
import re

from ..cohort.examination import share_of_slides
from ..cohort.lab import Lab
from ..cohort.study import Study
from ..errors import SlideError, SlideopsError
from ..features.store import Embedded
from ..services.cluster import Cluster
from ..services.embedding import embed_dataset
from ..slides.slide import Slide
from ..utils.files import in_use
from .plan import store_for, study_recipe


def embed_share(study: Study, task: str | None) -> list[Embedded]:
    """`task` is such as `3/8`. With none, it is this task of SLURM's job array, or else all the work."""
    if study.settings.imported_features:
        raise SlideopsError("This study's files are features already, so there is nothing to embed.")
    index, count = _share(task)
    store = store_for(study_recipe(study, study.settings.recipe), study.features)
    lab = Lab(study)
    with in_use(study.features):
        checked = share_of_slides(lab, index, count)
    failed = [
        Embedded(Slide(name, study.lab), error=own) for name, own in checked.items() if isinstance(own, SlideError)
    ]
    return (
        embed_dataset([own for own in checked.values() if isinstance(own, Slide)], store, lab, Cluster(None)) + failed
    )


def _share(task: str | None) -> tuple[int, int]:
    if task is None:
        usual = {"ID": 0, "MIN": 0, "STEP": 1, "COUNT": 1}
        own, first, step, count = (int(os.environ.get(f"SLURM_ARRAY_TASK_{name}", usual[name])) for name in usual)
        return (own - first) // step % count, count
    given = re.fullmatch(r"(\d+)/(\d+)", task)
    if not given or not 1 <= int(given[1]) <= int(given[2]):
        raise SlideopsError(f"--task is '{task}'. Give the task's number and how many there are, from 1/8 to 8/8, say.")
    return int(given[1]) - 1, int(given[2])
