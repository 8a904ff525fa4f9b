"""This is what `validate` reports."""

from dataclasses import dataclass

import pandas as pd

from ..slides.slide import BLURRED_BELOW, SlideInfo
from ..utils.logging import grouped
from ..utils.names import counted
from .assemble import Cohort, Issue
from .changes import Changes
from .tables.values import EXTERNAL, SET_NAMES, TEST, TRAIN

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
    def of(cls, slide_id: str, info: SlideInfo) -> Quality:
        flags = (info.ink_fraction > INKED_ABOVE, info.sharpness < BLURRED_BELOW)
        return cls(slide_id, info.tissue_fraction, info.ink_fraction, info.sharpness, *flags)


@dataclass(frozen=True)
class Validation:
    ok: bool
    slides: int
    patients: int
    classes: dict[str, int]
    problems: list[Issue]  # each stops a retrain
    left_out: list[Issue]  # rows and files that are not used, with the reason
    quality: list[Quality]
    splits: dict[str, dict[str, int]]  # side → its numbers of slides and patients
    leaving: list[str]  # the slides of the last data version that the next would lack
    notes: list[str]
    changes: Changes  # since the last data version

    @property
    def table(self) -> pd.DataFrame:
        """It has a row for each problem, and for each row or file that is left out."""
        findings = {"problem": self.problems, "left_out": self.left_out}
        rows = [{"finding": kind, **vars(issue)} for kind, issues in findings.items() for issue in issues]
        return pd.DataFrame(rows, columns=["finding", "slide_id", "row", "message"])

    def lines(self, brief: bool = False) -> list[str]:
        checks = [
            Issue(q.slide_id, f"{q.ink_fraction:.0%} of it is ink, which is left out") for q in self.quality if q.inked
        ]
        checks += [Issue(q.slide_id, "it is blurred") for q in self.quality if q.blurred]
        classes = ", ".join(f"{count} {name}" for name, count in self.classes.items())
        lines = [str(self.changes)] if self.changes.earlier else []
        lines.append(f"{self.slides} slides from {self.patients} patients: {classes}".removesuffix(": ") + ".")
        for side, own in self.splits.items():
            if own["slides"] or side != EXTERNAL:
                size = f"{counted(own['slides'], 'slide')} from {counted(own['patients'], 'patient')}"
                lines.append(f"The {SET_NAMES[side]} set has {size}.")
        leaving = [Issue(name, "the table has no usable row for it now") for name in self.leaving]
        sections = {
            f"{counted(len(leaving), 'slide')} of the last data version will leave the study": leaving,
            "Not used": self.left_out,
            "Used, but worth a look": [Issue(None, note) for note in self.notes] + checks,
            "Problems": self.problems,
        }
        for heading, remarks in sections.items():
            told = grouped((remark.subject, remark.message) for remark in remarks)
            if brief and len(told) > _BRIEF:
                told[_BRIEF:] = [f"and {len(told) - _BRIEF} more; see `slideops validate`"]
            lines += [f"{heading}:", *(f"  {line}" for line in told)] if told else []
        return lines


def validate(cohort: Cohort, by_patient: bool, unattended: bool = False) -> Validation:
    from .expectations import find_problems

    rows = cohort.rows
    nothing = [Issue(None, "no row of the table has a slide, a patient and a label")]
    problems = cohort.questions + (find_problems(cohort, by_patient) if len(rows) else nothing)
    problems[:0] = [Issue(None, own) for own in cohort.changes.objections(cohort.other_column, unattended)]
    quality = [Quality.of(row.slide_id, row.info) for row in rows.itertuples() if row.info and row.info.has_pixels]
    sides = {side: rows[rows.assigned == side] for side in (TRAIN, TEST, EXTERNAL)}
    return Validation(
        ok=not problems,
        slides=len(rows),
        patients=rows.patient_id.nunique(),
        classes=cohort.target.counts(cohort.target.encoded(rows.label)),
        problems=problems,
        left_out=cohort.left_out,
        quality=quality,
        splits={side: {"slides": len(own), "patients": own.patient_id.nunique()} for side, own in sides.items()},
        leaving=[slide.slide_id for slide in cohort.leaving],
        notes=cohort.notes,
        changes=cohort.changes,
    )
