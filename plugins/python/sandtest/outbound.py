"""On the host, leads this process's outbound connections through its stack.

An app that the tests import then meets the same stubs and refusals as it would in a sandbox.
"""

from __future__ import annotations

import socket
import ssl
from collections.abc import Callable
from functools import partial, wraps
from importlib import import_module
from importlib.util import find_spec
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Any
from weakref import WeakSet

import pytest

from sandtest.connection import Session

# These addresses are reserved for tests, so a connection that we do not see goes nowhere.
_FIRST_ADDRESS = IPv4Address("198.18.0.1")


class Outbound:
    def __init__(self, session: Session, certificate: str) -> None:
        self._session, self._certificate = session, certificate
        self._addresses: dict[str, str] = {}
        self._ports: dict[tuple[str, int], int] = {}
        self._trusting: WeakSet[ssl.SSLContext] = WeakSet()

    def install(self, patch: pytest.MonkeyPatch) -> None:
        patch.setattr(socket, "getaddrinfo", self._looking_up(socket.getaddrinfo))
        for name in ("connect", "connect_ex"):
            patch.setattr(socket.socket, name, self._connecting(getattr(socket.socket, name)))
        for name in ("wrap_socket", "wrap_bio"):
            patch.setattr(ssl.SSLContext, name, self._wrapping(getattr(ssl.SSLContext, name)))
        if find_spec("uvloop"):
            self._patch_uvloop(patch, import_module("uvloop").Loop)

    def _patch_uvloop(self, patch: pytest.MonkeyPatch, loop_class: Any) -> None:
        """uvloop resolves names and connects without the `socket` module."""
        create_connection, sock_connect = loop_class.create_connection, loop_class.sock_connect

        async def look_up(loop: Any, host: Any, port: Any, **options: int) -> Any:
            return await loop.run_in_executor(None, partial(socket.getaddrinfo, host, port, **options))

        async def connect(loop: Any, factory: Any, host: Any = None, port: Any = None, **options: Any) -> Any:
            if host and not _is_local(host):
                if options.get("ssl") and options.get("server_hostname") is None:
                    options["server_hostname"] = host
                host, port, options["family"] = "127.0.0.1", self._port_for(host, int(port)), socket.AF_INET
            return await create_connection(loop, factory, host, port, **options)

        async def connect_socket(loop: Any, client: socket.socket, address: Any) -> Any:
            return await sock_connect(loop, client, self._redirect(client, address))

        patch.setattr(loop_class, "getaddrinfo", look_up)
        patch.setattr(loop_class, "create_connection", connect)
        patch.setattr(loop_class, "sock_connect", connect_socket)

    def _looking_up(self, original: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(original)
        def getaddrinfo(host: str | bytes | None, *args: Any, **kwargs: Any) -> Any:
            name = host.decode() if isinstance(host, bytes) else host
            if name and not _is_local(name) and _as_address(name) is None:
                host = self._addresses.setdefault(name, str(_FIRST_ADDRESS + len(self._addresses)))
            return original(host, *args, **kwargs)

        return getaddrinfo

    def _connecting(self, original: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(original)
        def connect(client: socket.socket, address: Any) -> Any:
            return original(client, self._redirect(client, address))

        return connect

    def _redirect(self, client: socket.socket, address: Any) -> Any:
        loopback = {socket.AF_INET: "127.0.0.1", socket.AF_INET6: "::ffff:127.0.0.1"}.get(client.family)
        if loopback and client.type == socket.SOCK_STREAM and not _is_local(address[0]):
            return loopback, self._port_for(*address[:2])
        return address

    def _wrapping(self, original: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(original)
        def wrap(context: ssl.SSLContext, *args: Any, **kwargs: Any) -> Any:
            if context not in self._trusting:
                context.load_verify_locations(cadata=self._certificate)
                self._trusting.add(context)
            return original(context, *args, **kwargs)

        return wrap

    def _port_for(self, host: str, port: int) -> int:
        host = next((name for name, address in list(self._addresses.items()) if address == host), host)
        if (host, port) not in self._ports:
            self._ports[host, port] = self._session.post("ports", host=host, port=port)["port"]
        return self._ports[host, port]


def _as_address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


def _is_local(host: str) -> bool:
    if address := _as_address(host):
        address = getattr(address, "ipv4_mapped", None) or address
        return address.is_loopback or address.is_unspecified
    return host in ("", "localhost", socket.gethostname()) or host.endswith(".localhost")
