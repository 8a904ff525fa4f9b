"""A batch's answer for each patient."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from ..services.cluster import Cluster
from .answers import answers_of, row_of
from .items import Item
from .loading import StoredModel
from .output import Output
from .rows import Row


def patient_rows(
    model: StoredModel, items: Sequence[Item], rows: Sequence[Row], output: Output, cluster: Cluster
) -> list[Row]:
    """A slide whose patient is not known stands for a patient of its own."""
    groups = defaultdict(list)
    for item, row in zip(items, rows, strict=True):
        groups[item.patient, "" if item.patient else row.slide_id].append((item, row))
    patients = {key: _most_severe([row for _, row in group], model.classes) for key, group in groups.items()}
    bags = [key for key, group in groups.items() if len(group) > 1] if model.manifest["by_patient"] else []
    if bags:
        answers = answers_of(model, [[item for item, _ in groups[key]] for key in bags], output, cluster)
        for answer, key in zip(answers, bags, strict=True):
            known = {name: getattr(patients[key], name) for name in ("patient_id", "label", "in_training")}
            patients[key] = replace(row_of("", answer), **known)
    return [replace(row, patient_id=row.patient_id or row.slide_id) for row in patients.values()]


def _most_severe(rows: Sequence[Row], classes: Sequence[str]) -> Row:
    def severity(name: str) -> int:
        return classes.index(name) if name in classes else -1

    worst = max(rows, key=lambda row: (severity(row.prediction), row.probabilities.get(row.prediction, 0)))
    label = max((row.label for row in rows), key=lambda name: (severity(name), name))
    # A slide that failed or is in doubt could hide something worse.
    open_questions = sum(row.status in ("error", "review") for row in rows if row is not worst)
    if worst.status == "ok" and open_questions and worst.prediction != classes[-1]:
        worst = replace(worst, status="review", message=f"{open_questions} other slide(s) failed or need review")
    return replace(worst, label=label, in_training=any(row.in_training for row in rows))
