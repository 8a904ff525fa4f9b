"""The index remembers what is known of each file, so that one whose size and time are unchanged is not read again."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ..errors import SlideError
from ..slides.grid import Layout
from ..slides.pool import ReaderPool
from ..slides.slide import PREPROCESSING_VERSION, Slide, SlideInfo
from ..slides.survey import Examined, examine
from ..utils.files import write_text
from ..utils.hashing import digest_of
from ..utils.logging import tracked


class FileIndex:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "ledger.json"
        known = json.loads(self._path.read_text(encoding="utf-8")) if self._path.exists() else {}
        self._digests: dict[str, str] = known.get("digests", {})
        self._infos: dict[str, dict[str, Any]] = known.get("facts", {})
        self._thumbnails: dict[str, str] = known.get("thumbnails", {})

    def digested(self, slide: Slide) -> Slide:
        stamp = slide.stamp
        if stamp not in self._digests:
            self._digests[stamp] = replace(slide, digest="").with_digest().digest
        return replace(slide, digest=self._digests[stamp])

    def known_digest(self, slide: Slide) -> str:
        """Return "" rather than read the slide."""
        return self._digests.get(slide.stamp, "")

    def copied(self, copy: Slide) -> None:
        self._digests[copy.stamp] = copy.digest

    def examine(self, slides: Sequence[Slide], layout: Layout, surveys: Path) -> list[Examined | SlideError]:
        """Return each slide with its digest and info. Failures are not remembered, since their cause may pass."""
        stamps = {slide.path: slide.stamp for slide in slides}
        slides = [replace(slide, digest=self._digests.get(stamps[slide.path], "")) for slide in slides]
        results: dict[Slide, Examined | SlideError] = {
            slide: Examined(slide, SlideInfo(**info), self._thumbnails[slide.digest])
            for slide in slides
            if slide.digest in self._thumbnails and (info := self._infos.get(_key(slide, layout)))
        }
        unknown = [slide for slide in dict.fromkeys(slides) if slide not in results]
        try:
            with ReaderPool() as readers:
                found = tracked("Checking slides", readers.map(examine, unknown, layout, surveys), unknown)
                for slide, result in zip(unknown, found, strict=True):
                    results[slide] = result
                    if not isinstance(result, SlideError):
                        self._digests[stamps[slide.path]] = result.slide.digest
                        self._infos[_key(result.slide, layout)] = asdict(result.info)
                        self._thumbnails[result.slide.digest] = result.thumbnail
        finally:
            if unknown:
                self.save()
        return [results[slide] for slide in slides]

    def save(self) -> None:
        known = {"digests": self._digests, "facts": self._infos, "thumbnails": self._thumbnails}
        write_text(self._path, json.dumps(known))


def _key(slide: Slide, layout: Layout) -> str:
    return digest_of(slide.digest, *slide.stated, asdict(layout), PREPROCESSING_VERSION)
