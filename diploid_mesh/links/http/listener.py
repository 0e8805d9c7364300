"""Our own HTTP server: where it listens, and which URL the vault then gives for us.

Our identity remembers the host that we were last told to listen on, so that every later process of ours
listens where peers will look. A URL whose address we chose ourselves is chosen again when we no longer
listen at that address. Any other URL is the operator's, and stays.
"""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

from starlette.routing import BaseRoute, Router

from diploid_mesh.directory import machine
from diploid_mesh.directory.own import Own
from diploid_mesh.errors import ConfigError
from diploid_mesh.links.http import server
from diploid_mesh.links.http.endpoint import Endpoint
from diploid_mesh.protocol import addresses, wire
from diploid_mesh.settings import Settings

log = logging.getLogger(__name__)


@asynccontextmanager
async def listening(
    own: Own, settings: Settings, endpoint: Endpoint, others: Sequence[BaseRoute] = ()
) -> AsyncIterator[int]:
    """Yields the port. It writes nothing to the vault; `register` does."""
    # A bare router: a framework's layers would cost each message a fifth of its time, and add nothing.
    paths = dict.fromkeys([*wire.ROUTES, f"/mesh/{settings.route}"])
    app = Router([*endpoint.routes(paths), *others])
    with _bind(own, settings) as listener:
        async with server.serving(app, listener, tls_cert=settings.tls_cert, tls_key=settings.tls_key):
            yield listener.getsockname()[1]


async def register(own: Own, settings: Settings, port: int) -> str:
    """Put where we listen in the vault, if it has changed. Returns our URL."""

    def write() -> str:
        url = advertised_url(own, settings, port)
        if own.url not in (None, url):
            log.warning("our URL was %s and is now %s; peers that take frames are told", own.url, url)
        remember(own, settings, url)
        return url

    return await asyncio.to_thread(write)


def remember(own: Own, settings: Settings, url: str) -> None:
    host, known = host_to_bind(own, settings), own.identity
    fields = {"url": url}
    if not addresses.is_loopback(host) or (known and known.listen_host):
        fields["listen_host"] = host
    ours_to_choose = [host, "127.0.0.1", *machine.outer_addresses()]
    if not addresses.is_loopback(host) and not settings.url and addresses.host_of(url) in ours_to_choose:
        fields["chosen_url"] = url
    own.register(**fields)


def host_to_bind(own: Own, settings: Settings) -> str:
    if "host" in settings.model_fields_set:
        return settings.host
    known = own.identity
    if known and known.listen_host:
        return known.listen_host
    url = settings.url or own.url or ""
    in_url = addresses.host_of(url)
    if addresses.is_address(in_url) and machine.on_this_machine([in_url]) and not _is_a_proxys(url, settings):
        return in_url
    return settings.host


def _is_a_proxys(url: str, settings: Settings) -> bool:
    """Whether something else on this machine, such as nginx, answers there and passes requests on to us."""
    parts = urlsplit(url)
    if parts.scheme == "https" and not settings.tls_cert:
        return True
    port = parts.port or (443 if parts.scheme == "https" else 80)
    return bool(settings.url and settings.port and settings.port != port)


def reserve_url(own: Own, settings: Settings) -> str:
    """The URL that a later `serve` will listen at."""
    if own.url and not {"url", "port", "host"} & settings.model_fields_set:
        return own.url
    port = settings.port or urlsplit(own.url or "").port
    if settings.url or port:
        return advertised_url(own, settings, port or 0)
    if own.url:
        return own.url
    with server.bind(host_to_bind(own, settings), 0) as listener:
        return advertised_url(own, settings, listener.getsockname()[1])


def _bind(own: Own, settings: Settings) -> socket.socket:
    """Without a port setting, take the port that peers already know."""
    host = host_to_bind(own, settings)
    if settings.port is not None:
        return server.bind(host, settings.port)
    url = settings.url or own.url
    if url is None:
        return server.bind(host, 0)
    port = urlsplit(url).port
    if port is None:
        raise ConfigError(f"our URL {url} names no port to listen on", cure="pass --port")
    try:
        return server.bind(host, port)
    except server.PortTakenError:
        if settings.url or not addresses.is_loopback(addresses.host_of(url)):
            raise
        return server.bind(host, 0)


def advertised_url(own: Own, settings: Settings, port: int) -> str:
    if settings.url:
        if urlsplit(settings.url).path.strip("/"):
            return settings.url
        return settings.url.rstrip("/") + wire.ROUTES[0]
    bound = host_to_bind(own, settings)
    usable = [bound]
    if machine.is_wildcard(bound):
        usable = [*machine.outer_addresses(), "127.0.0.1"]

    host, known = usable[0], own.identity
    if known and known.url and not addresses.is_loopback(addresses.host_of(known.url)):
        was_chosen = known.url == known.chosen_url
        if addresses.host_of(known.url) in usable:
            host = addresses.host_of(known.url)
        elif not was_chosen:
            return known.url  # A name or a proxy in front of us, which only the operator knows.
        elif machine.is_wildcard(bound) and addresses.is_loopback(host):
            return known.url  # We are off the network, and may get the same address again.
    scheme = "https" if settings.tls_cert else "http"
    return addresses.url_for(scheme, host, port, f"/mesh/{settings.route}")
