"""A batch's answer for each patient."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from ...utils.names import patient_key
from ..records import BatchSlide, Record
from ..registered_model import RegisteredModel


def patient_records(
    model: RegisteredModel,
    items: Sequence[BatchSlide],
    records: Sequence[Record],
    score: Callable[[list[list[BatchSlide]]], Iterable[Record]],
) -> list[Record]:
    """A slide whose patient is not known stands for a patient of its own."""
    groups = defaultdict(list)
    for item, record in zip(items, records, strict=True):
        groups[patient_key(item.patient), "" if item.patient else record.slide_id].append((item, record))
    join = partial(_most_severe, classes=model.classes) if model.ordered else _agreed
    patients = {key: join([record for _, record in group]) for key, group in groups.items()}
    bags = [key for key, group in groups.items() if len(group) > 1] if model.manifest["by_patient"] else []
    if bags:
        answers = score([[item for item, _ in groups[key]] for key in bags])
        for answer, key in zip(answers, bags, strict=True):
            known = {name: getattr(patients[key], name) for name in ("patient_id", "label", "in_training")}
            patients[key] = replace(answer, **known)
    return [replace(record, patient_id=record.patient_id or record.slide_id) for record in patients.values()]


def _agreed(records: Sequence[Record]) -> Record:
    """No class outranks another, so a patient's slides must agree."""
    surest = max(records, key=lambda record: record.support_for(record.prediction))
    calls = sorted({record.prediction for record in records if record.scored})
    labels = {record.label for record in records} - {""}
    if len(calls) > 1:
        surest = replace(surest, status="review", message=f"its slides disagree: {', '.join(calls)}")
    return _for_the_patient(surest, records, labels.pop() if len(labels) == 1 else "", could_change=True)


def _most_severe(records: Sequence[Record], classes: Sequence[str]) -> Record:
    def severity(name: str) -> int:
        return classes.index(name) if name in classes else -1

    worst = max(records, key=lambda record: (severity(record.prediction), record.support_for(record.prediction)))
    label = max((record.label for record in records), key=lambda name: (severity(name), name))
    return _for_the_patient(worst, records, label, could_change=worst.prediction != classes[-1])


def _for_the_patient(deciding: Record, records: Sequence[Record], label: str, could_change: bool) -> Record:
    """A slide that failed or is in doubt could hide another answer."""
    others = [record.status for record in records if record.slide_id != deciding.slide_id]
    open_questions = others.count("error") + others.count("review")
    if deciding.status == "ok" and open_questions and could_change:
        deciding = replace(deciding, status="review", message=f"{open_questions} other slide(s) failed or need review")
    elif deciding.status == "no_tissue" and "error" in others:
        deciding = next(record for record in records if record.status == "error")
    return replace(deciding, label=label, in_training=any(record.in_training for record in records))
