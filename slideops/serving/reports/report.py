"""A batch's report is one page: a worklist, and where the model looked on each slide."""

import base64
import hashlib
import json
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ...models.targets.target import Target
from ...utils.files import atomic_write, file_name
from ...utils.pages import templates_beside
from ..records import Record
from ..summary import Summary
from .heat import COLOURS

_STATUSES = {"review": "review", "error": "error", "no_tissue": "no tissue", "ok": "ok"}  # most urgent first
_LARGE_PICTURES_BYTES = 20_000_000


def write_report(
    path: Path, records: Sequence[Record], summary: Summary, target: Target, pictures: Callable[[str], Path]
) -> None:
    pages = templates_beside(__file__)
    worklist = sorted(records, key=lambda record: _urgency(record, target))
    script = pages.get_template("report.js").render()
    slides = [_entry(record, summary.classes) for record in worklist]
    page = pages.get_template("report.html").generate(
        summary=summary,
        statuses=_STATUSES,
        batch={
            "slides": slides,
            "classes": summary.classes,
            "ordered": summary.ordered,
            "statuses": _STATUSES,
            "colours": COLOURS.tolist(),
        },
        pictures=_embedded(worklist, pictures),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    with (
        atomic_write(path) as partial,
        partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        file.writelines(page)


def _urgency(record: Record, target: Target) -> tuple[int, float, float]:
    """Order by status, and then put the most severe call first or, where there is no order, the least sure."""
    status = list(_STATUSES).index(record.status)
    if not (target.ordered and record.scored):
        return status, 0, record.confidence
    return status, -target.severity(record.prediction), -record.strength


def _entry(record: Record, classes: Sequence[str]) -> dict[str, Any]:
    return {
        "id": record.slide_id,
        "file": quote(os.fsencode(file_name(record.slide_id))),
        "status": record.status,
        "message": record.message,
        "call": record.prediction,
        "probabilities": [round(record.probabilities[name], 4) for name in classes] if record.scored else [],
        "patient": record.patient_id,
        "label": record.label,
        "mpp": record.info.get("mpp"),
    }


def _embedded(worklist: Sequence[Record], pictures: Callable[[str], Path]) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield one slide's at a time. The most urgent get their large pictures, for as long as there is room."""
    room = _LARGE_PICTURES_BYTES
    for place, record in enumerate(worklist):
        if record.scored and pictures(record.slide_id).exists():
            stored = pictures(record.slide_id).read_bytes()
            room -= len(stored)
            yield place, json.loads(stored)["large" if room > 0 else "small"] | {"reduced": room <= 0}
