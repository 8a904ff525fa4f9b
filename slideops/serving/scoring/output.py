"""Each finished slide leaves a record in the batch's folder, so that a batch which was killed goes on."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from ...cohort.study import Study
from ...slides.slide import Slide
from ...utils.files import WORK_FOLDER, atomic_write, file_name, remove, sweep_partials, try_lock, write_text
from ...utils.hashing import digest_of
from ...utils.ownership import OwnFiles
from ...version import VERSION
from ..records import PREDICTIONS, Record
from ..runtime.scorer import PlainHeat

PATIENTS, SUMMARY, REPORT = "patients.csv", "summary.json", "report.html"
SCORED_INTO = "scored-into"  # a study must know where its results are, to be able to forget a patient


@dataclass(frozen=True)
class Output:
    folder: Path
    model: str  # its identity

    @property
    def scratch(self) -> Path:
        """Only an unfinished batch needs it. The folder may also be a study, whose own files lie beside this."""
        return self._work / "batch"

    @property
    def own(self) -> OwnFiles:
        return OwnFiles(self.folder)

    @property
    def tables(self) -> list[Path]:
        return [self.folder / name for name in (PREDICTIONS, PATIENTS, SUMMARY, REPORT)]

    def shown(self, slide_id: str) -> list[Path]:
        """These are a slide's heat map and its QuPath file."""
        name = file_name(slide_id)
        return [self.folder / "heatmaps" / f"{name}.png", self.folder / "qupath" / f"{name}.geojson"]

    def pictures(self, slide_id: str) -> Path:
        """This file holds what the report shows of a slide."""
        return self._work / "pictures" / f"{digest_of(slide_id)}.json"

    def heat(self, slide_id: str) -> Path:
        """This file holds every cell's values, for the viewer."""
        return self.pictures(slide_id).with_suffix(".npz")

    def keep_heat(self, slide_id: str, heat: PlainHeat) -> None:
        arrays: dict[str, Any] = {name: own for name, own in heat.items() if own is not None}
        with atomic_write(self.heat(slide_id)) as partial, partial.open("wb") as file:
            np.savez(file, **arrays)

    def records(self) -> Iterator[tuple[Record, list[Path], str]]:
        """Yield each slide's answer with its files and their stamp, of which a batch of release 0.1.0 does not know."""
        for record in map(_read, sorted(self._work.glob("records/*.json"))):
            yield Record(**record["row"]), list(map(Path, record.get("files", ()))), record.get("stamp", "")

    def drafts(self, slide_id: str) -> list[Path]:
        """A slide's heat map, QuPath file and pictures are drawn here. `finish` moves them into place."""
        return [*map(self.own.draft, self.shown(slide_id)), self.pictures(slide_id)]

    def finished(self, slide: Slide) -> Record | None:
        record = _read(self._record(slide.slide_id))
        if record.get("inputs") != self._inputs(slide) or record["row"]["status"] == "error":
            return None  # the cause of an error may have passed
        files = [*self.shown(slide.slide_id), self.pictures(slide.slide_id)]
        row = Record(**record["row"])
        drawn = compress(files, record.get("drawn", [row.scored] * len(files)))
        return row if all(file.exists() for file in drawn) else None

    def begin(self, slides: Sequence[Slide]) -> None:
        """From here on the folder holds nothing of another batch or model. A file in the way stops it before that."""
        self.own.refuse_others([*self.tables, *(file for slide in slides for file in self.shown(slide.slide_id))])
        done = [slide.slide_id for slide in slides if self.finished(slide)]
        self.own.keep_only({file for slide_id in done for file in self.shown(slide_id)})
        kept = {*map(self._record, done), *map(self.pictures, done), *map(self.heat, done)}
        for file in {*self._work.glob("records/*"), *self._work.glob("pictures/*")} - kept:
            remove(file)

    def finish(self, slide: Slide, row: Record) -> None:
        drawn = [row.scored and draft.exists() for draft in self.drafts(slide.slide_id)]
        for file in compress(self.shown(slide.slide_id), drawn):
            self.own.publish(self.own.draft(file), file)
        record = {"slide_id": slide.slide_id, "inputs": self._inputs(slide), "row": asdict(row), "drawn": drawn}
        write_text(
            self._record(slide.slide_id),
            json.dumps(record | {"files": list(map(str, slide.files)), "stamp": slide.stamp}),
        )

    def forget(self, slide_id: str) -> None:
        remove(self._record(slide_id))
        remove(self.pictures(slide_id))
        remove(self.heat(slide_id))

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Yield where to write one of the batch's tables, or its report."""
        draft = self.own.draft(self.folder / name)
        yield draft
        self.own.publish(draft, self.folder / name)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        self._work.mkdir(parents=True, exist_ok=True)
        with try_lock(
            self._work / "lock", f"Another batch is being written to {self.folder}. Wait, or choose another."
        ):
            for folder in (self.scratch, self._work / "receipts"):
                sweep_partials(folder)
            yield
            remove(self.scratch)
            remove(self.own.draft(self.folder))

    @property
    def _work(self) -> Path:
        return self.folder / WORK_FOLDER

    def _record(self, slide_id: str) -> Path:
        return self._work / "records" / f"{digest_of(slide_id)}.json"

    def _inputs(self, slide: Slide) -> str:
        return digest_of(self.model, VERSION, slide.stamp, *slide.stated)


def batches_of(study: Study) -> list[Path]:
    """Return each folder of results that the study knows of."""
    usual = (study.root / "results", study.locate(study.settings.schedule.results))
    return sorted({batch for folder in (*study.noted_folders(SCORED_INTO), *usual) for batch in batches_in(folder)})


def batches_in(folder: Path) -> list[Path]:
    return [own for own in (folder, *folder.glob("*/")) if (own / WORK_FOLDER / "records").is_dir()]


def _read(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if path.exists() else {}
