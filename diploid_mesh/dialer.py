"""The one way out to the network: checked addresses, verified TLS, no redirects, bounded replies.

A request gets time for as long as it makes progress, and trickling is no progress. We cannot watch our own
bytes arrive: buffers, in the kernel and in any proxy, take a whole message at once and then pass it on at the
link's pace. So the wait for the answer is `timeout` plus what the slowest link needs for the request. The
reply we can watch, and each piece of it moves the deadline.

Requests go straight to an httpx transport (guard.py). httpx's client would add only what we must not have: it
keeps cookies, and it logs every URL, which for Telegram holds the bot's token.
"""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

from diploid_mesh.errors import UnreachableError
from diploid_mesh.protocol import addresses, pace
from diploid_mesh.protocol.addresses import Scope
from diploid_mesh.text import one_line

if TYPE_CHECKING:  # httpx is slow to import, and most commands send nothing.
    import httpx

Resolver = Callable[[str], Awaitable[list[str]]]

MAX_REPLY_BYTES = 64 * 1024
#: The code of an UnreachableError for a request that certainly never left.
NOT_CONNECTED = "not-connected"
# Strangers can name origins, in discovery, so those that we keep connections for are bounded.
_MAX_ORIGINS = 1024


@dataclass(frozen=True, slots=True)
class Response:
    status: int
    #: With lower-case names.
    headers: dict[str, str]
    body: bytes


async def resolve(host: str) -> list[str]:
    if addresses.is_address(host):
        return [host]
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


class Dialer:
    def __init__(
        self,
        resolver: Resolver = resolve,
        network: "httpx.AsyncBaseTransport | None" = None,
        *,
        known_origins: int = 0,
    ) -> None:
        """`known_origins` makes room for that many more, for a caller that dials them all at once."""
        self._known_origins = known_origins
        self._resolver, self._network = resolver, network
        #: By origin and checks. The one that has gone unused the longest comes first.
        self._guards: dict[tuple[object, ...], httpx.AsyncBaseTransport] = {}

    async def addresses(self, url: str) -> list[str]:
        """What the URL's host resolves to now; empty if it does not."""
        try:
            return await self._resolver(addresses.host_of(url))
        except (OSError, UnicodeError):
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
        to_peer: bool = False,
    ) -> Response:
        """The reply is cut at `max_reply`. Errors name the host only, as a URL may hold a secret."""
        import httpx

        host = addresses.authority_of(url)
        patience = timeout + pace.seconds_for(len(body or b""))
        try:
            target = _target(url)
            fields = {"Host": host, "User-Agent": "diploid-mesh", **(headers or {})}
            if body is not None:
                fields["Content-Length"] = str(len(body))
            request = httpx.Request(
                method,
                target,
                headers=fields,
                stream=httpx.ByteStream(body or b""),
                extensions={"timeout": {"connect": timeout}},
            )
            guard = await self._guard(target, reach, to_peer, pin)
            async with asyncio.timeout(patience):
                response = await guard.handle_async_request(request)
            reply = await _read(response, timeout, max_reply)
        except httpx.ConnectTimeout as error:
            raise UnreachableError(
                f"{host} gave no answer within {timeout:g} s", code=NOT_CONNECTED
            ) from error
        except (TimeoutError, httpx.TimeoutException) as error:
            raise UnreachableError(f"{host} gave no answer within {round(patience, 1):g} s") from error
        except (OSError, UnicodeError, httpx.TransportError, httpx.InvalidURL) as error:
            cause = one_line(str(error)) or "the connection was closed"
            cure = None
            if "CERTIFICATE_VERIFY_FAILED" in cause:  # OpenSSL's name for it, which httpx passes on as text.
                cure = "if a private authority signed it, name that in SSL_CERT_FILE"
            is_unsent = isinstance(error, httpx.ConnectError | httpx.ProxyError | socket.gaierror)
            code = NOT_CONNECTED if is_unsent else None
            raise UnreachableError(f"cannot reach {host}: {cause}", cure=cure, code=code) from error
        return Response(response.status_code, dict(response.headers.items()), reply)

    async def _guard(
        self, url: "httpx.URL", reach: Scope, to_peer: bool, pin: str | None
    ) -> "httpx.AsyncBaseTransport":
        from diploid_mesh.guard import Guard

        key = (url.raw_scheme, url.raw_host, url.port, reach, to_peer, pin)
        guard = self._guards.pop(key, None)
        if guard is None:
            guard = Guard(self._resolver, self._network, reach=reach, is_service=not to_peer, pin=pin)
        self._guards[key] = guard
        if len(self._guards) > _MAX_ORIGINS + self._known_origins:
            await self._guards.pop(next(iter(self._guards))).aclose()
        return guard

    async def close(self) -> None:
        for guard in list(self._guards.values()):
            await guard.aclose()


@lru_cache(maxsize=_MAX_ORIGINS)
def _target(url: str) -> "httpx.URL":
    """httpx parses a URL slowly, and we send to the same few all the time."""
    import httpx

    return httpx.URL(url)


async def _read(response: "httpx.Response", timeout: float, limit: int) -> bytes:
    """The body as it was sent. It is never unpacked, which would get round the limit."""
    clock = asyncio.get_running_loop().time
    began, body = clock(), bytearray()
    try:
        async with asyncio.timeout(timeout) as deadline:
            async for piece in response.stream:  # type: ignore[union-attr]
                body += piece
                if len(body) > limit:
                    break
                deadline.reschedule(pace.deadline(began, clock(), len(body), patience=timeout))
    finally:
        await response.aclose()
    return bytes(body[:limit])
