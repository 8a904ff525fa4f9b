"""Slides to features: `slideops embed` beside its peers, as whole commands, with the same encoder and cells.

A rate is a cohort's cells over its command's time less the start-up, which is the same command on one tiny slide.
"""

import argparse
import os
import re
import shutil
import sys
import tempfile
import time
from pathlib import Path

import torch
from cohorts import FORMS, Form, write_photos, write_slide
from timing import PEERS, SLIDEOPS, cells_in, timed

from slideops.features.encoders.encoder import fetch_encoder
from slideops.features.encoders.preparation import Cells
from slideops.features.encoders.runner import Runner
from slideops.features.settings import View


def encoder_rate(view: View, precision: str, seconds: float = 4) -> float:
    """Return the ceiling: the cells a second of the tuned encoder alone, when they are already on its device."""
    encoder = fetch_encoder(view, precision)
    with Runner({encoder}) as runner:
        batch = runner.batch[encoder]
        cells = [Cells(torch.randint(256, (batch, 224, 224, 3), dtype=torch.uint8).to(runner.device))]

        def rate(batches: int) -> float:
            started = time.perf_counter()
            for done in [runner.submit(encoder, cells) for _ in range(batches)]:
                done.result()
            return batches * batch / (time.perf_counter() - started)

        rate(runner.lanes)
        return rate(runner.lanes * int(1 + rate(runner.lanes) * seconds / batch / runner.lanes))


def make_cohort(folder: Path, name: str, options: argparse.Namespace) -> None:
    if name == "photos":
        write_photos(folder, options.photos)
        return
    folder.mkdir()
    form = FORMS[name]
    # Fewer cells where each costs more to decode, so that every form takes about as long.
    cells = options.cells * (form.mpp / 0.5) ** 2 / (8 if form.codec == "jpeg2000" and options.cells > 10_000 else 1)
    for index in range(options.slides):
        if index < 2:
            write_slide(folder / f"{index:03}.svs", form, int(cells / (4 if form.tissue < 0.1 else 1)), index)
        else:
            os.link(folder / f"{index % 2:03}.svs", folder / f"{index:03}.svs")


def main(options: argparse.Namespace, scratch: Path) -> None:
    weights = [options.weights] if options.weights else []

    def ours(slides: Path, precision: str) -> tuple[float, int, str]:
        shutil.rmtree(out := scratch / f"{slides.name}-{precision}", ignore_errors=True)
        named = ["--encoder", options.encoder, *(["--weights", *weights] if weights else []), "--precision", precision]
        seconds, said = timed(*SLIDEOPS, "embed", slides, "--out", out, "--mpp", 0.62, *named)
        return seconds, cells_in(out), re.search(r"limit was (.*)\.", said)[1]

    def theirs(peer: str, slides: Path, cells: str) -> tuple[float, int]:
        name, _, python = peer.partition("=")
        shutil.rmtree(out := scratch / name, ignore_errors=True)
        script = [python or sys.executable, PEERS / f"{name}.py", slides, scratch / f"{cells}-auto", out]
        return timed(*script, options.encoder, *weights)[0], cells_in(out)

    (tiny := scratch / "tiny").mkdir()
    write_slide(tiny / "tiny.svs", Form(tissue=0.25), cells=1)
    start, ceiling = {}, {}
    for precision in options.precision:
        ceiling[precision] = encoder_rate(
            View(cell_um=112, encoder={"name": options.encoder, "weights": options.weights}), precision
        )
        start[precision] = ours(tiny, precision)[0]
        print(
            f"slideops {precision}: start-up {start[precision]:.1f} s; encoder alone {ceiling[precision]:,.0f} cells/s"
        )
    for peer in options.peer:
        start[peer] = min(theirs(peer, tiny, "tiny")[0] for _ in range(1 + ("=" in peer)))  # a first run compiles
        print(f"{peer.partition('=')[0]}: start-up {start[peer]:.1f} s", flush=True)

    for name in options.form:
        make_cohort(cohort := scratch / name, name, options)
        rates, whole = {}, {}
        for precision in options.precision:
            seconds, cells, limit = ours(cohort, precision)
            rates[precision], whole[precision] = cells / (seconds - start[precision]), seconds
            share = rates[precision] / ceiling[precision]
            print(
                f"{name}: slideops {precision} {rates[precision]:,.0f} cells/s, {share:.0%} of the encoder's; ", end=""
            )
            print(f"{cells:,} cells in {seconds:.1f} s; limit: {limit}")
        # A peer gets the cohort's first slides, since all of them would take it many minutes.
        (part := scratch / "part").mkdir()
        for slide in sorted(cohort.iterdir())[: options.photos // 4 if name == "photos" else options.peer_slides]:
            os.link(slide, part / slide.name)
        for peer in options.peer:
            if name == "photos" and peer != "per_cell":
                continue  # the others read no photos
            seconds, peer_cells = theirs(peer, part, name)
            rate, label = peer_cells / (seconds - start[peer]), peer.partition("=")[0]
            print(f"{name}: {label} {rate:,.0f} cells/s", end="")
            for precision, own in rates.items():
                overall = (start[peer] + cells / rate) / whole[precision]
                print(f"; {precision} is {own / rate:.1f}× ({overall:.1f}× with start-up)", end="")
            print(flush=True)
        for folder in (cohort, part, *scratch.glob(f"{name}-*")):
            shutil.rmtree(folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--form", nargs="+", choices=[*FORMS, "photos"], default=[*FORMS, "photos"])
    parser.add_argument("--slides", type=int, default=2)
    parser.add_argument("--cells", type=int, default=2000, help="in each slide at 20×")
    parser.add_argument("--photos", type=int, default=1000)
    parser.add_argument("--encoder", default="resnet18.tv_in1k")
    parser.add_argument("--weights", type=Path)
    parser.add_argument("--precision", nargs="+", default=["auto"], help="auto must be the first")
    parser.add_argument("--peer", nargs="*", default=["per_cell"], help="a script in peers/, as NAME or NAME=PYTHON")
    parser.add_argument("--peer-slides", type=int, default=1)
    with tempfile.TemporaryDirectory() as folder:
        main(parser.parse_args(), Path(folder))
