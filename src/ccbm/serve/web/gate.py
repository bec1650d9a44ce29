"""What every request passes before a route sees it: who sent it, the size limit, and a place in the queue."""

import asyncio
import time
from contextlib import nullcontext

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ccbm.serve.web.access import Access
from ccbm.serve.web.requests import Refusal
from ccbm.serve.web.service import Service, Ticket

ASSETS = "/docs/assets"
# In a request's state: the event that is set while the client keeps up with reading its earlier answers.
WRITABLE = "writable"
# These say nothing of the model, and probes and browsers come without a key.
_KEYLESS_PATHS = ("/", "/health", "/ready", "/v2/health/live", "/v2/health/ready", "/docs", "/openapi.json")
_MAX_OPEN_ASSETS = 8
_HEADERS_BY_STATUS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


def refusal_response(refusal: Refusal) -> JSONResponse:
    message = str(refusal).encode(errors="backslashreplace").decode()
    return JSONResponse({"error": message, **refusal.details}, refusal.status, _HEADERS_BY_STATUS.get(refusal.status))


class Gate:
    """Middleware that checks each request, turns a `Refusal` into its answer, and counts the outcome."""

    def __init__(self, app: ASGIApp, service: Service, access: Access) -> None:
        self._app = app
        self._service = service
        self._access = access
        self._asset_files = asyncio.Semaphore(_MAX_OPEN_ASSETS)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        await scope["state"][WRITABLE].wait()
        start = time.perf_counter()
        status = 500
        ticket = Ticket(self._service.queue)

        async def send_and_note_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            headers = Headers(scope=scope)
            self._access.check_sender(headers)
            if scope["path"] not in _KEYLESS_PATHS and not scope["path"].startswith(f"{ASSETS}/"):
                self._access.check_key(headers)
            if scope["method"] == "POST":
                self._check_size(int(headers.get("content-length", 0)))
                self._service.queue.check_room(1)  # Spares the client an upload that would be refused.
                receive = self._receive_whole_body(receive, ticket)
            async with self._asset_files if scope["path"].startswith(ASSETS) else nullcontext():
                await self._app({**scope, "ticket": ticket}, receive, send_and_note_status)
        except Refusal as refusal:
            await refusal_response(refusal)(scope, receive, send_and_note_status)
        except ClientDisconnect:
            status = 499
        finally:
            ticket.hold(0)
            self._service.metrics.record_request(_route_label(scope["path"]), status, time.perf_counter() - start)

    def _check_size(self, size: int) -> None:
        max_body_mb = self._service.limits.max_body_mb
        if size > max_body_mb * 1e6:
            raise Refusal(413, f"The request's body is larger than {max_body_mb:g} MB (--max-body-mb).")

    def _receive_whole_body(self, receive: Receive, ticket: Ticket) -> Receive:
        """Wrap `receive` to give the body in one piece. Only then does a request take a place in the queue."""

        async def receive_whole() -> Message:
            body = bytearray()
            while True:
                message = await receive()
                if message["type"] != "http.request":
                    return message
                body += message["body"]
                self._check_size(len(body))  # A chunked body states no length.
                if not message["more_body"]:
                    ticket.hold(1)
                    return {**message, "body": bytes(body)}

        return receive_whole


def _route_label(path: str) -> str:
    """Return a path's label in the metrics. There are only a few, so that clients cannot make the metrics grow."""
    if path.startswith("/v2/") and path.endswith("/infer"):
        return "/v2/infer"
    return path if path in ("/predict", "/explain", "/inbox") else "other"
