"""A batch's folder. Each finished slide leaves a record in it, so that a batch which was killed goes on."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..digests import digest_of
from ..errors import SlideopsError
from ..files import WORK_FOLDER, file_name, held, remove, sweep_partials, write_text
from ..slides.slide import Slide
from .rows import Row

PREDICTIONS, PATIENTS, SUMMARY, REPORT = "predictions.csv", "patients.csv", "summary.json", "report.html"


@dataclass(frozen=True)
class Output:
    folder: Path
    model: str  # its identity

    @property
    def work(self) -> Path:
        return self.folder / WORK_FOLDER

    def heatmap(self, slide_id: str) -> Path:
        return self.folder / "heatmaps" / f"{file_name(slide_id)}.png"

    def geojson(self, slide_id: str) -> Path:
        return self.folder / "qupath" / f"{file_name(slide_id)}.geojson"

    def pictures(self, slide_id: str) -> Path:
        """What the report shows of a slide."""
        return self.work / "pictures" / f"{digest_of(slide_id)}.json"

    def finished(self, slide: Slide) -> Row | None:
        record = self._read(self._record(slide.slide_id))
        if record.get("inputs") != self._inputs(slide) or record["row"]["status"] == "error":
            return None  # the cause of an error may have passed
        row = Row(**record["row"])
        return row if not row.scored or all(file.exists() for file in self._files(slide.slide_id)) else None

    def begin(self, slide: Slide) -> None:
        """Claims the slide's files before they are written, so that another model's batch knows to clear them."""
        self._clear(slide.slide_id)
        write_text(self._record(slide.slide_id), json.dumps({"model": self.model, "slide_id": slide.slide_id}))

    def finish(self, slide: Slide, row: Row) -> None:
        record = {"model": self.model, "slide_id": slide.slide_id, "inputs": self._inputs(slide), "row": asdict(row)}
        write_text(self._record(slide.slide_id), json.dumps(record))

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """From the start, the folder holds nothing that another model wrote."""
        ours = self.work.exists()
        if not ours and (taken := [n for n in (PREDICTIONS, PATIENTS, SUMMARY, REPORT) if (self.folder / n).exists()]):
            raise SlideopsError(f"{self.folder / taken[0]} was not written by slideops. Choose another folder.")
        self.work.mkdir(parents=True, exist_ok=True)
        with held(self.work / "lock", f"Another batch is being written to {self.folder}. Wait, or choose another."):
            sweep_partials(self.folder)
            records = {path: self._read(path) for path in self.work.glob("records/*.json")}
            others = {path: record for path, record in records.items() if record["model"] != self.model}
            for name in (PREDICTIONS, PATIENTS, SUMMARY, REPORT) if others else ():
                remove(self.folder / name)
            for path, record in others.items():
                self._clear(record["slide_id"])
                remove(path)
            yield
            remove(self.work / "features")
            remove(self.work / "downloads")

    def _record(self, slide_id: str) -> Path:
        return self.work / "records" / f"{digest_of(slide_id)}.json"

    def _files(self, slide_id: str) -> list[Path]:
        return [self.heatmap(slide_id), self.geojson(slide_id), self.pictures(slide_id)]

    def _clear(self, slide_id: str) -> None:
        for file in self._files(slide_id):
            remove(file)

    def _inputs(self, slide: Slide) -> str:
        return digest_of(self.model, slide.stamp, *slide.stated)

    @staticmethod
    def _read(path: Path) -> dict[str, Any]:
        return dict(json.loads(path.read_text(encoding="utf-8"))) if path.exists() else {}
