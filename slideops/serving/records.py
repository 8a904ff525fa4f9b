"""A record is the answer for one slide or patient, as this release holds it whichever release's model gave it."""

import csv
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..evaluation.metrics import Predictions
from ..models.targets.target import Target
from ..utils.files import atomic_write
from ..utils.tables import read_text_table
from .runtime.scorer import NOT_A_NUMBER, Answer, PlainHeat

if TYPE_CHECKING:  # scoring a few slides would take a tenth longer for loading it
    import pandas as pd

PREDICTIONS = "predictions.csv"
_FORMULA = r"\s*[=+\-@]|[\t\r]"


@dataclass(frozen=True)
class Record:
    slide_id: str  # in a patient's record, the slide that decided it, if one did
    status: str  # ok, review, no_tissue or error
    message: str = ""
    prediction: str = ""
    probabilities: dict[str, float] = field(default_factory=dict)
    confidence: float = 0  # the support for the call
    strength: float = 0  # the support for what the heat map shows
    unfamiliar: bool = False
    distance: float | None = None  # of its tissue from the training slides; 1 is the limit
    info: dict[str, Any] = field(default_factory=dict)  # the fields of SlideInfo
    digest: str = ""
    heat: PlainHeat | None = None  # only until it is drawn; features with no coordinates have none
    patient_id: str = ""
    label: str = ""  # if it is known
    in_training: bool = False

    @classmethod
    def parse(cls, slide_id: str, answer: Answer) -> Record:
        """A model of format 1 gives neither kind of support, and calls the first class on scores that are NaN."""
        if "slides" not in answer:
            return cls(slide_id, answer["status"], answer["message"])
        probabilities = answer["probabilities"]
        if not all(map(math.isfinite, probabilities.values())):
            return cls(slide_id, "error", NOT_A_NUMBER)
        first = answer["slides"][0]
        return cls(
            slide_id=slide_id,
            status=answer["status"],
            message=answer["message"],
            prediction=answer["prediction"],
            probabilities=probabilities,
            confidence=answer.get("confidence", probabilities.get(answer["prediction"], 0)),
            strength=first["heat"].get("strength", 1 - next(iter(probabilities.values()), 0)),
            unfamiliar=answer["unfamiliar"],
            distance=answer["distance"],
            info=first["facts"],
            digest=first["digest"],
            heat=first["heat"] if first["heat"]["side"] else None,
        )

    @property
    def scored(self) -> bool:
        return bool(self.prediction)


def predictions_in(records: Sequence[Record], target: Target, patients: Sequence[str]) -> Predictions:
    labels = [record.label for record in records]
    calls = [record.prediction for record in records]
    return target.predictions(labels, calls, [record.probabilities for record in records], patients)


def write_records(
    path: Path, records: Iterable[Record], columns: Sequence[str], classes: Sequence[str], version: str
) -> None:
    """`columns` are fields of Record, among which `probabilities` stands for one column a class."""
    header = [h for c in columns for h in ([f"p_{name}" for name in classes] if c == "probabilities" else [c])]
    with atomic_write(path) as part, part.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(header)
        for record in records:
            values = vars(record) | {f"p_{name}": record.probabilities.get(name) for name in classes}
            values["model_version"] = version
            writer.writerow(as_cell(values[column]) for column in header)


def read_cells(path: Path) -> pd.DataFrame:
    """Undo `as_cell`."""
    return read_text_table(path).replace(rf"^'(?={_FORMULA})", "", regex=True)


def read_records(path: Path) -> pd.DataFrame:
    import pandas as pd

    table = read_cells(path)
    numbers = {name: pd.to_numeric(table[name]) for name in table if name.startswith("p_")}
    return table.assign(**numbers, in_training=table.in_training == "true")


def as_cell(value: object) -> object:
    """Text that a spreadsheet would run as a formula gets the apostrophe that makes it text."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str) and re.match(_FORMULA, value) and not re.fullmatch(r"[+-][\d.]*", value):
        return f"'{value}"
    return value
