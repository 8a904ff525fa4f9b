"""Slides' own paths can be the table: each class has a folder, or each name begins with its patient's TCGA barcode."""

import re
from collections.abc import Sequence

from ...errors import SlideopsError
from ...slides.slide import Slide
from .columns import TableSource
from .matching import match_slides
from .sheet import Sheet, read_sheet
from .values import split_named

_BARCODE = re.compile(r"(TCGA-[0-9A-Z]{2}-[0-9A-Z]{4})(?:-(\d\d))?(?![0-9])", re.IGNORECASE)
_NAME = "the folder of slides"
_NO_ROW = 0


def sheet_of_paths(slides: Sequence[Slide], source: TableSource) -> Sheet:
    if source.patients:
        rows = [[slide.slide_id, _barcode(slide)] for slide in slides if not is_normal_tissue(slide)]
        return Sheet(_NAME, ["slide_id", "patient_id"], [(_NO_ROW, row) for row in rows])
    tops = {slide.folders[0] for slide in slides if slide.folders}
    if not tops:
        raise SlideopsError("Give the table of labels with --labels, or put the slides in a folder for each class.")
    by_side = all(map(split_named, tops))  # as in train/tumor/ and test/tumor/
    rows = []
    for slide in slides:
        side, label, within, *_ = (*([] if by_side else [""]), *slide.folders, "", "", "")
        patient = _barcode(slide) or ("" if source.one_slide_per_patient else within) or slide.placed_id
        rows.append([slide.placed_id, patient, label, side])
    return Sheet(_NAME, ["slide_id", "patient_id", "label", "split"], [(_NO_ROW, row) for row in rows])


def joined_by_barcode(source: TableSource, slides: Sequence[Slide]) -> TableSource:
    """Where the one table names the slides' patients and none of the slides, it becomes the patient table."""
    patients = set(map(_barcode, slides)) - {""}
    if not (patients and source.path) or source.patients or source.slide_column:
        return source
    sheet = read_sheet(source.path, [source.label_column, source.patient_column])
    columns = {name: set(sheet.column(name)) for name in sheet.columns if sheet.header.count(name) == 1}
    joining = [name for name, cells in columns.items() if patients & {cell.upper() for cell in cells}]
    names = {cell for cells in columns.values() for cell in cells if "TCGA-" in cell.upper()}
    if not joining or any(match_slides(names, slides)):
        return source
    column = source.patient_column or joining[0]
    return source.model_copy(update={"path": None, "patients": source.path, "patient_column": column})


def is_normal_tissue(slide: Slide) -> bool:
    """TCGA's sample types from 10 up are normal tissue, which its patient's diagnosis does not describe."""
    found = _BARCODE.match(slide.name)
    return bool(found and int(found[2] or 0) >= 10)


def _barcode(slide: Slide) -> str:
    return found[1].upper() if (found := _BARCODE.match(slide.name)) else ""
