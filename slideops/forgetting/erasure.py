"""An erasure is first worked out and shown, and then carried out in an order that a killed run can repeat."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ..cohort.corrections import as_table, in_force
from ..cohort.dataset import CORRECTIONS
from ..cohort.lab import Lab
from ..cohort.study import Study
from ..cohort.tables.headers import open_tables
from ..cohort.tables.labels import labels_in
from ..cohort.tables.matching import bare_id
from ..cohort.versioning.cache import opened
from ..cohort.versioning.forgotten import Forgotten
from ..cohort.versioning.rewriting import Rewriting, Traces
from ..cohort.versioning.versions import data_lock, past_versions, pinned_version, record_version, restore_data
from ..errors import SlideopsError
from ..services.addresses import prefect_url
from ..services.registry import Registry
from ..serving.promotion.decisions import deciding
from ..utils.files import remove
from ..utils.names import counted, patient_key
from .derived import erase_features, erase_logs, erase_working_files
from .registered import Trained
from .results import Results


@dataclass(frozen=True)
class Erasure:
    """It names nobody, so that it can be kept as a record."""

    patients: int
    slides: int
    data_versions: int
    models: list[str]  # that were trained on them
    results: list[Path]  # folders of scored batches
    studies: list[Path]
    beyond_reach: list[str]
    done: bool = False

    def lines(self) -> list[str]:
        studies = ", ".join(map(str, self.studies))
        lines = [f"Forgetting {counted(self.patients, 'patient')}, with {counted(self.slides, 'slide')}, in {studies}:"]
        lines.append(
            f"  {counted(self.data_versions, 'data version')} will be rewritten without them, here and remotely."
        )
        lines.append("  Their features are deleted, and so is every line of the logs that names them.")
        lines += [f"  Their rows and pictures are removed from {folder}, with its report." for folder in self.results]
        if self.models:
            lines.append(
                f"  Trained on them, and marked so: {', '.join(self.models)}. A retrain replaces such a champion."
            )
        return [*lines, f"You must see to these yourself: {'; '.join(self.beyond_reach)}."]


def forget(study: Study, patients: Sequence[str], confirm: Callable[[Erasure], bool]) -> Erasure:
    """Studies that share slides and features forget together."""
    family = [study, *study.relatives]
    traces = Traces(set(map(patient_key, patients)))
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        members = [_Member(own, stack) for own in family]
        traces.keys |= {key for member in members for key in member.rewriting.aliases(traces.keys)}
        versions = [member.rewriting.find(traces, scratch / str(index)) for index, member in enumerate(members)]
        for own in family:
            _from_the_labs_table(own, traces)
            traces.take_in({CORRECTIONS: as_table(in_force(own))})
        results = [batch for own in family for batch in Results.holding(own, traces)]
        _require_known(patients, traces, study)
        trained = [Trained(member.study, member.registry, traces) for member in members]
        erasure = Erasure(
            patients=len(set(map(patient_key, patients))),
            slides=len(set(map(bare_id, traces.slides))),
            data_versions=sum(map(len, versions)),
            models=[name for own in trained for name in own.names],
            results=[batch.folder for batch in results],
            studies=[own.root for own in family],
            beyond_reach=list(dict.fromkeys(_beyond_reach(family, results))),
        )
        if not confirm(erasure):
            return erasure
        for models in trained:
            models.erase()
        for batch in results:
            batch.erase()
        erase_features(family, traces)
        for member, holding in zip(members, versions, strict=True):
            member.erase(traces, holding)
    for own in family:
        remove(own.work / "dvc")  # DVC's record of the files that it has hashed
    return replace(erasure, done=True)


class _Member:
    """This is one study of the family, locked against every other change."""

    def __init__(self, study: Study, stack: ExitStack) -> None:
        study.require_writable()
        self.study = study
        self.registry = Registry(study)
        for lock in (study.exclusive(), data_lock(study), deciding(self.registry)):
            stack.enter_context(lock)
        restore_data(study)
        self._cache = stack.enter_context(opened(study))
        self.rewriting = Rewriting(study, self._cache, past_versions(study))

    def erase(self, traces: Traces, versions: Sequence[str]) -> None:
        study = self.study
        Forgotten.of(study).add(study, patient=traces.keys, slide=map(bare_id, traces.slides), content=traces.digests)
        erase_working_files(study, traces)
        erase_logs(study, traces)
        self.rewriting.rewrite(traces, versions)
        if pinned_version(study):
            record_version(study)
        self._cache.destroy_rewritten()


def _from_the_labs_table(study: Study, traces: Traces) -> None:
    """A patient whom no version holds may still have been checked, embedded, or named in a log."""
    with suppress(SlideopsError):  # as in a clone that is away from its lab
        table = labels_in(open_tables(study.table, Lab(study).found.slides), study.settings)
        own = table[table.patient_id.map(patient_key).isin(traces.keys)]
        traces.patients |= set(own.patient_id)
        traces.slides |= set(own.slide_id) - {""}


def _require_known(patients: Sequence[str], traces: Traces, study: Study) -> None:
    known = set(map(patient_key, traces.patients))
    forgotten = Forgotten.of(study)
    if unknown := [own for own in patients if patient_key(own) not in known and not forgotten.has("patient", own)]:
        raise SlideopsError(f"The study has never had a patient {', '.join(map(repr, unknown))}. Nothing was erased.")


def _beyond_reach(family: Sequence[Study], results: Sequence[Results]) -> Iterator[str]:
    yield "the lab's own slides and table, which slideops never changes"
    yield "clones, backups and exported models"
    yield from (f"{file}, which has been changed since it was written" for batch in results for file in batch.changed)
    for study in family:
        if prefect_url(study):
            yield "the logs on the Prefect server that you named"
        if study.settings.services.storage:
            yield "~/.cache/slideops/parcels on the cluster's nodes"
