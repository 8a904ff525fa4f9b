"""A named encoder goes from `init` to `score`, with real weights."""

import numpy as np
import pytest
from labs import add_slides, configure, read_csv, run, run_json, tissue

from slideops import api
from slideops.cohort.study import Study
from slideops.demo.svs import write_svs
from slideops.errors import SlideopsError
from slideops.features.reading import read_bag


def test_init_writes_the_encoder_or_refuses_it(lab, tmp_path):
    study = api.init(tmp_path / "study", lab / "slides", lab / "labels.csv", encoder="uni2-h")
    assert Study.open(study.root).settings.recipes["default"]["strong_encoder"] == "uni2-h"
    with pytest.raises(SlideopsError, match="There is no encoder 'uni3'"):
        api.init(tmp_path / "other", lab / "slides", lab / "labels.csv", encoder="uni3")
    assert not (tmp_path / "other").exists()


@pytest.mark.slow
def test_embed_gives_dinov2_alike_through_both_libraries_and_encoders_lists_it(tmp_path):
    pytest.importorskip("transformers")
    write_svs(tmp_path / "s.svs", tissue(0), 0.5)
    for index, name in enumerate(("dinov2-small", "facebook/dinov2-small")):
        run("embed", tmp_path / "s.svs", "--out", tmp_path / str(index), "--encoder", name)
    ours, theirs = (read_bag(tmp_path / f"{index}/s.h5").features for index in range(2))
    assert ours.shape == (4, 384)
    assert np.corrcoef(ours.ravel(), theirs.ravel())[0, 1] > 0.97  # the two resample their positions differently
    assert run_json("encoders")[-1]["name"] == "dinov2-small"


@pytest.mark.slow
@pytest.mark.usefixtures("shared_prefect")
@pytest.mark.parametrize("encoder", ["dinov2-small", "facebook/dinov2-small"])
def test_a_screened_model_is_trained_tried_carried_and_scores(encoder, tmp_path):
    pytest.importorskip("transformers")
    lab = add_slides(add_slides(tmp_path / "lab", range(30)), range(100, 104), "unseen", "unseen.csv")
    study = tmp_path / "study"
    run("init", study, "--slides", lab / "slides", "--labels", lab / "labels.csv", "--encoder", encoder)
    recipe = Study.open(study).settings.recipes["default"]
    configure(study, recipes={"default": recipe | {"screening": {"least": 3}, "search": [], "folds": 3}})
    assert api.retrain(study).promoted
    assert not api.retrain(study).trained

    api.export(model := tmp_path / "model", study=study)
    assert "also encoded in full, encoding 75.0% of the grid cells" in (model / "model_card.html").read_text()
    assert ("transformers==" in (model / "requirements.txt").read_text()) == ("/" in encoder)
    run("score", lab / "unseen", "--model", model, "--out", tmp_path / "out", cwd=tmp_path)
    assert [row["prediction"] for row in read_csv(tmp_path / "out/predictions.csv")] == ["normal", "tumor"] * 2


@pytest.mark.slow
@pytest.mark.usefixtures("shared_prefect")
def test_compare_sets_encoders_side_by_side(study):
    small = {"search": [], "folds": 2}
    configure(study, recipes={"default": small, "resnet": small | {"strong_encoder": "resnet18.tv_in1k"}})
    compared = api.compare(study, recipes=["dinov2-small", "resnet"])
    assert ({"dinov2-small", "resnet"} <= {own.recipe for own in compared.recipes}, compared.skipped) == (True, {})
