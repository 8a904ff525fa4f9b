"""A model scores cases of the study's own data version, from their stored features where it can."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from itertools import batched
from pathlib import Path

from ...cohort.dataset import Entry
from ...cohort.lab import SLIDES_AT_ONCE, Lab
from ...cohort.study import Study
from ...slides.slide import Slide
from ...utils.files import in_use
from ...utils.logging import quiet
from ..records import Record
from ..registered_model import RegisteredModel, Request


def score_cases(study: Study, model: RegisteredModel, cases: Sequence[Sequence[Entry]]) -> list[Record]:
    """In place, a slide that cannot be trusted to be the versioned one is scored by its stored features alone."""
    lab = Lab(study)
    store = study.features

    def scored(requests: Sequence[Request], downloaded: bool = False) -> list[Record]:
        def trusted(slide: Slide) -> Slide:
            unread = (study.bucket and not downloaded) or lab.loss_of(slide)
            return replace(slide, path=store / "absent" / slide.path.name) if unread else slide

        safe = [replace(own, slides=list(map(trusted, own.slides)), store=store) for own in requests]
        return [replace(record, heat=None) for record in model.score(safe)]

    requests = list(map(Request.of, cases))
    with quiet(), in_use(store):
        records = scored(requests)
        waiting = [index for index, own in enumerate(records) if study.bucket and own.status != "ok"]
        waiting = [index for index in waiting if not records[index].scored or len(cases[index]) > 1]
        for chunk in batched(waiting, SLIDES_AT_ONCE, strict=False):
            with tempfile.TemporaryDirectory() as folder:
                local = [replace(requests[i], slides=lab.downloaded(requests[i].slides, Path(folder))) for i in chunk]
                for index, record in zip(chunk, scored(local, downloaded=True), strict=True):
                    records[index] = record
    return records
