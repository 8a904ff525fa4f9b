"""The report and the viewer list slides in the same order, and in the same words."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...utils.names import patient_key
from ..records import Record

# The most urgent comes first. A finding is a sure call of any class but the mildest.
STATUSES = {"review": "review", "finding": "finding", "error": "error", "ok": "ok", "no_tissue": "no tissue"}


def status_of(record: Record, classes: Sequence[str], ordered: bool) -> str:
    return "finding" if record.status == "ok" and ordered and record.prediction in classes[1:] else record.status


def urgency(record: Record, classes: Sequence[str], ordered: bool) -> tuple[int, float, float]:
    """Order by status, and then put the most severe call first or, where there is no order, the least sure."""
    status = list(STATUSES).index(status_of(record, classes, ordered))
    if not (ordered and record.prediction in classes):
        return status, 0, record.confidence
    return status, -classes.index(record.prediction), -record.strength


def listing(record: Record, classes: Sequence[str], ordered: bool) -> dict[str, Any]:
    return {
        "id": record.slide_id,
        "status": status_of(record, classes, ordered),
        "message": record.message,
        "call": record.prediction,
        "probabilities": [round(record.probabilities.get(name, 0), 4) for name in classes] if record.scored else [],
        "patient": record.patient_id,
        "label": record.label,
        "mpp": record.info.get("mpp"),
    }


def with_doubts_of(patients: Sequence[Record], slides: Sequence[Record]) -> list[Record]:
    """Where a patient needs review, so does each of their slides."""
    doubts = {patient_key(own.patient_id): own.message for own in patients if own.status == "review"}
    return [
        replace(slide, status="review", message=f"its patient needs review: {doubt}")
        if slide.status == "ok" and (doubt := doubts.get(patient_key(slide.patient_id)))
        else slide
        for slide in slides
    ]
