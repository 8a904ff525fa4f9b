"""The viewer is served on loopback, to whoever has its token, and to no other site that their browser has open."""

import secrets
from collections.abc import Awaitable, Callable
from concurrent.futures import wait
from contextlib import suppress
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import PlainTextResponse, RedirectResponse

from ...cohort.study import Study
from ...errors import SlideopsError
from ...services.addresses import listening_on
from ...services.ui import show_page
from ...slides.pool import ReaderPool
from ..scoring.output import batches_in, batches_of
from .app import Viewer
from .tiles import tissue_tile

_HOSTS = ("127.0.0.1", "localhost")  # with any port, since a tunnel may change it
_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


def serve_viewer(study: Study, results: Path | None, port: int) -> None:
    if results and not batches_in(results):
        raise SlideopsError(f"{results} holds no results. Name a folder that `slideops score` wrote to.")
    with listening_on(port) as listener, ReaderPool() as readers, suppress(KeyboardInterrupt):
        starting = [readers.prepare(tissue_tile) for _ in range(readers.count)]
        app = Viewer(study, lambda: batches_in(results) if results else batches_of(study), readers).app()
        port = listener.getsockname()[1]
        token = guard(app, port)
        wait(starting)
        show_page("The viewer is", f"http://127.0.0.1:{port}/?token={token}")
        uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=2)).run([listener])


def guard(app: FastAPI, port: int) -> str:
    """Return the token that every request must bring: at first in its address, and from then on in a cookie."""
    token = secrets.token_urlsafe(32)
    cookie = f"slideops-{port}"

    @app.middleware("http")
    async def check(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        host = request.headers.get("host", "")
        origin = request.headers.get("origin", f"http://{host}" if request.method == "GET" else "")
        if host.partition(":")[0] not in _HOSTS or origin != f"http://{host}":
            return PlainTextResponse("Only the viewer's own page may ask for this.", 403)
        given = request.query_params.get("token") or request.cookies.get(cookie, "")
        if not secrets.compare_digest(given.encode(), token.encode()):
            return PlainTextResponse("Open the whole address that `slideops review` printed, with its token.", 401)
        arriving = request.url.path == "/" and "token" in request.query_params
        response = RedirectResponse("/", 303) if arriving else await answer(request)
        if arriving:
            response.set_cookie(cookie, token, httponly=True, samesite="lax")
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    return token
