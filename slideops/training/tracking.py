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
from ..evaluation.plots import figure_of
from ..services.registry import Registry
from .trial import Job, Trial

NOTE, SUMMARY = "mlflow.note.content", "summary.txt"
RANKED_BY = "cv_loss, its out-of-fold loss, where lower is better"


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
        """These are for a glance: the first plot and the last. `slideops report` has them all."""
        plots = job.target.plots()
        for name in {next(iter(plots)), next(reversed(plots))}:
            figure = figure_of(plots[name], predictions, "Out of fold")
            saving = {"bbox_inches": "tight", "dpi": 150}
            self.registry.client.log_figure(self.run_id, figure, f"cv_{name}.png", save_kwargs=saving)

    def log_text(self, name: str, text: str) -> None:
        self.registry.client.log_text(self.run_id, text, name)

    def log_data_version(self, version: str) -> None:
        data = Dataset(self.registry.name, version, "dvc", '{"path": "data.dvc"}')
        self.registry.client.log_inputs(self.run_id, [DatasetInput(data)])

    def log_trial(
        self, name: str, job: Job, trial: Trial, shared: Mapping[str, object], rank: int, weight: float
    ) -> None:
        """`rank` is by its loss among all the search's trials, and `weight` is its share of the model."""
        fate = "It was trained in full and is not in the model."
        if trial.diverged or trial.short:
            fate = "It diverged." if trial.diverged else "It was stopped early, since others were ahead."
        elif weight:
            fate = f"It is in the model, with {weight:.0%} of the say."
        summary = f"This trial ranks {rank} by {RANKED_BY}. {fate}"
        tags: dict[str, str] = {
            "stopped_early": str(trial.short).lower(),
            "diverged": str(trial.diverged).lower(),
            "rank": str(rank),
            "ranked_by": "cv_loss",
            "in_model": f"{weight:.0%}" if weight else "no",
            NOTE: summary,
            # Tags, since MLflow's comparison opens on a run's first metric, which should be a score.
            **{name: str(trial.results[name]) for name in ("node", "gpus", "seconds") if name in trial.results},
        }
        ended = int(trial.folder.stat().st_mtime * 1000)
        started = ended - int(trial.results["seconds"] * 1000)
        child = self._start(f"{name} (stopped early)" if trial.short else name, tags, started)
        child.log({**shared, **trial.params})
        for step, scores in enumerate(takewhile(lambda own: np.isfinite(own).all(), trial.history), 1):
            child.log_scores(job, scores, step=step)
        child.log_text(SUMMARY, summary)  # MLflow's comparison fails on a run that has no artifact
        if weight:
            child.log_figures(job, job.predictions(trial.scores))
        status = "FAILED" if trial.diverged else "KILLED" if trial.short else "FINISHED"
        self.registry.client.set_terminated(child.run_id, status, ended)

    def note(self, text: str) -> None:
        self.registry.client.set_tag(self.run_id, NOTE, text)
        self.log_text(SUMMARY, text)

    @contextmanager
    def child(self, name: str) -> Iterator[Run]:
        with _ending(self._start(name, {})) as child:
            yield child

    def _start(self, name: str, tags: Mapping[str, str], started: int | None = None) -> Run:
        client = self.registry.client
        experiment = client.get_run(self.run_id).info.experiment_id
        family = {"mlflow.parentRunId": self.run_id, "origin": self.registry.origin}
        return Run(self.registry, client.create_run(experiment, started, {**tags, **family}, name).info.run_id)


@contextmanager
def parent_run(registry: Registry, name: str) -> Iterator[Run]:
    """The caller holds the study's lock."""
    client = registry.client
    registry.end_abandoned_runs()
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
    except KeyboardInterrupt:
        status = "KILLED"
        raise
    finally:
        run.registry.client.set_terminated(run.run_id, status)
