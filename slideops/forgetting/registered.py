"""MLflow's artifacts lose a patient's rows and marks, and the models that were trained on them are marked."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from mlflow.entities import Run, ViewType

from ..cohort.study import Study
from ..cohort.versioning.rewriting import Traces
from ..cohort.versioning.versions import secret_of
from ..errors import SlideopsError
from ..models.artifacts import PLAN, TABLES, as_text, read_table
from ..models.model import MANIFEST, Marker
from ..services.registry import MODEL_FOLDER, Registry
from ..serving.promotion.decisions import FORGOTTEN
from ..serving.training_patients import Unkeyed
from ..utils.names import patient_key

_MANIFEST = f"{MODEL_FOLDER}/data/model/{MANIFEST}"


class Trained:
    def __init__(self, study: Study, registry: Registry, traces: Traces) -> None:
        self._study = study
        self._registry = registry
        self._traces = traces
        self._edits = {run.info.run_id: edits for run in self._runs() if (edits := dict(self._edits_of(run)))}
        self._versions = [own for own in registry.versions() if _MANIFEST in self._edits.get(str(own.run_id), ())]

    @property
    def names(self) -> list[str]:
        return [f"{self._registry.name} version {version.version}" for version in self._versions]

    def erase(self) -> None:
        client = self._registry.client
        for version in self._versions:
            words = "It was trained on a patient who has since been forgotten."
            client.set_model_version_tag(self._registry.name, version.version, FORGOTTEN, words)
        for run_id, edits in self._edits.items():
            for name, text in edits.items():
                client.log_text(run_id, text, name)

    def _runs(self) -> Iterator[Run]:
        """Deleted runs keep their files, and so do the experiments that the study had before."""
        client = self._registry.client
        name = self._registry.name
        experiments = [
            own for own in client.search_experiments(ViewType.ALL) if own.name.partition(" until 2")[0] == name
        ]
        for experiment in experiments:
            pages = [client.search_runs([experiment.experiment_id], "", ViewType.ALL)]
            while token := pages[-1].token:
                pages.append(client.search_runs([experiment.experiment_id], "", ViewType.ALL, page_token=token))
            yield from (run for page in pages for run in page if "stopped_early" not in run.data.tags)  # not trials

    def _edits_of(self, run: Run) -> Iterator[tuple[str, str]]:
        with tempfile.TemporaryDirectory() as folder:
            files = dict(self._downloaded(run, folder))
            if PLAN not in files:
                return
            tables = {name: read_table(files[name]) for name in TABLES if name in files}
            # The held-out cases may be of a later data version than the model's own.
            versions = {version for table in tables.values() for version in table.get("dataset_version", ())}
            marks = self._marks({json.loads(files[PLAN].read_bytes())["dataset_version"], *versions})
            for name, table in tables.items():
                # Release 0.1.0 wrote the ids themselves.
                theirs = table.patient_id.isin(marks) | table.patient_id.map(patient_key).isin(self._traces.keys)
                if theirs.any():
                    yield name, as_text(table[~theirs])
            manifest = json.loads(files[_MANIFEST].read_bytes()) if _MANIFEST in files else {"trained_on": []}
            if marks.intersection(manifest["trained_on"]):
                yield (
                    _MANIFEST,
                    json.dumps(manifest | {"trained_on": sorted({*manifest["trained_on"]} - marks)}, indent=2),
                )

    def _downloaded(self, run: Run, folder: str) -> Iterator[tuple[str, Path]]:
        client = self._registry.client
        present = {own.path for own in client.list_artifacts(run.info.run_id)}
        for name in (PLAN, *TABLES, _MANIFEST):
            if name.partition("/")[0] in present:
                yield name, Path(client.download_artifacts(run.info.run_id, name, folder))

    def _marks(self, versions: set[str]) -> set[str]:
        """This also makes the study keep the secret, which could not be found again once the version is rewritten."""
        markers: list[Marker] = [Unkeyed(b"")]
        for version in versions:
            with suppress(SlideopsError):  # the run is a clone's, on data that never came here
                markers.append(Marker(secret_of(self._study, version)))
        traces = self._traces
        return {
            mark for own in markers for mark in (*map(own.patient, traces.patients), *map(own.slide, traces.digests))
        }
