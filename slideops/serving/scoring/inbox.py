"""The study records which of an inbox's slides have been scored. The inbox itself is only ever read."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

from ...cohort.file_index import FileIndex
from ...cohort.study import Study
from ...errors import SlideopsError
from ...slides.discovery import find_slides, with_folders
from ...slides.slide import Slide
from ...utils.files import write_text
from ...utils.hashing import digest_of
from ...utils.logging import log
from ...utils.names import readable

_ATTEMPTS = 3  # the cause of an error may pass


@dataclass(frozen=True)
class Arrivals:
    folder: Path
    version: str  # a batch that is resumed keeps its model
    slides: dict[str, Slide]  # by key


class Inbox:
    def __init__(self, study: Study) -> None:
        self._schedule = study.settings.schedule
        self._features = study.settings.imported_features
        self._records = study.work / "inbox"
        if self._schedule.inbox is None:
            raise SlideopsError("There is no folder to score. Set schedule.inbox in study.yaml.")
        self.folder = study.locate(self._schedule.inbox)
        self.results = study.locate(self._schedule.results)
        if not self.folder.is_dir():
            raise SlideopsError(f"The inbox {self.folder} is not a folder. Check schedule.inbox in study.yaml.")
        if self.results.resolve().is_relative_to(self.folder.resolve()):
            raise SlideopsError("Results must not be written into the inbox. Change schedule.results in study.yaml.")

    def batches(self, champion: str) -> Iterator[Arrivals]:
        """Yield the batch that a killed run left, then one of the new slides. The caller closes each."""
        present = self._settled()
        for path in sorted(self._records.glob("*.begun")):
            if not path.with_suffix(".done").exists():
                begun = json.loads(path.read_bytes())
                slides = {key: present[key] for key in begun["slides"] if key in present}
                yield Arrivals(self.results / path.stem, begun["version"], slides)
        done = [json.loads(path.read_bytes()) for path in self._records.glob("*.done")]
        scored = {key for record in done for key in record["scored"]}
        failures = Counter(key for record in done if record["mpp"] == self._schedule.mpp for key in record["failed"])
        if new := {key: slide for key, slide in present.items() if key not in scored and failures[key] < _ATTEMPTS}:
            name = f"{datetime.now(ZoneInfo(self._schedule.timezone)):%Y-%m-%d_%H%M%S}_{len(done) + 1}"
            write_text(self._records / f"{name}.begun", json.dumps({"version": champion, "slides": list(new)}))
            yield Arrivals(self.results / name, champion, new)

    def close(self, batch: Arrivals, failed: list[str]) -> None:
        record = {"scored": sorted(batch.slides.keys() - failed), "failed": failed, "mpp": self._schedule.mpp}
        write_text(self._records / f"{batch.folder.name}.done", json.dumps(record))

    def _settled(self) -> dict[str, Slide]:
        """Key them by name and content, so that a slide which is copied in again, or moved, is not new."""
        file_index = FileIndex(self._records)
        settled = {}
        slides = find_slides([self.folder], self._features).slides
        for slide, name in zip(slides, _distinct_ids(slides), strict=True):
            if slide.changed_within(self._schedule.settle_seconds):
                log.info(f"{slide.slide_id} is still being copied, and waits for the next run.")
                continue
            try:
                content = file_index.digested(slide).digest
            except OSError:  # scoring reports it
                content = slide.stamp
            settled[digest_of(slide.slide_id, content)] = replace(slide, slide_id=name, default_mpp=self._schedule.mpp)
        file_index.save()
        return settled


def _distinct_ids(slides: Sequence[Slide]) -> list[str]:
    """Slides that share an id are told apart by their folders and, failing that, by their files' whole names."""
    slides = with_folders(slides)
    counts = Counter(slide.slide_id for slide in slides)
    return [
        "/".join([*slide.folders, readable(slide.path.name)]) if counts[slide.slide_id] > 1 else slide.slide_id
        for slide in slides
    ]
