"""The papers' methods, on small synthetic photos and a narrow pre-activation ResNet with random weights."""

import json
from dataclasses import replace

import cv2
import numpy as np
import psutil
import pytest
import timm
import torch
from safetensors.torch import load, save, save_file

from slideops.errors import SlideError, SlideopsError
from slideops.features.encoders.device import threads
from slideops.features.encoders.encoder import fetch_encoder
from slideops.features.reading import read_bag
from slideops.features.settings import FeatureSettings
from slideops.features.source import embed
from slideops.features.store import Store
from slideops.models.finetune.crops import chunks_of, read_chunks
from slideops.models.finetune.tissue_grid import TissueGrid
from slideops.models.finetune.trainer import Example
from slideops.models.method import Case, Context
from slideops.models.recipes import METHODS, build_method, load_recipe, recipe_names
from slideops.models.targets.classes import Classes
from slideops.slides.pool import ReaderPool
from slideops.slides.slide import Slide

CLASSES = ("normal", "stripes", "dots")
SIDE = 112  # of a cell, at 1 µm/px
TUNING = {"px": 32, "epochs": 8, "batch": 4, "learning_rate": 0.01, "encoder_learning_rate": 1e-3, "decay": 0.8}
GRID = TUNING | {"side_um": 112, "heads": 2, "hidden": 16, "dropout": 0}
TINY = {
    "default": {"steps": 60, "learning_rate": 0.01},
    "pooling": {"steps": 60, "learning_rate": 0.01},
    "grid-attention": GRID,
    "sliding-window": TUNING | {"crops": 2, "batch": 8},
    "eoe-whole-224": TUNING,
    "eoe-patch-224": TUNING | {"patches": 2, "batch": 8},
    "texture-lda": {},
    "texture-logistic": {},
    "texture-svm": {},
    "mean-colour": {},
    "site": {},
    "majority": {},
}


def tissue(label, rng):
    y, x = np.indices((2 * SIDE, 2 * SIDE))
    marked = [x < 0, x % 28 < 14, (x % 14 < 7) & (y % 14 < 7)][label]
    colours = np.where(marked[..., None], [(0, 0, 0), (190, 60, 110), (50, 30, 130)][label], (220, 150, 195))
    return (colours + rng.normal(0, 8, colours.shape)).clip(0, 255).astype(np.uint8)


def write_slide(folder, name, labels, rng):
    """A piece of tissue for each label, a cell's width apart, with a box around each lesion."""
    pixels, boxes = np.full((3 * SIDE, 3 * SIDE * len(labels), 3), 245, np.uint8), []
    for index, label in enumerate(labels):
        left, right = 3 * SIDE * index, 3 * SIDE * index + 2 * SIDE
        pixels[: 2 * SIDE, left:right] = tissue(label, rng)
        ring = [[left, 0], [right, 0], [right, 2 * SIDE], [left, 2 * SIDE], [left, 0]]
        shape, named = {"type": "Polygon", "coordinates": [ring]}, {"name": ["", "Stripes", "spotted"][label]}
        boxes += [{"type": "Feature", "geometry": shape, "properties": {"classification": named}}] if label else []
    cv2.imwrite(
        folder / f"{name}.tif",
        pixels[..., ::-1],
        [cv2.IMWRITE_TIFF_COMPRESSION, 1, cv2.IMWRITE_TIFF_ROWSPERSTRIP, len(pixels)],
    )
    (folder / f"{name}.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": boxes}))
    return Slide(name, folder / f"{name}.tif", mpp=1.0, annotations=folder / f"{name}.geojson" if boxes else None)


def context_of(folder, name, **options):
    torch.manual_seed(0)
    save_file(timm.create_model(name, **options).state_dict(), folder / "random.safetensors")
    encoder = {"name": name, "weights": folder / "random.safetensors", "options": options}
    features = FeatureSettings(encoder=encoder, precision="fp32")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder))
        pretrained = fetch_encoder(features.view(112), "fp32")
    return Context(Classes(classes=CLASSES), features, pretrained, annotation_classes={"spotted": "dots"})


@pytest.fixture(scope="module", autouse=True)
def _one_thread():
    """Networks this small are slower on several."""
    with threads(1):
        yield


@pytest.fixture(scope="module")
def context(tmp_path_factory):
    name = load_recipe("grid-attention", {}).features.encoder.name
    return context_of(tmp_path_factory.mktemp("encoder"), name, width_factor=0.125, zero_init_last=False)


@pytest.fixture(scope="module")
def slides(tmp_path_factory, context):
    folder, rng = tmp_path_factory.mktemp("slides"), np.random.default_rng(0)
    pieces = [[index % 3] for index in range(18)] + [[0, 2, 1]]
    written = [write_slide(folder, f"s{index:02}", labels, rng) for index, labels in enumerate(pieces)]
    store = Store(folder / "features", context.features, {112.0: context.pretrained})
    return list(embed(written, store))


@pytest.fixture(scope="module")
def cases(slides):
    return [
        Case(f"c{i}", (slide,), f"p{i}", i % 3, ["nord", "süd", "ost"][i % 3]) for i, slide in enumerate(slides[:18])
    ]


FOLDS, LABELS = np.arange(18) // 9, np.arange(18) % 3


@pytest.fixture(scope="module")
def readers():
    with ReaderPool(1) as started:
        yield started


@pytest.fixture(scope="module")
def build(readers):
    def build(name, context, **changes):
        recipe = load_recipe(name, {name: {"params": TINY[name] | changes}})
        method = build_method(recipe.method, recipe.candidates[0], context)
        method._readers = readers  # starting its own would take most of a test's time
        if hasattr(method, "tuner"):
            method.tuner.readers = readers
        return method

    return build


@pytest.fixture(scope="module")
def fitted(build, context, cases):
    done = {}

    def fit(name):
        if name not in done:
            method = build(name, context)
            done[name] = method, list(method.fit(cases, FOLDS))
        return done[name]

    return fit


def test_quick_recipes_share_the_defaults_features_or_need_none():
    default = load_recipe("default", {})
    for name in recipe_names({}):
        recipe = load_recipe(name, {}, quick=True)
        assert recipe.folds == default.folds
        assert recipe.embedding == default.embedding or METHODS[recipe.method].reads != "features", name


@pytest.mark.parametrize("name", TINY)
def test_each_method_learns_out_of_fold(fitted, name):
    method, rounds = fitted(name)
    assert len(rounds) == method.rounds
    assert np.isfinite(rounds[-1]).all()
    accuracy = np.mean(rounds[-1].argmax(axis=1) == LABELS)
    assert accuracy == 1 / 3 if name == "majority" else accuracy > 0.8


@pytest.mark.parametrize("name", TINY)
def test_a_restored_method_predicts_the_same_for_a_patients_bag(build, fitted, context, slides, name):
    method, restored, case = fitted(name)[0], build(name, context), Case("bag", (slides[-1], slides[1]), site="süd")
    restored.restore(load(save(method.state())))
    before, after = method.predict(case), restored.predict(case)
    assert before.scores.shape == (3,)
    np.testing.assert_array_equal(before.scores, after.scores)
    assert len(after.heats) == 2
    for heat, again in zip(before.heats, after.heats, strict=True):
        assert len(heat.coords) == len(heat.values) and heat.values.min() >= 0
        np.testing.assert_array_equal(heat.values, again.values)


@pytest.mark.parametrize("name", ["grid-attention", "sliding-window", "eoe-whole-224", "eoe-patch-224"])
def test_fine_tuning_changes_the_last_stage_and_lowers_the_loss(fitted, context, name):
    method, pretrained = fitted(name)[0], context.pretrained.network().state_dict()
    assert method.tuner.losses[-1] < 0.7 * method.tuner.losses[0]
    state = method.state()
    first, second = (state[f"tails.{member}.0.blocks.1.conv2.weight"] for member in (0, 1))
    assert not torch.equal(first, pretrained["stages.3.blocks.1.conv2.weight"]) and not torch.equal(first, second)
    assert not any(value.shape == pretrained["stem.conv.weight"].shape for value in state.values())


def test_all_of_a_plain_resnet_trains_in_the_machines_own_precision_and_by_the_seed(build, tmp_path, cases):
    context = context_of(tmp_path, "resnet10t", channels=[8, 8, 16, 16], zero_init_last=False)
    context = replace(context, features=context.features.model_copy(update={"precision": "auto"}))
    methods = [build("eoe-whole-224", replace(context, seed=seed), train="all", epochs=1) for seed in (0, 0, 1)]
    first, again, other = (next(method.fit(cases, FOLDS)) for method in methods)
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert not torch.equal(methods[0].state()["tails.0.0.0.weight"], context.pretrained.network().conv1[0].weight)


@pytest.mark.parametrize("name", ["default", "pooling", "grid-attention", "eoe-whole-224", "texture-logistic"])
def test_a_member_never_learns_from_its_own_fold(build, context, cases, name, monkeypatch):
    monkeypatch.setattr("slideops.models.heads.bags.has_bf16", lambda device: False)  # whose rounding would hide a leak
    brief = {} if name.startswith("texture") else {"epochs": 1}
    if name in ("default", "pooling"):
        brief["steps"] = 12  # over many steps, Adam would blow rounding up to the size of a leak

    def scores(cohort):
        return list(build(name, context, **brief).fit(cohort, FOLDS))[-1]

    before, after = scores(cases), scores([replace(case, label=(case.label + 1) % 3) for case in cases[:9]] + cases[9:])
    np.testing.assert_array_equal(before[:9], after[:9])
    assert not np.allclose(before[9:], after[9:])
    # Nor does it standardise or whiten by its own fold's tissue.
    swapped = scores(cases[:3] + [replace(case, slides=cases[2].slides) for case in cases[3:9]] + cases[9:])
    np.testing.assert_allclose(before[:3], swapped[:3], atol=2e-3)


@pytest.mark.parametrize("changes", [{"heads": 4}, {"heads": 4, "hidden": 16, "whitening": 0}])
def test_a_heads_map_of_each_class_lies_on_that_class(build, context, cases, slides, changes):
    method = build("pooling", context, **changes)
    list(method.fit(cases, FOLDS))
    [heat] = method.predict(Case("mixed", (slides[-1],))).heats
    pieces = heat.coords[heat.values.argmax(axis=0), 0] // (3 * SIDE)
    assert pieces[1:].tolist() == [2, 1]


def test_pooling_reads_each_file_once_even_with_no_room_to_keep_the_cells(build, context, cases, monkeypatch):
    read = []
    monkeypatch.setattr("slideops.models.heads.bags._SHARE_OF_MEMORY", 0)
    monkeypatch.setattr("slideops.models.heads.bags.read_bag", lambda file: read.append(file) or read_bag(file))
    list(build("pooling", replace(context, seed=7)).fit(cases, FOLDS))  # no other test has loaded them by this seed
    assert sorted(read) == sorted(case.slides[0].files[112] for case in cases)


def test_the_final_fit_learns_from_every_fold(build, context, cases):
    kept = np.flatnonzero((LABELS != 1) | (FOLDS == 0))  # so one fold's member never sees a case of class 1

    def margin(final_fit):
        method = build("pooling", context, final_fit=final_fit)
        list(method.fit([cases[index] for index in kept], FOLDS[kept]))
        scores = method.predict(cases[10]).scores
        return scores[1] - scores[[0, 2]].max()

    assert margin(True) > max(margin(False), 0)


@pytest.mark.parametrize("train", ["last_stage", "all"])
def test_chunked_gradients_equal_unchunked_ones(build, context, slides, train, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)  # a GPU would round more coarsely than we compare
    grids = [TissueGrid.of(slide).grid(112, overlap=0.5) for slide in (slides[-1], slides[1], slides[2])]
    examples, results = [Example(grids[:2], 2, 0), Example(grids[2:], 1, 1)], []
    for chunk in (1, 99):
        method = build("grid-attention", context, px=112, chunk=chunk, train=train).tuner
        torch.manual_seed(0)
        method.build(3)
        for head in method.networks.heads:
            torch.nn.init.normal_(head.filters, std=0.1)
        losses = list(method._gradients(examples))
        results.append((losses, [p.grad for p in method.networks.parameters() if p.requires_grad]))
    (losses, chunked), (expected, whole) = results
    assert losses == pytest.approx(expected, rel=1e-5)
    assert all(gradient.any() for gradient in whole)
    for one, other in zip(chunked, whole, strict=True):
        assert (one - other).norm() <= 1e-3 * other.norm() + 1e-7


def test_an_upright_grid_is_the_stored_one(slides):
    stored, grid = read_bag(slides[-1].files[112]), TissueGrid.of(slides[-1]).grid(112)
    assert sorted(grid.corners.tolist()) == sorted(stored.coords.tolist())


def test_a_turned_grid_is_a_grid_over_the_turned_tissue(slides, readers):
    grid = TissueGrid.of(slides[1]).grid(56, angle=30, shift=np.array([0.3, 0.6]))
    places = grid.places.tolist()
    row, column = np.median(grid.places, axis=0).astype(int)
    four = grid[np.array([places.index([row + down, column + right]) for down in (0, 1) for right in (0, 1)])]
    one = replace(four[:1], centres=four.centres.mean(axis=0, keepdims=True), side=2 * four.side)
    (cells,), (large,) = (read_chunks(chunks_of([cut], 4), readers, round(cut.side)) for cut in (four, one))
    joined = np.vstack([np.hstack(cells[:2]), np.hstack(cells[2:])])
    assert np.abs(joined.astype(int) - large[0]).mean() < 1


def test_pieces_are_scored_one_by_one_and_the_most_severe_wins(build, fitted, context, slides):
    assert [len(piece.coords) for piece in TissueGrid.of(slides[-1]).pieces()] == [4, 4, 4]
    method = build("grid-attention", context, pieces=True)
    method.restore(fitted("grid-attention")[0].state())
    prediction = method.predict(Case("mixed", (slides[-1],)))
    assert prediction.scores.argmax() == 2
    heat = prediction.heats[0]
    assert heat.coords[heat.values[:, 2].argmax(), 0] >= 3 * SIDE
    assert method.predict(Case("milder", (slides[0], slides[1], slides[3]))).scores.argmax() == 1


def test_the_sliding_window_finds_the_most_severe_lesion_of_a_slide(fitted, slides):
    assert fitted("sliding-window")[0].predict(Case("mixed", (slides[-1],))).scores.argmax() == 2


def test_one_training_gives_all_four_aggregations_and_the_named_one_is_used(build, context, cases):
    method = build("eoe-patch-224", context, epochs=1, aggregations=["cluster"])
    scores, diagnostics = next(method.fit(cases, FOLDS)), method.diagnostics(cases)
    variants = {name.removeprefix("rule/"): own for name, own in diagnostics.items() if name.startswith("rule/")}
    assert set(variants) == {"mean", "vote", "share", "cluster"}
    assert [name for name, own in variants.items() if np.array_equal(own, scores)] == ["cluster"]
    assert ((diagnostics["shares"] < 0.5) <= (variants["vote"].argmax(axis=1) == 0)).all()
    assert (diagnostics["shares"] > 0).any()


def test_downscaling_is_area_before_over_area_after(build, context, cases):
    assert build("eoe-whole-224", context, px=112).diagnostics(cases[:1])["downscaling"] == [9]
    assert build("grid-attention", context, px=56).diagnostics(cases[:1])["downscaling"] == [4]
    assert "downscaling" not in build("texture-lda", context).diagnostics(cases[:1])


@pytest.mark.parametrize("name", ["texture-lda", "mean-colour", "eoe-patch-224"])
def test_a_class_that_lies_in_one_fold_still_gets_finite_scores(build, context, cases, name):
    kept = np.flatnonzero((LABELS != 1) | (FOLDS == 0))
    scores = next(build(name, context).fit([cases[index] for index in kept], FOLDS[kept]))
    assert np.isfinite(scores).all()
    assert np.mean(scores.argmax(axis=1)[LABELS[kept] != 1] == LABELS[kept][LABELS[kept] != 1]) > 0.8


@pytest.mark.parametrize("name", ["eoe-whole-224", "texture-lda"])
def test_a_slide_that_cannot_be_read_fails_alone(fitted, cases, tmp_path, name):
    method, embedded = fitted(name)[0], cases[1].slides[0]
    gone = replace(embedded, slide=replace(embedded.slide, path=tmp_path / "gone.tif"))
    with pytest.raises(SlideError, match="s01: it is missing"):
        method.predict(Case("gone", (gone,)))
    assert method.predict(cases[1]).scores.argmax() == 1


def test_what_a_method_lacks_is_named(build, context, cases, tmp_path):
    bare = [
        replace(c, site="", slides=(replace(s, slide=replace(s.slide, annotations=None)),))
        for c in cases
        for s in c.slides
    ]
    with pytest.raises(SlideopsError, match="no training slide has annotations"):
        next(build("sliding-window", context).fit(bare, FOLDS))
    with pytest.raises(SlideopsError, match="has one of 'dots'"):
        next(build("sliding-window", replace(context, annotation_classes={})).fit(cases, FOLDS))
    with pytest.raises(SlideopsError, match="`site` column"):
        next(build("site", context).fit(bare, FOLDS))
    with pytest.raises(SlideopsError, match="'test_vit' is not one"):
        next(build("eoe-whole-224", context_of(tmp_path, "test_vit")).fit(cases, FOLDS))


def test_a_methods_readers_pass_to_the_next(context, cases):
    def readers_after_a_fit():
        next(build_method("texture", {}, context).fit(cases, FOLDS))
        return set(psutil.Process().children())

    first = readers_after_a_fit()
    assert first and readers_after_a_fit() <= first
