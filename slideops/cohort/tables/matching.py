"""Each row of a table is matched with the slide that it means."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from ...slides.naming import slide_id_of
from ...slides.slide import Slide
from ...utils.names import name_key

_GDC_UUID = re.compile(r"\.[0-9a-f-]{36}$", re.IGNORECASE)


def match_slides(ids: Iterable[str], slides: Sequence[Slide]) -> list[Slide | None]:
    """An id may have its file's suffix or folder, or another case, or lack the UUID that the GDC adds to names."""
    ids = list(ids)
    exact = {slide.slide_id: slide for slide in slides}
    claimed = set(map(bare_id, ids))
    namesakes = defaultdict(list)
    loose = defaultdict(set)
    for slide in slides:
        namesakes[slide.name].append(slide)
        if slide.name not in claimed:
            for name in (slide.name, _GDC_UUID.sub("", slide.name)):
                loose[name.strip().casefold()].add(slide.name)
    # A table whose rows all name one folder says only where the slides once were.
    tells_folders_apart = len(set(map(folders_in, ids)) - {()}) > 1

    def match(slide_id: str) -> Slide | None:
        if slide_id in exact:
            return exact[slide_id]
        name = bare_id(slide_id)
        near = loose.get(name.casefold(), set())
        named = namesakes.get(name) or namesakes.get(min(near) if len(near) == 1 else slide_id.rpartition("/")[2], [])
        folders = folders_in(slide_id)
        fitting = [slide for slide in named if _lies_in(slide, folders, tells_folders_apart)]
        if len(fitting) > 1:
            fitting = [slide for slide in fitting if slide.folders == folders[len(folders) - len(slide.folders) :]]
            fitting = [slide for slide in fitting if slide.folders] or fitting
        return fitting[0] if len(fitting) == 1 else None

    return list(map(match, ids))


def bare_id(slide_id: str) -> str:
    return slide_id_of(re.split(r"[/\\]", slide_id)[-1])


def folders_in(slide_id: str) -> tuple[str, ...]:
    return tuple(part for part in re.split(r"[/\\]", slide_id)[:-1] if part not in ("", ".", ".."))


def _lies_in(slide: Slide, named: tuple[str, ...], strictly: bool) -> bool:
    """Folders are compared from the slide outwards, for as far as both are known."""
    actual = slide.folders or ((slide.path.parent.name,) if strictly else ())
    return all(name_key(a) == name_key(b) for a, b in zip(reversed(named), reversed(actual), strict=False))
