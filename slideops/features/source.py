"""A source gives each slide its bags, one for each view. `embed`, training and scoring all get them this way."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Protocol

from ..slides.slide import Slide
from .store import Embedded, Store


class FeatureSource(Protocol):
    """It serves any number of calls, one at a time, until one is abandoned or it is closed."""

    def bags(self, slides: Sequence[Slide], folder: Path, sizes: Sequence[float]) -> Generator[Embedded]:
        """Yield a result for each slide, in order, with a file under `folder` for each view of those cell sizes."""

    def close(self) -> None: ...


def open_source(store: Store) -> FeatureSource:
    if store.settings.imported:
        from .imported import Imported

        return Imported(store.settings.imported)
    if store.encoders:
        from .pipeline import Pipeline

        return Pipeline(store)
    from .tissue_only import TissueOnly

    return TissueOnly(store)


def embed(slides: Sequence[Slide], store: Store) -> Iterator[Embedded]:
    with closing(open_source(store)) as source:
        yield from source.bags(slides, store.folder, store.settings.cell_um)
