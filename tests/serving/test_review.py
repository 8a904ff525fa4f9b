"""The viewer, in a real browser, and what a retrain makes of its corrections."""

import io
import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
from labs import add_features, change_row, graded_study, read_csv, take_version, tissue
from PIL import Image
from playwright.sync_api import expect
from running import slideops, wait_until

from slideops import api
from slideops.cohort import corrections
from slideops.cohort.study import Study
from slideops.demo.svs import write_svs
from slideops.models.targets.classes import Classes
from slideops.serving.records import Record
from slideops.serving.review.tiles import DEEPEST, TILE_PX, Maps, box_of, tissue_tile
from slideops.serving.scoring.output import Output
from slideops.slides.slide import Slide

expect.set_options(timeout=120_000)
MARKUP = "<img src=x onerror=alert(1)>"


@contextmanager
def viewer(study, folder, *arguments):
    with slideops(folder, "review", *arguments, "--study", study, "--port", 0) as command:
        address = command.wait_until(lambda: re.search(r"(http://\S+)/\?token=\S+\n", command.output))
        with httpx.Client(base_url=address[1], headers={"Origin": address[1]}, timeout=120) as http:
            http.get(address[0].strip())
            yield SimpleNamespace(url=address[0].strip(), origin=address[1], http=http)
        command.press_ctrl_c()
        assert command.finish() == 0


@contextmanager
def page_on(browser, served):
    page, requests, errors = browser.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error.message))
    page.goto(served.url)
    yield page
    page.close()
    assert [url for url in requests if not url.startswith((served.origin, "data:"))] == []
    assert errors == []


def far_corner(path, side=224):
    """Write a slide that is no multiple of a tile, whose only dark square is its last, and return that cell's heat."""
    pixels = tissue(0, 5003, 3001)
    pixels[-side:, -side:] = 20
    write_svs(path, pixels, 0.5)
    coords = np.array([[0, 0], [5003 - side, 3001 - side]])
    return {"coords": coords, "side": side, "values": np.array([0, 1.0]), "heads": np.eye(2)}


def test_a_marked_cell_in_the_far_corner_lies_on_its_tissue_at_every_zoom(tmp_path):
    maps = Maps.of(far_corner(tmp_path / "s.svs"), Record("s", "ok", prediction="tumor", strength=1), Classes())
    for zoom in range(5, DEEPEST + 1):
        box = box_of(zoom, *(maps.coords[1] + 112) // (TILE_PX << DEEPEST - zoom))
        box = type(box)(*map(int, box))
        dark = np.asarray(Image.open(io.BytesIO(tissue_tile(tmp_path / "s.svs", box)))).max(axis=2) < 70
        hot = np.asarray(Image.open(io.BytesIO(maps.tile(0, box))))[..., 3] > 0
        for extreme in (np.min, np.max):
            assert np.abs(extreme(np.argwhere(dark), axis=0) - extreme(np.argwhere(hot), axis=0)).max() <= 1, zoom


def test_the_viewer_goes_to_the_marked_cell_and_is_guarded(browser, study, tmp_path):
    heat = far_corner(tmp_path / "s.svs")
    output = Output(study / "results", "")
    answer = {
        "prediction": "tumor",
        "probabilities": {"normal": 0.1, "tumor": 0.9},
        "strength": 0.9,
        "info": {"mpp": 0.5},
    }
    for name, file in ((MARKUP, "s.svs"), ("moved", "gone.svs")):
        output.keep_heat(name, heat)
        output.finish(
            Slide(name, tmp_path / file),
            Record(name, "review" if file == "s.svs" else "ok", MARKUP, digest=file, **answer),
        )

    with viewer(study, tmp_path) as served, page_on(browser, served) as page:
        expect(page.locator("#name")).to_have_text(MARKUP)
        expect(page.locator("#which option")).to_have_text(
            ["Evidence for disease", "Attention of head 1", "Attention of head 2"]
        )
        expect(page.locator("#scale")).to_have_text(re.compile("[25]00 µm"))
        page.keyboard.press("h")
        page.keyboard.press("n")
        expect(page.locator("#place")).to_have_text("Region 1 of 1")
        for _ in range(3):
            page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
            wait_until(lambda: page.evaluate("!viewer._animatingZoom && !layers[0].isLoading()"))
            mark = page.locator("#viewer .mark").bounding_box()
            shown = np.asarray(Image.open(io.BytesIO(page.screenshot(clip=mark))))[5:-5, 5:-5, :3]
            assert shown.max() < 90
            page.evaluate("void viewer.zoomOut(1, { animate: false })")
        page.keyboard.press("ArrowDown")
        expect(page.locator("#problem")).to_contain_text("no longer at")
        page.keyboard.press("ArrowUp")
        expect(page.locator("#problem")).to_be_hidden()

        key = served.http.get("/cases").json()["slides"][0]["key"]
        agree = {"url": f"/cases/{key}/corrections", "json": {"action": "agree", "author": "a"}}
        assert (
            httpx.get(f"{served.origin}/cases").status_code == httpx.get(f"{served.origin}/?token=é").status_code == 401
        )
        assert served.http.get("/cases", headers={"Host": "example.test"}).status_code == 403
        assert served.http.post(**agree, headers={"Origin": "http://127.0.0.1:1"}).status_code == 403
        assert served.http.get("/cases/..%2Fstudy.yaml").status_code == 404
        assert served.http.get(f"/cases/{key}/tissue/99/0/0").status_code == 422
        with ThreadPoolExecutor(8) as people:
            assert set(people.map(lambda _: served.http.post(**agree).status_code, range(24))) == {200}
        assert len(corrections.in_force(Study.open(study))) == 24
        assert served.url.partition("=")[2] not in (study / ".slideops/slideops.log").read_text()


def test_corrections_by_keyboard_are_undone_exported_and_learnt(browser, quick, tmp_path):
    study = quick.study
    wrong = next(
        row["slide_id"]
        for row in read_csv(study / "data/labels.csv")
        if (row["split"], row["label"]) == ("train", "tumor") and int(row["slide_id"][1:]) > 2
    )
    add_features(quick.lab, [int(wrong[1:])], table="unused.csv", shift=4)
    change_row(quick.table, wrong, label="normal")
    api.retrain(study)
    table = quick.table.read_bytes()
    api.score(add_features(tmp_path / "new", (101, 102), shift=4) / "features", tmp_path / "out", study=study)

    with viewer(study, tmp_path) as served, page_on(browser, served) as page:

        def choose(slide):
            page.keyboard.press("/")
            page.keyboard.type(f"{slide} ")
            page.keyboard.press("Enter")
            expect(page.locator("#name")).to_have_text(slide)

        expect(page.locator("#rows .row", has_text=wrong).first).to_contain_text("never saw it calls it tumor")
        page.locator("#rows .id").get_by_text(wrong, exact=True).click()
        expect(page.locator("#which option").first).to_have_text("Evidence for disease")
        page.keyboard.press("a")
        expect(page.locator("#saved")).to_contain_text("agreed on tumor")
        choose("s102")
        page.keyboard.press("u")
        page.keyboard.press("z")
        choose("s101")
        page.keyboard.press("2")
        expect(page.locator("#saved")).to_contain_text("Give its patient")
        for key, text in (("p", "MRN-new"), ("t", "=cmd()")):
            page.keyboard.press(key)
            page.keyboard.type(text)
            page.keyboard.press("Enter")
        page.evaluate("saving")
        rows = served.http.get("/corrections.csv").text.splitlines()
    assert [row.split(",")[:3] for row in rows[1:]] == [
        [wrong, f"MRN{int(wrong[1:]):05}", "tumor"],
        ["s101", "MRN-new", "tumor"],
    ]
    assert ",'=cmd()," in rows[2]

    assert any("the table says normal" in note and "which holds" in note for note in api.validate(study).notes)
    result = api.retrain(study)
    learnt = {row["patient_id"]: row for row in read_csv(study / "data/labels.csv")}
    assert (learnt["MRN-new"]["split"], learnt[f"MRN{int(wrong[1:]):05}"]["label"], len(learnt)) == (
        "train",
        "tumor",
        61,
    )
    assert (result.promoted, result.cv["cases"], quick.table.read_bytes()) == (True, 49, table)
    assert len(read_csv(study / "data/corrections.csv")) == 2

    api.forget("MRN-new", study=study)
    assert not [file for file in study.rglob("*") if file.is_file() and b"MRN-new" in file.read_bytes()]


def test_a_time_is_corrected_by_typing_it(browser, shared_prefect, tmp_path):
    lab, study = graded_study(tmp_path, "survival", 50)
    api.score(
        [lab / f"features/s{n}.h5" for n in (1, 2)],
        tmp_path / "out",
        study=study,
        model=api.retrain(study).model_version,
    )
    with viewer(study, tmp_path) as served, page_on(browser, served) as page:
        expect(page.locator("#which option").first).to_have_text("Evidence for a higher risk")
        expect(page.locator("#answers button")).to_have_text(["Unusable U"])
        page.locator("#rows .id").get_by_text("s1", exact=True).click()
        for typed, said in (("-4", "Not saved: the time -4 is negative"), ("14,5 +", "labelled it 14.5+")):
            page.keyboard.press("l")
            page.keyboard.type(typed)
            page.keyboard.press("Enter")
            expect(page.locator("#saved")).to_contain_text(said)
        header, row = served.http.get("/corrections.csv").text.splitlines()
    assert (header.split(",")[2:4], row.split(",")[2:4]) == (["label", "died"], ["14.5", "0"])
    assert [entry.label for entry in take_version(study).entries if entry.slide.slide_id == "s1"] == ["14.5+"]


@pytest.mark.usefixtures("shared_prefect")
def test_which_holds_where_a_correction_and_the_table_disagree(lab, study, tmp_path):
    entries = {entry.slide.slide_id: entry for entry in take_version(study).entries}
    held_out = next(entry for entry in entries.values() if entry.split == "test")
    first, second, *_ = (entry for entry in entries.values() if (entry.split, entry.label) == ("train", "normal"))
    write_svs(tmp_path / "s0.svs", tissue(77), 0.5)

    def correct(slide, action, label="", patient=""):
        about = (
            slide.slide_id,
            slide.with_digest().digest,
            label,
            patient,
            "",
            "Ada",
            json.dumps([str(slide.path)]),
            "0.5",
        )
        corrections.record(Study.open(study), corrections.Correction(action, *about))

    correct(first.slide, "relabel", "tumor")
    correct(second.slide, "unusable")
    correct(Slide("s0", tmp_path / "s0.svs"), "agree", "normal", held_out.patient)
    assert [issue.slide_id for issue in api.validate(study).left_out] == [second.slide.slide_id, "s0"]
    correct(Slide("s0", tmp_path / "s0.svs"), "agree", "normal", "someone new")
    labels = {entry.patient: entry.label for entry in take_version(study).entries}
    assert (labels[first.patient], labels["someone new"], second.patient in labels) == ("tumor", "normal", False)

    (tmp_path / "s0.svs").unlink()
    change_row(lab / "labels.csv", second.slide.slide_id, label="tumor")
    labels = {entry.patient: entry.label for entry in take_version(study).entries}
    assert (labels[second.patient], "someone new" in labels) == ("tumor", True)
