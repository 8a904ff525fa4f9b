"""Other programs' feature files are read as they wrote them, or are refused with the cause."""

import os

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from labs import GRID, features_of

from slideops import api
from slideops.errors import SlideError
from slideops.features.imported import examine_features
from slideops.features.reading import FeatureFile, opened, read_bag
from slideops.slides.discovery import find_slides
from slideops.slides.slide import Slide

VALUES = features_of(1)


def write_hdf5(path, attrs=(), **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)
        file.attrs.update(attrs)


WRITERS = {
    "clam.h5": (lambda path: write_hdf5(path, features=VALUES, coords=GRID), 512),
    "stamp.h5": (lambda path: write_hdf5(path, {"tile_size_um": 256.0}, feats=VALUES, coords=GRID / 2), 256),
    "batched.h5": (lambda path: write_hdf5(path, features=VALUES[None].astype(">f8"), coords=GRID[None]), 512),
    "augmented.h5": (
        lambda path: write_hdf5(
            path, feats=np.vstack([VALUES, -VALUES]), coords=np.vstack([GRID] * 2), augmented=np.arange(72) >= 36
        ),
        512,
    ),
    "bare.h5": (lambda path: write_hdf5(path, features=VALUES), 0),
    "plain.npy": (lambda path: np.save(path, np.asfortranarray(VALUES)), 0),
    "plain.pt": (lambda path: torch.save(torch.tensor(VALUES, requires_grad=True), path), 0),
    "named.pt": (lambda path: torch.save({"features": torch.tensor(VALUES), "coords": torch.tensor(GRID)}, path), 512),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_layout_gives_the_same_bag(name, tmp_path):
    write, side = WRITERS[name]
    write(tmp_path / name)
    bag = read_bag(tmp_path / name)
    assert np.array_equal(bag.features, VALUES)
    assert bag.side == side
    assert not side or np.array_equal(bag.places, list(np.ndindex(6, 6)))
    assert examine_features(Slide("s", tmp_path / name)).info.cells == 36


@given(st.lists(st.tuples(st.integers(0, 3000), st.integers(0, 3000)), min_size=1, max_size=40))
def test_no_two_cells_share_a_place_whatever_their_coordinates(corners):
    places = FeatureFile({"features": np.ones((len(corners), 2)), "coords": np.array(corners)}, {}).positions.places
    assert len(np.unique(places, axis=0)) == len(corners)
    assert places.min() == 0


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"features": np.where(VALUES > 3, np.nan, VALUES)}, "hold NaN"),
        ({"features": VALUES[:0]}, "no rows"),
        ({"coords": GRID}, "no `features` or `feats`, only coords"),
        ({"features": np.zeros((3, 4, 5))}, "not a table"),
        ({"features": VALUES, "coords": GRID[:5]}, "for each of its 36 rows"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(arrays, cause, tmp_path):
    write_hdf5(tmp_path / "s.h5", **arrays)
    with pytest.raises(SlideError, match=cause):
        examine_features(Slide("s", tmp_path / "s.h5"))


@pytest.mark.parametrize("name", ["s.pt", "s.npy"])
def test_pickled_code_is_never_run(name, tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save(Maker(), tmp_path / "s.pt")
    np.save(tmp_path / "s.npy", np.array([Maker()]))
    with pytest.raises(SlideError, match="pickled"):
        examine_features(Slide("s", tmp_path / name))
    assert not (tmp_path / "ran").exists()


def test_pytorchs_early_format_is_refused_by_name(tmp_path):
    torch.save(torch.tensor(VALUES), tmp_path / "s.pt", _use_new_zipfile_serialization=False)
    with pytest.raises(SlideError, match=r"PyTorch before 1\.6"):
        examine_features(Slide("s", tmp_path / "s.pt"))


def test_of_clams_three_folders_only_the_features_with_coordinates_count(tmp_path):
    for name in ("h5_files/a.h5", "pt_files/a.pt", "pt_files/b.pt", "patches/a.h5"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert [slide.path.name for slide in find_slides([tmp_path], features=True).slides] == ["a.h5", "b.pt"]


def test_a_real_stamp_file(real_data):
    with opened(next((real_data / "tcga/stamp").iterdir())) as file:
        assert (file.kind.width, file.positions.side, file.in_slide_pixels) == (768, 224, False)
        assert "ctranspath" in file.kind.encoder


def test_our_own_files_say_what_they_are_and_have_what_other_readers_ask_for(lab, tmp_path):
    [row] = api.embed(lab / "slides/s0.svs", tmp_path / "out").table.to_dict("records")
    assert row["slide.slide_id"] == "s0"
    with opened(tmp_path / "out/s0.h5") as file:
        assert str(file.kind) == "512 wide from resnet18.tv_in1k at 112 µm"
        stated = file.arrays["coords"].attrs
        assert (stated["patch_level"], stated["patch_size"]) == (0, 224)
        assert stated["patch_size"] * stated["level0_magnification"] // stated["target_magnification"] == 224
