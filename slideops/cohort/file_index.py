"""The index remembers what is known of each file, so that one whose size and time are unchanged is not read again."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from ..errors import SlideError
from ..slides.grid import Layout
from ..slides.naming import is_feature_name
from ..slides.pool import ReaderPool
from ..slides.slide import PREPROCESSING_VERSION, Fetch, Slide, SlideInfo
from ..slides.survey import Examined, examine
from ..utils.files import write_text
from ..utils.hashing import digest_of
from ..utils.logging import tracked


class FileIndex:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "ledger.json"
        self._known = self._read()
        self._digests: dict[str, str] = self._known["digests"]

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

    def examine(
        self, slides: Sequence[Slide], layout: Layout, surveys: Path, fetch: Fetch
    ) -> list[Examined | SlideError]:
        """Return each slide with its digest and info. Failures are not remembered, since their cause may pass."""
        stamps = {slide.path: slide.stamp for slide in slides}
        # A slide that is gone is known by the digest that its data version lists.
        slides = [replace(s, digest=self._digests.get(stamps[s.path], "")) if s.path.exists() else s for s in slides]
        results: dict[Slide, Examined | SlideError | None] = {slide: self._recalled(slide, layout) for slide in slides}
        unknown = [slide for slide, result in results.items() if result is None]
        try:
            with ReaderPool() as readers:
                found = (own for chunk in fetch(unknown) for own in readers.map(_examine, chunk, layout, surveys))
                for result, slide in zip(tracked("Checking slides", found, unknown), unknown, strict=True):
                    if isinstance(result, Examined):
                        result = result._replace(slide=replace(slide, digest=result.slide.digest))  # noqa: PLW2901
                        self._remember(stamps[slide.path], result, layout)
                    results[slide] = result
        finally:
            if unknown:
                self.save()
        return [known for slide in slides if (known := results[slide])]

    def save(self) -> None:
        """Other studies, and the other tasks of a job array, may have added to it meanwhile."""
        self._path.parent.mkdir(exist_ok=True)
        with FileLock(self._path.with_suffix(".lock")):
            write_text(self._path, json.dumps({name: own | self._known[name] for name, own in self._read().items()}))

    def forget(self, digests: set[str], is_suspect: Callable[[SlideInfo], bool]) -> None:
        """Facts are not filed under the digest alone, so all that could be these slides' go."""
        kept = {
            "digests": {stamp: own for stamp, own in self._digests.items() if own not in digests},
            "facts": {key: own for key, own in self._known["facts"].items() if not is_suspect(SlideInfo(**own))},
        }
        for name in ("thumbnails", "kinds"):
            kept[name] = {digest: own for digest, own in self._known[name].items() if digest not in digests}
        write_text(self._path, json.dumps(kept))

    def _read(self) -> dict[str, dict[str, Any]]:
        stored = json.loads(self._path.read_bytes()) if self._path.exists() else {}
        return {name: stored.get(name, {}) for name in ("digests", "facts", "thumbnails", "kinds")}

    def _recalled(self, slide: Slide, layout: Layout) -> Examined | None:
        thumbnail = self._known["thumbnails"].get(slide.digest)
        info = thumbnail and self._known["facts"].get(_key(slide, layout))
        return (
            Examined(slide, SlideInfo(**info), str(thumbnail), self._known["kinds"].get(slide.digest, ""))
            if info
            else None
        )

    def _remember(self, stamp: str, result: Examined, layout: Layout) -> None:
        self._digests[stamp] = digest = result.slide.digest
        self._known["facts"][_key(result.slide, layout)] = asdict(result.info)
        self._known["thumbnails"][digest] = result.thumbnail
        self._known["kinds"][digest] = result.kind


def _examine(slide: Slide, layout: Layout, surveys: Path) -> Examined:
    """This runs in a reader."""
    if is_feature_name(slide.path.name):
        from ..features.imported import examine_features

        return examine_features(slide)
    return examine(slide, layout, surveys)


def _key(slide: Slide, layout: Layout) -> str:
    return digest_of(slide.digest, *slide.stated, vars(layout), PREPROCESSING_VERSION)
