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
    listed: dict[str, Item] = {}
    if table is not None:
        matched = match_slides(table.slide_id, slides)
        if not any(matched):
            raise SlideopsError("No id in the table names a slide of this batch. Check its slide column.")
        for slide, label, row in zip(matched, respelled(table.label, classes), table.itertuples(), strict=True):
            if slide:
                item = Item(replace(slide, mpp=None if pd.isna(row.mpp) else row.mpp), row.patient_id, label, row.site)
                if listed.setdefault(slide.slide_id, item) != item:
                    raise SlideopsError(
                        f"Row {row.Index} of the table lists {slide.slide_id} again, with other values."
                    )
    return list((items | listed).values())
