from collections.abc import Iterator, Sequence

from ..slides.slide import Slide
from .store import Embedded, Store


def embed(slides: Sequence[Slide], store: Store, sizes: Sequence[float]) -> Iterator[Embedded]:
    """Slides to stored features: the one way by which `embed`, training and scoring all get them."""
    from .pipeline import Pipeline

    with Pipeline(store) as pipeline:
        yield from pipeline.run(slides, store.folder, sizes)
