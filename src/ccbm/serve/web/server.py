"""Listen, watch the model's files, and stop cleanly."""

import ipaddress
import logging
import signal
import socket
import threading
from collections.abc import Callable

import uvicorn

from ccbm.errors import CcbmError
from ccbm.serve.web.app import build_app
from ccbm.serve.web.service import Service
from ccbm.serve.web.versions import Versions

log = logging.getLogger(__name__)

_WATCH_SECONDS = 0.5  # Polling works on network and container mounts, where change events do not.
_GRACE_SECONDS = 60


def serve(service: Service, host: str, port: int, name: str, key: str | None, on_ready: Callable[[str], None]) -> None:
    """Until SIGINT or SIGTERM, after which the requests in hand are answered. `on_ready` gets the address."""
    config = uvicorn.Config(
        build_app(service, name, key),
        log_level="warning",
        access_log=False,
        lifespan="off",
        ws="none",
        timeout_keep_alive=75,  # Longer than load balancers keep an idle connection.
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    server, stopped = uvicorn.Server(config), threading.Event()
    with _listening(host, port) as listener:
        address, port = listener.getsockname()[:2]
        if key is None and not ipaddress.ip_address(address).is_loopback:
            log.warning("Anyone who can reach %s can use the model. To ask for a key, set CCBM_API_KEY.", host)
        threading.Thread(target=_watch, args=(service.versions, stopped), daemon=True).start()
        for number in (signal.SIGINT, signal.SIGTERM):  # uvicorn raises the signal again once it has stopped.
            signal.signal(number, server.handle_exit)
        on_ready(f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}")
        try:
            server.run([listener])
        finally:
            stopped.set()


def _listening(host: str, port: int) -> socket.socket:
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
