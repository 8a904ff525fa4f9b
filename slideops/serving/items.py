"""The slides of a batch, each with what a table says of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from ..cohort.matching import match_slides
from ..cohort.severity import respelled
from ..errors import SlideopsError
from ..slides.slide import Slide


@dataclass(frozen=True)
class Item:
    slide: Slide
    patient: str = ""
    label: str = ""
    site: str = ""


def described(slides: Sequence[Slide], table: pd.DataFrame | None, classes: Sequence[str]) -> list[Item]:
    items = {slide.slide_id: Item(slide) for slide in slides}
    if table is not None:
        matched = match_slides(table.slide_id, slides)
        if not any(matched):
            raise SlideopsError("No id in the table names a slide of this batch. Check its slide column.")
        for slide, label, row in zip(matched, respelled(table.label, classes), table.itertuples(), strict=True):
            if slide:
                scaled = replace(slide, mpp=None if pd.isna(row.mpp) else row.mpp)
                items[slide.slide_id] = Item(scaled, row.patient_id, label, row.site)
    return list(items.values())
