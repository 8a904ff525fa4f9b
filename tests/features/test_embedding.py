"""Slides to features: the same answers as the plain way, from every layout and encoder."""

import os
from dataclasses import replace

import h5py
import numpy as np
import openslide
import pytest
import tifffile
import timm
import torch
from labs import run, tissue
from PIL import Image
from safetensors.torch import save_file

from slideops import api
from slideops.demo.svs import write_svs
from slideops.errors import SlideopsError
from slideops.features import loader
from slideops.features.encoders.encoder import fetch_encoder
from slideops.features.encoders.fusion import fuse_resnet
from slideops.features.reading import read_bag
from slideops.features.settings import FeatureSettings, View
from slideops.features.source import embed
from slideops.features.store import Store
from slideops.slides.slide import Slide


def cosines(a, b):
    return torch.cosine_similarity(torch.as_tensor(a).float(), torch.as_tensor(b).float()).numpy()


def resnet18():
    return fetch_encoder(View(cell_um=112), "auto")


def plain_features(path, bag, weights=None):
    """OpenSlide's pixels through the fp32 encoder."""
    weights, slide, cells = weights or resnet18(), openslide.OpenSlide(path), []
    for corner in bag.coords.tolist():
        region, cell = slide.read_region(corner, 0, (bag.side,) * 2), Image.new("RGB", (bag.side,) * 2, "white")
        cell.paste(region, mask=region.getchannel("A"))
        resampling = Image.Resampling.BICUBIC if bag.side % weights.input_px else Image.Resampling.BOX
        cells.append(np.asarray(cell.resize((weights.input_px,) * 2, resampling)))
    images = (np.stack(cells) / 255 - weights.config["mean"]) / weights.config["std"]
    with torch.no_grad():
        return weights.network()(torch.tensor(images, dtype=torch.float32).permute(0, 3, 1, 2))


def store_in(folder, **settings):
    return Store.with_encoders(folder, FeatureSettings(**settings))


@pytest.fixture(scope="module")
def real_pixels(real_data):
    return np.hstack([np.asarray(Image.open(real_data / f"glas/slides/testA_{n}.jpg"))[:512, :500] for n in (1, 10)])


def test_every_direct_layout_gives_the_plain_features(real_pixels, tmp_path):
    layouts = {
        "rgb-240": {"tile": (240, 240), "compression": "jpeg", "compressionargs": {"outcolorspace": "rgb"}},
        "ycbcr-256": {"tile": (256, 256), "compression": "jpeg"},
        "jpeg2000": {"tile": (256, 256), "compression": 33005},
    }
    for name, layout in layouts.items():
        for mpp in (0.499, 0.25, 0.227, 0.34, 0.62):
            about = {"description": f"Aperio\n|MPP = {mpp}", "metadata": None, "photometric": "rgb"}
            tifffile.imwrite(tmp_path / f"{name}-{mpp}.svs", real_pixels, **layout, **about)
    for compression in ("jpeg", "lzw", "zlib"):
        tifffile.imwrite(tmp_path / f"{compression}.tif", real_pixels, tile=(256, 256), compression=compression)
    sides = set()
    for result in api.embed(tmp_path, tmp_path / "out", mpp=0.5):
        bag = read_bag(result.files[112])
        sides.add(bag.side)
        assert cosines(bag.features, plain_features(result.slide.path, bag)).min() >= 0.995, result.slide.slide_id
    assert sides == {181, 224, 329, 448, 494}


def test_a_real_scan_gives_the_plain_features_under_the_usual_names(real_data, tmp_path):
    path = real_data / "formats/svs/CMU-1-Small-Region.svs"
    said = run("embed", path, "--out", tmp_path).stderr
    assert "cells a second" in said
    assert "The limit was" in said
    with h5py.File(tmp_path / "CMU-1-Small-Region.h5") as file:
        assert (file["features"].shape, file["features"].dtype) == ((len(file["coords"]), 512), np.float32)
    bag = read_bag(tmp_path / "CMU-1-Small-Region.h5")
    assert cosines(bag.features, plain_features(path, bag)).min() >= 0.995


def test_slides_are_embedded_by_a_python_that_is_built_as_condas_is(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    write_svs(tmp_path / "s.svs", tissue(0), 0.5)
    bag = read_bag(api.embed(tmp_path, tmp_path / "out")[0].files[112])
    assert cosines(bag.features, plain_features(tmp_path / "s.svs", bag)).min() >= 0.995


def test_int8_is_close_to_float(real_pixels, tmp_path):
    write_svs(tmp_path / "s.svs", real_pixels, 0.5)
    bag = read_bag(api.embed(tmp_path, tmp_path / "out", precision="int8")[0].files[112])
    assert 0.975 < cosines(bag.features, plain_features(tmp_path / "s.svs", bag)).min() < 0.9995


def test_the_same_tissue_at_two_scales_gives_the_same_cells(real_pixels, tmp_path):
    fine = np.asarray(Image.fromarray(real_pixels).resize((2000, 1024), Image.Resampling.LANCZOS))
    write_svs(tmp_path / "20x.svs", np.asarray(Image.fromarray(fine).reduce(2)), 0.5, quality=95)
    write_svs(tmp_path / "40x.svs", fine, 0.25, quality=95)
    coarse, fine = (read_bag(result.files[112]) for result in api.embed(tmp_path, tmp_path / "out"))
    np.testing.assert_array_equal(coarse.coords * 2, fine.coords)
    assert cosines(coarse.features, fine.features).min() > 0.99


def test_cells_across_blocks_and_sizes_come_from_one_decode(tmp_path, monkeypatch):
    write_svs(tmp_path / "s.svs", tissue(0, 4200, 448), 0.5)
    submit, blocks = loader.Loader.submit, []
    monkeypatch.setattr(loader.Loader, "submit", lambda self, *task: blocks.append(task) or submit(self, *task))
    [result] = embed([Slide("s", tmp_path / "s.svs")], store_in(tmp_path, cell_um=(112, 224)))
    assert len(blocks) == 2
    for bag in map(read_bag, result.files.values()):
        assert cosines(bag.features, plain_features(tmp_path / "s.svs", bag)).min() >= 0.995


def test_a_slides_features_do_not_depend_on_its_batch(tmp_path):
    for index, size in enumerate([(300, 200), (700, 500), (100, 90)]):
        Image.fromarray(tissue(index, *size)).save(tmp_path / f"{index}.png")
    together = api.embed(tmp_path, tmp_path / "together", mpp=0.5)
    [alone] = api.embed(tmp_path / "1.png", tmp_path / "alone", mpp=0.5)
    np.testing.assert_array_equal(read_bag(alone.files[112]).features, read_bag(together[1].files[112]).features)
    assert len(read_bag(together[2].files[112]).coords) == 1


def test_bad_slides_fail_alone_and_leave_no_file(tmp_path):
    for name in ("a", "corrupt", "z"):
        write_svs(tmp_path / f"{name}.svs", tissue(0, 4200, 600), 0.5)
    with tifffile.TiffFile(tmp_path / "corrupt.svs") as tiff, (tmp_path / "corrupt.svs").open("r+b") as file:
        file.seek(tiff.pages[0].dataoffsets[15] + 900)
        file.write(bytes(range(256)) * 8)
    (tmp_path / "text.svs").write_text("not a slide")
    os.mkfifo(tmp_path / "pipe.svs")
    said = run("embed", tmp_path, "--out", tmp_path / "out", status=1).stdout
    assert sorted(file.name for file in (tmp_path / "out").iterdir()) == ["a.h5", "z.h5"]
    assert all(f"{name}: it " in said for name in ("corrupt", "text", "pipe"))


def test_the_key_holds_all_that_went_in_and_nothing_else(tmp_path):
    slide, base = Slide("s", tmp_path / "s.svs", digest="1"), store_in(tmp_path)
    changes = {
        "cell_um": (112, 224),
        "views": [{"cell_um": 112, "pooling": {"blocks": [2]}}],
        "overlap": 0.5,
        "region": ("a",),
        "stages": True,
        "stain_normalisation": True,
        "precision": "fp32",
        "stored_as": "float32",
    }
    assert {*changes, "encoder", "imported"} == set(FeatureSettings.model_fields)
    keys = [Store(tmp_path, FeatureSettings(**{k: v}), base.encoders).key(slide, 0.5, 112) for k, v in changes.items()]
    other = replace(base.encoders[112])
    other.config["digest"] = "other weights"
    keys += [
        base.key(slide, 0.5, 112),
        base.key(slide, 0.25, 112),
        base.key(Slide("s", slide.path, digest="2"), 0.5, 112),
    ]
    keys.append(Store(tmp_path, base.settings, {112: other}).key(slide, 0.5, 112))
    assert len(set(keys)) == len(keys)
    assert base.key(Slide("renamed", tmp_path / "moved.svs", digest="1"), 0.5, 112) == base.key(slide, 0.5, 112)


def test_embed_skips_what_is_done_and_spares_other_tools_files(tmp_path):
    write_svs(tmp_path / "s.svs", tissue(0), 0.5)
    assert [api.embed(tmp_path, tmp_path, cell_um=um)[0].fresh for um in (112, 112, 56)] == [True, False, True]
    h5py.File(tmp_path / "s.h5", "w").close()
    with pytest.raises(SlideopsError, match="not written by slideops"):
        api.embed(tmp_path, tmp_path)


def test_stain_normalisation_leaves_another_stain_as_it_is(real_pixels, tmp_path):
    write_svs(tmp_path / "s.svs", real_pixels[:448, :448, [1, 0, 2]].copy(), 0.5)  # blue and green, as of a trichrome
    stores = (store_in(tmp_path, stain_normalisation=normalised) for normalised in (False, True))
    plain, normalised = (result for store in stores for result in embed([Slide("s", tmp_path / "s.svs")], store))
    np.testing.assert_array_equal(read_bag(plain.finest).features, read_bag(normalised.finest).features)


def test_stain_normalisation_brings_a_pale_slide_nearer(real_pixels, tmp_path):
    write_svs(tmp_path / "a.svs", real_pixels, 0.5)
    write_svs(tmp_path / "b.svs", (255 * (real_pixels / 255) ** [0.8, 0.5, 0.6]).astype(np.uint8), 0.5)
    slides, gaps = [Slide(name, tmp_path / f"{name}.svs") for name in "ab"], []
    for normalised in (False, True):
        results = embed(slides, store_in(tmp_path, stain_normalisation=normalised))
        gaps.append(1 - cosines(*(read_bag(result.files[112]).features for result in results)).mean())
    assert gaps[1] < gaps[0] / 2


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("vit_tiny_patch16_224", {"img_size": 96, "depth": 2}),
        ("resnet50", {}),
        ("resnet10t", {}),
        ("convnext_atto", {}),
    ],
)
def test_any_timm_encoder_keeps_its_own_size_normalisation_and_pooling(name, options, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    torch.manual_seed(0)
    save_file(timm.create_model(name, num_classes=0, **options).state_dict(), tmp_path / "weights.safetensors")
    write_svs(tmp_path / "s.svs", tissue(0, 448, 224), 0.5)
    encoder = {"name": name, "weights": tmp_path / "weights.safetensors", "options": options}
    store = store_in(tmp_path, encoder=encoder, stages=True, precision="fp32")
    [result] = embed([Slide("s", tmp_path / "s.svs")], store)
    bag = read_bag(result.files[112])
    expected = plain_features(tmp_path / "s.svs", bag, store.encoders[112])
    assert (bag.features.shape[1] == expected.shape[1]) == name.startswith("vit")
    assert cosines(bag.features[:, -expected.shape[1] :], expected).min() > 0.995


@pytest.mark.parametrize("side", [64, 70, 97])
def test_fusing_changes_no_result(side):
    network, images = resnet18().network(), torch.randn(2, 3, side, side)
    with torch.inference_mode():
        expected = network(images)
        fuse_resnet(network, torch.device("cpu"), torch.float32)
        torch.testing.assert_close(
            network(images.to(memory_format=torch.channels_last)), expected, atol=1e-3, rtol=1e-3
        )


@pytest.mark.long
def test_a_transformers_int8_features_do_not_depend_on_its_batch(tmp_path):
    Image.fromarray(tissue(0, 224, 224)).save(tmp_path / "a.png")
    Image.fromarray(tissue(1, 448, 224, (0, 0)) // 2 + 20).save(tmp_path / "b.png")
    options = {"mpp": 0.5, "precision": "int8", "encoder": "vit_tiny_patch16_224.augreg_in21k_ft_in1k"}
    together, _ = api.embed(tmp_path, tmp_path / "together", **options)
    [alone] = api.embed(tmp_path / "a.png", tmp_path / "alone", **options)
    np.testing.assert_array_equal(read_bag(alone.files[112]).features, read_bag(together.files[112]).features)
