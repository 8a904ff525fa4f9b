"""The default's views: what they compute, what they cost in reading, and what a study's own settings do to them."""

import os

import numpy as np
import pytest
import timm
import torch
from labs import make_study, run, tissue
from PIL import Image

from slideops.demo.svs import write_svs
from slideops.errors import SlideopsError
from slideops.features.reading import read_bag
from slideops.features.settings import FeatureSettings
from slideops.features.source import embed
from slideops.features.store import Store
from slideops.models.recipes import load_recipe
from slideops.slides.pool import ReaderPool
from slideops.slides.slide import Slide
from slideops.slides.survey import examine, survey, survey_to_embed

DEFAULT = load_recipe("default", {}).embedding


def plain_moments(view, pixels):
    """The whole network as timm has it, on one cell, and NumPy's statistics."""
    network, maps = timm.create_model(view.encoder.name, pretrained=True, **view.encoder.options).eval(), []
    is_vit = view.encoder.name.startswith("vit")
    for index in view.pooling.blocks:
        network.blocks[index if is_vit else index - 1].register_forward_hook(lambda *call: maps.append(call[2][0]))
    image = np.asarray(Image.fromarray(pixels).reduce(len(pixels) // 224)) / 255 - network.pretrained_cfg["mean"]
    with torch.no_grad():
        network(torch.tensor(image / network.pretrained_cfg["std"]).float().permute(2, 0, 1)[None])
        channels = [(network.norm(own)[1:].T if is_vit else own.flatten(1)).numpy() for own in maps]
    pairs = np.triu_indices(view.pooling.correlated, 1)
    moments = [part for own in channels for part in (own.mean(1), own.std(1))]
    return np.concatenate(moments + [np.corrcoef(own)[pairs] for own in channels])


def test_each_view_is_the_moments_of_its_encoders_blocks(tmp_path):
    Image.fromarray(pixels := tissue(0, 896, 896)).save(tmp_path / "s.png")
    settings = DEFAULT.model_copy(update={"stain_normalisation": False, "precision": "fp32"})
    [result] = embed([Slide("s", tmp_path / "s.png", mpp=0.5)], Store.with_encoders(tmp_path, settings))
    assert [read_bag(file).features.shape for file in result.files.values()] == [(16, 1196), (4, 1196), (1, 5688)]
    for view in settings.views:
        cell = pixels[: int(2 * view.cell_um), : int(2 * view.cell_um)]
        sides = [cell, cell.transpose(1, 0, 2)] if view.pooling.mirrored else [cell]
        expected = np.mean([plain_moments(view, side) for side in sides], axis=0)
        found = read_bag(result.files[view.cell_um]).features[0]
        assert np.linalg.norm(found - expected) < 0.03 * np.linalg.norm(expected)


def test_a_photo_is_decoded_once_and_a_cell_counts_by_its_tissue(tmp_path, monkeypatch):
    Image.fromarray(tissue(0, 560, 224)).save(tmp_path / "s.png")
    slide, call, decodes = Slide("s", tmp_path / "s.png", mpp=0.5), ReaderPool.call, []
    monkeypatch.setattr(ReaderPool, "call", lambda *task: decodes.append(task) or call(*task))
    settings = DEFAULT.model_copy(update={"cell_um": (112.0, 224.0)})
    direct, validated = (Store.with_encoders(tmp_path / name, settings) for name in ("direct", "validated"))
    [first] = embed([slide], direct)
    assert len(decodes) == 0  # beyond the survey's own
    examine(slide, validated.layout, validated.surveys)
    [second] = embed([slide], validated)
    assert len(decodes) == 1
    for um in settings.cell_um:
        np.testing.assert_array_equal(read_bag(first.files[um]).features, read_bag(second.files[um]).features)
    np.testing.assert_allclose(read_bag(first.files[112]).weights, [1, 1, 0.5], atol=0.03)


def test_validations_survey_serves_any_layout_without_the_slide(tmp_path):
    pixels = np.full((1500, 2000, 3), 244, np.uint8)
    pixels[300:1196, 900:1796] = tissue(0, 896, 896)
    write_svs(tmp_path / "s.svs", pixels, 0.5)
    layout = Store(tmp_path, DEFAULT, {}).layout
    expected = survey(Slide("s", tmp_path / "s.svs"), layout)
    slide = examine(Slide("s", tmp_path / "s.svs"), Store(tmp_path, FeatureSettings(), {}).layout, tmp_path).slide
    slide.path.unlink()
    found = survey_to_embed(slide, 0.5, layout, tmp_path)
    assert (found.info.cells, found.info.sharpness) == (expected.info.cells, expected.info.sharpness)
    for um, grid in expected.grids.items():
        np.testing.assert_array_equal(found.grids[um].coords, grid.coords)


@pytest.mark.parametrize("name", ["default", "pooling"])
@pytest.mark.parametrize("own", [{"encoder": "resnet50"}, {"stages": False}, {"precision": "int8"}, {"views": []}])
def test_a_studys_own_encoder_settings_give_the_features_that_they_always_gave(name, own):
    before = {"cell_um": [112, 224], "stages": True, "stain_normalisation": True}
    assert load_recipe(name, {name: {"features": own}}).embedding == FeatureSettings(**before | own)


def test_a_size_takes_the_nearest_view_and_views_beside_an_encoder_are_refused():
    recipe = load_recipe("default", {"default": {"features": {"cell_um": [100, 600]}}})
    assert [(view.cell_um, view.encoder.name[:3]) for view in recipe.views] == [(100, "mob"), (600, "vit")]
    with pytest.raises(SlideopsError, match="each view names its own encoder"):
        load_recipe("default", {"default": {"features": {"encoder": "resnet50", "views": [{"cell_um": 112}]}}})


@pytest.mark.usefixtures("shared_prefect")
@pytest.mark.long
def test_with_no_network_and_no_weights_the_error_says_what_to_fetch(lab, tmp_path):
    study = make_study(tmp_path / "study", lab, recipes={})
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty"), "XDG_CACHE_HOME": str(tmp_path / "empty")}
    said = run("retrain", "--study", study, status=2, env=os.environ | offline).stderr
    assert all(f"hf download timm/{view.encoder.name}\n" in said for view in DEFAULT.views)
