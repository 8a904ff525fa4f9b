"""What `validate` reports."""

from dataclasses import dataclass

from ..progress import grouped
from ..slides.facts import BLURRED_BELOW, Facts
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

    @classmethod
    def of(cls, slide_id: str, facts: Facts) -> "Quality":
        flags = (facts.ink_fraction > INKED_ABOVE, facts.sharpness < BLURRED_BELOW)
        return cls(slide_id, facts.tissue_fraction, facts.ink_fraction, facts.sharpness, *flags)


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
        checks = [
            Remark(q.slide_id, f"{q.ink_fraction:.0%} of it is ink, which is left out") for q in self.quality if q.inked
        ]
        checks += [Remark(q.slide_id, "it is blurred") for q in self.quality if q.blurred]
        classes = ", ".join(f"{count} {name}" for name, count in self.classes.items())
        lines = [f"{self.slides} slides from {self.patients} patients: {classes}."]
        for heading, remarks in (("Not used", self.left_out), ("Used, but check", checks), ("Problems", self.problems)):
            told = grouped((remark.subject, remark.message) for remark in remarks)
            if brief and len(told) > _BRIEF:
                told[_BRIEF:] = [f"and {len(told) - _BRIEF} more; see `slideops validate`"]
            lines += [f"{heading}:", *(f"  {line}" for line in told)] if told else []
        return lines


def validate(cohort: Gathered, by_patient: bool) -> Validation:
    from .expectations import find_problems

    rows = cohort.rows
    nothing = [Remark(None, "no row of the table has a slide, a patient and a label")]
    problems = find_problems(cohort, by_patient) if len(rows) else nothing
    quality = [Quality.of(row.slide_id, row.facts) for row in rows.itertuples() if row.facts]
    classes = {name: int((rows.label == name).sum()) for name in cohort.classes}
    return Validation(not problems, len(rows), rows.patient_id.nunique(), classes, problems, cohort.left_out, quality)
