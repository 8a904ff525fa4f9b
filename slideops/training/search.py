from collections.abc import Sequence
from pathlib import Path

from ..files import written
from ..models.recipes import Params
from ..parallel import usable_cores
from ..progress import advance
from ..services.cluster import Cluster
from .stages import Stages
from .trial import Job, Trial, fit_trial


def search(job: Job, candidates: Sequence[Params], folder: Path, cluster: Cluster) -> list[Trial]:
    """One trial for each candidate. The first is the fixed configuration, and is always finished."""
    stages = Stages(job, candidates, folder)
    if waiting := stages.waiting():
        advance("Training", *stages.progress())
        if len(candidates) > 1 or cluster.address:
            from .tuner import run_on_tune

            run_on_tune(stages, cluster)
        else:  # nothing to search and nowhere to send it, so Ray would only add its start-up
            with written(waiting[0].folder) as partial:
                fit_trial(job, candidates[0], False, usable_cores(), partial)
            advance("Training", *stages.progress())
    return stages.results()
