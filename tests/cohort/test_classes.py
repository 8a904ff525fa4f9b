"""No order of severity is guessed, and no setting is silently passed over."""

import json

import numpy as np
import pytest
from labs import change_row, configure, make_study, read_csv, run, write_csv

from slideops import api
from slideops.cohort.study import Study
from slideops.errors import SlideopsError
from slideops.models.recipes import load_recipe

pytestmark = pytest.mark.usefixtures("shared_prefect")


def relabel(table, labels):
    write_csv(table, [row | {"label": labels[n % len(labels)]} for n, row in enumerate(read_csv(table))])


@pytest.mark.parametrize(
    ("labels", "ordered"),
    [
        (["nevus", "melanoma"], True),
        (["NDBE", "LGD", "HGD", "EAC"], True),
        (["negative for malignancy", "carcinoma"], True),
        (["Normal", "Benign", "InSitu", "Invasive"], True),
        (["non-tumor", "Tumour"], True),
        (["Grade I", "Grade II", "Grade III"], True),
        (["LUAD", "LUSC"], False),
        (["adenocarcinoma", "squamous cell carcinoma", "normal"], False),
        (["0", "1"], False),
        (["low", "high"], False),
        (["non-small cell", "small cell"], False),
    ],
)
def test_init_orders_only_names_that_are_surely_known(lab, tmp_path, labels, ordered):
    relabel(lab / "labels.csv", labels[::-1])
    assert Study.open(make_study(tmp_path / "study", lab)).settings.classes == (tuple(labels) if ordered else ())


def test_the_user_gives_the_order_and_nd_is_then_a_class(lab, tmp_path):
    relabel(lab / "labels.csv", ["ND", "dysplastic"])
    init = ["init", "--slides", lab / "slides", "--labels", lab / "labels.csv"]
    assert "Each of 6 rows has no label ('ND')" in run(*init, tmp_path / "unsaid").stderr
    assert "'dysplastic'. Add them" in run(*init, tmp_path / "short", "--classes", "ND,dysplasia", status=2).stderr
    assert "most severe: ND, dysplastic" in run(*init, tmp_path / "study", "--classes", "ND, dysplastic").stdout
    assert api.validate(tmp_path / "study").classes == {"ND": 6, "dysplastic": 6}


@pytest.mark.parametrize(
    ("stated", "note"), [(["tumor", "normal"], "normal < tumor is usual"), (["normal", "other"], "lacks odd, tumor")]
)
def test_a_stated_order_that_looks_wrong_or_incomplete_is_told(lab, study, stated, note):
    if "other" in stated:
        change_row(lab / "labels.csv", "s0", label="odd")
    configure(study, classes=stated)
    assert note in "\n".join(api.validate(study).lines())


@pytest.mark.parametrize("value", ["{}", "{}.5 %", "note {}"])
def test_a_measurement_or_free_text_is_not_taken_for_classes(lab, tmp_path, value):
    relabel(lab / "labels.csv", [value.format(40 + n) for n in range(12)])
    with pytest.raises(SlideopsError, match="holds 12 different"):
        make_study(tmp_path / "study", lab)
    assert not (tmp_path / "study").exists()


@pytest.mark.long
def test_without_an_order_the_heat_is_for_the_call_and_disagreeing_slides_go_to_review(trained):
    # The lesion's class comes first in the alphabet, where a guess would make it the mildest.
    for table in (trained.lab / "labels.csv", trained.lab / "unseen.csv"):
        relabel(table, ["typeB", "typeA"])
    configure(trained.study, classes=[], recipes={"default": {"search": [], "folds": 3}})
    change_row(trained.lab / "unseen.csv", "s101", patient_id="p100")
    change_row(trained.lab / "unseen.csv", "s105", patient_id="p103")
    api.retrain(trained.study)
    out = trained.lab / "out"
    api.score(trained.lab / "unseen", out, study=trained.study, model=2, labels=trained.lab / "unseen.csv")
    patients = {row["patient_id"]: row for row in read_csv(out / "patients.csv")}
    assert (patients["p100"]["status"], patients["p100"]["message"]) == ("review", "its slides disagree: typeA, typeB")
    assert patients["p103"]["prediction"] == "typeA"
    for n in (101, 103, 105):
        hottest = json.loads((out / f"qupath/s{n}.geojson").read_text())["features"][0]["geometry"]["coordinates"][0][0]
        assert hottest == [224 * (n // 2 % 2), 224 * (n // 4 % 2)]

    with pytest.raises(SlideopsError, match="classes have no order"):
        api.retrain(trained.study, recipe="sliding-window")
    configure(trained.study, target_sensitivity=0.9)
    with pytest.raises(SlideopsError, match="needs a positive_class"):
        api.retrain(trained.study)


@pytest.mark.parametrize("sizes", [56, [56, 448]])
@pytest.mark.parametrize("search", [{}, {"search": []}, {"search": {"heads": [1, 2]}}])
def test_the_cell_sizes_under_features_are_those_that_are_used(sizes, search):
    recipe = load_recipe("default", {"default": {"features": {"cell_um": sizes}} | search})
    assert {candidate["cell_um"] for candidate in recipe.candidates} == set(np.atleast_1d(sizes))


def test_cell_sizes_that_contradict_each_other_are_refused():
    with pytest.raises(SlideopsError, match="Keep one"):
        load_recipe("default", {"default": {"features": {"cell_um": 56}, "search": {"cell_um": [112]}}})
