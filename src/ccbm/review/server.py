"""The review's routes, and who may use them."""

import json
import secrets
import socket
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import uvicorn
from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse

from ccbm.errors import CcbmError
from ccbm.onnx_io.contract import BASIS_MEANINGS
from ccbm.plots.pages import render
from ccbm.review.desk import Command, Desk, Place

_HOST = "127.0.0.1"
_HEADERS = {
    "Cache-Control": "no-store",  # A purge cannot reach a browser's cache.
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
_MAX_BODY_BYTES = 100_000


class _AsciiJson(JSONResponse):
    """JSON that can hold a file name which is not UTF-8."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content, default=str).encode()


@contextmanager
def serving(desk: Desk, port: int) -> Iterator[str]:
    """Serve a review's page in the background, and give its address."""
    try:
        listener = socket.create_server((_HOST, port))
    except (OSError, OverflowError) as error:
        raise CcbmError(f"Cannot listen on {_HOST}, port {port}: {error}. Choose another --port.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Connections inherit it.
    with listener, desk:
        config = uvicorn.Config(build_app(desk), log_level="warning", access_log=False, lifespan="off", ws="none")
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), name="ccbm-review", daemon=True)
        thread.start()
        try:
            yield f"http://{_HOST}:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def _find_refusal(request: Request, token: str) -> tuple[int, str] | None:
    """Refuse another site's name for this machine, and any write that does not come from the page itself."""
    host, headers = request.headers.get("host", ""), request.headers
    if host.partition(":")[0] not in (_HOST, "localhost"):  # Any port will do, since a tunnel may have another.
        return 403, f"The review answers only at {_HOST}."
    if request.method == "GET":
        return None
    has_token = secrets.compare_digest(headers.get("x-review-token", "").encode(), token.encode())
    if headers.get("origin") != f"http://{host}" or not has_token:
        return 403, "The review takes decisions only from its own page. If it was started again, reload the page."
    if int(headers.get("content-length", _MAX_BODY_BYTES + 1)) > _MAX_BODY_BYTES:
        return 413, f"A request must state its length, of {_MAX_BODY_BYTES:,} bytes at most."
    return None


def build_app(desk: Desk) -> FastAPI:
    app, token = FastAPI(openapi_url=None), secrets.token_urlsafe()
    packages, scripts = ("ccbm.review", "ccbm.serve"), ("reasons.js", "review.js")
    page = "".join(render(packages, "review.html", scripts, token=token, basis_meanings=BASIS_MEANINGS))

    @app.middleware("http")
    async def guard(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        refusal = _find_refusal(request, token)
        response = _AsciiJson({"error": refusal[1]}, refusal[0]) if refusal else await call_next(request)
        response.headers.update(_HEADERS)
        return response

    async def on_error(request: Request, error: Exception) -> Response:
        is_invalid = isinstance(error, RequestValidationError)
        return _AsciiJson({"error": "The request is not one that the page makes." if is_invalid else str(error)}, 422)

    for error_type in (CcbmError, OSError, RequestValidationError):
        app.add_exception_handler(error_type, on_error)

    @app.get("/")
    def home() -> Response:
        return HTMLResponse(page)

    @app.get("/state")
    def state(place: Annotated[Place, Query()]) -> Response:
        return _AsciiJson(desk.view(place))

    @app.post("/do")
    def do(command: Command) -> Response:
        return _AsciiJson(desk.do(command))

    @app.get("/classes")
    def classes() -> Response:
        return _AsciiJson(desk.classes())

    @app.get("/photos/{key}")
    def photo(key: str, size: Annotated[int, Query(ge=16, le=2048)] = 1280) -> Response:
        picture = desk.picture(key, size)
        return Response(picture, 200 if picture else 404, media_type="image/jpeg")

    return app
