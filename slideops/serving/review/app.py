"""These are the viewer's addresses. The page names a case by its key and a tile by its numbers, and nothing else."""

import getpass
import json
import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal

import pandas as pd
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi import Path as InPath
from fastapi.responses import HTMLResponse, JSONResponse
from pydantic import Field
from xstatic.pkg import leaflet

from ...cohort import corrections
from ...cohort.study import Study
from ...errors import SlideError, SlideopsError
from ...slides.naming import is_feature_name
from ...slides.pool import ReaderPool
from ...slides.slide import Slide
from ...utils.names import readable
from ...utils.pages import templates_beside
from ...utils.settings import Settings
from ..records import as_cell
from ..reports import report
from .cases import Case, Worklist
from .tiles import DEEPEST, TILE_PX, Maps, box_of, scanned_area, tissue_tile

Zoom = Annotated[int, InPath(ge=0, le=DEEPEST)]
Index = Annotated[int, InPath(ge=0, lt=1 << DEEPEST)]
Text = Annotated[str, Field(max_length=2000)]
_KEPT = {"Cache-Control": "private, max-age=3600"}


class Signed(Settings):
    author: Annotated[str, Field(pattern=r"\S", max_length=200)]


class Answer(Signed):
    action: Literal["agree", "relabel", "unusable"]
    label: Text = ""
    patient: Text = ""
    note: Text = ""


class Viewer:
    def __init__(self, study: Study, batches: Callable[[], list[Path]], readers: ReaderPool) -> None:
        self._study = study
        self._batches = batches
        self._readers = readers
        self._worklist = Worklist.of(study, batches())
        self._listed = False
        self._known = dict(self._worklist.cases)  # a page that was opened earlier goes on working
        self._pages = templates_beside(__file__, report.__file__)
        self._scoring = threading.Lock()
        self._maps = lru_cache(maxsize=8)(self._read_maps)

    def app(self) -> FastAPI:
        app = FastAPI(openapi_url=None)
        app.add_exception_handler(SlideopsError, _refusal)
        pages: dict[str, Callable[..., Any]] = {
            "/": self.page,
            "/review.js": self.script,
            "/cases": self.cases,
            "/cases/{key}": self.slide,
            "/cases/{key}/tissue/{zoom}/{column}/{row}": self.tissue,
            "/cases/{key}/heat/{index}/{zoom}/{column}/{row}": self.heat,
            "/corrections": self.standing,
            "/corrections.csv": self.rows,
        }
        for path, answer in pages.items():
            app.get(path)(answer)
        app.post("/cases/{key}/corrections")(self.correct)
        app.post("/corrections/{correction}/undo")(self.undo)
        return app

    def page(self) -> HTMLResponse:
        style = Path(leaflet.BASE_DIR, "leaflet.css").read_text(encoding="utf-8")
        return HTMLResponse(
            self._pages.get_template("review.html").render(settings=self._study.settings, leaflet=style)
        )

    def script(self) -> Response:
        library = Path(leaflet.BASE_DIR, "leaflet.js").read_text(encoding="utf-8")
        own = self._pages.get_template("review.js").render(tile_px=TILE_PX, deepest=DEEPEST)
        return Response(f"{library}\n{own}", media_type="text/javascript")

    def cases(self) -> Response:
        """Loading the page again brings in the batches that have been scored since."""
        if self._listed:
            self._worklist = Worklist.of(self._study, self._batches())
            self._known |= self._worklist.cases
        self._listed = True
        about = {"author": getpass.getuser(), "needsPatient": not self._study.table.one_slide_per_patient}
        return Response(json.dumps(self._worklist.plain() | about), media_type="application/json")

    def slide(self, key: str) -> dict[str, Any]:
        path = self._file_of(key).path
        maps = self._maps_of(key)
        if is_feature_name(path.name) and not maps:
            raise SlideError("it is a file of features with no coordinates, so there is nothing to show")
        area = maps.extent if maps and is_feature_name(path.name) else self._readers.call(scanned_area, path)
        return {"area": area} | ({"maps": maps.names, "marks": maps.marks, "side": maps.side} if maps else {"maps": []})

    def tissue(self, key: str, zoom: Zoom, column: Index, row: Index) -> Response:
        path = self._file_of(key).path
        box = box_of(zoom, column, row)
        if is_feature_name(path.name) and (maps := self._maps_of(key)):
            return Response(maps.outline(box), media_type="image/png", headers=_KEPT)
        return Response(self._readers.call(tissue_tile, path, box), media_type="image/jpeg", headers=_KEPT)

    def heat(self, key: str, index: Index, zoom: Zoom, column: Index, row: Index) -> Response:
        maps = self._maps_of(key)
        if not maps or index >= len(maps.names):
            raise HTTPException(404)
        return Response(maps.tile(index, box_of(zoom, column, row)), media_type="image/png")

    def standing(self) -> dict[str, list[dict[str, str]]]:
        """Return each slide's corrections, the one that stands last."""
        found = defaultdict(list)
        for own in corrections.in_force(self._study):
            found[own.digest].append({name: value for name, value in asdict(own).items() if name != "paths"})
        return found

    def rows(self) -> Response:
        """These can be pasted into the lab's table, whose column names they have."""
        source = self._study.table
        names = {"slide_id": source.slide_column, "patient_id": source.patient_column}
        table = corrections.as_table(corrections.standing(self._study).values())
        cells = pd.DataFrame(
            map(self._worklist.target.cells_of, table.label), columns=source.label_columns or ["label"]
        )
        whose = table[list(names)].rename(columns={name: own for name, own in names.items() if own})
        text = (
            pd.concat([whose, cells, table[["action", "note", "author", "time"]]], axis=1)
            .map(as_cell)
            .to_csv(index=False)
        )
        download = {"Content-Disposition": 'attachment; filename="corrections.csv"'}
        return Response(text.encode("utf-8-sig"), media_type="text/csv", headers=download)

    def correct(self, key: str, answer: Answer) -> dict[str, list[dict[str, str]]]:
        self._study.require_writable()
        case = self._case(key)
        record = case.record
        target = self._worklist.target
        if answer.action == "agree" and record.prediction not in target.classes:
            raise SlideopsError("Only a call of one of the study's classes can be agreed with.")
        given = record.prediction if answer.action == "agree" else answer.label
        label = "" if answer.action == "unusable" else target.typed_label(given)
        if not record.digest:
            raise SlideopsError("This slide could not be scored, so no retrain would use it.")
        correction = corrections.Correction(
            action=answer.action,
            slide_id=readable(record.slide_id),
            digest=record.digest,
            label=label,
            patient_id=answer.patient.strip() or record.patient_id,
            note=answer.note.strip(),
            author=answer.author.strip(),
            paths=json.dumps(list(map(str, case.slide.files if case.slide else [""]))),
            mpp=repr(record.info.get("mpp") or 0),
        )
        corrections.record(self._study, correction)
        return self.standing()

    def undo(self, correction: str, signed: Signed) -> dict[str, list[dict[str, str]]]:
        self._study.require_writable()
        if correction in {own.id for own in corrections.in_force(self._study)}:
            corrections.undo(self._study, correction, signed.author.strip())
        return self.standing()

    def _case(self, key: str) -> Case:
        if key not in self._known:
            raise HTTPException(404)
        return self._known[key]

    def _file_of(self, key: str) -> Slide:
        case = self._case(key)
        if case.slide is None:
            raise SlideError("its batch does not say where it is. Score it again to view it")
        if not case.slide.path.is_file():
            raise SlideError(
                f"it is no longer at {readable(str(case.slide.path))}. Put it back, or score it where it is now"
            )
        if case.stamp not in ("", case.slide.stamp):
            raise SlideError("its file has changed since it was scored. Score it again to view it")
        return case.slide

    def _maps_of(self, key: str) -> Maps | None:
        with self._scoring:
            return self._maps(self._case(key))

    def _read_maps(self, case: Case) -> Maps | None:
        heat = case.heat()
        return Maps.of(heat, case.record, self._worklist.target) if heat else None


def _refusal(_: Request, error: Exception) -> Response:
    return JSONResponse({"detail": str(error)}, 409)
