"""Only a model's own study, which has the secret of its marks, can tell whether it trained on a slide or a patient."""

from collections.abc import Iterable
from functools import cached_property

from ..cohort.dataset import Entry, versioned_slides
from ..cohort.file_index import FileIndex
from ..cohort.study import Study
from ..cohort.versioning.versions import secret_of
from ..errors import SlideopsError
from ..models.model import Marker
from ..utils.hashing import digest_of
from ..utils.names import name_key, patient_key
from .registered_model import RegisteredModel


class Unkeyed(Marker):
    """These are the marks of a model of format 1."""

    def patient(self, patient_id: str) -> str:
        return digest_of("patient", name_key(patient_id))

    def slide(self, digest: str) -> str:
        return digest

    def case(self, name: str) -> str:
        return name


class TrainingPatients:
    def __init__(self, model: RegisteredModel, study: Study | None) -> None:
        self._study = study
        self._manifest = model.manifest
        self._marks = set(model.manifest["trained_on"])

    @property
    def known(self) -> bool:
        return self._marker is not None

    def among(self, slides: Iterable[tuple[str, str]]) -> list[bool]:
        """For each slide's digest and patient, tell whether the model trained on it or on any slide of that patient."""
        slides = list(slides)
        if not (marker := self._marker):
            return [False] * len(slides)
        # The study's own slides tell who a patient is that has been given another id since.
        witnesses = slides + self._study_slides() if any(patient for _, patient in slides) else []
        seen = {
            patient_key(patient)
            for digest, patient in witnesses
            if patient and {marker.slide(digest), marker.patient(patient)} & self._marks
        }
        return [marker.slide(digest) in self._marks or patient_key(patient) in seen for digest, patient in slides]

    def mark_of_case(self, name: str) -> str | None:
        return self._marker.case(name) if self._marker else None

    def slides_missing_from(self, entries: Iterable[Entry], patients: int) -> int:
        """Count its training slides that are not among these. `patients` is how many it was trained on."""
        if not (marker := self._marker):
            return 0
        return len(self._marks - {marker.check, *(marker.slide(entry.slide.digest) for entry in entries)}) - patients

    @cached_property
    def _marker(self) -> Marker | None:
        if self._marks and self._manifest["format_version"] == 1:
            return Unkeyed(b"")
        if not (self._marks and self._study):  # an exported model has none
            return None
        try:
            marker = Marker(secret_of(self._study, self._manifest["dataset_version"]))
        except SlideopsError:  # it is another study's model, or that data version is gone
            return None
        return marker if marker.check in self._marks else None

    def _study_slides(self) -> list[tuple[str, str]]:
        if self._study is None:
            return []
        known = versioned_slides(self._study.data, "", FileIndex(self._study.shared).known_digest)
        return [(slide.digest, slide.patient_id) for slide in known]
