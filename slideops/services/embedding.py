"""Slides are embedded on this machine or, with a Ray address, on every node."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ..errors import SlideError
from ..features.source import embed
from ..features.store import Embedded, Store
from ..slides.slide import Slide
from ..utils.files import atomic_write
from ..utils.logging import tracked
from .cluster import Cluster


def embed_dataset(slides: Sequence[Slide], store: Store, cluster: Cluster) -> list[Embedded]:
    """Each slide's digest and scale must be known, so that the stored ones are not even opened."""
    results = {slide: store.find(slide, slide.mpp or 0, store.settings.cell_um) for slide in slides}
    if missing := [slide for slide, result in results.items() if result is None]:
        fresh = _on_nodes(missing, store, cluster) if cluster.address else embed(missing, store)
        results.update(zip(missing, fresh, strict=True))
    return [result for slide in slides if (result := results[slide])]


def _on_nodes(slides: Sequence[Slide], store: Store, cluster: Cluster) -> Iterator[Embedded]:
    contents = cluster.spread(_embed_chunk, store, slides)
    for slide, content in zip(slides, tracked("Embedding", contents, slides), strict=True):
        if isinstance(content, SlideError):
            yield Embedded(slide, error=content)
            continue
        files = {um: store.path(slide, store.key(slide, slide.mpp or 0, um)) for um in content}
        for um, path in files.items():
            with atomic_write(path) as partial:
                partial.write_bytes(content[um])
        yield Embedded(slide, files, fresh=bool(store.encoders))


def _embed_chunk(store: Store, slides: Sequence[Slide]) -> list[dict[float, bytes] | SlideError]:
    with tempfile.TemporaryDirectory() as folder:
        results = embed(slides, replace(store, folder=Path(folder)))
        return [result.error or {um: path.read_bytes() for um, path in result.files.items()} for result in results]
