"""The cases to review come from scored batches, and from the study's own slides whose labels the model doubts."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from ...cohort.dataset import LABELS, Dataset, Entry, cases_of
from ...cohort.lab import Lab
from ...cohort.study import Study
from ...cohort.versioning.versions import pinned_version
from ...errors import SlideopsError
from ...models.targets.target import Target
from ...services.registry import Registry
from ...slides.slide import Slide
from ...utils.hashing import digest_of
from ...utils.logging import log, quiet
from ..promotion.candidate import Candidate
from ..records import PREDICTIONS, Record, read_records
from ..registered_model import Request
from ..reports.worklist import STATUSES, about_target, listing, urgency, with_doubts_of
from ..runtime.scorer import PlainHeat
from ..scoring.output import PATIENTS, Output

_DISPUTED = "disputed"
_FIRM = 0.8  # the probability of a call that is set against a label
_MOST_DISPUTED = 50


@dataclass(frozen=True, eq=False)
class Case:
    record: Record
    slide: Slide | None  # a batch of release 0.1.0 does not say where its slides are
    batch: str
    heat: Callable[[], PlainHeat | None]
    stamp: str = ""  # of its files when they were scored

    @property
    def key(self) -> str:
        """The page knows a case by this alone, so no path ever comes from it."""
        return digest_of(self.batch, self.record.slide_id, self.record.digest)


@dataclass(frozen=True)
class Worklist:
    cases: dict[str, Case]  # by key, the most useful first
    target: Target

    @classmethod
    def of(cls, study: Study, batches: Sequence[Path]) -> Worklist:
        version = pinned_version(study)
        dataset = Dataset.read(study, version) if version and (study.data / LABELS).exists() else None
        cases = [case for batch in batches for case in _scored(batch, study)]
        labels = [entry.label for entry in dataset.entries] if dataset else []
        target = study.settings.target_for(labels or [name for case in cases for name in case.record.probabilities])
        cases = [replace(case, record=_against_its_label(case.record, target)) for case in cases]
        cases += _disputed(study, dataset) if dataset else []

        def usefulness(case: Case) -> tuple[float, ...]:
            disputed = case.record.status == _DISPUTED
            return (-1, -case.record.confidence) if disputed else urgency(case.record, target)

        return cls({case.key: case for case in sorted(cases, key=usefulness)}, target)

    def plain(self) -> dict[str, Any]:
        slides = [
            listing(case.record, self.target) | {"key": key, "batch": case.batch, "digest": case.record.digest}
            for key, case in self.cases.items()
        ]
        statuses = {_DISPUTED: _DISPUTED} | STATUSES
        return about_target(self.target) | {"slides": slides, "statuses": statuses}


def _scored(folder: Path, study: Study) -> Iterator[Case]:
    output = Output(folder, "")
    found = list(output.records())
    rows = {row["slide_id"]: row for row in _rows_of(folder / PREDICTIONS)}
    patients = [
        Record("", row["status"], row["message"], patient_id=row["patient_id"]) for row in _rows_of(folder / PATIENTS)
    ]
    told = [
        replace(own, **{name: rows.get(own.slide_id, {}).get(name, "") for name in ("patient_id", "label")})
        for own, *_ in found
    ]
    name = str(folder.relative_to(study.root) if folder.is_relative_to(study.root) else folder)
    for record, (_, files, stamp) in zip(with_doubts_of(patients, told), found, strict=True):
        slide = Slide(record.slide_id, files[0], tuple(files[1:])) if files else None
        yield Case(record, slide, name, partial(_stored_heat, output.heat(record.slide_id)), stamp)


def _rows_of(table: Path) -> list[dict[str, Any]]:
    """A batch that is under way has no tables yet."""
    try:
        return list(read_records(table).to_dict("records")) if table.exists() else []
    except OSError, ValueError, AttributeError:
        log.warning(f"{table} is not as slideops wrote it, so its patients and labels are not shown. Score it again.")
        return []


def _against_its_label(record: Record, target: Target) -> Record:
    if not (record.scored and record.label and target.contradicts(record.label, record.prediction)):
        return record
    told = f"labelled {record.label}, but the model calls it {record.prediction}"
    return replace(record, status=_DISPUTED, message="; ".join(filter(None, (told, record.message))))


def _stored_heat(file: Path) -> PlainHeat | None:
    if not file.exists():
        return None
    with np.load(file) as arrays:
        return cast(PlainHeat, {"heads": None} | dict(arrays))


def _disputed(study: Study, dataset: Dataset) -> list[Case]:
    """A fit that never saw a case, and is sure that its label is wrong, is often right."""
    registry = Registry(study)
    version = next(filter(registry.has_files, registry.versions()), None)
    if champion := registry.champion_number():
        version = registry.version(str(champion))
    if version is None:
        return []
    model = Candidate(study, registry, version, dataset)
    found = []
    for case in cases_of(dataset.entries, model.model.manifest["by_patient"]).values():
        answer = (own := model.out_of_fold(case)) and model.in_present_names(own)
        if answer and answer.prediction != case[0].label and answer.probabilities.get(answer.prediction, 0) >= _FIRM:
            found += [_study_case(study, model, entry, answer) for entry in case]
    return sorted(found, key=lambda case: -case.record.confidence)[:_MOST_DISPUTED]


def _study_case(study: Study, model: Candidate, entry: Entry, answer: Record) -> Case:
    slide = entry.slide

    def heat() -> PlainHeat | None:
        """It is the final model's, which has learnt this slide's label."""
        if Lab(study).loss_of(slide) or study.bucket:
            return None
        with quiet(), suppress(SlideopsError):
            [scored] = model.model.score([Request([slide], entry.site, study.features)])
            return scored.heat
        return None

    confidence = answer.probabilities[answer.prediction]
    record = replace(
        answer,
        slide_id=slide.slide_id,
        status=_DISPUTED,
        message=f"labelled {entry.label}, but a fit that never saw it calls it {answer.prediction}",
        confidence=confidence,
        strength=confidence,
        info={"mpp": slide.mpp},
        digest=slide.digest,
        patient_id=entry.patient,
        label=entry.label,
    )
    return Case(record, slide, "the study", heat)
