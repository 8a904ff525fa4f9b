"""Slides are found among files and folders, and every file is accounted for."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import SlideopsError
from ..utils.logging import log
from ..utils.names import counted, readable
from .dicom import dicom_slides, is_dicom, is_preview
from .naming import (
    ANNOTATIONS,
    HEIF,
    PHOTOS,
    UNREADABLE,
    is_feature_name,
    is_slide_name,
    may_be_dicom,
    slide_id_of,
    walk,
)
from .slide import Slide


@dataclass(frozen=True)
class Found:
    slides: list[Slide]
    others: list[Path]  # neither slides nor clutter


def find_slides(sources: Iterable[Path], features: bool = False) -> Found:
    """Find the slides that are named, or lie anywhere under the folders that are. Two of them may have one id.

    With `features`, files of features are looked for in their place.
    """
    named = [source.absolute() for source in sources]
    for source in named:
        if not source.exists():
            raise SlideopsError(f"{source} does not exist. Check the path.")
    folders = {file: file.relative_to(source).parts[:-1] for source in named for file in walk(source)}
    files = list(folders)
    given = set(named)
    slides = _feature_files(files, given) if features else _slide_files(files, given)
    parts = {part for slide in slides for part in slide.parts}
    slides = [_placed(slide, folders.get(slide.path, ())) for slide in slides if slide.path not in parts]
    slides.sort(key=lambda slide: slide.slide_id)
    used = parts | {slide.path for slide in slides}
    return Found(slides, [file for file in files if file not in used])


def _slide_files(files: list[Path], given: set[Path]) -> list[Slide]:
    dicom = dict.fromkeys(filter(is_dicom, files))
    with_series = {file.parent for file in dicom}
    images = [
        file for file in files if is_slide_name(file.name) and not (file.parent in with_series and is_preview(file))
    ]
    wanted = {*given, *_without_originals(images)}.difference(dicom)
    return dicom_slides(list(dicom)) + [
        Slide(slide_id_of(file.name), file, companions_of(file)) for file in files if file in wanted
    ]


def _without_originals(files: list[Path]) -> list[Path]:
    """A file that had to be converted gives way to the result beside it. A photo is no conversion of a scan."""
    suffixes = defaultdict(set)
    for file in files:
        suffixes[file.parent, slide_id_of(file.name)].add(file.suffix.lower())

    def is_converted(file: Path) -> bool:
        others = suffixes[file.parent, slide_id_of(file.name)] - {*UNREADABLE, *HEIF}
        suffix = file.suffix.lower()
        return bool(others) if suffix in HEIF else suffix in UNREADABLE and not others.issubset(PHOTOS)

    return [file for file in files if not is_converted(file)]


def _feature_files(files: list[Path], given: set[Path]) -> list[Slide]:
    """CLAM saves each slide twice, and only the HDF5 file has coordinates. Its `patches` hold no features."""
    present = set(files)

    def is_extra(file: Path) -> bool:
        twice = file.parent.name == "pt_files" and file.parents[1] / "h5_files" / f"{file.stem}.h5" in present
        return twice or file.parent.name == "patches"

    wanted = (file for file in files if file in given or (is_feature_name(file.name) and not is_extra(file)))
    return [Slide(slide_id_of(file.name), file) for file in wanted]


def _placed(slide: Slide, folders: tuple[str, ...]) -> Slide:
    named_after_its_folder = may_be_dicom(slide.path.name) and slide.slide_id != slide_id_of(slide.path.name)
    return replace(slide, folders=tuple(map(readable, folders[:-1] if named_after_its_folder else folders)))


def slides_in(sources: Sequence[Path], mpp: float | None, features: bool = False) -> list[Slide]:
    """There must be some, and `mpp` is for those that state no scale."""
    found = find_slides(sources, features)
    require_some(found, ", ".join(map(str, sources)), features)
    if found.others:
        names = ", ".join(file.name for file in found.others[:5])
        others = counted(len(found.others), "file that is no slide", "files that are not slides")
        log.info(f"Passing over {others}, such as {names}")
    return [replace(slide, default_mpp=mpp) for slide in told_apart(found.slides)]


def require_some(found: Found, where: str, features: bool) -> None:
    if not found.slides:
        wanted, other = ("feature file", "slides") if features else ("slide", "feature files")
        has_other = any(map(is_slide_name if features else is_feature_name, (file.name for file in found.others)))
        advice = f"It holds {other}, which cannot be used in their place" if has_other else "Check the path"
        raise SlideopsError(f"There is no {wanted} in {where}. {advice}.")


def with_annotations(slides: Iterable[Slide], folder: Path | None) -> list[Slide]:
    """Give each slide the annotation file that bears its name."""
    if folder is None:
        return list(slides)
    if not folder.is_dir():
        raise SlideopsError(f"The annotation folder {folder} does not exist. Check the path.")
    files = annotation_files(folder)
    placed = annotation_files(folder, placed=True)
    slides = list(slides)
    # A file named exactly after one slide is not also taken for another whose name differs in case.
    unclaimed: dict[str, list[Path]] = defaultdict(list)
    for name in sorted(files.keys() - {slide.name for slide in slides}):
        unclaimed[name.casefold()] += files[name]
    shared = {slide.name for slide in slides if slide.name != slide.slide_id}
    for name in sorted(shared & placed.keys() - {slide.slide_id for slide in slides}):
        raise SlideopsError(
            f"{placed[name][0]} could annotate several slides. Put it in a folder named as its slide's is."
        )
    annotated = []
    for slide in slides:
        if slide.name in shared:
            own = placed.get(slide.slide_id, [])
        else:
            own = placed.get(slide.placed_id, []) if slide.folders else []
            own = own or files.get(slide.slide_id) or unclaimed[slide.slide_id.casefold()]
        if len(own) > 1:
            raise SlideopsError(f"{own[0]} and {own[1]} both annotate slide '{slide.slide_id}'. Keep one.")
        annotated.append(replace(slide, annotations=own[0]) if own else slide)
    return annotated


def annotation_files(folder: Path, placed: bool = False) -> dict[str, list[Path]]:
    """Group them by the id of the slide that they are named after, with their folders before it if `placed`."""
    files = defaultdict(list)
    for file in walk(folder.absolute()):
        if file.suffix.lower() in ANNOTATIONS:
            folders = file.relative_to(folder.absolute()).parts[:-1] if placed else ()
            files["/".join([*map(readable, folders), slide_id_of(file.stem)])].append(file)
    return dict(files)


def with_folders(slides: Sequence[Slide]) -> list[Slide]:
    """Slides that share an id get their folders before it."""
    counts = Counter(slide.slide_id for slide in slides)
    return [replace(slide, slide_id=slide.placed_id) if counts[slide.slide_id] > 1 else slide for slide in slides]


def told_apart(slides: Sequence[Slide]) -> list[Slide]:
    """Two files of one name in one folder may be one slide saved twice, and are refused."""
    counts = Counter(slide.placed_id for slide in slides)
    # These came from different sources, in which they lay alike.
    slides = with_folders(
        [
            replace(own, folders=tuple(map(readable, own.path.parts[-2 - len(own.folders) : -1])))
            if counts[own.placed_id] > 1
            else own
            for own in slides
        ]
    )
    paths: dict[str, Path] = {}
    for slide in slides:
        if (other := paths.setdefault(slide.slide_id, slide.path)) != slide.path:
            raise SlideopsError(f"{other} and {slide.path} both have the id '{slide.name}'. Rename one.")
    return slides


def companions_of(file: Path) -> tuple[Path, ...]:
    """Return the files that hold the pixels of formats whose main file is only an index."""
    match file.suffix.lower():
        case ".mrxs" if file.with_suffix("").is_dir():
            return tuple(walk(file.with_suffix("")))
        case ".vsi" if (pixels := file.with_name(f"_{file.stem}_")).is_dir():
            return tuple(walk(pixels))
        case ".vms" | ".vmu":
            lines = file.read_text(encoding="utf-8", errors="replace").splitlines()
            listed = (file.parent / Path(line.partition("=")[2].strip()).name for line in lines)
            return tuple(dict.fromkeys(part for part in listed if part.is_file()))
    return ()
