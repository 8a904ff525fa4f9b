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
from .worklist import STATUSES, about_target, listing, urgency

_LARGE_PICTURES_BYTES = 20_000_000


def write_report(
    path: Path, records: Sequence[Record], summary: Summary, target: Target, pictures: Callable[[str], Path]
) -> None:
    pages = templates_beside(__file__)
    worklist = sorted(records, key=lambda record: urgency(record, target))
    script = pages.get_template("report.js").render()
    slides = [listing(own, target) | {"file": quote(os.fsencode(file_name(own.slide_id)))} for own in worklist]
    page = pages.get_template("report.html").generate(
        summary=summary,
        scored=sum(record.scored for record in records),
        batch=about_target(target) | {"slides": slides, "statuses": STATUSES, "colours": COLOURS.tolist()},
        pictures=_embedded(worklist, target, pictures),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    with (
        atomic_write(path) as partial,
        partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        file.writelines(page)


def _embedded(
    worklist: Sequence[Record], target: Target, pictures: Callable[[str], Path]
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield one slide's at a time. The most severe calls get their large pictures, for as long as there is room."""
    room = _LARGE_PICTURES_BYTES
    for place, record in sorted(
        enumerate(worklist), key=lambda own: -target.severity(own[1].prediction) if target.ordered else 0
    ):
        if record.scored and pictures(record.slide_id).exists():
            stored = pictures(record.slide_id).read_bytes()
            room -= len(stored)
            yield place, json.loads(stored)["large" if room > 0 else "small"] | {"reduced": room <= 0}
