"""A search has one parent run in MLflow, and a child for each trial, all with the same names for the same things."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import takewhile

import numpy as np
from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, Metric, Param
from mlflow.exceptions import MlflowException

from ..evaluation.metrics import Predictions, Scores, defined
from ..services.registry import Registry
from .trial import Job, Trial


@dataclass(frozen=True)
class Run:
    registry: Registry
    run_id: str

    def log(self, params: Mapping[str, object] = {}, metrics: Mapping[str, float | None] = {}, step: int = 0) -> None:
        now = int(time.time() * 1000)
        self.registry.client.log_batch(
            self.run_id,
            [Metric(name, value, now, step) for name, value in metrics.items() if value is not None],
            [Param(name, str(value)) for name, value in params.items()],
        )

    def log_scores(self, job: Job, scores: Scores, predictions: Predictions | None = None, step: int = 0) -> None:
        measured = defined(job.target.measure(predictions or job.predictions(scores)))
        metrics = {f"cv_{name}": measured[name] for name in job.target.headline}
        self.log(metrics=metrics | {"cv_loss": job.loss(scores)}, step=step)

    def log_figures(self, job: Job, predictions: Predictions) -> None:
        for name, figure in job.target.figures(predictions).items():
            self.registry.client.log_figure(self.run_id, figure, f"cv_{name}.png")

    def log_text(self, name: str, text: str) -> None:
        self.registry.client.log_text(self.run_id, text, name)

    def log_data_version(self, version: str) -> None:
        data = Dataset(self.registry.name, version, "dvc", '{"path": "data.dvc"}')
        self.registry.client.log_inputs(self.run_id, [DatasetInput(data)])

    def log_trial(self, name: str, job: Job, trial: Trial, shared: Mapping[str, object]) -> None:
        tags: dict[str, str] = {
            "stopped_early": str(trial.short).lower(),
            "diverged": str(trial.diverged).lower(),
            # Tags, since MLflow's comparison opens on a run's first metric, which should be a score.
            **{name: str(trial.results[name]) for name in ("node", "gpus", "seconds") if name in trial.results},
        }
        with self.child(name, tags) as child:
            child.log({**shared, **trial.params})
            for step, scores in enumerate(takewhile(lambda own: np.isfinite(own).all(), trial.history), 1):
                child.log_scores(job, scores, step=step)
            if trial.usable:
                child.log_figures(job, job.predictions(trial.scores))

    @contextmanager
    def child(self, name: str, tags: Mapping[str, str] = {}) -> Iterator["Run"]:
        client = self.registry.client
        experiment = client.get_run(self.run_id).info.experiment_id
        run = client.create_run(
            experiment, tags={**tags, "mlflow.parentRunId": self.run_id, "origin": self.registry.origin}, run_name=name
        )
        with _ending(Run(self.registry, run.info.run_id)) as child:
            yield child


@contextmanager
def parent_run(registry: Registry, name: str) -> Iterator[Run]:
    """The caller holds the study's lock, so any of its runs that still claims to be running was killed."""
    client = registry.client
    unfinished = f"attributes.status = 'RUNNING' and tags.origin = '{registry.origin}'"
    for killed in client.search_runs([registry.experiment], unfinished):
        client.set_terminated(killed.info.run_id, "KILLED")
    # Under `mlflow run`, the run that it started is the parent, if this registry holds it.
    run_id = os.environ.pop("MLFLOW_RUN_ID", "")
    if run_id and _holds(client, run_id):
        client.update_run(run_id, name=name)
    else:
        run_id = client.create_run(registry.experiment, tags={"origin": registry.origin}, run_name=name).info.run_id
    with _ending(Run(registry, run_id)) as run:
        yield run


def _holds(client: MlflowClient, run_id: str) -> bool:
    with suppress(MlflowException):
        return bool(client.get_run(run_id))
    return False


@contextmanager
def _ending(run: Run) -> Iterator[Run]:
    status = "FAILED"
    try:
        yield run
        status = "FINISHED"
    finally:
        run.registry.client.set_terminated(run.run_id, status)
