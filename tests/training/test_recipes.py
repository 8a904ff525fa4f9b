"""Every recipe goes through the same flows."""

from contextlib import closing

import pytest
from labs import SMALL_SEARCH, configure, read_csv, run_json

from slideops import api
from slideops.errors import SlideopsError
from slideops.features.reading import read_positions
from slideops.models.recipes import load_recipe, recipe_names
from slideops.serving.runtime.scorer import Scorer

pytestmark = pytest.mark.usefixtures("shared_ray")


def smallest(name):
    """The recipe's quick form, cut to two folds and one pass over small pictures."""
    recipe = load_recipe(name, {}, quick=True).model_dump(mode="json", exclude_defaults=True)
    cuts = {"epochs": 1, "px": 64}
    params = recipe.get("params", {}) | {k: v for k, v in cuts.items() if k in load_recipe(name, {}).candidates[0]}
    return {
        "params": params,
        "features": load_recipe(name, {}, quick=True).features.model_dump(mode="json"),
        "search": [],
        "folds": 2,
    }


def train_and_score(trained, name, settings):
    configure(trained.study, recipes={name: settings})
    result = api.retrain(trained.study, recipe=name)
    assert (result.trained, result.test["cases"]) == (True, 6)
    out = trained.study / "results"
    api.score(
        trained.lab / "unseen", out, study=trained.study, model=result.model_version, labels=trained.lab / "unseen.csv"
    )
    rows = read_csv(out / "predictions.csv")
    assert [float(row["p_normal"]) + float(row["p_tumor"]) for row in rows] == pytest.approx([1] * 6)
    assert len(list(out.glob("heatmaps/*.png"))) == 6
    return result


# One of each kind stands for the others, whose own rules are tested in tests/models.
MARKS = {"abmil": [], "site": []} | dict.fromkeys(("grid-attention", "eoe-patch-224", "texture-lda"), pytest.mark.long)
OTHERS = [pytest.param(name, marks=MARKS.get(name, pytest.mark.slow)) for name in recipe_names({})[1:]]


@pytest.mark.parametrize("name", OTHERS)
def test_each_recipe_trains_registers_and_scores(trained, name):
    assert train_and_score(trained, name, smallest(name)).slides_embedded == 0  # those that read pixels run no encoder


@pytest.mark.parametrize("features", [{"encoder": "vit_tiny_patch16_224.augreg_in21k_ft_in1k"}, {"precision": "int8"}])
@pytest.mark.slow
def test_a_vit_and_an_int8_encoder_go_from_end_to_end(trained, features):
    result = train_and_score(trained, "own", {"features": features, "search": [], "folds": 2})
    assert result.cv["auroc"] > 0.9
    carried = {file.name for file in (trained.study / ".slideops/artifacts" / result.run_id).rglob("encoder.*")}
    assert ("encoder.int8.onnx" in carried) == ("precision" in features)


@pytest.mark.long
def test_scoring_computes_only_the_views_that_the_model_uses_and_draws_a_fine_map(trained, tmp_path):
    recipe = {"params": {"steps": 30}, "search": {"cell_um": [224, 448]}, "folds": 2, "committee": 1}
    configure(trained.study, recipes={"default": recipe})
    run = trained.study / ".slideops/artifacts" / api.retrain(trained.study).run_id
    with closing(Scorer(next(run.rglob("model.json")).parent)) as scorer:
        used = {112} | {member.params["cell_um"] for member in scorer.model.manifest.members}
        [answer] = scorer.score(
            [{"slides": [{"slide_id": "s", "path": trained.lab / "unseen/s101.svs"}]}], tmp_path / "f"
        )
    assert {read_positions(file).side / 2 for file in tmp_path.glob("f/*/*.h5")} == used != {112, 224, 448}
    assert answer["slides"][0]["heat"]["side"] <= 448


def test_weights_that_cannot_be_had_are_never_replaced(trained):
    configure(trained.study, recipes={"grid-attention": {"features": {"encoder": "resnetv2_18.no_such_weights"}}})
    with pytest.raises(SlideopsError, match=r"features\.encoder\.weights"):
        api.retrain(trained.study, recipe="grid-attention")


@pytest.mark.slow
def test_compare_sets_recipes_beside_the_baselines(trained):
    configure(trained.study, recipes=SMALL_SEARCH | {"pooling": {"search": []}})
    recipes = ["--recipe", "default", "--recipe", "pooling", "--recipe", "texture-lda"]
    table = {row["recipe"]: row for row in run_json("compare", "--study", trained.study, "--quick", *recipes)}
    assert set(table) == {"default", "pooling", "texture-lda", "majority", "mean-colour", "site"}
    assert (table["default"]["auroc"], table["majority"]["balanced_accuracy"]) == (1, 0.5)
    assert table["majority"]["against_best"]["balanced_accuracy"][1][1] < 0
    assert "texture-lda" in (trained.study / "comparison.html").read_text()
    assert len(api.models(trained.study)) == 1
