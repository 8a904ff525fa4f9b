"""The viewer on a 100,000 px slide with 200,000 cells, in a worklist of 5,000, in a real browser."""

import re
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from cohorts import Form, write_slide
from playwright.sync_api import Page, sync_playwright
from timing import SLIDEOPS

from slideops.cohort.creation import write_study
from slideops.serving.records import Record
from slideops.serving.scoring.output import Output
from slideops.slides.slide import Slide

SIDE, CELL, SLIDES = 100_000, 224, 5000
FILLED = "shown && ![layers[0], heat].some((layer) => layer.isLoading())"


def make_study(root: Path) -> None:
    write_study(root, slides=root, classes=["normal", "tumor"])
    write_slide(path := root / "large.svs", Form(), cells=150_000, side=SIDE)
    coords = np.array(list(np.ndindex(448, 448))) * CELL
    values = np.random.default_rng(0).random((len(coords), 5), np.float32) ** 8
    output = Output(root / "results", "")
    output.keep_heat("s1", {"coords": coords, "side": CELL, "values": values[:, 0], "heads": values[:, 1:]})
    answer = {"prediction": "tumor", "probabilities": {"normal": 0.1, "tumor": 0.9}, "info": {"mpp": 0.5}}
    for number in range(SLIDES):
        file = path if number else root / "gone.svs"  # so that the large slide is cold when its turn comes
        output.finish(Slide(f"s{number}", file), Record(f"s{number}", "ok", strength=1 - number / SLIDES, **answer))


def milliseconds(page: Page, action: str, done: str = FILLED) -> float:
    started = time.perf_counter()
    page.evaluate(f"void ({action})")
    page.wait_for_function(done)
    return 1000 * (time.perf_counter() - started)


def measure(page: Page) -> None:
    print(f"The first view: {milliseconds(page, 'worklist.move(1)'):.0f} ms")
    for zoom in (10, 8, 6):
        milliseconds(page, f"viewer.setView(viewer.unproject([30000, 50000], 10), {zoom}, {{ animate: false }})")
        pans = [milliseconds(page, "viewer.panBy([700, 100], { animate: false })") for _ in range(6)]
        print(
            f"A pan of 700 px, shrunk {2 ** (10 - zoom)} times: median {np.median(pans):.0f} ms, worst {max(pans):.0f}"
        )
    painted = "new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(true))))"
    for name, action in (
        ("Scrolling", "$('rows').scrollBy(0, 600)"),
        ("Sorting", "worklist.sortBy(worklist.heads[0])"),
    ):
        print(f"{name} the list: {np.median([milliseconds(page, action, painted) for _ in range(5)]):.0f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        make_study(Path(folder))
        command = [*SLIDEOPS, "review", "--study", folder, "--port", "0"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            try:
                quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
                browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
                page = browser.new_page(viewport={"width": 1440, "height": 900}, bypass_csp=True)
                address = re.search(r"http\S+", server.stderr.readline())[0]
                started = time.perf_counter()
                page.goto(address)
                page.wait_for_selector("#problem")
                print(f"The list of {SLIDES:,}: {1000 * (time.perf_counter() - started):.0f} ms")
                measure(page)
            finally:
                server.send_signal(signal.SIGINT)
