"""A batch of slides is scored with one model, and its tables, heat maps and report are written."""

import json
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from ...cohort.dataset import Entry, stored_slides
from ...cohort.file_index import FileIndex
from ...cohort.study import Study
from ...errors import SlideError
from ...services.cluster import Cluster
from ...slides.pool import ReaderPool
from ...slides.slide import Slide
from ...utils.files import write_text
from ...utils.logging import log, tracked
from ...utils.parallel import prefetch, usable_cores
from ..records import PREDICTIONS, Record, write_records
from ..registered_model import RegisteredModel, Request
from ..reports.pictures import illustrate
from ..reports.report import write_report
from ..reports.worklist import with_doubts_of
from ..summary import Summary, summarise
from ..training_patients import TrainingPatients
from .output import PATIENTS, REPORT, SUMMARY, Output
from .patients import patient_records

_ANSWER = ("status", "message", "prediction", "probabilities", "model_version")
_MOST_ILLUSTRATORS = 8


@dataclass(frozen=True)
class Batch:
    model: RegisteredModel
    study: Study | None
    output: Output
    cluster: Cluster
    _in_study: set[Path] = field(default_factory=set)

    def score(self, entries: Sequence[Entry]) -> Summary:
        self.output.begin([entry.slide for entry in entries])
        self._find_in_study([entry.slide for entry in entries])
        records = {entry: self.output.finished(entry.slide) for entry in entries}
        if waiting := [entry for entry, record in records.items() if record is None]:
            if len(waiting) < len(entries):
                log.info(f"{len(entries) - len(waiting)} of {len(entries)} slides are already scored.")
            records |= self._drawn(sorted(waiting, key=lambda entry: entry.slide.path in self._in_study))
        scored = [(entry, record) for entry, record in records.items() if record]
        trained = TrainingPatients(self.model, self.study)
        seen = trained.among((record.digest, entry.patient) for entry, record in scored)
        slides = [_with_entry(record, entry, own) for (entry, record), own in zip(scored, seen, strict=True)]
        patients = patient_records(self.model, entries, slides, self._records)
        summary = summarise(self.model, slides, patients, self.output.folder, trained.known)
        summary = replace(summary, synthetic=bool(self.study and self.study.settings.synthetic_slides))
        self._write(slides, patients, summary)
        return summary

    def _records(self, cases: Sequence[Sequence[Entry]]) -> Iterator[Record]:
        requests = list(map(Request.of, cases))
        if self.cluster.address:
            return tracked("Scoring", self.cluster.spread(_score_chunk, self.model, requests), requests)
        return self.model.score([replace(own, store=self._store_for(own.slides)) for own in requests])

    def _store_for(self, slides: Sequence[Slide]) -> Path:
        """The study's own slides have their features in its store. Those of any other are not kept."""
        held = self.study and all(slide.path in self._in_study for slide in slides)
        return self.study.features if self.study and held else self.output.scratch / "features"

    def _find_in_study(self, slides: Sequence[Slide]) -> None:
        """A file that the study has not seen at this path is hashed only if it has the size of one of its slides."""
        if self.study and self.study.writable and not self.model.reads_features:
            file_index = FileIndex(self.study.shared)
            own = [
                slide for study in (self.study, *self.study.relatives) for slide in stored_slides(study.data, study.lab)
            ]
            sizes = {slide.bytes for slide in own} & {slide.bytes for slide in slides}
            digests = {slide.digest or file_index.digested(slide).digest for slide in own if slide.bytes in sizes}
            alike = (slide for slide in slides if slide.bytes in sizes and all(map(Path.is_file, slide.files)))
            self._in_study.update(slide.path for slide in alike if file_index.digested(slide).digest in digests)

    def _drawn(self, entries: Sequence[Entry]) -> dict[Entry, Record]:
        """Readers draw each slide's pictures while the model goes on to the next."""
        records = {}
        with ReaderPool(min(usable_cores(), _MOST_ILLUSTRATORS)) as readers:
            readers.prepare(illustrate)

            def drawing() -> Iterator[tuple[Entry, Record, Future[SlideError | None] | None]]:
                for record, entry in zip(self._records([[entry] for entry in entries]), entries, strict=True):
                    files = self.output.drafts(record.slide_id)
                    path = entry.slide.path
                    if record.heat:
                        self.output.keep_heat(record.slide_id, record.heat)
                    drawn = (
                        readers.submit(illustrate, path, record.heat, record.strength, *files) if record.heat else None
                    )
                    yield entry, replace(record, heat=None), drawn

            for entry, record, drawn in prefetch(drawing(), readers.count):
                error = drawn and drawn.result()
                records[entry] = Record(record.slide_id, "error", str(error)) if error else record
                self.output.finish(entry.slide, records[entry])
        return records

    def _write(self, slides: Sequence[Record], patients: Sequence[Record], summary: Summary) -> None:
        about = (summary.classes, summary.model_version)
        with self.output.writing(REPORT) as path:
            write_report(path, with_doubts_of(patients, slides), summary, self.model.target, self.output.pictures)
        with self.output.writing(SUMMARY) as path:
            write_text(path, json.dumps(asdict(summary), indent=2, default=str))
        with self.output.writing(PATIENTS) as path:
            write_records(path, patients, ("patient_id", *_ANSWER, "slide_id", "label", "in_training"), *about)
        with self.output.writing(PREDICTIONS) as path:  # last, so that whoever waits for it finds the rest
            write_records(path, slides, ("slide_id", *_ANSWER, "patient_id", "label", "in_training"), *about)


def _score_chunk(model: RegisteredModel, requests: Sequence[Request]) -> list[Record]:
    return list(model.score(requests))


def _with_entry(record: Record, entry: Entry, seen: bool) -> Record:
    note = "the model trained on this slide or patient, so it counts in no metric" if seen else ""
    message = "; ".join(filter(None, (record.message, note)))
    return replace(record, message=message, patient_id=entry.patient, label=entry.label, in_training=seen)
