"""Scores a batch of slides with one model, and writes its tables, heat maps and report."""

import json
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import asdict, replace

from ..errors import SlideError
from ..files import write_text
from ..parallel import ahead, usable_cores
from ..progress import log
from ..services.cluster import Cluster
from ..slides.slide import Slide
from ..slides.workers import Readers
from .answers import answers_of, row_of
from .items import Item
from .loading import StoredModel
from .output import PATIENTS, PREDICTIONS, REPORT, SUMMARY, Output
from .patients import patient_rows
from .pictures import illustrate
from .report import write_report
from .rows import Row, write_rows
from .seen import TrainingPatients
from .summary import Summary, summarise

_ANSWER = ("status", "message", "prediction", "probabilities", "model_version")
_MOST_ILLUSTRATORS = 8


def score_batch(
    model: StoredModel, trained: TrainingPatients, items: Sequence[Item], output: Output, cluster: Cluster
) -> Summary:
    output.begin([item.slide for item in items])
    waiting = [item for item in items if not output.finished(item.slide)]
    if 0 < len(waiting) < len(items):
        log.info(f"{len(items) - len(waiting)} of {len(items)} slides are already scored.")
    done = _score_slides(model, waiting, output, cluster) if waiting else {}
    changed = "it changed while the batch was being scored"
    rows = [
        done.get(item.slide.slide_id) or output.finished(item.slide) or Row(item.slide.slide_id, "error", changed)
        for item in items
    ]
    seen = trained.among((row.digest, item.patient) for row, item in zip(rows, items, strict=True))
    rows = list(map(_described, rows, items, seen))
    patients = patient_rows(model, items, rows, output, cluster)
    summary = summarise(model, rows, patients, output.folder, trained.known)
    about = (model.classes, model.version)
    with output.writing(REPORT) as path:
        write_report(path, rows, summary, output.pictures)
    with output.writing(SUMMARY) as path:
        write_text(path, json.dumps(asdict(summary), indent=2, default=str))
    with output.writing(PATIENTS) as path:
        write_rows(path, patients, ("patient_id", *_ANSWER, "slide_id", "label", "in_training"), *about)
    with output.writing(PREDICTIONS) as path:  # last, so that whoever waits for it finds the rest
        write_rows(path, rows, ("slide_id", *_ANSWER, "patient_id", "label", "in_training"), *about)
    return summary


def _score_slides(model: StoredModel, items: Sequence[Item], output: Output, cluster: Cluster) -> dict[str, Row]:
    rows = {}
    with Readers(min(usable_cores(), _MOST_ILLUSTRATORS)) as readers:

        def drawing() -> Iterator[tuple[Slide, Row, Future[SlideError | None] | None]]:
            answers = answers_of(model, [[item] for item in items], output, cluster)
            for answer, slide in zip(answers, (item.slide for item in items), strict=True):
                row = row_of(slide.slide_id, answer)
                if row.scored:
                    heat, files = answer["slides"][0]["heat"], output.drafts(slide.slide_id)
                    strength = (
                        1 - row.support_for(model.classes[0]) if model.ordered else row.support_for(row.prediction)
                    )
                    yield slide, row, readers.submit(illustrate, slide.path, heat, strength, *files)
                else:
                    yield slide, row, None

        for slide, row, drawn in ahead(drawing(), readers.count):
            error = drawn and drawn.result()
            rows[slide.slide_id] = Row(slide.slide_id, "error", str(error)) if error else row
            output.finish(slide, rows[slide.slide_id])
    return rows


def _described(row: Row, item: Item, seen: bool) -> Row:
    note = "the model trained on this slide or patient, so it counts in no metric" * seen
    message = "; ".join(filter(None, (row.message, note)))
    return replace(row, message=message, patient_id=item.patient, label=item.label, in_training=seen)
