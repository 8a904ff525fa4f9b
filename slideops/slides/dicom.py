"""A DICOM slide is a series of files, which only their content ties together."""

from collections import defaultdict
from pathlib import Path
from typing import BinaryIO

from .naming import NOT_THE_TISSUE, PHOTOS, is_slide_name, is_wanted, may_be_dicom, slide_id_of
from .slide import Slide


def is_dicom(file: Path) -> bool:
    if not may_be_dicom(file.name):
        return False
    if is_slide_name(file.name):
        return True
    if not file.is_file():  # opening a pipe would wait for ever
        return False
    try:
        with file.open("rb") as opened:
            return opened.read(132)[128:] == b"DICM"
    except OSError:
        return False


def is_preview(file: Path) -> bool:
    """Tell whether a file that lies beside a series is named as a picture of it."""
    named = bool(NOT_THE_TISSUE.search(file.stem)) or file.stem == file.parent.name
    return named and file.suffix.lower() in PHOTOS


def dicom_slides(files: list[Path]) -> list[Slide]:
    """Make one slide for each series. It takes its folder's name when it has the folder to itself."""
    slides: list[Slide] = []
    wanted = set(files)
    for folder in dict.fromkeys(file.parent for file in files):
        series = defaultdict(list)
        shared = False
        for file in sorted(file for file in folder.iterdir() if is_wanted(file.name)):
            if is_dicom(file):
                series[series_of(file) or str(file)].append(file)
            elif is_slide_name(file.name) and not is_preview(file):
                shared = True
        alone = len(series) == 1 and not shared
        for first, *rest in series.values():
            if wanted.intersection([first, *rest]):
                slides.append(Slide(slide_id_of(folder.name if alone else first.name), first, tuple(rest)))
    return slides


def series_of(file: Path | BinaryIO) -> str | None:
    import pydicom

    try:
        return str(
            pydicom.dcmread(file, specific_tags=["SeriesInstanceUID"], stop_before_pixels=True).SeriesInstanceUID
        )
    except Exception:  # noqa: BLE001  (a broken file stands alone, and fails with its cause when it is read)
        return None
