"""Slides are found among files and folders, and every file is accounted for."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

from ..errors import SlideopsError
from ..utils.logging import log
from ..utils.names import readable
from .naming import ANNOTATIONS, is_slide_name, is_wanted, slide_id_of, walk
from .slide import Slide


@dataclass(frozen=True)
class Found:
    slides: list[Slide]
    others: list[Path]  # neither slides nor clutter


def find_slides(sources: Iterable[Path]) -> Found:
    """Find the slides that are named, or lie anywhere under the folders that are. Two of them may have one id."""
    named = [source.absolute() for source in sources]
    for source in named:
        if not source.exists():
            raise SlideopsError(f"{source} does not exist. Check the path.")
    folders = {file: file.relative_to(source).parts[:-1] for source in named for file in walk(source)}
    files = list(folders)
    slides = dicom_slides([file for file in files if file.suffix.lower() == ".dcm"])
    given = set(named)
    slides += [
        Slide(slide_id_of(file.name), file, companions_of(file))
        for file in files
        if file.suffix.lower() != ".dcm" and (file in given or is_slide_name(file.name))
    ]
    parts = {part for slide in slides for part in slide.parts}
    slides = [_placed(slide, folders.get(slide.path, ())) for slide in slides if slide.path not in parts]
    slides.sort(key=lambda slide: slide.slide_id)
    used = parts | {slide.path for slide in slides}
    return Found(slides, [file for file in files if file not in used])


def _placed(slide: Slide, folders: tuple[str, ...]) -> Slide:
    named_after_its_folder = slide.path.suffix.lower() == ".dcm" and slide.slide_id != slide_id_of(slide.path.name)
    return replace(slide, folders=tuple(map(readable, folders[:-1] if named_after_its_folder else folders)))


def slides_in(sources: Sequence[Path], mpp: float | None) -> list[Slide]:
    """There must be some, and `mpp` is for those that state no scale."""
    found = find_slides(sources)
    refuse_clashes(found.slides)
    if not found.slides:
        raise SlideopsError(f"There is no slide in {', '.join(map(str, sources))}. Check the path.")
    if found.others:
        names = ", ".join(file.name for file in found.others[:5])
        log.info(f"Passing over {len(found.others)} file(s) that are not slides, such as {names}")
    return [replace(slide, default_mpp=mpp) for slide in found.slides]


def with_annotations(slides: Iterable[Slide], folder: Path | None) -> list[Slide]:
    """Give each slide the annotation file that bears its name."""
    if folder is None:
        return list(slides)
    if not folder.is_dir():
        raise SlideopsError(f"The annotation folder {folder} does not exist. Check the path.")
    files = annotation_files(folder)
    slides = list(slides)
    # A file named exactly after one slide is not also taken for another whose name differs in case.
    unclaimed: dict[str, list[Path]] = defaultdict(list)
    for name in sorted(files.keys() - {slide.slide_id for slide in slides}):
        unclaimed[name.casefold()] += files[name]
    annotated = []
    for slide in slides:
        own = files.get(slide.slide_id) or unclaimed[slide.slide_id.casefold()]
        if len(own) > 1:
            raise SlideopsError(f"{own[0]} and {own[1]} both annotate slide '{slide.slide_id}'. Keep one.")
        annotated.append(replace(slide, annotations=own[0]) if own else slide)
    return annotated


def annotation_files(folder: Path) -> dict[str, list[Path]]:
    """Group them by the id of the slide that they are named after."""
    files = defaultdict(list)
    for file in walk(folder.absolute()):
        if file.suffix.lower() in ANNOTATIONS:
            files[slide_id_of(file.stem)].append(file)
    return dict(files)


def refuse_clashes(slides: list[Slide]) -> None:
    paths: dict[str, Path] = {}
    for slide in slides:
        if (other := paths.setdefault(slide.slide_id, slide.path)) != slide.path:
            raise SlideopsError(f"{other} and {slide.path} both have the id '{slide.slide_id}'. Rename one.")


def companions_of(file: Path) -> tuple[Path, ...]:
    """Return the files that hold the pixels of formats whose main file is only an index."""
    match file.suffix.lower():
        case ".mrxs" if file.with_suffix("").is_dir():
            return tuple(walk(file.with_suffix("")))
        case ".vms" | ".vmu":
            lines = file.read_text(encoding="utf-8", errors="replace").splitlines()
            listed = (file.parent / Path(line.partition("=")[2].strip()).name for line in lines)
            return tuple(dict.fromkeys(part for part in listed if part.is_file()))
    return ()


def dicom_slides(files: list[Path]) -> list[Slide]:
    """Make one slide for each series. It takes its folder's name when it has the folder to itself."""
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
