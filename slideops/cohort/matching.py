"""Which slide each row of a table means."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from ..slides.naming import slide_id_of
from ..slides.slide import Slide


def match_slides(ids: Iterable[str], slides: Sequence[Slide]) -> list[Slide | None]:
    """An id may have its file's suffix or folder, or another case, or lack the UUID that the GDC adds to names."""
    exact = {slide.slide_id: slide for slide in slides}
    loose = defaultdict(set)
    for slide in slides:
        for name in (slide.slide_id, re.sub(r"\.[0-9a-f-]{36}$", "", slide.slide_id, flags=re.IGNORECASE)):
            loose[name.strip().casefold()].add(slide.slide_id)

    def match(slide_id: str) -> Slide | None:
        bare = slide_id_of(re.split(r"[/\\]", slide_id)[-1])
        near = loose.get(bare.casefold(), set())
        return exact.get(slide_id) or exact.get(bare) or (exact[min(near)] if len(near) == 1 else None)

    return list(map(match, ids))
