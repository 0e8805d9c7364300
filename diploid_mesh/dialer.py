"""The one way out to the network: checked addresses, verified TLS, no redirects, bounded replies."""

import asyncio
import hashlib
import socket
import ssl
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any
from urllib.parse import urlsplit

import httpcore
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from diploid_mesh.errors import AddressBlockedError, UnreachableError
from diploid_mesh.protocol.addresses import Scope, host_of, scope
from diploid_mesh.text import one_line

Resolver = Callable[[str], Awaitable[list[str]]]

MAX_REPLY_BYTES = 64 * 1024
# Below the five seconds after which uvicorn and Node close an idle connection under us.
_KEEPALIVE_SECONDS = 3.0
_SECONDS_PER_ADDRESS = 3.0
_NETWORK_ERRORS = (
    OSError,
    UnicodeError,
    httpcore.NetworkError,
    httpcore.ProtocolError,
    httpcore.TimeoutException,
)


@dataclass(frozen=True, slots=True)
class Response:
    status: int
    headers: dict[str, str]
    body: bytes


async def resolve(host: str) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


class _CheckedBackend(httpcore.AsyncNetworkBackend):
    """Connects to the very address that it checked, so a name cannot change its answer in between."""

    def __init__(self, reach: Scope, resolver: Resolver, network: httpcore.AsyncNetworkBackend) -> None:
        self._reach, self._resolver, self._network = reach, resolver, network

    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Iterable[Any] | None = None,
    ) -> httpcore.AsyncNetworkStream:
        *first, last = permitted(host, await self._resolver(host), self._reach)
        for address in first:
            try:
                return await self._network.connect_tcp(address, port, _SECONDS_PER_ADDRESS)
            except _NETWORK_ERRORS:
                continue
        return await self._network.connect_tcp(last, port, timeout)


def permitted(host: str, addresses: list[str], reach: Scope) -> list[str]:
    if allowed := [address for address in addresses if scope(address) <= reach]:
        return allowed
    if any(scope(address) is Scope.PRIVATE for address in addresses):
        raise AddressBlockedError(
            f"{host} is a loopback or private address that the operator did not write",
            cure="set allow_loopback: true to permit it",
        )
    raise AddressBlockedError(f"{host} is link-local, multicast or unspecified, and is never dialled")


@cache
def _tls_context(pinned: bool) -> ssl.SSLContext:
    if not pinned:
        return ssl.create_default_context()
    # The pin is the trust anchor, so a self-signed certificate will do. `_pin_check` enforces it.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


def _pin_check(pin: str) -> Callable[[str, dict[str, Any]], Awaitable[None]]:
    from cryptography import x509  # Slow to import, and rarely needed.

    async def after_handshake(event: str, info: dict[str, Any]) -> None:
        if event != "connection.start_tls.complete":
            return
        stream = info["return_value"]
        certificate = x509.load_der_x509_certificate(stream.get_extra_info("ssl_object").getpeercert(True))
        spki = certificate.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
        if (found := hashlib.sha256(spki).hexdigest()) != pin:
            await stream.aclose()
            raise UnreachableError(f"its certificate has the pin {found}, which is not registry_pin")

    return after_handshake


class Dialer:
    def __init__(
        self, resolver: Resolver = resolve, network: httpcore.AsyncNetworkBackend | None = None
    ) -> None:
        self._resolver = resolver
        self._network = network or httpcore.AnyIOBackend()
        # A connection is reused only under the checks that opened it.
        self._pools: dict[tuple[Scope, bool, str | None], httpcore.AsyncConnectionPool] = {}

    async def addresses(self, url: str) -> list[str]:
        """What the URL's host resolves to now; empty if it does not."""
        try:
            return await self._resolver(host_of(url))
        except _NETWORK_ERRORS:
            return []

    async def request(
        self,
        method: str,
        url: str,
        *,
        reach: Scope,
        timeout: float,
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
        pin: str | None = None,
        max_reply: int = MAX_REPLY_BYTES,
    ) -> Response:
        """The reply is cut at `max_reply`. Errors name the host only, as a URL may hold a secret."""
        try:
            async with (
                asyncio.timeout(timeout),
                self._pool(reach, url.lower().startswith("https:"), pin).stream(
                    method,
                    url,
                    # httpcore's own Host header drops the brackets of an IPv6 address.
                    headers=[
                        ("Host", _authority(url)),
                        ("User-Agent", "diploid-mesh"),
                        *(headers or {}).items(),
                    ],
                    content=body,
                    extensions={"trace": _pin_check(pin)} if pin else None,
                ) as response,
            ):
                data = bytearray()
                async for chunk in response.aiter_stream():
                    data += chunk
                    if len(data) > max_reply:
                        break
        except TimeoutError as error:
            raise UnreachableError(f"{_authority(url)} gave no answer within {timeout:g} s") from error
        except _NETWORK_ERRORS as error:
            cause = one_line(str(error)) or "the connection was closed"
            if "CERTIFICATE_VERIFY_FAILED" in cause:
                cause += "; if a private authority signed it, name that in SSL_CERT_FILE"
            raise UnreachableError(f"cannot reach {_authority(url)}: {cause}") from error
        fields = {name.decode("latin-1").lower(): value.decode("latin-1") for name, value in response.headers}
        return Response(response.status, fields, bytes(data[:max_reply]))

    def _pool(self, reach: Scope, tls: bool, pin: str | None) -> httpcore.AsyncConnectionPool:
        if (reach, tls, pin) not in self._pools:
            self._pools[reach, tls, pin] = httpcore.AsyncConnectionPool(
                ssl_context=_tls_context(pin is not None) if tls else None,
                max_connections=None,
                max_keepalive_connections=32,
                keepalive_expiry=_KEEPALIVE_SECONDS,
                network_backend=_CheckedBackend(reach, self._resolver, self._network),
            )
        return self._pools[reach, tls, pin]

    async def close(self) -> None:
        for pool in self._pools.values():
            await pool.aclose()


def _authority(url: str) -> str:
    return urlsplit(url).netloc
