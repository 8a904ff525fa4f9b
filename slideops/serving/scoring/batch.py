"""Scores a batch of slides with one model, and writes its tables, heat maps and report."""

import json
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ...errors import SlideError
from ...services.cluster import Cluster
from ...slides.pool import ReaderPool
from ...slides.slide import Slide
from ...utils.files import write_text
from ...utils.logging import log, tracked
from ...utils.parallel import prefetch, usable_cores
from ..records import BatchSlide, Record, write_records
from ..registered_model import RegisteredModel, checked_answer, plain_case
from ..reports.pictures import illustrate
from ..reports.report import write_report
from ..summary import Summary, summarise
from ..training_patients import TrainingPatients
from .output import PATIENTS, PREDICTIONS, REPORT, SUMMARY, Output
from .patients import patient_records

_ANSWER = ("status", "message", "prediction", "probabilities", "model_version")
_MOST_ILLUSTRATORS = 8
_FROM_THE_MODEL = ("status", "message", "prediction", "probabilities", "support", "unfamiliar", "distance")


def score_batch(
    model: RegisteredModel, trained: TrainingPatients, items: Sequence[BatchSlide], output: Output, cluster: Cluster
) -> Summary:
    output.begin([item.slide for item in items])
    waiting = [item for item in items if not output.finished(item.slide)]
    if 0 < len(waiting) < len(items):
        log.info(f"{len(items) - len(waiting)} of {len(items)} slides are already scored.")
    done = _score_slides(model, waiting, output, cluster) if waiting else {}
    changed = "it changed while the batch was being scored"
    records = [
        done.get(item.slide.slide_id) or output.finished(item.slide) or Record(item.slide.slide_id, "error", changed)
        for item in items
    ]
    seen = trained.among((record.digest, item.patient) for record, item in zip(records, items, strict=True))
    records = list(map(_described, records, items, seen))
    patients = patient_records(
        model, items, records, lambda bags: (row_of("", own) for own in answers_of(model, bags, output, cluster))
    )
    summary = summarise(model, records, patients, output.folder, trained.known)
    about = (model.classes, model.version)
    with output.writing(REPORT) as path:
        write_report(path, records, summary, output.pictures)
    with output.writing(SUMMARY) as path:
        write_text(path, json.dumps(asdict(summary), indent=2, default=str))
    with output.writing(PATIENTS) as path:
        write_records(path, patients, ("patient_id", *_ANSWER, "slide_id", "label", "in_training"), *about)
    with output.writing(PREDICTIONS) as path:  # last, so that whoever waits for it finds the rest
        write_records(path, records, ("slide_id", *_ANSWER, "patient_id", "label", "in_training"), *about)
    return summary


def _score_slides(
    model: RegisteredModel, items: Sequence[BatchSlide], output: Output, cluster: Cluster
) -> dict[str, Record]:
    records = {}
    with ReaderPool(min(usable_cores(), _MOST_ILLUSTRATORS)) as readers:

        def drawing() -> Iterator[tuple[Slide, Record, Future[SlideError | None] | None]]:
            answers = answers_of(model, [[item] for item in items], output, cluster)
            for answer, slide in zip(answers, (item.slide for item in items), strict=True):
                record = row_of(slide.slide_id, answer)
                if record.scored:
                    heat, files = answer["slides"][0]["heat"], output.drafts(slide.slide_id)
                    strength = (
                        1 - record.support_for(model.classes[0])
                        if model.ordered
                        else record.support_for(record.prediction)
                    )
                    yield slide, record, readers.submit(illustrate, slide.path, heat, strength, *files)
                else:
                    yield slide, record, None

        for slide, record, drawn in prefetch(drawing(), readers.count):
            error = drawn and drawn.result()
            records[slide.slide_id] = Record(slide.slide_id, "error", str(error)) if error else record
            output.finish(slide, records[slide.slide_id])
    return records


def _described(record: Record, item: BatchSlide, seen: bool) -> Record:
    note = "the model trained on this slide or patient, so it counts in no metric" * seen
    message = "; ".join(filter(None, (record.message, note)))
    return replace(record, message=message, patient_id=item.patient, label=item.label, in_training=seen)


def answers_of(
    model: RegisteredModel, cases: Sequence[Sequence[BatchSlide]], output: Output, cluster: Cluster
) -> Iterator[dict[str, Any]]:
    plain = [plain_case([item.slide for item in case], case[0].site) for case in cases]
    if cluster.address:
        yield from tracked("Scoring", cluster.spread(_score_chunk, model.folder, plain), plain)
    else:
        with model.loaded() as scorer:
            yield from scorer.score(plain, output.scratch / "features")


def _score_chunk(folder: Path, cases: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    with RegisteredModel(folder, "", {}).loaded() as scorer:
        return list(scorer.score(cases))


def row_of(slide_id: str, answer: dict[str, Any]) -> Record:
    answer = checked_answer(answer)
    own = {key: answer["slides"][0][key] for key in ("digest", "facts")} if "slides" in answer else {}
    return Record(slide_id, **{key: answer[key] for key in _FROM_THE_MODEL if key in answer}, **own)
