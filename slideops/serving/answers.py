"""A model's answers on a batch's cases, from this machine or from a cluster."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ..progress import tracked
from ..services.cluster import Cluster
from .items import Item
from .loading import StoredModel, checked_answer, plain_case
from .output import Output
from .rows import Row

_FROM_THE_MODEL = ("status", "message", "prediction", "probabilities", "support", "unfamiliar", "distance")


def answers_of(
    model: StoredModel, cases: Sequence[Sequence[Item]], output: Output, cluster: Cluster
) -> Iterator[dict[str, Any]]:
    plain = [plain_case([item.slide for item in case], case[0].site) for case in cases]
    if cluster.address:
        yield from tracked("Scoring", cluster.spread(_score_chunk, model.folder, plain), plain)
    else:
        with model.loaded() as scorer:
            yield from scorer.score(plain, output.scratch / "features")


def _score_chunk(folder: Path, cases: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    with StoredModel(folder, "", {}).loaded() as scorer:
        return list(scorer.score(cases))


def row_of(slide_id: str, answer: dict[str, Any]) -> Row:
    answer = checked_answer(answer)
    own = {key: answer["slides"][0][key] for key in ("digest", "facts")} if "slides" in answer else {}
    return Row(slide_id, **{key: answer[key] for key in _FROM_THE_MODEL if key in answer}, **own)
