"""A stored input and output prove, at every load, that a model still computes what it did when it was saved."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ...errors import SlideopsError
from ...features.encoders.patterns import stained_pattern
from ...features.reading import read_mean, read_positions
from ...utils.logging import quiet
from .scorer import Scorer

_SLIDE, _REGION, _EXPECTED = "reference.png", "reference.geojson", "reference.json"
_FEATURES = "reference.npy"  # stands for the slide in a model of imported features
_SIDE = 448
# Another machine's float arithmetic moves the results by less than this, and changed weights or code by more.
_LEAST_COSINE, _PROBABILITY_TOLERANCE = 0.998, 0.1


def write_self_check(folder: Path) -> None:
    scorer = Scorer(folder)
    if scorer.model.manifest.features.imported:
        usual = scorer.model.ood.tissue
        np.save(folder / _FEATURES, np.random.default_rng(0).normal(usual.mean, usual.deviation, (4, len(usual.mean))))
    else:
        Image.fromarray(stained_pattern(_SIDE, seed=1)).save(folder / _SLIDE)
    square = [[[0, 0], [_SIDE, 0], [_SIDE, _SIDE], [0, _SIDE], [0, 0]]]
    name = {"classification": {"name": [*scorer.model.manifest.features.region, "region"][0]}}
    region = {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": square}, "properties": name}
    (folder / _REGION).write_text(json.dumps(region), encoding="utf-8")
    try:
        (folder / _EXPECTED).write_text(json.dumps(_output(scorer, folder)), encoding="utf-8")
    finally:
        scorer.close()


def run_self_check(scorer: Scorer, folder: Path) -> None:
    expected, found = json.loads((folder / _EXPECTED).read_text(encoding="utf-8")), _output(scorer, folder)
    views = zip(expected["features"], found["features"], strict=True)
    cosine = np.min([np.dot(before, now) / np.linalg.norm(before) / np.linalg.norm(now) for before, now in views])
    moved = np.abs(np.subtract(expected["probabilities"], found["probabilities"])).max(initial=0)
    if not (cosine >= _LEAST_COSINE and moved <= _PROBABILITY_TOLERANCE):
        raise SlideopsError(
            f"This model does not give the answer that was stored with it (features have cosine {cosine:.4f}, and a "
            f"probability moved by {moved:.2f}). Its files are damaged, or need the versions in its requirements.txt."
        )


def reorder_self_check(folder: Path, order: list[int]) -> None:
    """Follow a model whose classes have been put in another order."""
    expected = json.loads((folder / _EXPECTED).read_bytes())
    expected["probabilities"] = [expected["probabilities"][index] for index in order]
    (folder / _EXPECTED).write_text(json.dumps(expected), encoding="utf-8")


def _output(scorer: Scorer, folder: Path) -> dict[str, list[Any]]:
    mpp = 2 * scorer.model.cell_sizes[0] / _SIDE
    path = folder / (_FEATURES if scorer.model.manifest.features.imported else _SLIDE)
    slide = {"slide_id": "reference", "path": path, "mpp": mpp, "annotations": folder / _REGION}
    with tempfile.TemporaryDirectory() as store, quiet():
        [result] = scorer.score([{"slides": [slide]}], Path(store))
        if "probabilities" not in result:
            raise SlideopsError(f"This model cannot score its own reference image: {result['message']}.")
        # A screened view may have cells as large as a light one's.
        files = sorted(Path(store).rglob("*.h5"), key=lambda file: (read_positions(file).side, len(read_mean(file))))
        features = [read_mean(file).tolist() for file in files or [path]]
    strength = result["slides"][0]["heat"]["strength"]  # of a quantity, it is how high the call is among the usual
    return {"features": features, "probabilities": list(result["probabilities"].values()) or [strength]}
