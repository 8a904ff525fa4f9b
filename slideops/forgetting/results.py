"""A patient's rows and pictures are taken out of the batches that a study has scored."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..cohort.study import Study
from ..cohort.tables.matching import bare_id
from ..cohort.versioning.rewriting import Traces
from ..serving.records import PREDICTIONS, read_cells, read_records
from ..serving.scoring.output import PATIENTS, REPORT, SUMMARY, Output, batches_of
from ..utils.files import write_text
from ..utils.names import patient_key
from ..utils.tables import csv_text, read_text_table


@dataclass(frozen=True)
class Results:
    folder: Path
    slides: set[str]  # theirs, by this batch's ids
    keys: set[str]

    @classmethod
    def holding(cls, study: Study, traces: Traces) -> Iterator[Results]:
        """A slide is theirs by its patient or its content or, if the batch names no patient, by its name."""
        names = set(map(bare_id, traces.slides))
        for folder in batches_of(study):
            records = [vars(record) for record, *_ in Output(folder, "").records()]
            patients = _patients_in(folder)
            theirs = {slide for slide, patient in patients.items() if patient and patient_key(patient) in traces.keys}
            traces.patients |= {patients[slide] for slide in theirs}
            for row in records:
                if row["digest"] in traces.digests or (
                    bare_id(row["slide_id"]) in names and not patients.get(row["slide_id"])
                ):
                    theirs.add(row["slide_id"])
            if theirs:
                traces.slides |= theirs
                yield cls(folder, theirs, traces.keys)

    @property
    def changed(self) -> list[Path]:
        """These files have become the user's, and are left."""
        output = Output(self.folder, "")
        return sorted({own for own in (*output.tables, *self._pictures(output)) if own.exists()} - output.own.listed())

    def erase(self) -> None:
        output = Output(self.folder, "")
        with output.claimed():
            kept = output.own.listed() - {self.folder / REPORT, *self._pictures(output)}
            output.own.keep_only(kept)
            if self.folder / SUMMARY in kept:
                summary = json.loads((self.folder / SUMMARY).read_bytes())
                failures = {slide: why for slide, why in summary["failures"].items() if slide not in self.slides}
                with output.writing(SUMMARY) as path:
                    write_text(path, json.dumps(summary | {"failures": failures}, indent=2))
            for name in (name for name in (PATIENTS, PREDICTIONS) if self.folder / name in kept):
                self._drop_rows(output, name)
            for slide in self.slides:
                output.forget(slide)

    def _drop_rows(self, output: Output, name: str) -> None:
        table = read_cells(self.folder / name)
        theirs = (
            table.slide_id.isin(self.slides)
            | table.patient_id.isin(self.slides)
            | table.patient_id.map(patient_key).isin(self.keys)
        )
        with output.writing(name) as path:
            write_text(path, csv_text(read_text_table(self.folder / name)[~theirs]))

    def _pictures(self, output: Output) -> list[Path]:
        return [file for slide in self.slides for file in output.shown(slide)]


def _patients_in(folder: Path) -> dict[str, str]:
    """A table that someone has saved in another form says nothing."""
    try:
        table = read_records(folder / PREDICTIONS)
        return dict(zip(table.slide_id, table.patient_id, strict=True))
    except OSError, ValueError, AttributeError:
        return {}
