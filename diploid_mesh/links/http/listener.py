"""Our own HTTP server: which port it takes, and which URL the vault then gives for us."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

from fastapi import APIRouter, FastAPI

from diploid_mesh.directory.own import Own, machine_addresses
from diploid_mesh.errors import ConfigError
from diploid_mesh.links.http import server
from diploid_mesh.links.http.endpoint import Endpoint, Receive
from diploid_mesh.protocol import addresses, wire
from diploid_mesh.settings import Settings

log = logging.getLogger(__name__)

_WILDCARDS = ("0.0.0.0", "::")


@asynccontextmanager
async def listening(own: Own, settings: Settings, receive: Receive, others: APIRouter) -> AsyncIterator[str]:
    app = FastAPI(openapi_url=None)
    app.router.routes += Endpoint(receive).router({*wire.ROUTES, f"/mesh/{settings.route}"}).routes
    app.router.routes += others.routes
    with _bind(own, settings) as listener:
        async with server.serving(app, listener, tls_cert=settings.tls_cert, tls_key=settings.tls_key):
            url = advertised_url(own, settings, listener.getsockname()[1])
            if own.url not in (None, url):
                log.warning(
                    "our URL was %s and is now %s; peers on another vault need the new one", own.url, url
                )
            await asyncio.to_thread(own.register, url=url)
            yield url


def reserve_url(own: Own, settings: Settings) -> str:
    """The URL that a later `serve` will listen at."""
    if settings.url or settings.port:
        return advertised_url(own, settings, settings.port or 0)
    if own.url:
        return own.url
    with server.bind(settings.host, 0) as listener:
        return advertised_url(own, settings, listener.getsockname()[1])


def _bind(own: Own, settings: Settings) -> socket.socket:
    """Without a port setting, take the port that peers already know."""
    if settings.port is not None:
        return server.bind(settings.host, settings.port)
    url = settings.url or own.url
    if url is None:
        return server.bind(settings.host, 0)
    port = urlsplit(url).port
    if port is None:
        raise ConfigError(f"our URL {url} names no port to listen on", cure="pass --port")
    try:
        return server.bind(settings.host, port)
    except server.PortTakenError:
        if settings.url or not addresses.is_loopback(addresses.host_of(url)):
            raise
        return server.bind(settings.host, 0)


def advertised_url(own: Own, settings: Settings, port: int) -> str:
    if settings.url:
        if urlsplit(settings.url).path.strip("/"):
            return settings.url
        return settings.url.rstrip("/") + wire.ROUTES[0]
    direct = [settings.host]
    if settings.host in _WILDCARDS:
        direct = [*machine_addresses(), "127.0.0.1"]
    host = direct[0]
    if own.url and not addresses.is_loopback(addresses.host_of(own.url)):
        host = addresses.host_of(own.url)
        if host not in direct:
            return own.url  # A name or a proxy in front of us, which only the operator knows.
    scheme = "https" if settings.tls_cert else "http"
    return addresses.url_for(scheme, host, port, f"/mesh/{settings.route}")
