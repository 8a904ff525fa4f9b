"""Slides are embedded on this machine or, with a Ray address, on every node."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from ..cohort.lab import Lab
from ..errors import SlideError
from ..features.source import embed, open_source
from ..features.store import Embedded, Store
from ..slides.slide import Slide
from ..utils.files import atomic_write, in_use
from ..utils.logging import tracked
from .cluster import Cluster


def embed_dataset(slides: Sequence[Slide], store: Store, lab: Lab, cluster: Cluster) -> list[Embedded]:
    """Each slide's digest and scale must be known, so that the stored ones are not even opened."""
    sizes = store.settings.cell_um
    if store.settings.imported:
        losses = {slide: lab.loss_of(slide) for slide in slides}
        return [Embedded(slide, dict.fromkeys(sizes, slide.path), losses[slide]) for slide in slides]
    results = {slide: store.find(slide, slide.mpp or 0, sizes) for slide in slides}
    if missing := [slide for slide, result in results.items() if result is None]:
        with in_use(store.folder), _embedder(store, cluster) as run:
            fresh = [result for chunk in lab.fetched(missing) for result in _unless_lost(run, chunk, lab)]
        results |= {slide: replace(result, slide=slide) for slide, result in zip(missing, fresh, strict=True)}
    return [result for slide in slides if (result := results[slide])]


Embedder = Callable[[Sequence[Slide]], Iterable[Embedded]]


@contextmanager
def _embedder(store: Store, cluster: Cluster) -> Iterator[Embedder]:
    if cluster.address:
        yield lambda slides: _on_nodes(slides, store, cluster)
    else:
        with closing(open_source(store)) as source:
            yield lambda slides: source.bags(slides, store.folder, store.settings.cell_um)


def _unless_lost(run: Embedder, slides: Sequence[Slide], lab: Lab) -> list[Embedded]:
    """A changed file must never have its features stored under the digest of what it once was."""
    lost = {slide: Embedded(slide, error=error) for slide in slides if (error := lab.loss_of(slide))}
    whole = [slide for slide in slides if slide not in lost]
    results = lost | dict(zip(whole, run(whole) if whole else (), strict=True))
    return [results[slide] for slide in slides]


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
