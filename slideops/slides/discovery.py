"""From files and folders to slides, with every file accounted for."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import SlideopsError
from ..files import WORK_FOLDER
from ..progress import log
from .slide import Slide

SCANS = (".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".svslide", ".vms", ".vmu", ".czi", ".avs", ".dcm")
TIFFS = (".ome.tiff", ".ome.tif", ".ome.btf", ".tiff", ".tif", ".btf", ".tf8", ".qptiff")
PHOTOS = (".jpeg", ".jpg", ".png", ".webp", ".bmp", ".jp2")
ANNOTATIONS = (".xml", ".geojson", ".json", ".annotations")
_CLUTTER = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin"}


@dataclass(frozen=True)
class Found:
    slides: list[Slide]
    others: list[Path]  # neither slides nor clutter


def slide_id_of(name: str) -> str:
    """A file's name without its slide suffix. Other dots are part of the id."""
    suffix = next((s for s in SCANS + TIFFS + PHOTOS if name.lower().endswith(s)), "")
    return unicodedata.normalize("NFC", name[: len(name) - len(suffix)])


def is_slide_name(name: str) -> bool:
    return name.lower().endswith(SCANS + TIFFS + PHOTOS)


def find_slides(sources: Iterable[Path], skipping: Path | None = None) -> Found:
    """The slides that are named, or lie anywhere under the folders that are, except under `skipping`."""
    named = [source.absolute() for source in sources]
    for source in named:
        if not source.exists():
            raise SlideopsError(f"{source} does not exist. Check the path.")
    files = list(dict.fromkeys(file for source in named for file in _walk(source, skipping)))
    slides = _dicom_slides([file for file in files if file.suffix.lower() == ".dcm"])
    given = set(named)
    slides += [
        Slide(slide_id_of(file.name), file, _companions(file))
        for file in files
        if file.suffix.lower() != ".dcm" and (file in given or is_slide_name(file.name))
    ]
    parts = {part for slide in slides for part in slide.parts}
    slides = sorted((s for s in slides if s.path not in parts), key=lambda slide: slide.slide_id)
    _refuse_clashes(slides)
    used = parts | {slide.path for slide in slides}
    return Found(slides, [file for file in files if file not in used])


def slides_in(sources: Sequence[Path], mpp: float | None, skipping: Path | None = None) -> list[Slide]:
    """For a command that is given slides: there must be some, and `mpp` is for those that state no scale."""
    found = find_slides(sources, skipping)
    if not found.slides:
        raise SlideopsError(f"There is no slide in {', '.join(map(str, sources))}. Check the path.")
    if found.others:
        names = ", ".join(file.name for file in found.others[:5])
        log.info(
            f"Passing over {len(found.others)} file(s) that are not slides: {names}{', …' * (len(found.others) > 5)}"
        )
    return [replace(slide, default_mpp=mpp) for slide in found.slides]


def with_annotations(slides: Iterable[Slide], folder: Path | None) -> list[Slide]:
    """Give each slide the annotation file that bears its name."""
    if folder is None:
        return list(slides)
    if not folder.is_dir():
        raise SlideopsError(f"The annotation folder {folder} does not exist. Check the path.")
    files = defaultdict(list)
    for file in _walk(folder.absolute()):
        if file.suffix.lower() in ANNOTATIONS:
            files[slide_id_of(file.stem)].append(file)
    annotated = []
    for slide in slides:
        own = files[slide.slide_id]
        if len(own) > 1:
            raise SlideopsError(f"{own[0]} and {own[1]} both annotate slide '{slide.slide_id}'. Keep one.")
        annotated.append(replace(slide, annotations=own[0]) if own else slide)
    return annotated


def _walk(source: Path, skipping: Path | None = None) -> Iterator[Path]:
    if not source.is_dir():
        yield source
        return
    seen = {skipping and skipping.resolve()}
    for folder, folders, names in os.walk(source, onerror=_unreadable, followlinks=True):
        seen.add(Path(folder).resolve())
        inner = (Path(folder, name) for name in sorted(folders) if _wanted(name))
        # A study, or a batch's results, holds copies and pictures of slides that are not the lab's own.
        folders[:] = [path.name for path in inner if path.resolve() not in seen and not (path / WORK_FOLDER).is_dir()]
        yield from (Path(folder, name) for name in sorted(names) if _wanted(name))


def _unreadable(error: OSError) -> None:
    raise SlideopsError(f"Cannot list {error.filename}: {error.strerror}.")


def _wanted(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _CLUTTER


def _companions(file: Path) -> tuple[Path, ...]:
    """The files that hold the pixels of formats whose main file is only an index."""
    match file.suffix.lower():
        case ".mrxs" if file.with_suffix("").is_dir():
            return tuple(_walk(file.with_suffix("")))
        case ".vms" | ".vmu":
            lines = file.read_text(encoding="utf-8", errors="replace").splitlines()
            listed = (file.parent / Path(line.partition("=")[2].strip()).name for line in lines)
            return tuple(dict.fromkeys(part for part in listed if part.is_file()))
    return ()


def _dicom_slides(files: list[Path]) -> list[Slide]:
    """One slide for each series. It takes its folder's name when it has the folder to itself."""
    slides: list[Slide] = []
    wanted = set(files)
    for folder in dict.fromkeys(file.parent for file in files):
        neighbours = sorted(file for file in folder.iterdir() if _wanted(file.name) and is_slide_name(file.name))
        series = defaultdict(list)
        for file in neighbours:
            if file.suffix.lower() == ".dcm":
                series[_series_of(file)].append(file)
        for first, *rest in series.values():
            if wanted.intersection([first, *rest]):
                alone = len(neighbours) == 1 + len(rest)
                slides.append(Slide(slide_id_of(folder.name if alone else first.name), first, tuple(rest)))
    return slides


def _series_of(file: Path) -> str:
    import pydicom

    try:
        return str(
            pydicom.dcmread(file, specific_tags=["SeriesInstanceUID"], stop_before_pixels=True).SeriesInstanceUID
        )
    except Exception:  # noqa: BLE001  (a broken file stands alone, and fails with its cause when it is read)
        return str(file)


def _refuse_clashes(slides: list[Slide]) -> None:
    paths: dict[str, Path] = {}
    for slide in slides:
        if (other := paths.setdefault(slide.slide_id, slide.path)) != slide.path:
            raise SlideopsError(f"{other} and {slide.path} both have the id '{slide.slide_id}'. Rename one.")
