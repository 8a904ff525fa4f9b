import csv
from collections import Counter
from xml.etree import ElementTree

import numpy as np
import openslide
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedGroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from slideops.demo.cohort import CLASSES, write_cohort
from slideops.demo.svs import write_svs


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort")
    write_cohort(folder)
    return folder


@pytest.fixture(scope="module")
def overviews(cohort):
    """Every slide at a quarter of its width."""
    return {path.stem: read(path, level=1) for path in cohort.glob("*/*.svs")}


def read(path, level=0):
    with openslide.OpenSlide(path) as slide:
        return np.array(slide.read_region((0, 0), level, slide.level_dimensions[level]).convert("RGB"))


def table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}


def tissue(pixels):
    return pixels[..., 1] < 232


def test_the_seed_decides_every_byte(tmp_path):
    for name, seed in [("first", 3), ("again", 3), ("other", 4)]:
        write_cohort(tmp_path / name, seed=seed, slides=3, unseen=1)
    assert files(tmp_path / "first") == files(tmp_path / "again")
    assert not set(files(tmp_path / "first").values()) & set(files(tmp_path / "other").values())


def test_a_larger_cohort_extends_a_smaller_one(cohort, tmp_path):
    write_cohort(tmp_path, slides=5, unseen=2)
    assert len(list(tmp_path.glob("*/*.svs"))) == 7
    for name, content in files(tmp_path).items():
        assert (cohort / name).read_bytes().startswith(content)


def test_every_prefix_has_the_papers_proportions(cohort):
    labels = [row["label"] for row in table(cohort / "labels.csv")]
    assert len(labels) == 110
    for size in range(1, len(labels) + 1):
        for label, share in zip(CLASSES, (0.515, 0.211, 0.121, 0.153), strict=True):
            assert abs(labels[:size].count(label) - share * size) < 1


def test_patients_and_sites(cohort):
    rows, unseen = table(cohort / "labels.csv"), table(cohort / "unseen.csv")
    slides = Counter(row["patient_id"] for row in rows)
    assert set(slides.values()) == {1, 2}
    assert len({(row["patient_id"], row["label"], row["site"]) for row in rows}) == len(slides)
    assert len({(row["label"], row["site"]) for row in rows}) == 2 * len(CLASSES)
    assert not set(slides) & {row["patient_id"] for row in unseen}
    assert {row["label"] for row in unseen} == set(CLASSES)
    for folder, listed in [("slides", rows), ("unseen", unseen)]:
        assert sorted(p.stem for p in (cohort / folder).iterdir()) == sorted(r["slide_id"] for r in listed)


def test_small_boxes_lie_on_tissue_and_the_worst_gives_the_label(cohort, overviews):
    for row in table(cohort / "labels.csv") + table(cohort / "unseen.csv"):
        path = cohort / "annotations" / f"{row['slide_id']}.xml"
        assert path.exists() == (row["label"] != "normal")
        if path.exists():
            root = ElementTree.parse(path).getroot()
            assert max((layer.get("Name") for layer in root), key=CLASSES.index) == row["label"]
            for region in root.iter("Region"):
                corners = np.array([(int(v.get("X")), int(v.get("Y"))) for v in region.iter("Vertex")])
                assert 1 <= np.ptp(corners, axis=0).prod() / 224**2 <= 3.5
                (left, top), (right, bottom) = corners.min(axis=0) // 4, corners.max(axis=0) // 4
                assert tissue(overviews[row["slide_id"]][top:bottom, left:right]).mean() > 0.7


def test_slides_hold_separate_pieces_and_few_enough_cells_for_a_quick_demo(overviews):
    cells = 0
    for pixels in overviews.values():
        mask = tissue(pixels)
        assert (np.bincount(ndimage.label(mask)[0][mask]) > 56**2).sum() == 4
        for y in range(0, mask.shape[0], 56):
            cells += sum(mask[y : y + 56, x : x + 56].sum() >= 56**2 / 10 for x in range(0, mask.shape[1], 56))
    assert 2500 < cells <= 3600


@pytest.mark.parametrize("part", ["slide", "tissue"])
def test_mean_colour_does_not_tell_the_class(cohort, overviews, part):
    rows = table(cohort / "labels.csv")
    images = [overviews[row["slide_id"]] for row in rows]
    colours = [(image[tissue(image)] if part == "tissue" else image.reshape(-1, 3)).mean(0) for image in images]
    scores = cross_val_score(
        make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced")),
        colours,
        [row["label"] for row in rows],
        groups=[row["patient_id"] for row in rows],
        cv=StratifiedGroupKFold(4),
        scoring="balanced_accuracy",
    )
    assert scores.mean() < 0.4  # chance is 0.25


@given(width=st.integers(1, 1100), height=st.integers(1, 600), mpp=st.sampled_from([0.25, 0.4992, 1.0]))
def test_openslide_reads_back_an_aperio_pyramid(tmp_path_factory, width, height, mpp):
    y, x = np.indices((height, width))
    pixels = np.stack([x // 5, y // 3, np.full_like(x, 200)], axis=-1).astype(np.uint8)
    path = tmp_path_factory.mktemp("svs") / "slide.svs"
    write_svs(path, pixels, mpp)
    with openslide.OpenSlide(path) as slide:
        assert slide.properties["openslide.vendor"] == "aperio"
        assert float(slide.properties["openslide.mpp-x"]) == mpp
        assert "synthetic" in slide.properties["openslide.comment"]
        sizes = slide.level_dimensions
    assert list(sizes) == [(width // 4**level, height // 4**level) for level in range(len(sizes))]
    assert np.abs(read(path).astype(int) - pixels).mean() < 3
