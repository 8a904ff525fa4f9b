"""No patient is on both sides of the split, however the table spells them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from labs import add_slides, change_row, configure, make_study, read_csv, splits_of, take_version, tissue, write_csv
from PIL import Image

from slideops import api

pytestmark = pytest.mark.usefixtures("shared_prefect")


def change_rows(lab, **columns):
    rows = read_csv(lab / "labels.csv")
    write_csv(lab / "labels.csv", [row | {k: make(n) for k, make in columns.items()} for n, row in enumerate(rows)])


def problems(study):
    return " ".join(problem.message for problem in api.validate(study).problems)


def with_labels(study, **changes):
    configure(study, labels={"path": str(study.with_name("lab") / "labels.csv")} | changes)


FORMS = [("P{:02}", "P {:02}"), ("{}", "{}.0"), ("{:04}0", "{}0"), ("q-{}", "Q_{:03}"), ("1,00{}", "100{}")]


def test_ids_that_differ_only_in_form_are_one_patient(lab, tmp_path):
    add_slides(lab, range(12, 40))
    change_rows(lab, patient_id=lambda n: FORMS[n // 2 % 5][n % 2].format(n // 10 + 1))
    study = make_study(tmp_path / "study", lab)
    assert "is taken to be" in "\n".join(api.validate(study).lines())
    entries = {entry.slide.slide_id: entry for entry in take_version(study).entries}
    for one, other in ((entries[f"s{n}"], entries[f"s{n + 1}"]) for n in range(0, 40, 2)):
        assert (one.patient, one.split) == (other.patient, other.split)


@given(st.lists(st.integers(0, 999), min_size=1, max_size=3), st.lists(st.integers(0, 999), min_size=1, max_size=3))
def test_different_numbers_stay_different_patients(one, other):
    from slideops.utils.names import patient_key

    assert (patient_key("P" + "-".join(map(str, one))) == patient_key("p " + "_".join(map(str, other)))) == (
        one == other
    )


@pytest.mark.parametrize("renaming", ["prefix", "renumbered", "slides too"])
def test_a_slide_keeps_its_side_when_its_patient_is_renamed(lab, study, renaming):
    add_slides(lab, range(12, 30))
    take_version(study)
    before = splits_of(study)
    change_rows(lab, patient_id=lambda n: f"p{(n + 7) % 30}" if renaming == "renumbered" else f"UKE-p{n}")
    if renaming == "slides too":
        change_rows(lab, slide_id=lambda n: f"anon{n}")
        for file in list((lab / "slides").iterdir()):
            file.rename(file.with_name(f"anon{file.name[1:]}"))
    for _ in range(2):
        take_version(study)
        assert {name.replace("anon", "s"): side for name, side in splits_of(study).items()} == before


def test_two_sides_that_turn_out_to_be_one_patient_stop_until_the_user_says(lab, study):
    take_version(study)
    sides = {side: name for name, side in splits_of(study).items()}
    change_row(lab / "labels.csv", sides["test"], patient_id=sides["train"].replace("s", "p"))
    assert "were in the test and train sets" in problems(study)
    change_row(lab / "labels.csv", sides["test"], split="test")
    assert "write train as its split" in problems(study)
    change_row(lab / "labels.csv", sides["test"], split="train")
    take_version(study)
    assert splits_of(study)[sides["test"]] == "train"


def test_a_patient_may_move_to_external_and_stays_there(lab, study):
    take_version(study)
    moved = next(name for name, side in splits_of(study).items() if side == "train")
    change_row(lab / "labels.csv", moved, split="external")
    assert "The external set has 1 slide from 1 patient." in api.validate(study).lines(brief=True)
    take_version(study)
    change_row(lab / "labels.csv", moved, split="")
    take_version(study)
    assert splits_of(study)[moved] == "external"


@pytest.mark.parametrize(
    ("column", "marked", "others"), [("Cohort", "External", "internal"), ("group", "test", ""), ("is_test", "1", "0")]
)
def test_an_unused_column_that_looks_like_a_split_stops_and_asks(lab, study, column, marked, others):
    change_rows(lab, **{column: lambda n: marked if n < 2 else others})
    assert f"the column {column!r}" in problems(study)
    with_labels(study, unrelated_columns=[column])
    assert problems(study) == ""
    if column != "is_test":
        with_labels(study, split_column=column)
        take_version(study)
        assert (splits_of(study)["s0"], splits_of(study)["s1"]) == (marked.lower(),) * 2


@pytest.mark.parametrize("column", ["Patient MRN", "Hospital patient ref"])
def test_cases_of_one_patient_are_not_taken_for_patients(lab, tmp_path, column):
    rows = [
        {"slide_id": row["slide_id"], "case_id": f"c{n}", "label": row["label"], column: n // 2, "Patient age": n // 2}
        for n, row in enumerate(read_csv(lab / "labels.csv"))
    ]
    write_csv(lab / "labels.csv", rows)
    study = make_study(tmp_path / "study", lab)
    if column == "Patient MRN":
        assert api.validate(study).patients == 6
        with_labels(study, patient_column="case_id")
    [problem] = api.validate(study).problems
    assert f"the column {column!r} of labels.csv gives c0 and c1 one patient" in problem.message


@pytest.mark.parametrize(
    "change",
    [lambda image: image, lambda image: image.resize((336, 336)), lambda image: image.transpose(Image.ROTATE_90)],
    ids=["saved again", "resized", "turned"],
)
def test_one_picture_under_two_patients_is_refused(lab, study, change):
    Image.fromarray(tissue(50)).save(lab / "slides/a.png")
    change(Image.fromarray(tissue(50))).save(lab / "slides/b.jpg", quality=70)
    Image.fromarray(tissue(50, lesion=(0, 0))).save(lab / "slides/c.png")  # alike, but for a lesion
    rows = [{"slide_id": n, "patient_id": n, "label": "tumor" if n > "a" else "normal", "mpp": 0.5} for n in "abc"]
    write_csv(lab / "labels.csv", read_csv(lab / "labels.csv") + rows)
    found = {problem.slide_id: problem.message for problem in api.validate(study).problems}
    assert (sorted(found), "same picture as b (row 15)" in found["a"]) == (["a", "b"], True)


def test_real_pictures_are_twins_only_of_their_own_copies(real_data, tmp_path):
    from slideops.slides.slide import Slide
    from slideops.slides.twins import find_twins, thumbnail_of

    paths = sorted([*real_data.glob("glas/slides/*"), *real_data.glob("endometrium/slides/EP_*")])
    copied = range(0, len(paths), 10)
    for index in copied:
        image = Image.open(paths[index])
        paths.append(tmp_path / f"{index}.jpg")
        image.resize((image.width * 3 // 4, image.height * 3 // 4)).save(paths[-1], quality=60)
    thumbnails = [thumbnail_of(np.asarray(Image.open(path).convert("RGB"))) for path in paths]
    slides = [Slide(path.name, path) for path in paths]
    twins = {tuple(sorted(pair)) for pair in find_twins(slides, thumbnails, paths, lambda own: [own])}
    first_copy, twice_shot = len(paths) - len(copied), [path.stem for path in paths].index("EP_2")
    copies = set(zip(copied, range(first_copy, len(paths)), strict=True))
    assert twins == copies | {(0, twice_shot), (twice_shot, first_copy)}  # EP_1 and EP_2 show one field


def test_where_no_patient_is_named_two_pictures_of_one_field_are_one_patient(lab, tmp_path):
    for name in ("a.png", "b.jpg"):
        Image.fromarray(tissue(50)).save(lab / "slides" / name)
    rows = [{"slide_id": row["slide_id"], "label": row["label"]} for row in read_csv(lab / "labels.csv")]
    write_csv(lab / "labels.csv", rows + [{"slide_id": name, "label": "normal"} for name in "ab"])
    api.init(tmp_path / "study", lab / "slides", lab / "labels.csv", mpp=0.5, one_slide_per_patient=True)
    result = api.validate(tmp_path / "study")
    assert (result.ok, result.slides, result.patients, result.notes) == (
        True,
        14,
        13,
        ["patient 'b' is taken to be 'a'"],
    )


def test_a_batchs_metrics_leave_out_training_patients_under_the_studys_own_column(trained):
    train = [row["patient_id"] for row in read_csv(trained.study / "data/labels.csv") if row["split"] == "train"]
    for table in (trained.lab / "labels.csv", trained.lab / "unseen.csv"):
        rows = [{"Fall" if k == "patient_id" else k: v for k, v in row.items()} for row in read_csv(table)]
        write_csv(table, [row | {"Fall": f"UKE-{row['Fall']}"} for row in rows])
    with_labels(trained.study, patient_column="Fall")
    take_version(trained.study)
    change_row(trained.lab / "unseen.csv", "s100", Fall=train[0].replace("p", "P 00"))  # as it was trained on
    change_row(trained.lab / "unseen.csv", "s101", Fall=f"UKE-{train[1]}")  # as it has been renamed since
    batch = api.score(
        trained.lab / "unseen", trained.lab / "out", study=trained.study, labels=trained.lab / "unseen.csv"
    )
    assert batch.metrics["cases"] == 4
    assert [row["in_training"] for row in read_csv(trained.lab / "out/predictions.csv")] == ["true"] * 2 + ["false"] * 4
