"""The report and the viewer list slides in the same order, and in the same words."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...models.targets.target import Target
from ...utils.names import patient_key
from ..records import Record

# The most urgent comes first. A finding is a sure call of any class but the mildest.
STATUSES = {"review": "review", "finding": "finding", "error": "error", "ok": "ok", "no_tissue": "no tissue"}


def status_of(record: Record, target: Target) -> str:
    is_finding = record.status == "ok" and target.ordered and record.prediction in target.classes[1:]
    return "finding" if is_finding else record.status


def urgency(record: Record, target: Target) -> tuple[int, float, float]:
    """Order by status, and then put the most severe call first or, where there is no order, the least sure."""
    status = list(STATUSES).index(status_of(record, target))
    if not (target.ordered and record.scored):
        return status, 0, record.confidence
    return status, -target.severity(record.prediction), -record.strength


def listing(record: Record, target: Target) -> dict[str, Any]:
    chances = [round(record.probabilities.get(name, 0), 4) for name in target.classes]
    return {
        "id": record.slide_id,
        "status": status_of(record, target),
        "message": record.message,
        "call": record.prediction,
        "evidence": target.evidence_for(record.prediction),
        "probabilities": chances if record.scored else [],
        "patient": record.patient_id,
        "label": record.label,
        "disagrees": bool(record.scored and record.label and target.contradicts(record.label, record.prediction)),
        "mpp": record.info.get("mpp"),
    }


def about_target(target: Target) -> dict[str, Any]:
    wording = target.wording
    return {"classes": target.classes, "ordered": target.ordered, "call": wording.call, "typing": wording.typing}


def with_doubts_of(patients: Sequence[Record], slides: Sequence[Record]) -> list[Record]:
    """Where a patient needs review, so does each of their slides."""
    doubts = {patient_key(own.patient_id): own.message for own in patients if own.status == "review"}
    return [
        replace(slide, status="review", message=f"its patient needs review: {doubt}")
        if slide.status == "ok" and (doubt := doubts.get(patient_key(slide.patient_id)))
        else slide
        for slide in slides
    ]
