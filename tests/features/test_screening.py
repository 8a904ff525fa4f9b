"""A strong encoder sees the cells that a light one chose, and only where that does no harm."""

from dataclasses import replace

import h5py
import numpy as np
import pytest
from labs import tissue
from PIL import Image

from slideops.demo.svs import write_svs
from slideops.errors import SlideopsError
from slideops.features.reading import read_bag
from slideops.features.screening import cells_encoded
from slideops.features.settings import EVERY_CELL, FeatureSettings, Screening
from slideops.features.source import embed
from slideops.features.store import Embedded, Store
from slideops.models.method import Case, Context
from slideops.models.recipes import load_recipe
from slideops.models.targets.classes import Classes
from slideops.slides.slide import Slide
from slideops.training.screening_audit import audited
from slideops.training.trial import Job

STRONG = 112.01
LESION = (1344, 896)


def recipe_with(**own):
    return load_recipe("default", {"default": {"strong_encoder": "resnet18.tv_in1k"} | own})


def store_in(folder, **screening):
    return Store.with_encoders(folder, recipe_with(screening=screening, features={"precision": "fp32"}).embedding)


@pytest.fixture(scope="module")
def slides(tmp_path_factory):
    """The first has 17 × 6 cells in two blocks, and one of them is a lesion. The second has 4."""
    folder = tmp_path_factory.mktemp("slides")
    write_svs(folder / "large.svs", tissue(0, 3808, 1344, LESION), 0.5)
    Image.fromarray(tissue(1)).save(folder / "small.png")
    (folder / "broken.svs").write_text("not a slide")
    return [Slide(name, folder / name, default_mpp=0.5) for name in ("large.svs", "broken.svs", "small.png")]


def by_place(bag):
    return dict(zip(map(tuple, bag.coords.tolist()), bag.features.astype(float), strict=True))


def test_the_rare_cell_is_encoded_as_it_would_be_alone_and_every_other_has_stand_ins(slides, tmp_path):
    large, broken, small = embed(slides, store_in(tmp_path, least=8))
    assert broken.error
    assert [cells_encoded(own.files[STRONG]) for own in (large, small)] == [(8, 102), (4, 4)]
    [plain] = embed(slides[:1], Store.with_encoders(tmp_path, FeatureSettings(precision="fp32")))
    expected = by_place(read_bag(plain.files[112]))
    bag = read_bag(large.files[STRONG])
    with h5py.File(large.files[STRONG]) as file:
        encoded = list(map(tuple, bag.coords[file["encoded"][:]].tolist()))
    found = by_place(bag)
    assert (LESION in encoded, found.keys(), bag.side) == (True, expected.keys(), 224)
    np.testing.assert_allclose([found[own] for own in encoded], [expected[own] for own in encoded], atol=0.01)
    far = [own for own in found if np.abs(np.subtract(own, LESION)).max() > 448]
    gap = np.linalg.norm(expected[LESION] - expected[0, 0])
    assert np.median([np.linalg.norm(found[own] - expected[own]) for own in far]) < gap / 3

    # Alone, and from light features that are stored, a slide gets the same.
    light = large.finest.stat().st_mtime_ns
    large.files[STRONG].unlink()
    [again] = embed(slides[:1], store_in(tmp_path, least=8))
    np.testing.assert_array_equal(read_bag(again.files[STRONG]).features, bag.features)
    assert again.finest.stat().st_mtime_ns == light


def test_a_screened_view_is_read_at_its_own_encoders_resolution_or_refused(tmp_path):
    write_svs(tmp_path / "40x.svs", tissue(0, 1344, 896), 0.25)
    write_svs(tmp_path / "coarse.svs", tissue(0), 3)
    slides = [Slide(name, tmp_path / f"{name}.svs") for name in ("40x", "coarse")]
    fine, coarse = embed(slides, store_in(tmp_path, share=1))
    [plain] = embed(slides[:1], Store.with_encoders(tmp_path, FeatureSettings(precision="fp32")))
    np.testing.assert_allclose(read_bag(fine.files[STRONG]).features, read_bag(plain.files[112]).features, atol=0.01)
    assert "too coarse for the strong encoder" in str(coarse.error)


def test_screening_is_in_its_own_views_key_with_the_light_encoder(tmp_path):
    slide = Slide("s", tmp_path, digest="1")
    narrow, wide = (store_in(tmp_path, share=share) for share in (0.02, 0.08))
    assert narrow.key(slide, 0.5, 112) == wide.key(slide, 0.5, 112)
    other = replace(narrow, encoders={**narrow.encoders, 112: narrow.encoders[STRONG]})
    assert len({store.key(slide, 0.5, STRONG) for store in (narrow, wide, other)}) == 3


def test_a_named_encoder_takes_the_strong_views_place_at_its_authors_scale():
    assert not load_recipe("default", {}).embedding.screened
    for name, sizes in (("uni2-h", (112, STRONG, 224)), ("prov-gigapath", (112, 128, 224))):
        recipe = load_recipe("default", {"default": {"strong_encoder": name}})
        assert recipe == load_recipe(name, {"default": {"features": {"encoder": "resnet50"}}})
        assert (recipe.embedding.cell_um, recipe.embedding.screened.encoder.name) == (sizes, name)
        assert (recipe.candidates[0]["cell_um"], recipe.features.stain_normalisation) == (sizes[1], False)
    assert recipe_with(search={"cell_um": ["strong"]}).embedding.cell_um == (112, STRONG)


@pytest.mark.parametrize(
    ("own", "said"),
    [
        ({"features": {"encoder": "resnet50"}}, "sets the recipe's views"),
        ({"base": "texture-lda"}, "takes no `strong_encoder`"),
        ({"screening": {"share": 2}}, "screening.share"),
    ],
)
def test_settings_that_contradict_a_strong_encoder_are_refused(own, said):
    with pytest.raises(SlideopsError, match=said):
        recipe_with(**own)


def audit_of(folder, cells, lesion_is_seen_from):
    """Audit a cohort of plain feature files, in which screening shows a lesion only from a share of the cells."""

    def embedded(slides, features):
        screening = features.screened.screening
        for slide in slides:
            number = int(slide.slide_id)
            rows = np.random.default_rng(number).normal(size=(cells, 8))
            rows[:30] += 3 * (number % 2) * (screening.share >= lesion_is_seen_from)
            with h5py.File(path := folder / f"{number}-{screening.share}.h5", "w") as file:
                file["features"] = rows
                file["encoded"] = np.arange(screening.cells_of(cells))
            yield Embedded(slide, {STRONG: path})

    recipe = recipe_with(screening={"share": 0.05, "least": 10}, params={"steps": 30})
    slides = [Slide(str(number), folder, digest=f"{number:02}") for number in range(40)]
    cases = [Case(str(n), (own,), str(n), n % 2) for n, own in enumerate(embedded(slides, recipe.embedding))]
    context = Context(Classes(classes=("a", "b"), ordered=True), recipe.embedding)
    job = Job("attention", context, cases, np.arange(40) // 2 % 3)
    job, audit = audited(job, recipe.candidates[0], lambda *task: list(embedded(*task)))
    assert job.context.features.screened.screening == audit.chosen
    assert {cells_encoded(case.slides[0].finest)[0] for case in job.cases} == {audit.chosen.cells_of(cells)}
    return audit


@pytest.mark.parametrize(
    ("seen_from", "chosen", "harms"),
    [
        (0, Screening(share=0.05, least=10), [False]),
        (0.1, Screening(share=0.2, least=40), [True, False]),
        (1, EVERY_CELL, [True, True]),
    ],
)
def test_screening_is_widened_until_it_costs_no_accuracy(seen_from, chosen, harms, tmp_path):
    audit = audit_of(tmp_path, 100, seen_from)
    assert (audit.chosen, [own.costs_accuracy for own in audit.tried]) == (chosen, harms)
    assert "On 24 training cases that were also encoded in full, encoding 10.0% of" in audit.sentences()[0]


def test_screening_that_could_not_be_tried_is_not_chosen(tmp_path):
    audit = audit_of(tmp_path, 10, 0)
    assert audit.chosen == EVERY_CELL
    assert "too few training slides were large enough" in audit.sentences()[0]
