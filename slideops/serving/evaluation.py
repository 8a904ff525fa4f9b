"""A registered model's answers on patients that it never trained on, each through the model's own preprocessing."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from ..cohort.dataset import Entry, cases_of
from ..models.metrics import Outcomes
from ..progress import quiet
from .loading import StoredModel, checked_answer, plain_case
from .seen import TrainingPatients

LabelledCase = Sequence[Entry]


def unseen_cases(
    entries: Iterable[Entry], side: str, trained: Sequence[TrainingPatients], by_patient: bool
) -> list[LabelledCase]:
    """A patient is dropped whole if any model trained on them, or on one of their slides under another id."""
    own = [entry for entry in entries if entry.side == side]
    slides = [(entry.slide.digest, entry.patient) for entry in own]
    seen = {entry.patient for patients in trained for entry in compress(own, patients.among(slides))}
    return list(cases_of((entry for entry in own if entry.patient not in seen), by_patient).values())


def evaluate(model: StoredModel, cases: Sequence[LabelledCase], classes: Sequence[str], features: Path) -> Outcomes:
    with model.loaded() as scorer, quiet():
        plain = [plain_case([entry.slide for entry in case], case[0].site) for case in cases]
        answers = [{k: v for k, v in answer.items() if k != "slides"} for answer in scorer.score(plain, features)]
    answers = list(map(checked_answer, answers))
    return outcomes_from(answers, [c[0].label for c in cases], [c[0].patient for c in cases], classes)


def outcomes_from(
    answers: Sequence[Mapping[str, Any]], labels: Sequence[str], patients: Sequence[str], classes: Sequence[str]
) -> Outcomes:
    """Classes are matched by name. No answer, or a class that is not among these, is simply wrong."""
    index = {name: place for place, name in enumerate(classes)}
    probabilities = [[(answer.get("probabilities") or {}).get(name, 0) for name in classes] for answer in answers]
    return Outcomes(
        classes,
        np.array([index[label] for label in labels], np.int64),
        np.array([index.get(answer.get("prediction", ""), len(classes)) for answer in answers], np.int64),
        np.array(probabilities, float).reshape(len(answers), len(classes)),
        np.array(patients, str),
    )
