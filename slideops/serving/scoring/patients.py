"""A batch's answer for each patient."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from ...utils.names import patient_key
from ..records import Item, Row
from ..registered_model import StoredModel


def patient_rows(
    model: StoredModel, items: Sequence[Item], rows: Sequence[Row], score: Callable[[list[list[Item]]], Iterable[Row]]
) -> list[Row]:
    """A slide whose patient is not known stands for a patient of its own."""
    groups = defaultdict(list)
    for item, row in zip(items, rows, strict=True):
        groups[patient_key(item.patient), "" if item.patient else row.slide_id].append((item, row))
    join = partial(_most_severe, classes=model.classes) if model.ordered else _agreed
    patients = {key: join([row for _, row in group]) for key, group in groups.items()}
    bags = [key for key, group in groups.items() if len(group) > 1] if model.manifest["by_patient"] else []
    if bags:
        answers = score([[item for item, _ in groups[key]] for key in bags])
        for answer, key in zip(answers, bags, strict=True):
            known = {name: getattr(patients[key], name) for name in ("patient_id", "label", "in_training")}
            patients[key] = replace(answer, **known)
    return [replace(row, patient_id=row.patient_id or row.slide_id) for row in patients.values()]


def _agreed(rows: Sequence[Row]) -> Row:
    """No class outranks another, so a patient's slides must agree."""
    surest = max(rows, key=lambda row: row.support_for(row.prediction))
    calls = sorted({row.prediction for row in rows if row.scored})
    labels = {row.label for row in rows} - {""}
    if len(calls) > 1:
        surest = replace(surest, status="review", message=f"its slides disagree: {', '.join(calls)}")
    return _for_the_patient(surest, rows, labels.pop() if len(labels) == 1 else "", could_change=True)


def _most_severe(rows: Sequence[Row], classes: Sequence[str]) -> Row:
    def severity(name: str) -> int:
        return classes.index(name) if name in classes else -1

    worst = max(rows, key=lambda row: (severity(row.prediction), row.support_for(row.prediction)))
    label = max((row.label for row in rows), key=lambda name: (severity(name), name))
    return _for_the_patient(worst, rows, label, could_change=worst.prediction != classes[-1])


def _for_the_patient(deciding: Row, rows: Sequence[Row], label: str, could_change: bool) -> Row:
    """A slide that failed or is in doubt could hide another answer."""
    others = [row.status for row in rows if row.slide_id != deciding.slide_id]
    open_questions = others.count("error") + others.count("review")
    if deciding.status == "ok" and open_questions and could_change:
        deciding = replace(deciding, status="review", message=f"{open_questions} other slide(s) failed or need review")
    elif deciding.status == "no_tissue" and "error" in others:
        deciding = next(row for row in rows if row.status == "error")
    return replace(deciding, label=label, in_training=any(row.in_training for row in rows))
