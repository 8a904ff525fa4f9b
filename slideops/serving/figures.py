"""The headline metrics of a set of answers, as data and in words."""

from ..models.metrics import HEADLINE, Outcomes, summary, why_undefined

_NAMES = {"accuracy": "accuracy", "balanced_accuracy": "balanced accuracy", "auroc": "AUROC"}
Figures = dict[str, float | int | str | None]


def figures(outcomes: Outcomes) -> Figures:
    measured = summary(outcomes)
    counts = {"cases": len(outcomes.labels), "patients": len(set(outcomes.patients))}
    return {name: measured[name] for name in HEADLINE} | counts | {"note": why_undefined(outcomes)}


def in_words(values: Figures) -> str:
    shown = ", ".join(
        f"{_NAMES[name]} {'undefined' if values[name] is None else f'{values[name]:.3f}'}" for name in HEADLINE
    )
    return f"{shown} on {values['cases']} cases from {values['patients']} patients. {values['note']}".strip()
