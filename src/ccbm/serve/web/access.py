"""Who may use a server.

A browser lets any page post to this machine, and lets a site that points its own name here read the answers too.
Only `Origin` and `Host` tell such requests from the server's own page and from programs.
"""

import ipaddress
import os
import re
import secrets
import socket
from collections.abc import Sequence
from dataclasses import dataclass

from starlette.datastructures import Headers

from ccbm.errors import CcbmError, abbreviate
from ccbm.serve.web.requests import Refusal

_AUTHORITY = r"(?P<name>[\w.-]+|\[[0-9a-f:.]+\])(?::(?P<port>\d{1,5}))?"
_HOST = re.compile(_AUTHORITY, re.ASCII)
_ORIGIN = re.compile(rf"(?P<scheme>[a-z][a-z0-9+.-]*)://{_AUTHORITY}/?", re.ASCII)
_DEFAULT_PORTS = {"http": "80", "https": "443"}


@dataclass(frozen=True)
class Access:
    """The `key` that clients must send, if any, and the other `origins` whose pages may use the server.

    `hosts` are the names that it answers to beside this machine's own. None stands for every name.
    """

    key: str | None = None
    origins: frozenset[str] = frozenset()
    hosts: frozenset[str] | None = frozenset()

    @classmethod
    def from_flags(
        cls, host: str, api_key: str | None, no_key: bool, origins: Sequence[str], hosts: Sequence[str]
    ) -> "Access":
        """Read the flags of a server that listens on `host`. Without an `api_key`, the key is `CCBM_API_KEY`."""
        key = os.environ.get("CCBM_API_KEY") if api_key is None else api_key
        if key is not None and not (key and key.isascii() and key.isprintable() and key == key.strip()):
            raise CcbmError("The API key must be printable ASCII, and not empty. For no key, unset CCBM_API_KEY.")
        if key and no_key:
            raise CcbmError("--no-key was given, but so was a key, by --api-key or CCBM_API_KEY. Leave out one.")
        is_local = _is_loopback_only(host)
        if not (key or no_key or is_local):
            raise CcbmError(
                f"On {host}, anyone who can reach this machine could use the model. Set CCBM_API_KEY to a key that "
                "clients must send, or add --no-key to serve them all."
            )
        names = frozenset([host.lower(), *map(_read_host_flag, hosts)])
        # A foreign page lacks the key, and a server for other machines goes by names that it cannot know.
        return cls(key, frozenset(map(_read_origin_flag, origins)), names if is_local and not key else None)

    def foreign_host(self, headers: Headers) -> str | None:
        """Return the request's host, if it is not one of the server's. Every browser sends one."""
        host = headers.get("host")
        if self.hosts is None or host is None:
            return None
        match = _HOST.fullmatch(host.lower())
        return None if match and (match["name"] in self.hosts or _names_this_machine(match["name"])) else host

    def foreign_origin(self, headers: Headers) -> str | None:
        """Return the origin of the page that sent the request, if that may not use the server. Programs send none."""
        origin = headers.get("origin")
        if origin is None or origin in self.origins:
            return None
        # No page can set Sec-Fetch-Site. It still holds where a proxy has rewritten the host.
        is_own = origin.partition("://")[2] == headers.get("host") or headers.get("sec-fetch-site") == "same-origin"
        return None if is_own else origin

    def check_sender(self, headers: Headers) -> None:
        host = self.foreign_host(headers)
        if host is not None:
            raise Refusal(
                403,
                f"This server does not answer to the name {abbreviate(host)}. "
                "If that is its proxy's, start it with --allow-host NAME.",
            )
        origin = self.foreign_origin(headers)
        if origin is not None:
            raise Refusal(
                403,
                f"Pages from {abbreviate(origin)} may not use this server. "
                "To let them, start it with --allow-origin ORIGIN.",
            )

    def check_key(self, headers: Headers) -> None:
        if self.key is None:
            return
        scheme, _, token = headers.get("authorization", "").partition(" ")
        client_keys = (headers.get("x-api-key", ""), token if scheme.lower() == "bearer" else "")
        if not any(secrets.compare_digest(key.encode("latin-1"), self.key.encode()) for key in client_keys):
            raise Refusal(401, "This server needs its API key, as 'Authorization: Bearer KEY' or 'X-API-Key: KEY'.")


def _names_this_machine(name: str) -> bool:
    try:
        return ipaddress.ip_address(name.strip("[]")).is_loopback
    except ValueError:
        return name == "localhost" or name.endswith(".localhost")


def _is_loopback_only(host: str) -> bool:
    try:
        addresses = [str(entry[4][0]) for entry in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]
    except (OSError, UnicodeError) as error:
        raise CcbmError(f"Cannot listen on {host!r}: {error}. Choose another --host.") from error
    return all(ipaddress.ip_address(address).is_loopback for address in addresses)


def _read_host_flag(text: str) -> str:
    match = _HOST.fullmatch(text.lower())
    if match is None:
        raise CcbmError(f"--allow-host takes a name such as shop.example, not {abbreviate(text)}.")
    return match["name"]


def _read_origin_flag(text: str) -> str:
    """Spell an origin as a browser does."""
    match = _ORIGIN.fullmatch(text.lower())
    if match is None:
        raise CcbmError(f"--allow-origin takes an origin such as https://shop.example, not {abbreviate(text)}.")
    port = "" if match["port"] in (None, _DEFAULT_PORTS.get(match["scheme"])) else f":{match['port']}"
    return f"{match['scheme']}://{match['name']}{port}"
