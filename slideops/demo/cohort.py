"""A synthetic esophagus cohort, the same bit for bit wherever it is generated."""

import hashlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from xml.etree import ElementTree

from .biopsy import Box, paint_slide
from .drawing import Random
from .histology import Wall, paint_wall
from .svs import write_svs

CLASSES = ("normal", "barretts", "dysplasia", "adenocarcinoma")  # least to most severe
PAPER_COUNTS = (195, 80, 46, 58)  # Tomita et al., JAMA Netw Open 2019
SITES = ("north", "south")
MPP = 0.5


@dataclass(frozen=True)
class Case:
    slide_id: str
    patient_id: str
    label: str
    site: str


def write_cohort(folder: Path, *, seed: int = 0, slides: int = 110, unseen: int = 8) -> None:
    """Write slides/ with labels.csv, other patients' unseen/ with unseen.csv, and annotations/ for both.

    A larger cohort extends a smaller one of the same seed.
    """
    wall = paint_wall(_random(seed, "wall"))
    for name in ("slides", "unseen", "annotations"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(2) as pool:  # more threads would only queue for the interpreter
        for group, table, size, shares in [
            ("slides", "labels.csv", slides, PAPER_COUNTS),
            ("unseen", "unseen.csv", unseen, (1, 1, 1, 1)),
        ]:
            cases = list(islice(_cases(f"{seed} {group}", shares), size))
            for job in [pool.submit(_write_slide, folder, group, case, wall) for case in cases]:
                job.result()
            rows = [f"{case.slide_id},{case.patient_id},{case.label},{case.site}\n" for case in cases]
            (folder / table).write_text("slide_id,patient_id,label,site\n" + "".join(rows), newline="\n")


def _digest(*key: object) -> str:
    return hashlib.sha256(" ".join(map(str, key)).encode()).hexdigest()[:8]


def _random(*key: object) -> Random:
    return Random(int(_digest(*key), 16))


def _cases(key: str, shares: tuple[int, ...]) -> Iterator[Case]:
    """Each slide goes to the class that is furthest behind its share."""
    dealt = [0] * len(CLASSES)
    for index in count():
        behind = [share * (index + 1) - n * sum(shares) for share, n in zip(shares, dealt, strict=True)]
        grade = behind.index(max(behind))
        dealt[grade] += 1
        patient = dealt[grade] - dealt[grade] // 8  # a class's every eighth slide is a patient's second
        site = SITES[patient % len(SITES)]
        yield Case(f"S-{_digest(key, index)}", f"P-{_digest(key, grade, patient)}", CLASSES[grade], site)


def _write_slide(folder: Path, group: str, case: Case, wall: Wall) -> None:
    rng = _random(case.slide_id)
    possible = CLASSES[1 : CLASSES.index(case.label) + 1]
    lesions = list(possible[-1:])
    if possible and rng.randint(3) == 0:
        lesions.append(possible[rng.randint(len(possible))])
    pixels, boxes = paint_slide(wall, rng, lesions, SITES.index(case.site))
    write_svs(folder / group / f"{case.slide_id}.svs", pixels, MPP)
    if boxes:
        (folder / "annotations" / f"{case.slide_id}.xml").write_bytes(_imagescope_xml(boxes))


def _imagescope_xml(boxes: list[Box]) -> bytes:
    def add(parent: ElementTree.Element, tag: str, **attributes: object) -> ElementTree.Element:
        return ElementTree.SubElement(parent, tag, {name: str(value) for name, value in attributes.items()})

    root = ElementTree.Element("Annotations", MicronsPerPixel=str(MPP))
    for number, label in enumerate(sorted({box.label for box in boxes}), 1):
        regions = add(add(root, "Annotation", Id=number, Name=label, Type=4, LineColor=65280), "Regions")
        for index, box in enumerate((box for box in boxes if box.label == label), 1):
            region = add(regions, "Region", Id=index, Type=1, Area=box.width * box.height, NegativeROA=0)
            vertices = add(region, "Vertices")
            for right, down in [(0, 0), (1, 0), (1, 1), (0, 1)]:
                add(vertices, "Vertex", X=box.x + right * box.width, Y=box.y + down * box.height)
    ElementTree.indent(root)
    return ElementTree.tostring(root) + b"\n"
