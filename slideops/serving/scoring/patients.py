"""A batch has an answer for each patient too."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from ...cohort.dataset import Entry
from ...models.targets.target import Target
from ...utils.names import counted, patient_key
from ..records import Record
from ..registered_model import RegisteredModel

Score = Callable[[list[list[Entry]]], Iterable[Record]]


def patient_records(
    model: RegisteredModel, entries: Sequence[Entry], slides: Sequence[Record], score: Score
) -> list[Record]:
    """A slide whose patient is not known stands for a patient of its own."""
    groups = defaultdict(list)
    for index, entry in enumerate(entries):
        groups[patient_key(entry.patient) or index].append(index)
    patients = {key: _joined([slides[index] for index in own], model.target) for key, own in groups.items()}
    if model.manifest["by_patient"] and (bags := [key for key, own in groups.items() if len(own) > 1]):
        for bag, key in zip(score([[entries[index] for index in groups[key]] for key in bags]), bags, strict=True):
            known = {name: getattr(patients[key], name) for name in ("patient_id", "label", "in_training")}
            patients[key] = replace(bag, slide_id="", heat=None, **known)
    return [replace(record, patient_id=record.patient_id or record.slide_id) for record in patients.values()]


def _joined(slides: Sequence[Record], target: Target) -> Record:
    """The most severe slide decides. Where no answer outranks another, the slides must agree."""
    labels = sorted({slide.label for slide in slides} - {""})
    if target.ordered:
        deciding = max(slides, key=lambda own: (target.severity(own.prediction), own.confidence, own.status == "error"))
        label = max(labels, key=target.severity, default="")
    else:
        deciding = max(slides, key=lambda own: (own.confidence, own.status == "error"))
        label = labels[0] if len(labels) == 1 else ""
        if len(calls := sorted({slide.prediction for slide in slides} - {""})) > 1:
            deciding = replace(deciding, status="review", message=f"its slides disagree: {', '.join(calls)}")
    # A slide that failed or is in doubt could hide another answer.
    in_doubt = sum(slide.status in ("error", "review") for slide in slides)
    if deciding.status == "ok" and in_doubt and not target.is_most_severe(deciding.prediction):
        deciding = replace(
            deciding, status="review", message=f"{counted(in_doubt, 'other slide')} failed or left doubt"
        )
    return replace(deciding, label=label, in_training=any(slide.in_training for slide in slides))
