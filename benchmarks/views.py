"""All the default recipe's views, beside release 0.1.0's on the same tissue, and beside the peers.

Start-up is left out on every side: ours by a first, tiny slide, and a peer's by the same command on that slide.
"""

import argparse
import shutil
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from cohorts import FORMS, Form, write_slide
from embedding import encoder_rate, make_cohort
from heads import DEFAULT, RELEASE
from timing import PEERS, cells_in, timed

from slideops.features.encoders.runner import device_for
from slideops.features.loader import Loader
from slideops.features.reading import read_positions
from slideops.features.source import open_source
from slideops.features.store import Store
from slideops.slides.discovery import slides_in
from slideops.slides.grid import blocks_of, widest_block
from slideops.slides.survey import survey
from slideops.utils.parallel import prefetch

MPP, MM2 = 0.62, 0.112**2  # of the photos; of a cell


def embedding(store: Store, tiny: Path, cohort: Path) -> tuple[float, Counter]:
    """Return the seconds, and the cells of each size."""
    with closing(open_source(store)) as source, tempfile.TemporaryDirectory() as folder:
        for slides in (tiny, cohort):
            started = time.perf_counter()
            results = list(source.bags(slides_in([slides], MPP), Path(folder), store.settings.cell_um))
            seconds = time.perf_counter() - started
        counts = (Counter({um: len(read_positions(file).coords) for um, file in own.files.items()}) for own in results)
        return seconds, sum(counts, Counter())


def reading(store: Store, tiny: Path, cohort: Path) -> float:
    """Return the seconds that surveying, decoding and cutting take with no encoder."""
    with Loader(device_for(store.encoders.values()), widest_block(store.layout)) as loader:
        loader.start()
        for slides in (slides_in([folder], MPP) for folder in (tiny, cohort)):
            started = time.perf_counter()
            surveys = zip(slides, loader.readers.map(survey, slides, store.layout), strict=True)
            blocks = (
                loader.submit(slide.path, block, None) for slide, own in surveys for block in blocks_of(own.grids)
            )
            for block in prefetch(blocks, loader.lookahead):
                block.result()
        return time.perf_counter() - started


def peer_rate(peer: str, encoder: str, tiny: Path, cohort: Path, out: Path) -> float:
    name, _, python = peer.partition("=")
    runs = (tiny, cohort) if encoder == "default" else (tiny, tiny, cohort)  # a peer's first run compiles
    seconds = [timed(python, PEERS / f"{name}.py", slides, "", out, encoder)[0] for slides in runs][-2:]
    both = cells_in(out)
    (out / "tiny.h5").unlink()
    rate = (2 * cells_in(out) - both) * MM2 / (seconds[1] - seconds[0])  # the tiny slide's cells went with the start-up
    shutil.rmtree(out)
    return rate


def main(options: argparse.Namespace, scratch: Path) -> None:
    (tiny := scratch / "tiny").mkdir()
    write_slide(tiny / "tiny.svs", Form(tissue=1), cells=1)
    default, release = (Store.with_encoders(scratch, recipe.embedding) for recipe in (DEFAULT, RELEASE))
    ceilings = {view.cell_um: encoder_rate(view, "auto", 2) for view in DEFAULT.views}
    print("The encoders alone: " + ", ".join(f"{rate:,.0f} cells/s at {um:g} µm" for um, rate in ceilings.items()))
    for name in options.form:
        make_cohort(cohort := scratch / name, name, options)
        seconds, cells = embedding(default, tiny, cohort)
        before = embedding(release, tiny, cohort)[0]
        area = cells[112] * MM2
        encoders = sum(count / ceilings[um] for um, count in cells.items())
        print(f"{name}: {area:,.0f} mm² at {area / seconds:,.2f} mm²/s; release 0.1.0 {area / before:,.2f}", end="")
        print(f"; {seconds / before:.2f} of its time")
        print(f"  {seconds:.1f} s, where the encoders alone take {encoders:.1f} s", end="")
        print(f" and reading alone {reading(default, tiny, cohort):.1f} s", flush=True)
        for peer in options.peer if name != "photos" else ():  # they read no photos
            for encoder in ("resnet18.tv_in1k", "default"):
                rate = peer_rate(peer, encoder, tiny, cohort, scratch / "peer")
                print(
                    f"  {peer.partition('=')[0]}, {encoder}: {rate:.2f} mm²/s; {area / seconds / rate:.1f}×", flush=True
                )
        shutil.rmtree(cohort)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--form", nargs="+", choices=[*FORMS, "photos"], default=["20x", "40x", "photos"])
    parser.add_argument("--slides", type=int, default=2)
    parser.add_argument("--cells", type=int, default=2000, help="in each slide at 20×")
    parser.add_argument("--photos", type=int, default=100)
    parser.add_argument("--peer", nargs="*", default=[], help="lazyslide_embed=PYTHON or slide2vec_embed=PYTHON")
    with tempfile.TemporaryDirectory() as folder:
        main(parser.parse_args(), Path(folder))
