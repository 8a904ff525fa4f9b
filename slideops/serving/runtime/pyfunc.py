"""This is what `mlflow.pyfunc.load_model`, `mlflow models predict` and `mlflow models serve` run."""

from __future__ import annotations  # MLflow inspects `predict`, whose types are not all imported

import os
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ...errors import SlideopsError
from ...slides.discovery import find_slides
from ...slides.naming import slide_id_of
from ...slides.slide import Slide
from .scorer import Scorer
from .self_check import run_self_check

if TYPE_CHECKING:  # `slideops score` loads a model through this file too, and needs no pandas
    import pandas as pd

Plain = dict[str, Any]

ROOT_VARIABLE = "SLIDEOPS_SLIDE_ROOT"
_SERVERS = ("mlflow.pyfunc.scoring_server.app", "mlserver")


class SlideModel:
    def __init__(self, folder: Path) -> None:
        _slide_root()  # so that a server without one stops now, where its operator sees why
        self._scorer = Scorer(folder)
        run_self_check(self._scorer, folder)

    def get_raw_model(self) -> Scorer:
        return self._scorer

    def predict(self, model_input: Any, params: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """Answer each path with a row. Give a list, or a table with `path` and optionally `mpp` and `annotations`."""
        import pandas as pd

        root = _slide_root()
        default_mpp = (params or {}).get("mpp") or None
        requests = [_slide(row, root, default_mpp) for row in _rows(model_input)]
        scored = iter(list(self._scorer.score([{"slides": [vars(s)]} for s in requests if isinstance(s, Slide)])))
        rows = []
        for request in requests:
            result: Plain = {"slide_id": request.slide_id, **next(scored)} if isinstance(request, Slide) else request
            rows.append(result | {f"p_{name}": p for name, p in result.get("probabilities", {}).items()})
        target = self._scorer.model.manifest.target
        classes = [f"p_{name}" for name in target.classes]
        table = pd.DataFrame(rows, columns=["slide_id", "status", "message", "prediction", *classes])
        table["prediction"] = table.prediction.map(target.call_type, na_action="ignore")
        # JSON has no NaN.
        return table.astype(object).where(table.notna(), None) if table.prediction.isna().any() else table


def _load_pyfunc(data_path: str) -> SlideModel:
    return SlideModel(Path(data_path).resolve())


def _slide_root() -> Path | None:
    """Whoever can reach a server could otherwise have it read any file on its machine."""
    if root := os.environ.get(ROOT_VARIABLE):
        return Path(root).resolve()
    if any(module in sys.modules for module in _SERVERS):
        raise SlideopsError(f"A served model reads slides only under one folder. Start it with {ROOT_VARIABLE} set.")
    return None


def _rows(model_input: Any) -> list[Plain]:
    import pandas as pd

    if isinstance(model_input, Mapping):
        model_input = pd.DataFrame({name: pd.Series(np.atleast_1d(column)) for name, column in model_input.items()})
    if not isinstance(model_input, pd.DataFrame):
        model_input = pd.DataFrame(
            [row if isinstance(row, Mapping) else {"path": row} for row in np.ravel(model_input)]
        )
    if "path" not in model_input and len(model_input.columns):
        others = [name for name in model_input.columns if name not in ("mpp", "annotations")]
        if len(others) != 1:
            raise SlideopsError("Give a list of slide paths, or a table with a column named `path`.")
        model_input = model_input.rename(columns={others[0]: "path"})
    return [{k: v for k, v in row.items() if not pd.isna(v)} for row in model_input.to_dict("records")]


def _slide(row: Plain, root: Path | None, default_mpp: float | None) -> Slide | Plain:
    """Return the slide that a row names or, if there is none, the row's answer."""
    path = Path(root or Path.cwd(), str(row.get("path", "")))
    try:
        annotations = Path(root or Path.cwd(), row["annotations"]) if "annotations" in row else None
        _confine([path, annotations], root)
        slides = find_slides([path]).slides
        if len(slides) != 1:
            raise SlideopsError(f"it holds {len(slides)} slides. Name each in a row of its own")
        _confine(list(slides[0].files), root)
        mpp = float(row["mpp"]) if "mpp" in row else None
        return replace(slides[0], mpp=mpp, default_mpp=default_mpp, annotations=annotations)
    except (SlideopsError, OSError, ValueError) as error:
        return {"slide_id": slide_id_of(path.name), "status": "error", "message": str(error)}


def _confine(paths: list[Path | None], root: Path | None) -> None:
    if root and not all(path.resolve().is_relative_to(root) for path in paths if path):
        raise SlideopsError(f"it is not under the folder that {ROOT_VARIABLE} names")
