"""The headers tell which of the tables lists the slides, and which of their columns holds what."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...errors import SlideopsError
from ...slides.naming import is_feature_name, is_slide_name
from ...slides.slide import Slide
from .columns import EVENT, LABEL, PATIENT, SLIDE, SPLIT, TableSource, listed
from .from_paths import sheet_of_paths
from .sheet import Sheet, read_sheet

UNKNOWN_PATIENTS = (
    "No patients are named, so each slide is taken to be of another one. If some share a patient, every figure is too "
    "good: put each patient's slides in a folder within the class's. If none do, set labels.one_slide_per_patient in "
    "study.yaml."
)


@dataclass(frozen=True)
class Tables:
    source: TableSource  # with the slide table first and its columns filled in
    slides: Sheet
    patient_column: str | None
    patients: Sheet | None = None
    join_column: str | None = None

    @property
    def name_patients(self) -> bool:
        own = self.slides
        derived = self.source.path is None and own.column(self.patient_column) == own.column(self.source.slide_column)
        return self.patient_column is not None and not derived

    @property
    def assume_patients(self) -> bool:
        """Nobody has said whose the slides are, or that each is of another patient."""
        return not (self.name_patients or self.source.one_slide_per_patient)

    @property
    def sheets(self) -> list[Sheet]:
        return [sheet for sheet in (self.slides, self.patients) if sheet]


def open_tables(source: TableSource, files: Sequence[Slide] = ()) -> Tables:
    """`files` are the lab's slides, whose paths stand in where there is no table of slides."""
    named = [source.slide_column, *source.label_columns, source.patient_column, source.split_column]
    paths = [source.path] if source.patients is None else [source.path, source.patients]
    found = [(path, read_sheet(path, named) if path else sheet_of_paths(files, source)) for path in paths]
    found.sort(key=lambda own: _slide_rank(own[1], source))
    slides = found[0][1]
    patients = found[1][1] if source.patients else None
    sheets = [sheet for _, sheet in found]

    free = [name for name in slides.columns if source.slide_column or name not in named]
    slide_column = SLIDE.require(free, slides.name, source.slide_column, _file_name_hint(slides))
    patient_column, join_column = _patient_columns(source, slides, patients, slide_column)
    free = [name for s in sheets for name in s.columns if name not in (slide_column, patient_column, join_column)]
    advice = "" if patients else " (give a patient table with --patients if the labels are in one)"
    where = " or ".join(s.name for s in sheets)
    label_column = LABEL.require(free, where, source.label_column, advice)
    free = [name for name in free if name != label_column]
    if source.split_column:
        SPLIT.require(free, where, source.split_column)
    resolved = TableSource(
        path=found[0][0],
        patients=found[1][0] if patients else None,
        slide_column=slide_column,
        label_column=label_column,
        event_column=source.event_column and EVENT.require(free, where, source.event_column),
        patient_column=source.patient_column if patients and source.patient_column else patient_column,
        **source.model_dump(include={"split_column", "one_slide_per_patient", "unrelated_columns"}),
    )
    return Tables(resolved, slides, patient_column, patients, join_column)


def _slide_rank(sheet: Sheet, source: TableSource) -> int:
    """It is lowest for the table that most clearly lists slides."""
    names = SLIDE.matches(sheet.columns, source.slide_column)
    return (SLIDE.rank(names[0]) or 0) if names else len(SLIDE.spellings)


def _patient_columns(
    source: TableSource, slides: Sheet, patients: Sheet | None, slide_column: str
) -> tuple[str | None, str | None]:
    """Return the patient's column in the slide table and in the patient table, which may name it differently."""
    given = source.patient_column
    free = [name for name in slides.columns if given or name != slide_column]
    if patients is not None:
        only_there = PATIENT.matches(patients.columns, given) and not PATIENT.matches(free, given)
        column = PATIENT.require(free, slides.name, None if only_there else given)
        same = next((name for name in (given, column) if name and PATIENT.matches(patients.columns, name)), None)
        return column, PATIENT.require(patients.columns, patients.name, same)
    # A patient column wins over --one-slide-per-patient: ignoring it could put a patient on both sides.
    if source.one_slide_per_patient and given is None:
        return PATIENT.find(free, slides.name), None
    advice = ", or pass --one-slide-per-patient if no two slides come from one patient"
    column = PATIENT.require(free, slides.name, given, advice)
    if _holds_file_names(slides, column):
        raise SlideopsError(
            f"The column {column!r} of {slides.name} holds file names, not patient ids. "
            f"Add a column of patient ids and name it with --patient-column{advice}."
        )
    return column, None


def _file_name_hint(sheet: Sheet) -> str:
    names = [name for name in PATIENT.matches(sheet.columns) if _holds_file_names(sheet, name)]
    return f" ({listed(names)} holds file names, not patient ids)" if names else ""


def _holds_file_names(sheet: Sheet, column: str) -> bool:
    return sum(is_slide_name(cell) or is_feature_name(cell) for cell in sheet.column(column)) > len(sheet.rows) / 2
