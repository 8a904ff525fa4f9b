"""Slides that are made of several files."""

from collections import defaultdict
from pathlib import Path
from typing import BinaryIO

from .naming import is_slide_name, is_wanted, slide_id_of, walk
from .slide import Slide


def companions_of(file: Path) -> tuple[Path, ...]:
    """The files that hold the pixels of formats whose main file is only an index."""
    match file.suffix.lower():
        case ".mrxs" if file.with_suffix("").is_dir():
            return tuple(walk(file.with_suffix("")))
        case ".vms" | ".vmu":
            lines = file.read_text(encoding="utf-8", errors="replace").splitlines()
            listed = (file.parent / Path(line.partition("=")[2].strip()).name for line in lines)
            return tuple(dict.fromkeys(part for part in listed if part.is_file()))
    return ()


def dicom_slides(files: list[Path]) -> list[Slide]:
    """One slide for each series. It takes its folder's name when it has the folder to itself."""
    slides: list[Slide] = []
    wanted = set(files)
    for folder in dict.fromkeys(file.parent for file in files):
        neighbours = sorted(file for file in folder.iterdir() if is_wanted(file.name) and is_slide_name(file.name))
        series = defaultdict(list)
        for file in neighbours:
            if file.suffix.lower() == ".dcm":
                series[series_of(file) or str(file)].append(file)
        for first, *rest in series.values():
            if wanted.intersection([first, *rest]):
                alone = len(neighbours) == 1 + len(rest)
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
