import json
import math
import subprocess
import sys

import numpy as np
import pytest
import shapely
from defusedxml import ElementTree
from hypothesis import given
from hypothesis import strategies as st
from labs import write_box
from PIL import Image

from slideops.errors import SlideError
from slideops.serving.reports.qupath import qupath_corners
from slideops.slides.annotations.geometry import Region, region_class
from slideops.slides.annotations.reading import MAX_BYTES, MAX_REGIONS, MAX_VERTICES, read_regions
from slideops.slides.pixels import read_box
from slideops.slides.readers.base import Box
from slideops.slides.readers.opening import open_reader
from slideops.slides.slide import Slide
from slideops.slides.tissue.overview import regions_of


def square(left, top, side):
    return [(left, top), (left + side, top), (left + side, top + side), (left, top + side)]


OUTER, HOLE = square(0, 0, 1000), square(200, 200, 400)
DIAGONAL = [(0, 0), (1000, 500)]


def region(vertices, tag="Vertex", **attributes):
    listed = "".join(f'<{tag} X="{x}" Y="{y}"/>' for x, y in vertices)
    stated = " ".join(f'{name}="{value}"' for name, value in attributes.items())
    return f"<Region {stated}><Vertices>{listed}</Vertices></Region>"


def imagescope(*layers):
    body = "".join(f'<Annotation Name="tumor" LineColor="255"><Regions>{x}</Regions></Annotation>' for x in layers)
    return f"<Annotations>{body}</Annotations>"


def asap(*outlines, kind="Polygon"):
    body = ""
    for group, vertices in outlines:
        listed = "".join(f'<Coordinate Order="{i}" X="{x}" Y="{y}"/>' for i, (x, y) in enumerate(vertices))
        body += f'<Annotation Type="{kind}" PartOfGroup="{group}"><Coordinates>{listed}</Coordinates></Annotation>'
    groups = '<AnnotationGroups><Group Name="tumor" Color="#FF0000"/></AnnotationGroups>'
    return f"<ASAP_Annotations><Annotations>{body}</Annotations>{groups}</ASAP_Annotations>"


def feature(*rings, kind="Polygon", **properties):
    properties = {"classification": {"name": "tumor", "color": [255, 0, 0]}} | properties
    return {"type": "Feature", "geometry": {"type": kind, "coordinates": rings}, "properties": properties}


def save(folder, content, suffix=".xml"):
    if isinstance(content, dict | list):
        content, suffix = json.dumps(content), ".geojson"
    path = folder / f"slide{suffix}"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def areas(folder, content, slide_size=None):
    return [found.shape.area for found in read_regions(save(folder, content), slide_size)]


WITH_A_HOLE = {
    "imagescope": lambda outer, hole: imagescope(region(outer) + region(hole, NegativeROA=1)),
    "halo": lambda outer, hole: imagescope(
        region(outer, "V", Type="Polygon") + region(hole, "V", Type="Polygon", NegativeROA=1)
    ),
    "asap": lambda outer, hole: asap(("tumor", outer), ("Exclusion", hole)),
    "feature": feature,
    "list": lambda outer, hole: [feature([outer, hole], kind="MultiPolygon")],
    "collection": lambda outer, hole: {"type": "FeatureCollection", "features": [feature(outer, hole)]},
}


@pytest.mark.parametrize("form", WITH_A_HOLE)
@given(radii=st.lists(st.floats(100, 5000), min_size=5, max_size=30), centre=st.floats(5000, 200_000))
def test_an_outline_with_a_hole_survives_a_round_trip(tmp_path_factory, form, radii, centre):
    turns = np.linspace(0, 2 * math.pi, len(radii), endpoint=False)
    outer = [(centre + r * math.cos(turn), 6000 + r * math.sin(turn)) for r, turn in zip(radii, turns, strict=True)]
    hole = square(centre, 6000, 20)
    [found] = read_regions(save(tmp_path_factory.getbasetemp(), WITH_A_HOLE[form](outer, hole)))
    assert found.shape.equals(shapely.Polygon(outer, [hole]))
    assert (found.layer, found.colour) == ("tumor", "#ff0000")


@pytest.mark.parametrize("form", WITH_A_HOLE)
@given(edits=st.lists(st.tuples(st.integers(0, 999), st.text('019-e.,"[]<>/é\0', max_size=2)), min_size=1, max_size=3))
def test_damaged_files_raise_only_our_error(tmp_path_factory, form, edits):
    path = save(tmp_path_factory.getbasetemp(), WITH_A_HOLE[form](OUTER, HOLE))
    data = bytearray(path.read_bytes())
    for place, new in edits:
        data[place % len(data) : place % len(data) + 1] = new.encode("latin-1")
    path.write_bytes(data)
    try:
        assert all(found.shape.is_valid and found.shape.area > 0 for found in read_regions(path, (1000, 1000)))
    except SlideError as error:
        assert path.name in str(error)


JSON = st.recursive(
    st.none() | st.floats() | st.integers() | st.text(max_size=2),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(["name", "names", "color"]), inner),
)


@given(JSON, JSON, st.sampled_from(["Polygon", "MultiPolygon"]))
def test_json_of_any_structure_raises_only_our_error(tmp_path_factory, rings, classification, kind):
    content = [feature(OUTER, classification=classification), feature(rings, kind=kind)]
    try:
        assert areas(tmp_path_factory.getbasetemp(), content)[0] == 1e6
    except SlideError as error:
        assert "coordinates" in str(error)


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), max_size=12))
def test_any_line_gives_a_valid_area(tmp_path_factory, line):
    content = imagescope(region(OUTER) + region(line) + region(line[1:], NegativeROA=1))
    for found in read_regions(save(tmp_path_factory.getbasetemp(), content)):
        assert found.shape.is_valid
        assert found.shape.geom_type in ("Polygon", "MultiPolygon")


OVAL = math.pi * 500 * 250


@pytest.mark.parametrize(
    ("drawn", "area"),
    [
        (region(DIAGONAL, Type=2), OVAL),
        (region(DIAGONAL, Type=1), 500_000),
        (region(DIAGONAL, Type=1, Area=OVAL), OVAL),
        (region([(0, 0), (1000, 0), (0, 500), (1000, 500)], Type=1), 500_000),
        (region([(0, 0), (1000, 0), (1000, 500), (0, 500)], Type=2, Area=OVAL), OVAL),
        (region([(500, 0), (1000, 250), (500, 500), (0, 250)], Type=1, GeoShape="Ellipse", Area=1), OVAL),
        (region(OUTER, Type=2, Area="1000000,0"), 1e6),
        (region(OUTER[:3], Type=4, Area=500_000), 500_000),
        (region([(0, 0), (1000, 1000), (1000, 0), (0, 1000)], Type=0), 500_000),
        (region(DIAGONAL, "V", Type="Ellipse"), OVAL),
        (region(DIAGONAL, "V", Type="Rectangle"), 500_000),
    ],
    ids=range(11),
)
def test_shapes_have_their_true_area(tmp_path, drawn, area):
    assert areas(tmp_path, imagescope(drawn)) == [pytest.approx(area, rel=1e-3)]


def test_an_area_copied_to_every_region_checks_nothing(tmp_path):
    assert areas(tmp_path, imagescope(region(OUTER, Area=5) + region(HOLE, Area=5))) == [1e6, 160_000]


def test_a_negative_region_cuts_its_own_layer_and_spares_islands(tmp_path):
    negative, island = region(HOLE, NegativeROA=1), region(square(300, 300, 10))
    assert areas(tmp_path, imagescope(region(OUTER) + negative + island, region(OUTER))) == [840_000, 100, 1e6]
    assert areas(tmp_path, imagescope(region(OUTER), negative)) == [840_000]


def test_asap_reads_decimal_commas(tmp_path):
    assert areas(tmp_path, asap(("tumor", [("0", "0"), ("10,5", "0"), ("10,5", "4")]))) == [21]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "windows-1252"])
def test_xml_is_read_in_the_encoding_it_declares(tmp_path, encoding):
    text = f'<?xml version="1.0" encoding="{encoding.removesuffix("-sig")}"?>' + imagescope(region(OUTER, Text="bénin"))
    assert read_regions(save(tmp_path, text.encode(encoding)))[0].text == "bénin"


def test_a_stroke_over_the_edge_is_clipped(tmp_path):
    assert areas(tmp_path, feature(OUTER), slide_size=(900, 2000)) == [900_000]


REFUSED = [
    (imagescope(region(square(0, 0, 500), Area=1e6)), "Area of 1,000,000.*250,000"),
    (imagescope(region(DIAGONAL, Type=4) + region(OUTER, Type=5, Area=0)), "only points, rulers"),
    (imagescope(region(OUTER, "V", Type="Polygon", HasEndcaps=1)), "open lines"),
    (imagescope(region(OUTER, "V", Type="Star")), "HALO region of type 'Star'"),
    (asap(("tumor", OUTER), kind="PointSet"), "only points"),
    (feature(OUTER, objectType="detection"), "detections"),
    (imagescope(""), "no outline"),
    (imagescope(region([("nan", 0), *OUTER])), "not a position"),
    (imagescope(region(OUTER))[:90], "damaged"),
    (feature(square(900, 0, 1000)), "outside the slide.*1000 × 1000"),
    ({"epochs": 3}, "not GeoJSON"),
    ("<session><image/></session>", "Sedeen"),
    ("<OME/>", "<OME>"),
]


@pytest.mark.parametrize(("content", "cause"), REFUSED, ids=[cause for _, cause in REFUSED])
def test_a_refusal_names_its_cause(tmp_path, content, cause):
    with pytest.raises(SlideError, match=cause):
        areas(tmp_path, content, slide_size=(1000, 1000))


@pytest.mark.parametrize(
    ("layer", "text", "colour", "expected"),
    [
        ("TUMOR ", "Test", "#00ff00", "tumor"),
        ("tumor", "Fat", "", "normal"),
        ("", "", "#00ff00", "normal"),
        ("", "", "", None),
    ],
)
def test_the_class_comes_from_text_then_layer_then_colour(layer, text, colour, expected):
    classes = {"Tumor": "tumor", "fat": "normal", "#00FF00": "normal"}
    assert region_class(Region(shapely.Polygon(OUTER), layer, text, colour), classes) == expected


CAPPED = """
import resource, sys
from pathlib import Path
from slideops.errors import SlideError
from slideops.slides.annotations.reading import read_regions
import psutil
cap = psutil.Process().memory_info().vms + (400 << 20)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
try:
    read_regions(Path(sys.argv[1]))
except SlideError as error:
    print(error)
"""
NESTED = "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(10))
OVERSIZED = {
    "nested entities": (".xml", lambda: f'<!DOCTYPE a [<!ENTITY e0 "x">{NESTED}]><a>&e10;</a>', "entities"),
    "external entity": (".xml", lambda: '<!DOCTYPE a [<!ENTITY e SYSTEM "slide.xml">]><a>&e;</a>', "entities"),
    "bytes": (".xml", lambda: b" " * (MAX_BYTES + 1), f"{MAX_BYTES:,} bytes"),
    "xml vertices": (".xml", lambda: imagescope(region(OUTER * (MAX_VERTICES // 4))), f"{MAX_VERTICES:,} vertices"),
    "json vertices": (".json", lambda: "[" + "[1,2]," * MAX_VERTICES + "[1,2]]", f"{MAX_VERTICES:,} vertices"),
    "regions": (".xml", lambda: imagescope(region(DIAGONAL, Type=2) * (MAX_REGIONS + 1)), f"{MAX_REGIONS:,} regions"),
    "nesting": (".json", lambda: "[" * 100_000, "damaged"),
    "scribble": (".json", lambda: feature(np.random.default_rng(0).random((50_000, 2)).tolist()), "crosses itself"),
}


@pytest.mark.parametrize("kind", OVERSIZED)
def test_oversized_files_are_refused_under_a_cap(tmp_path, kind):
    suffix, make, cause = OVERSIZED[kind]
    path = save(tmp_path, make(), suffix)
    done = subprocess.run([sys.executable, "-c", CAPPED, path], capture_output=True, text=True, check=False)
    assert cause in done.stdout, done.stderr


@pytest.mark.parametrize("name", ["TCGA-EJ-5518-01Z-00-DX1.xml", "slideseg_example.xml"])
def test_real_imagescope_regions_have_their_stated_area(real_data, name):
    path = real_data / "formats/imagescope_xml" / name
    stated = [float(element.get("Area")) for element in ElementTree.parse(path).iter("Region")]
    assert [found.shape.area for found in read_regions(path)] == pytest.approx(stated, rel=2e-3)


@pytest.mark.parametrize(
    ("name", "count", "field", "values"),
    [
        ("imagescope_xml/TCGA-EJ-5518-01Z-00-DX1.xml", 4, "colour", {"#00ff00", "#ff0000", "#00ffff"}),
        ("imagescope_xml/slideseg_example.xml", 14, "layer", {"BALT hyperplasia", "airspace enlargment"}),
        (
            "imagescope_xml/wsitools_qupath_export.xml",
            7,
            "text",
            {"Region", "malignant", "normal", "fat", "null", "lymph", "ink"},
        ),
        ("halo_xml/123456_annotation_from_halo.xml", 2, "layer", {"Layer 1", "Tumor"}),
        ("halo_xml/test_types.annotations", 6, "layer", {"Layer 1"}),
        ("asap_xml/CMU-1_classification.xml", 4, "layer", {"malignant", "benign"}),
        ("asap_xml/asap1.xml", 3, "layer", {""}),
        ("qupath_geojson/geojson_example.json", 2, "layer", {"Tumor", "Invborder"}),
        ("qupath_geojson/qupath05.geojson", 3, "text", {"UT", "I"}),
        ("qupath_geojson/qupath-ellipse.json", 1, "text", {"ellipse"}),
        ("qupath_geojson/qupath-rectangle.json", 1, "text", {"rectangle"}),
    ],
)
def test_real_files(real_data, name, count, field, values):
    regions = read_regions(real_data / "formats" / name)
    assert len(regions) == count
    assert {getattr(found, field) for found in regions} == values


def test_a_real_hole_is_subtracted(real_data):
    path = real_data / "formats/qupath_geojson/holed.geojson"
    [found] = read_regions(path)
    assert len(found.shape.interiors) == 1
    assert found.shape.equals(shapely.from_geojson(path.read_text()))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("bad_input/sedeen1.xml", "Sedeen"),
        ("qupath_geojson/qupath-point.json", "only points"),
        ("asap_xml/CMU-1_classification.xml", "outside the slide"),
    ],
)
def test_real_files_that_cannot_be_used(real_data, name, cause):
    with pytest.raises(SlideError, match=cause):
        read_regions(real_data / "formats" / name, slide_size=(2220, 2967))


def test_camelyon17s_normal_group_is_a_hole_in_its_metastases(tmp_path):
    outer, hole = [(0, 0), (100, 0), (100, 100), (0, 100)], [(10, 10), (30, 10), (30, 30), (10, 30)]
    assert areas(tmp_path, asap(("metastases", outer), ("normal", hole))) == [9600, 400]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_outlines_on_a_turned_photo_are_in_place_coming_in_and_going_out(tmp_path, orientation, suffix):
    stored = np.full((200, 300, 3), 255, np.uint8)
    stored[20:60, 200:240] = 0
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(stored).save(path := tmp_path / f"s.{suffix}", exif=exif)
    write_box(tmp_path / "s.geojson", "tumor", 200, 20, 40, 40)
    [region] = regions_of(Slide("s", path, annotations=tmp_path / "s.geojson"))
    corner = [round(value) for value in region.shape.bounds[:2]]
    assert read_box(path, Box(*corner, 40, 40), 40, 40).max() < 60
    assert qupath_corners(open_reader(path), np.array([corner]), 40).tolist() == [[200, 20]]
