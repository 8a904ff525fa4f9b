"""What `validate` reports."""

from dataclasses import dataclass

from ..errors import SlideopsError
from ..slides.focus import BLURRED_BELOW
from .gathering import Gathered, Remark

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


class InvalidCohortError(SlideopsError):
    def __init__(self, validation: Validation) -> None:
        super().__init__(validation)
        self.validation = validation

    def __str__(self) -> str:
        first = self.validation.problems[0]
        return f"Validation found {len(self.validation.problems)} problem(s). {first.slide_id or 'Cohort'}: {first.message}."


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
