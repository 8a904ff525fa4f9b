"""Peak memory of `slideops embed`, over all its processes, on huge slides and a long batch."""

import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import tifffile
from cohorts import FORMS, fields, write_slide
from PIL import Image
from timing import SLIDEOPS, cells_in


def watch(slides: Path) -> tuple[float, float, int]:
    """Seconds, peak GB (shared pages counted once) and peak open files."""
    started, memory, files = time.perf_counter(), 0, 0
    command = [*SLIDEOPS, "embed", slides, "--out", slides.with_suffix(".out"), "--mpp", "0.5"]
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            memory = max(memory, sum(member.memory_full_info().pss for member in family))
            files = max(files, sum(member.num_fds() for member in family))
        time.sleep(0.25)
    if process.returncode:
        raise SystemExit(f"{command} failed")
    return time.perf_counter() - started, memory / 1e9, files


def one_level(folder: Path) -> None:
    tissue, glass = fields()[0][:512, :512], np.full((512, 512, 3), 243, np.uint8)
    tiles = (tissue if 30 <= row < 40 and 30 <= column < 40 else glass for row, column in np.ndindex(79, 79))
    layout = {"shape": (40_000, 40_000, 3), "dtype": np.uint8, "tile": (512, 512), "compression": "jpeg"}
    tifffile.imwrite(folder / "flat.tif", tiles, **layout)


def long_batch(folder: Path) -> None:
    for index in range(2000):
        Image.fromarray(np.roll(fields()[index % 20], index, 1)[:224, :224]).save(folder / f"{index}.jpg")


COHORTS = {
    "100,000 px pyramid": lambda folder: write_slide(folder / "s.svs", FORMS["20x"], 1200, side=100_000),
    "100,000 px pyramid, ten times the tissue": lambda folder: write_slide(
        folder / "s.svs", FORMS["20x"], 12_000, side=100_000
    ),
    "40,000 px, one level": one_level,
    "2,000 slides": long_batch,
}

if __name__ == "__main__":
    for name, make in COHORTS.items():
        with tempfile.TemporaryDirectory() as scratch:
            (slides := Path(scratch, "slides")).mkdir()
            make(slides)
            seconds, gigabytes, files = watch(slides)
            cells = cells_in(slides.with_suffix(".out"))
            print(f"{name}: {cells:,} cells in {seconds:.0f} s, {gigabytes:.2f} GB, {files} open files", flush=True)
