"""This target is the time to an event. A model gives a risk: the logarithm of a hazard ratio, so higher is worse.

A label is the time, with `+` after it if the patient was still free of the event. Encoded, such a time is negative.
"""

import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from ...errors import SlideopsError
from ...evaluation import survival
from ...evaluation.calibration import SHARPNESS
from ...evaluation.metrics import Floats, Labels, Predictions, Scores, Verdict
from ...utils.names import label_key, says_nothing
from .quantity import FEWEST_TELLING, Quantity, plainly, why_no_number
from .target import Cells, TargetSettings, Wording

if TYPE_CHECKING:
    from torch import Tensor

    from ...evaluation.plots import Plot
    from ...evaluation.significance import Paired

_CENSORED = "+"
_UNREAD = " with the event "
_MARKS = {
    "": "1|yes|y|true|t|event|dead|died|death|deceased|recurred|relapsed|progressed|1: ?[a-z/]+",
    _CENSORED: "0|no|n|false|f|censored|alive|living|no event|0: ?[a-z/]+",
}
_MAY_BE_REVERSED = re.compile("censor|cnsr|alive|living|survived", re.IGNORECASE)
_YES_OR_NO = re.compile("[01yntf]|yes|no|true|false")
_STEEPEST = 10  # of a risk in training, beyond which its exponential would overflow the gradient
_WEIGHT = 0.25  # of the loss against a recipe's penalties; events are few, and so need more of them than classes do


class Survival(Quantity):
    kind: str = "survival"

    headline = ranked_by = ("c_index",)
    signal = ("c_index", 0.5)
    usual_columns = ("time", "event")
    is_of_patients = True

    @classmethod
    def read_labels(cls, columns: Sequence[str], rows: Sequence[Cells], classes: Sequence[str]) -> dict[Cells, str]:
        if len(columns) != 2:
            raise SlideopsError(
                "Survival needs a column of times and a column of events. Name them with --time-column and "
                "--event-column, which are labels.label_column and labels.event_column in study.yaml."
            )
        if _MAY_BE_REVERSED.search(columns[1]) and any(_YES_OR_NO.fullmatch(label_key(event)) for _, event in rows):
            raise SlideopsError(
                f"In a column named {columns[1]!r}, yes or 1 may mean that the event did not happen. Give a column in "
                "which it means that the event did, under a name such as `died` or `event`."
            )
        times = cls.read_column([time for time, _ in rows], classes)
        return {(time, event): _label(times[time], event) for time, event in rows}

    @classmethod
    def assumption(cls, columns: Sequence[str], classes: Sequence[str]) -> str:
        return f"survival: the event happened at the time in {columns[0]!r} where {columns[1]!r} says yes, 1 or dead"

    def doubts(self, labels: Sequence[str], stated: TargetSettings) -> tuple[list[str], list[str]]:
        problems, notes = super().doubts(labels, stated)
        if (events := sum(not label.endswith(_CENSORED) for label in labels)) < FEWEST_TELLING:
            problems.append(f"survival needs {FEWEST_TELLING} events or more to be learnt from, and has {events}")
        return problems, notes

    def fault_in(self, label: str) -> str:
        time, _, event = label.partition(_UNREAD)
        if event:
            return f"the event {event!r} is neither yes nor no. Write 1 if it happened, and 0 if it had not by then"
        time = time.removesuffix(_CENSORED)
        return why_no_number(time) or (f"the time {time} is negative. Correct it" if time.startswith("-") else "")

    def typed_label(self, text: str) -> str:
        mark = _CENSORED if text.rstrip().endswith(_CENSORED) else ""
        return super().typed_label(text.rstrip().removesuffix(_CENSORED)) + mark

    def cells_of(self, label: str) -> Cells:
        return label.removesuffix(_CENSORED), label and str(int(not label.endswith(_CENSORED)))

    def encode(self, label: str) -> float:
        value = super().encode(label.removesuffix(_CENSORED))
        return -value if label.endswith(_CENSORED) else value

    def decode(self, value: float) -> str:
        return plainly(abs(value)) + (_CENSORED if np.signbit(value) else "")

    def strata(self, labels: Labels) -> list[str]:
        return ["with the event" if own else "censored" for own in survival.events_of(labels)]

    def counts(self, labels: Labels) -> dict[str, int]:
        return {name: self.strata(labels).count(name) for name in ("with the event", "censored")}

    def still_holds(self, earlier: str, present: str) -> bool:
        """Longer follow-up adds to what was known, and overrules none of it."""
        followed_on = earlier.endswith(_CENSORED) and abs(self.encode(present)) >= abs(self.encode(earlier))
        return earlier == present or followed_on

    def taught(self, labels: Labels, trains: NDArray[np.bool_]) -> Labels:
        return np.copysign(survival.cumulative_hazard(labels[trains], np.abs(labels)), labels)

    def residuals(self, labels: Labels) -> Floats:
        return np.asarray(survival.events_of(labels) - survival.cumulative_hazard(labels, np.abs(labels)))

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """This is the likelihood of proportional hazards. Unlike Cox's partial one, it needs no other case at hand."""
        risks = outputs[..., 0].clamp(max=_STEEPEST)
        return _WEIGHT * (risks.exp() * labels.abs() - risks * ~labels.signbit())

    def scale_and_loss(self, scores: Scores, labels: Labels) -> tuple[float, float]:
        """The loss is Cox's partial one for each event, shifted to be 1 for knowing nothing."""
        from scipy.optimize import minimize_scalar

        events = survival.events_of(labels)
        if not events.any():
            return SHARPNESS[0], 1
        times = np.abs(labels)
        latest_first = np.argsort(-times)
        at_risk = np.searchsorted(-times[latest_first], -times[events], "right")

        def loss(log_factor: float) -> float:
            risks = math.exp(log_factor) * scores[:, 0]
            totals = np.logaddexp.accumulate(risks[latest_first])[at_risk - 1]
            return float(1 + np.mean(totals - np.log(at_risk) - risks[events]))

        best = minimize_scalar(loss, bounds=np.log(SHARPNESS), options={"xatol": 1e-3})
        return math.exp(best.x), float(best.fun)

    def calibrated(self, scores: Scores, labels: Labels) -> Self:
        slope = self.scale_and_loss(scores, labels)[0]
        fitted = {"slope": slope, "centre": float(scores.mean()), "spread": slope * float(scores.std())}
        return self.model_copy(update=fitted)

    def measure(self, predictions: Predictions, weights: Floats | None = None) -> dict[str, Floats]:
        return {"c_index": survival.concordance(predictions, weights)}

    def details(self, predictions: Predictions) -> dict[str, Any]:
        return {"log_rank_p": survival.log_rank_p(predictions)}

    def wrongness(self, predictions: Predictions) -> Floats:
        """It is how far a patient is out of order with most of those whom they can be compared with."""
        wrong, pairs = survival.pairs_of_each(predictions)
        return np.asarray(2 * wrong - pairs)

    def plots(self) -> dict[str, Plot]:
        from ...evaluation import plots

        return {"kaplan_meier": plots.kaplan_meier}

    def beats_champion(self, paired: Paired, margin: float) -> Verdict:
        from ...evaluation.significance import beats_champion

        return beats_champion(paired, survival.discordances, "1 − c-index")

    def telling_patients(self, predictions: Predictions) -> int:
        return len(set(predictions.patients[survival.events_of(predictions.labels)])) // 2

    @property
    def wording(self) -> Wording:
        return Wording(
            call="Risk",
            gives="a risk, which is the logarithm of its hazard over that of a typical training patient",
            training="The loss was the likelihood of a model of proportional hazards {cox}, with the Nelson–Aalen "
            "estimate from the training folds as its baseline. A Cox model of the out-of-fold scores made the risks "
            "log hazard ratios, centred on the training patients.",
            metrics="We report Harrell's c-index {harrell}. Kaplan–Meier curves {kaplan} and the log-rank test compare "
            "the patients with a risk above 0 with the rest.",
            typing="A time, such as 14.5; add + if free of the event then",
        )

    def label_parts(self, labels: Labels) -> dict[str, Any]:
        return {"time": np.abs(labels), "event": survival.events_of(labels).astype(int)}

    def evidence_for(self, prediction: str) -> str:
        return "a higher risk"

    def _note(self, call: float) -> str:
        return f"its hazard is {np.exp(call):.2f} times that of a typical training patient"


def _label(time: str, event: str) -> str:
    if not time or says_nothing(event):
        return ""
    mark = next((mark for mark, words in _MARKS.items() if re.fullmatch(words, label_key(event))), _UNREAD + event)
    # A time that is no number may end as a censored one does.
    return time + mark if not time.endswith(_CENSORED) else f"{time!r}{mark}"
