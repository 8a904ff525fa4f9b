"""What `validate` reports."""

from dataclasses import dataclass

from ..errors import SlideopsError
from ..slides.focus import BLURRED_BELOW
from .gathering import Gathered, Remark

_BRIEF = 5
INKED_ABOVE = 0.03  # of the slide; dark edges and folds stay below it


@dataclass(frozen=True)
class Quality:
    slide_id: str
    tissue_fraction: float
    ink_fraction: float
    sharpness: float
    inked: bool
    blurred: bool


@dataclass(frozen=True)
class Validation:
    ok: bool
    slides: int
    patients: int
    classes: dict[str, int]
    problems: list[Remark]  # each stops a retrain
    left_out: list[Remark]  # rows and files that are not used, with the reason
    quality: list[Quality]

    def lines(self, brief: bool = False) -> list[str]:
        classes = ", ".join(f"{count} {name}" for name, count in self.classes.items())
        warnings = [
            f"{q.slide_id}: {q.ink_fraction:.0%} of it is ink, which is left out" for q in self.quality if q.inked
        ]
        warnings += [f"{q.slide_id}: it is blurred" for q in self.quality if q.blurred]
        lines = [f"{self.slides} slides from {self.patients} patients: {classes}."]
        for heading, items in (("Not used", self.left_out), ("Used, but check", warnings), ("Problems", self.problems)):
            shown = items[:_BRIEF] if brief else items
            lines += [f"{heading}:", *(f"  {item}" for item in shown)] if items else []
            lines += (
                [f"  and {len(items) - len(shown)} more; see `slideops validate`"] if len(items) > len(shown) else []
            )
        return lines


class InvalidCohortError(SlideopsError):
    def __init__(self, validation: Validation) -> None:
        super().__init__(validation)
        self.validation = validation

    def __str__(self) -> str:
        return f"Validation found {len(self.validation.problems)} problem(s), such as: {self.validation.problems[0]}"


def validate(cohort: Gathered, by_patient: bool) -> Validation:
    from .expectations import find_problems

    rows = cohort.rows
    nothing = [Remark(None, "no row of the table has a slide, a patient and a label")]
    problems = find_problems(cohort, by_patient) if len(rows) else nothing
    quality = [
        Quality(
            name,
            f.tissue_fraction,
            f.ink_fraction,
            f.sharpness,
            f.ink_fraction > INKED_ABOVE,
            f.sharpness < BLURRED_BELOW,
        )
        for name, f in zip(rows.slide_id, rows.facts, strict=True)
        if f
    ]
    classes = {name: int((rows.label == name).sum()) for name in cohort.classes}
    return Validation(not problems, len(rows), rows.patient_id.nunique(), classes, problems, cohort.left_out, quality)
