"""Listen, watch the model's files, and stop cleanly."""

import ipaddress
import logging
import os
import signal
import socket
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import uvicorn

from ccbm.errors import CcbmError
from ccbm.serve.web.app import build_app
from ccbm.serve.web.limits import Limits
from ccbm.serve.web.service import Service
from ccbm.serve.web.versions import ModelSource, Versions

log = logging.getLogger(__name__)

_WATCH_SECONDS = 0.5  # Polling works on network and container mounts, where change events do not.
_GRACE_SECONDS = 60


@dataclass(frozen=True)
class Announcement:
    """Where the server listens, the onnxruntime provider that it runs on, and the tasks that it serves."""

    url: str
    provider: str
    tasks: list[int]


def serve(
    source: ModelSource,
    limits: Limits,
    *,
    host: str,
    port: int,
    name: str,
    api_key: str | None,
    audit_log: Path | None,
    on_ready: Callable[[Announcement], None],
) -> None:
    """Serve a model file, or a project's, until SIGINT or SIGTERM. The requests in hand are then still answered.

    Without an `api_key`, the key is that in `CCBM_API_KEY`, if it is set.
    """
    key = _resolve_api_key(api_key)
    versions = Versions(source)
    config = uvicorn.Config(
        build_app(Service(versions, limits, audit_log), name, key),
        log_level="warning",
        access_log=False,
        lifespan="off",
        ws="none",
        timeout_keep_alive=75,  # Longer than load balancers keep an idle connection.
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    server, stopped = uvicorn.Server(config), threading.Event()
    with _listen(host, port) as listener:
        address, port = listener.getsockname()[:2]
        if key is None and not ipaddress.ip_address(address).is_loopback:
            log.warning("Anyone who can reach %s can use the model. To ask for a key, set CCBM_API_KEY.", host)
        threading.Thread(target=_watch, args=(versions, stopped), daemon=True).start()
        for number in (signal.SIGINT, signal.SIGTERM):  # uvicorn raises the signal again once it has stopped.
            signal.signal(number, server.handle_exit)
        url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        on_ready(Announcement(url, versions.get(None).entry.provider, list(versions.current)))
        try:
            server.run([listener])
        finally:
            stopped.set()


def _resolve_api_key(api_key: str | None) -> str | None:
    key = os.environ.get("CCBM_API_KEY") if api_key is None else api_key
    if key is not None and not (key and key.isascii() and key.isprintable() and key == key.strip()):
        raise CcbmError("The API key must be printable ASCII, and not empty. For no key, unset CCBM_API_KEY.")
    return key


def _listen(host: str, port: int) -> socket.socket:
    try:
        if not host:  # Which would mean every interface.
            raise OSError("the host is empty")
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise CcbmError(f"Cannot listen on {host}, port {port}: {error}. Choose another --host or --port.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Connections inherit it.
    return listener


def _watch(versions: Versions, stopped: threading.Event) -> None:
    while not stopped.wait(_WATCH_SECONDS):
        try:
            versions.refresh()
        except Exception as error:  # The next export must still go live.
            log.warning("Cannot look for new models: %s", error)
