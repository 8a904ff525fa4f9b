"""Numbers and survival are quantities: a model gives one number for each case, and there are no classes."""

import math
import re
import unicodedata
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import ndtr

from ...errors import SlideopsError
from ...evaluation.metrics import Floats, Labels, Predictions, Scores, Verdict
from ...utils.names import counted, says_nothing
from .target import Shown, Target, TargetSettings

FEWEST_TELLING = 10  # cases, or events: with fewer, some folds would have nothing to learn or to measure
AMBIGUOUS = " (decimals or thousands?)"
_RIDGE = 1.0


class Quantity(Target):
    # The calibration: a call is `usual + slope * (score - centre)`.
    usual: float = 0
    slope: float = 1
    centre: float = 0
    spread: float = 1  # of the out-of-fold calls
    decimals: int = 4  # of a call; it is rounded at once, so that every table gives the same metrics

    call_type: ClassVar[type] = float

    @classmethod
    def read_column(cls, cells: Sequence[str], classes: Sequence[str]) -> dict[str, str]:
        return numbers_of(cells)

    @classmethod
    def of(cls, labels: Sequence[str], stated: TargetSettings) -> Self:
        return cls.model_validate({})

    def doubts(self, labels: Sequence[str], stated: TargetSettings) -> tuple[list[str], list[str]]:
        unusable = [name for name in ("classes", "positive_class", "target_sensitivity") if getattr(stated, name)]
        return [f"`{name}` in study.yaml is for classes, and this study has none. Remove it" for name in unusable], []

    def typed_label(self, text: str) -> str:
        label = numbers_of([text.strip()])[text.strip()]
        if fault := self.fault_in(label):
            raise SlideopsError(f"{fault}.")
        return label

    def encode(self, label: str) -> float:
        return float(label) if is_plain(label) else math.nan

    def decode(self, value: float) -> str:
        return plainly(value)

    def decode_call(self, value: float) -> str:
        return plainly(value)

    @property
    def outputs(self) -> int:
        return 1

    @abstractmethod
    def residuals(self, labels: Labels) -> Floats:
        """Return how far each case lies above what is usual among these, on a scale of about 1."""

    def linear_fit(self, features: Floats, labels: Labels, classifier: Any) -> tuple[Floats, Floats]:
        from sklearn.linear_model import Ridge

        fitted = Ridge(_RIDGE).fit(features, self.residuals(labels))
        return fitted.coef_[None], np.atleast_1d(fitted.intercept_)

    def predict(self, scores: Scores) -> tuple[Labels, Floats]:
        return (self.usual + self.slope * (scores[:, 0] - self.centre)).round(self.decimals), scores[:, :0]

    def caveat(self, predictions: Predictions) -> str:
        unanswered = int(np.isnan(predictions.calls).sum())
        return f"{counted(unanswered, 'case')} got no answer, which counts as the usual one." if unanswered else ""

    def beats_chance(self, predictions: Predictions, source: str) -> Verdict:
        from ...evaluation.significance import rises_with

        name = self.signal[0]
        figure = (name, float(self.measure(predictions)[name]))
        return rises_with(predictions, self.residuals(predictions.labels), figure, source)

    @abstractmethod
    def _note(self, call: float) -> str: ...

    def shown(self, scores: Scores) -> Shown:
        """The heat map is as strong as the call is high among the training cases'."""
        [call], _ = self.predict(scores[None])
        strength = float(ndtr((call - self.usual) / self.spread)) if self.spread else 0.5
        return Shown(self.decode_call(call), {}, note=self._note(call), heat_strength=strength)

    def severity(self, label: str) -> float:
        return self.encode(label) if label else -math.inf


def is_plain(text: str) -> bool:
    return re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", text) is not None


def plainly(value: float) -> str:
    return np.format_float_positional(value + 0.0, trim="-") if math.isfinite(value) else ""


def why_no_number(text: str) -> str:
    if text.endswith(AMBIGUOUS):
        cell = text.removesuffix(AMBIGUOUS)
        return (
            f"{cell!r} could have decimals or thousands. Write the column with no separator of thousands, and a point"
        )
    return (
        "" if is_plain(text) else f"{text!r} is not a number. Write one with no unit, range or bound, or leave it blank"
    )


def numbers_of(cells: Sequence[str]) -> dict[str, str]:
    """Write each cell's number plainly. The whole column says whether its commas mark decimals or thousands."""
    texts = {cell: unicodedata.normalize("NFKC", cell).replace("−", "-") for cell in cells if not says_nothing(cell)}
    units = {found[1].strip() for text in texts.values() if (found := re.search(r"\d(\D*)$", text))}
    unit = units.pop() if len(units) == 1 else ""  # such as %, where every number has it
    readings = {
        cell: [_number(text.removesuffix(unit).strip(), *marks) for marks in (".,", ",.")]
        for cell, text in texts.items()
    }
    has_points = any(point and not comma for point, comma in readings.values())
    has_commas = any(comma and not point for point, comma in readings.values())

    def number(cell: str) -> str:
        point, comma = readings[cell]
        if not (point and comma) or point == comma:
            return point or comma or cell
        if has_points != has_commas:
            return point if has_points else comma
        return cell + AMBIGUOUS if has_commas or "," in cell else point

    return {cell: number(cell) if cell in texts else "" for cell in cells}


def _number(text: str, decimal: str, thousands: str) -> str:
    whole = rf"[0-9]*|[1-9][0-9]{{0,2}}(?:[{thousands} '][0-9]{{3}})+"
    if not re.fullmatch(rf"[+-]?(?=[{decimal}]?[0-9])(?:{whole})(?:[{decimal}][0-9]*)?(?:[eE][+-]?[0-9]+)?", text):
        return ""
    return plainly(float(re.sub(f"[{thousands} ']", "", text).replace(decimal, ".")))
