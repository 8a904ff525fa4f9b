import csv
import io
import math
import subprocess
import sys
import zipfile

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slideops.cohort.tables.columns import TableSource
from slideops.cohort.tables.headers import open_tables
from slideops.cohort.tables.labels import labels_in, read_batch_table
from slideops.cohort.tables.workbook import MAX_BYTES, MAX_CELLS, MAX_ROWS
from slideops.errors import SlideopsError
from slideops.models.targets.classes import Classes
from slideops.models.targets.target import TargetSettings
from slideops.utils.names import label_key

HEADER = "slide_id,patient_id,label\n"
CLEAN = "slide_id,patient_id,label,mpp\n007,P1,tumor,0.25\ncafé,P2,normal,0.5\n"
SEMICOLONS = CLEAN.replace(",", ";").replace("0.", "0,")


def save(folder, content, name="labels.csv"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def read_labels(source):
    return labels_in(open_tables(source), TargetSettings())


def read(folder, content, **options):
    return read_labels(TableSource(path=save(folder, content), **options))


def xlsx(*sheets, edit=lambda book: None):
    book = openpyxl.Workbook()
    for index, rows in enumerate(sheets):
        sheet = book.create_sheet(f"Sheet{index + 1}") if index else book.active
        for row in rows:
            sheet.append(row)
    edit(book)
    book.save(file := io.BytesIO())
    return file.getvalue()


def with_parts(workbook, parts):
    with (
        zipfile.ZipFile(io.BytesIO(workbook)) as old,
        zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as new,
    ):
        for name, content in ({name: old.read(name) for name in old.namelist()} | parts).items():
            new.writestr(name, content)
    return file.getvalue()


def labelled(*labels):
    return HEADER + "".join(f's{i},p{i},"{label}"\n' for i, label in enumerate(labels))


ROWS = [["slide_id", "patient_id", "label", "mpp"], ["007", "P1", "tumor", 0.25], ["café", "P2", "normal", 0.5]]
SAVED_AS = {
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons and decimal commas": SEMICOLONS,
    "sep line": "sep=;\n" + SEMICOLONS,
    "title with commas": "Slides, patients, and more, 2024\n\n" + SEMICOLONS,
    "title that is a column's name": "Slides,,,\n" + CLEAN,
    "empty rows and columns": "".join(f",{line},,\n,,,,,,\n" for line in CLEAN.splitlines()),
    "formatted to the last row": CLEAN + ",,,,,,,,,,,,\n" * MAX_ROWS,
    "spaces": CLEAN.replace(",", "\u00a0, "),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "pasted together": CLEAN.replace("café", "slide_id,patient_id,label,mpp\ncafé"),
    "spaced headers": CLEAN.replace("slide_id,patient_id,label,mpp", "Slide ID,PATIENT,Diagnosis,MPP (µm)"),
    "other headers": CLEAN.replace("slide_id,patient_id,label,mpp", "FILENAME,case_id,Class,µm/px"),
    "units": CLEAN.replace("0.25", "0.25 µm").replace("0.5", "０．５"),
    "xlsx": xlsx(ROWS),
    "xlsx with a title and notes": xlsx([["Read me"], ["Graded in 2024"]], [["Cohort"], [], *ROWS]),
    "xlsx with a hidden sheet": xlsx(ROWS[:2], ROWS, edit=lambda b: setattr(b["Sheet"], "sheet_state", "hidden")),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, form):
    assert read(tmp_path, SAVED_AS[form]).drop(columns="row").to_numpy().tolist() == [
        ["007", "P1", "tumor", "", "", 0.25, ""],
        ["café", "P2", "normal", "", "", 0.5, ""],
    ]


REFUSED = [
    (CLEAN.encode("cp1252"), "Windows-1252.*CSV UTF-8"),
    (CLEAN.encode("utf-16"), "UTF-16.*CSV UTF-8"),
    (HEADER.encode("utf-16-le"), "UTF-16.*CSV UTF-8"),
    (b"\xd0\xcf\x11\xe0", "xls workbook or has a password"),
    (xlsx(ROWS)[:900], "damaged"),
    (xlsx(ROWS, ROWS), "sheets 'Sheet', 'Sheet2'"),
    ("", "no rows"),
    (HEADER, "no rows"),
    (HEADER + 'a,p,x\nb,p,"y\nc,p,x\n', "row 3.*quotation mark"),
    (CLEAN.replace("0.5", "0,5"), "row 3 has more cells"),
    (CLEAN.replace("0.5", "40x"), "row 3.*'40x'"),
    (CLEAN.replace("0.5", "0"), "row 3.*'0'"),
    ("slide,patient,label,split\na,p,x,fold1", "row 2.*'fold1'"),
    ("slide,label\na,x", "--patient-column.*--one-slide-per-patient"),
    ("slide,patient,diagnosis,grade\na,p,x,1", "'diagnosis', 'grade'.*--label-column"),
    ("slide,file,patient,label\na,b,p,x", "'slide', 'file'.*--slide-column"),
    ("slide,patient,age,MSI\na,p,50,x", "--label-column.*--patients.*'age', 'MSI'"),
    ("slide,patient,label,label\na,p,x,y", "2 columns named 'label'"),
    ("slide,patient,label\na,a.svs,x", "file names, not patient ids"),
]


@pytest.mark.parametrize(("content", "cause"), REFUSED, ids=[cause for _, cause in REFUSED])
def test_a_refusal_names_its_cause(tmp_path, content, cause):
    with pytest.raises(SlideopsError, match=cause):
        read(tmp_path, content)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(SlideopsError, match=r"absent\.csv"):
        read_labels(TableSource(path=tmp_path / "absent.csv"))


def test_ids_stay_text(tmp_path):
    ids = ["007", "7", "1e5", "NA", "7.0", "a.1.svs", "=1+1", "<b>x</b>", "../x", "a  b"]
    table = read(tmp_path, HEADER + "".join(f"{name},{name},x\n" for name in ids))
    assert table.slide_id.tolist() == table.patient_id.tolist() == ids
    assert set(table.note) == {""}


def test_workbook_cells_read_as_shown(tmp_path):
    rows = [[], ["slide", "patient", "label"], [7, 20240001, True], [7.5, None, 1.0], ["007", "#N/A", 0]]
    table = read(tmp_path, xlsx(rows, edit=lambda book: book.active.merge_cells("B3:B4")))
    assert table[["row", "slide_id", "patient_id", "label"]].to_numpy().tolist() == [
        [3, "7", "20240001", "TRUE"],
        [4, "7.5", "20240001", "1"],
        [5, "007", "", "0"],
    ]


def test_unusable_rows_stay_with_their_number_and_reason(tmp_path):
    table = read(tmp_path, f"Title\n{HEADER}a,p,x\n\n,p,x\nb,,x\nc,p,not performed\nd,p\n")
    assert dict(zip(table.row, table.note, strict=True)) == {
        3: "",
        5: "has no slide id",
        6: "has no patient id",
        7: "has no label ('not performed')",
        8: "has no label",
    }


def test_words_for_no_result_are_never_a_class(tmp_path):
    missing = ["", "NA", "n/a", "N.A.", "#N/A", "[Not Available]", "Unknown", "pending", "?", "-", "'--"]
    findings = ["none", "negative", "normal", "0", "no", "indeterminate", "NE", "-1"]
    assert read(tmp_path, labelled(*missing, *findings)).label.tolist() == [""] * len(missing) + findings


def test_minus_is_a_class_beside_plus(tmp_path):
    assert read(tmp_path, labelled("+", "-", "++")).label.tolist() == ["+", "-", "++"]


@given(st.permutations(["Tumor", "tumor ", "tumor", "TUMOR.", "1", "1.0", "1,00", "non-tumor", "Non tumor"]))
def test_spellings_of_a_class_merge_in_any_order(tmp_path_factory, labels):
    assert set(read(tmp_path_factory.getbasetemp(), labelled(*labels)).label) == {"tumor", "1", "Non tumor"}


@pytest.mark.parametrize("pair", [("HER2+", "HER2-"), ("1", "10"), ("1", "-1"), ("3+4", "4+3"), ("1.1", "1.10")])
def test_different_classes_stay_apart(pair):
    assert label_key(pair[0]) != label_key(pair[1])


def test_a_patient_typed_two_ways_is_one_patient(tmp_path):
    assert read(tmp_path, HEADER + "a,p01,x\nb, P01 ,x\nc,P1,x").patient_id.tolist() == ["P01", "P01", "P1"]


def test_a_patient_column_beats_cases_and_one_slide_per_patient(tmp_path):
    text = "slide,case_id,patient,label\na,c1,p,x\nb,c2,p,x"
    assert read(tmp_path, text, one_slide_per_patient=True).patient_id.tolist() == ["p", "p"]
    assert read(tmp_path, "slide,label\na,x\nb,x", one_slide_per_patient=True).patient_id.tolist() == ["a", "b"]


def test_splits_are_normalised(tmp_path):
    words = {"Training": "train", "val": "train", "held-out": "test", "TEST": "test", "External": "external", "": ""}
    table = read(tmp_path, "slide,patient,label,split\n" + "".join(f"s,p,x,{word}\n" for word in words))
    assert table.split.tolist() == list(words.values())
    assert all(map(math.isnan, table.mpp))


def test_named_columns_are_found_below_a_title(tmp_path):
    path = save(tmp_path, "Studie;2024;Darm;neu\nSchnitt;Fall;Befund\na;p;x\n")
    source = TableSource(path=path, slide_column="schnitt", patient_column="Fall", label_column="BEFUND")
    assert open_tables(source).source.label_column == "Befund"
    assert read_labels(source).iloc[0].tolist()[:4] == [3, "a", "p", "x"]


@pytest.mark.parametrize("order", [1, -1])
def test_two_tables_join_on_the_patient_in_either_order(tmp_path, order):
    slides = save(tmp_path, "FILENAME,case_id\na,p1\nb,P1\nc,P2\nd,P3\ne,P4\n", "slides.csv")
    rows = [["PATIENT", "dx", "site", "split"], ["P1", "x", "Leeds", "test"], ["P2", "x"], ["P2", "y"], ["P3", "NA"]]
    first, second = [slides, save(tmp_path, xlsx(rows), "patients.xlsx")][::order]
    source = TableSource(path=first, patients=second)
    table = read_labels(source)
    assert table[["patient_id", "label", "site", "split", "note"]].to_numpy().tolist() == [
        ["P1", "x", "Leeds", "test", ""],
        ["P1", "x", "Leeds", "test", ""],
        ["P2", "", "", "", "has labels that disagree ('x', 'y')"],
        ["P3", "", "", "", "has no label ('NA')"],
        ["P4", "", "", "", "patient P4 is not in the patient table"],
    ]
    resolved = open_tables(source).source
    assert (resolved.path, resolved.slide_column, resolved.label_column) == (slides, "FILENAME", "dx")
    pd.testing.assert_frame_equal(read_labels(resolved), table)


@pytest.mark.parametrize(
    ("patients", "cause"), [("patient,label\n7,x", "leading zeros"), ("patient,label,split\n007,x,test", "both")]
)
def test_tables_that_do_not_fit_together_are_refused(tmp_path, patients, cause):
    with pytest.raises(SlideopsError, match=cause):
        read(tmp_path, "slide,patient,split\na,007,train", patients=save(tmp_path, patients, "patients.csv"))


def test_reference_labels_need_no_patient(tmp_path):
    path = save(tmp_path, "slide,MSI\n007,high\n7,NA\n8,high\n8,High\n")
    assert read_batch_table(path, TableSource(path=path, label_column="MSI"), Classes())[
        ["slide_id", "label"]
    ].to_numpy().tolist() == [
        ["007", "high"],
        ["7", ""],
        ["8", "high"],
    ]
    with pytest.raises(SlideopsError, match="row 3: slide a"):
        read_batch_table(save(tmp_path, "slide,label\na,x\na,y\n"), TableSource(path=path), Classes())


IDS = st.text("0123456789abeE.,;|\t\"' =-é字", min_size=1, max_size=8).map(str.strip).filter(bool)


@given(st.lists(IDS, min_size=1, max_size=6), st.sampled_from([",", ";", "\t", "xlsx"]))
def test_ids_survive_a_round_trip(tmp_path_factory, ids, form):
    rows = [["label", "slide_id", "patient_id"], *(["x", name, "p"] for name in ids)]

    def as_text(book):
        for cell in book.active["B"]:
            cell.data_type = "s"

    if form == "xlsx":
        content = xlsx(rows, edit=as_text)
    else:
        csv.writer(file := io.StringIO(), delimiter=form).writerows(rows)
        content = file.getvalue()
    assert read(tmp_path_factory.getbasetemp(), content).slide_id.tolist() == ids


SHEET_PART = "xl/worksheets/sheet1.xml"
EDITS = st.lists(st.tuples(st.integers(0, 9999), st.integers(0, 3), st.binary(max_size=3)), min_size=1, max_size=4)


@pytest.mark.parametrize("target", ["csv", "archive", "sheet"])
@given(edits=EDITS)
def test_damaged_files_raise_only_our_error(tmp_path_factory, target, edits):
    workbook = SAVED_AS["xlsx"]
    sheet = zipfile.ZipFile(io.BytesIO(workbook)).read(SHEET_PART)
    data = bytearray({"csv": CLEAN.encode(), "archive": workbook, "sheet": sheet}[target])
    for place, length, new in edits:
        data[place % len(data) : place % len(data) + length] = new
    content = with_parts(workbook, {SHEET_PART: bytes(data)}) if target == "sheet" else bytes(data)
    try:
        assert read(tmp_path_factory.getbasetemp(), content).row.is_monotonic_increasing
    except SlideopsError as error:
        assert "labels.csv" in str(error)


CAPPED = """
import resource, sys
from pathlib import Path
from slideops.cohort.tables.sheet import read_sheet
from slideops.errors import SlideopsError
resource.setrlimit(resource.RLIMIT_DATA, (600 << 20, 600 << 20))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
try:
    read_sheet(Path(sys.argv[1]))
except SlideopsError as error:
    print(error)
"""


def sheet_of(rows, **parts):
    sheet = f"<worksheet><sheetData>{rows}</sheetData></worksheet>"
    return with_parts(xlsx(ROWS), {SHEET_PART: sheet} | {f"xl/{name}.xml": xml for name, xml in parts.items()})


OVERSIZED = {
    "rows": (lambda: HEADER + "a,p,x\n" * MAX_ROWS, f"{MAX_ROWS:,} rows"),
    "cells": (lambda: "a," * (MAX_CELLS + 2), f"{MAX_CELLS:,} cells"),
    "zip bomb": (lambda: sheet_of(" " * MAX_BYTES), f"{MAX_BYTES:,} bytes"),
    "sparse": (lambda: xlsx(ROWS, edit=lambda b: b.active.cell(MAX_ROWS, 16384, 1)), f"{MAX_CELLS:,} cells"),
    "repeated string": (
        lambda: sheet_of(
            '<row><c t="s"><v>0</v></c></row>' * 10_000, sharedStrings=f"<sst><si><t>{'x' * 10**6}</t></si></sst>"
        ),
        f"{MAX_BYTES:,} bytes",
    ),
    "entities": (lambda: sheet_of("", styles='<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>'), "entities"),
}


@pytest.mark.parametrize("kind", OVERSIZED)
def test_oversized_tables_are_refused_under_a_cap(tmp_path, kind):
    make, cause = OVERSIZED[kind]
    done = subprocess.run(
        [sys.executable, "-c", CAPPED, save(tmp_path, make())], capture_output=True, text=True, check=False
    )
    assert cause in done.stdout, done.stderr


def test_real_patient_and_slide_tables(real_data):
    folder = real_data / "formats/labels"
    source = TableSource(
        path=folder / "TCGA-CRC-DX_CLINI.xlsx", patients=folder / "TCGA-CRC-DX_SLIDE.csv", label_column="MSIStatus"
    )
    table = read_labels(source)
    assert (len(table), table.patient_id.nunique()) == (1971, 616)
    assert set(table.label) == {"", "MSS", "MSI-L", "MSI-H"}
    assert table[table.note.str.contains("not in the patient table")].patient_id.nunique() == 2


@pytest.mark.parametrize(
    ("name", "options", "counts"),
    [
        ("clam_tumor_subtyping_dummy_clean", {}, [250, 150, 100]),
        ("slideflow_thyroid_labels", {"label_column": "brs_class"}, [264, 105]),
        ("camelyon16_reference", {"label_column": "type", "one_slide_per_patient": True}, [239, 160]),
    ],
)
def test_real_slide_tables(real_data, name, options, counts):
    table = read_labels(TableSource(path=real_data / f"formats/labels/{name}.csv", **options))
    assert table.label.value_counts().tolist() == counts
    assert set(table.note) == {""}


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("camelyon16_reference", {"one_slide_per_patient": True}, "'type', 'class'"),
        ("camelyon17_stage_labels", {}, "file names, not patient ids"),
        ("camelyon17_stage_labels", {"slide_column": "patient"}, "no patient column"),
        ("camelyon17_stage_labels", {"slide_column": "patient", "patient_column": "patient"}, "not patient ids"),
    ],
)
def test_real_tables_that_need_a_decision(real_data, name, options, cause):
    with pytest.raises(SlideopsError, match=cause):
        read_labels(TableSource(path=real_data / f"formats/labels/{name}.csv", **options))
