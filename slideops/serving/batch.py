"""Scores a batch of slides with one model, and writes its tables, heat maps and report."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ..errors import SlideError
from ..files import write_text
from ..progress import log, tracked
from ..services.cluster import Cluster
from ..slides.slide import Slide
from ..slides.workers import Readers, ahead, usable_cores
from .loading import StoredModel, plain_case
from .output import PATIENTS, PREDICTIONS, REPORT, SUMMARY, Output
from .pictures import illustrate
from .report import write_report
from .rows import Row, write_rows
from .sources import Item
from .summary import Summary, summarise

_ANSWER = ("status", "message", "prediction", "probabilities", "model_version")
_FROM_THE_MODEL = ("status", "message", "prediction", "probabilities", "unfamiliar", "distance")
_MOST_ILLUSTRATORS = 8


def score_batch(model: StoredModel, items: Sequence[Item], output: Output, cluster: Cluster) -> Summary:
    waiting = [item for item in items if not output.finished(item.slide)]
    if 0 < len(waiting) < len(items):
        log.info(f"{len(items) - len(waiting)} of {len(items)} slides are already scored.")
    done = _score_slides(model, waiting, output, cluster) if waiting else {}
    rows = [_described(done.get(item.slide.slide_id) or output.finished(item.slide), item, model) for item in items]
    patients = _patient_rows(model, items, rows, output, cluster)
    summary = summarise(model, rows, patients, output.folder)
    about = (model.classes, model.version)
    write_report(output.folder / REPORT, rows, summary, output.pictures)
    write_text(output.folder / SUMMARY, json.dumps(asdict(summary), indent=2, default=str))
    write_rows(output.folder / PATIENTS, patients, ("patient_id", *_ANSWER, "slide_id", "label", "in_training"), *about)
    # Last, so that whoever waits for it finds the rest.
    write_rows(output.folder / PREDICTIONS, rows, ("slide_id", *_ANSWER, "patient_id", "label", "in_training"), *about)
    return summary


def _score_slides(model: StoredModel, items: Sequence[Item], output: Output, cluster: Cluster) -> dict[str, Row]:
    rows = {}
    with Readers(min(usable_cores(), _MOST_ILLUSTRATORS)) as readers:

        def drawing() -> Iterator[tuple[Slide, Row, Future[SlideError | None] | None]]:
            answers = _answers(model, [[item] for item in items], output, cluster)
            for answer, slide in zip(answers, (item.slide for item in items), strict=True):
                row, name = _row(slide.slide_id, answer), slide.slide_id
                output.begin(slide)
                files = (output.heatmap(name), output.geojson(name), output.pictures(name))
                drawn = (
                    readers.submit(illustrate, slide.path, answer["slides"][0]["heat"], *files) if row.scored else None
                )
                yield slide, row, drawn

        for slide, row, drawn in ahead(drawing(), readers.count):
            error = drawn and drawn.result()
            rows[slide.slide_id] = Row(slide.slide_id, "error", str(error)) if error else row
            output.finish(slide, rows[slide.slide_id])
    return rows


def _answers(
    model: StoredModel, cases: Sequence[Sequence[Item]], output: Output, cluster: Cluster
) -> Iterator[dict[str, Any]]:
    plain = [plain_case([item.slide for item in case], case[0].site) for case in cases]
    if cluster.address:
        yield from tracked("Scoring", cluster.spread(_score_chunk, model.folder, plain), plain)
    else:
        with model.loaded() as scorer:
            yield from scorer.score(plain, output.work / "features")


def _score_chunk(folder: Path, cases: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    with StoredModel(folder, "", {}).loaded() as scorer:
        return list(scorer.score(cases))


def _row(slide_id: str, answer: dict[str, Any]) -> Row:
    own = {key: answer["slides"][0][key] for key in ("digest", "facts")} if "slides" in answer else {}
    return Row(slide_id, **{key: answer[key] for key in _FROM_THE_MODEL if key in answer}, **own)


def _described(row: Row | None, item: Item, model: StoredModel) -> Row:
    row = row or Row(item.slide.slide_id, "error", "it changed while the batch was being scored")
    seen = row.scored and model.trained_on(row.digest, item.patient)
    note = "the model trained on this slide or patient, so it counts in no metric" * seen
    message = "; ".join(filter(None, (row.message, note)))
    return replace(row, message=message, patient_id=item.patient, label=item.label, in_training=seen)


def _patient_rows(
    model: StoredModel, items: Sequence[Item], rows: Sequence[Row], output: Output, cluster: Cluster
) -> list[Row]:
    """A slide whose patient is not known stands for a patient of its own."""
    groups = defaultdict(list)
    for item, row in zip(items, rows, strict=True):
        groups[item.patient, "" if item.patient else row.slide_id].append((item, row))
    patients = {key: _most_severe([row for _, row in group], model.classes) for key, group in groups.items()}
    bags = [key for key, group in groups.items() if len(group) > 1] if model.manifest["by_patient"] else []
    if bags:
        answers = _answers(model, [[item for item, _ in groups[key]] for key in bags], output, cluster)
        for answer, key in zip(answers, bags, strict=True):
            known = {name: getattr(patients[key], name) for name in ("patient_id", "label", "in_training")}
            patients[key] = replace(_row("", answer), **known)
    return [replace(row, patient_id=row.patient_id or row.slide_id) for row in patients.values()]


def _most_severe(rows: Sequence[Row], classes: Sequence[str]) -> Row:
    def severity(name: str) -> int:
        return classes.index(name) if name in classes else -1

    worst = max(rows, key=lambda row: (severity(row.prediction), row.probabilities.get(row.prediction, 0)))
    label = max((row.label for row in rows), key=lambda name: (severity(name), name))
    # A slide that failed or is in doubt could hide something worse.
    open_questions = sum(row.status in ("error", "review") for row in rows if row is not worst)
    if worst.status == "ok" and open_questions and worst.prediction != classes[-1]:
        worst = replace(worst, status="review", message=f"{open_questions} other slide(s) failed or need review")
    return replace(worst, label=label, in_training=any(row.in_training for row in rows))
