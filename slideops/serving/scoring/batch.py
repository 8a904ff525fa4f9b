"""Scores a batch of slides with one model, and writes its tables, heat maps and report."""

import json
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ...errors import SlideError
from ...services.cluster import Cluster
from ...slides.pool import Readers
from ...slides.slide import Slide
from ...utils.files import write_text
from ...utils.logging import log, tracked
from ...utils.parallel import ahead, usable_cores
from ..records import Item, Row, write_rows
from ..registered_model import StoredModel, checked_answer, plain_case
from ..reports.pictures import illustrate
from ..reports.report import write_report
from ..summary import Summary, summarise
from ..training_patients import TrainingPatients
from .output import PATIENTS, PREDICTIONS, REPORT, SUMMARY, Output
from .patients import patient_rows

_ANSWER = ("status", "message", "prediction", "probabilities", "model_version")
_MOST_ILLUSTRATORS = 8
_FROM_THE_MODEL = ("status", "message", "prediction", "probabilities", "support", "unfamiliar", "distance")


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
    patients = patient_rows(
        model, items, rows, lambda bags: (row_of("", own) for own in answers_of(model, bags, output, cluster))
    )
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


def answers_of(
    model: StoredModel, cases: Sequence[Sequence[Item]], output: Output, cluster: Cluster
) -> Iterator[dict[str, Any]]:
    plain = [plain_case([item.slide for item in case], case[0].site) for case in cases]
    if cluster.address:
        yield from tracked("Scoring", cluster.spread(_score_chunk, model.folder, plain), plain)
    else:
        with model.loaded() as scorer:
            yield from scorer.score(plain, output.scratch / "features")


def _score_chunk(folder: Path, cases: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    with StoredModel(folder, "", {}).loaded() as scorer:
        return list(scorer.score(cases))


def row_of(slide_id: str, answer: dict[str, Any]) -> Row:
    answer = checked_answer(answer)
    own = {key: answer["slides"][0][key] for key in ("digest", "facts")} if "slides" in answer else {}
    return Row(slide_id, **{key: answer[key] for key in _FROM_THE_MODEL if key in answer}, **own)
