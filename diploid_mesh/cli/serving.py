"""Commands that keep running."""

import asyncio
import logging
import signal
from contextlib import AsyncExitStack, suppress

import click

from diploid_mesh.actions import membership
from diploid_mesh.assembly import open_peer
from diploid_mesh.cli.common import with_settings
from diploid_mesh.hosts.children import inherited_turn
from diploid_mesh.hosts.command import CommandHost
from diploid_mesh.settings import Settings
from diploid_mesh.turns.outgoing import Caller

log = logging.getLogger(__name__)


def stop_on_signal() -> asyncio.Event:
    """The first SIGTERM or Ctrl-C sets the event; a second cancels the calling task."""
    stop, task = asyncio.Event(), asyncio.current_task()
    assert task
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(
            number, lambda: task.cancel() if stop.is_set() else stop.set()
        )
    return stop


@click.command()
@click.option("--host", help="The address to listen on.  [default: 127.0.0.1]")
@click.option("--port", type=int, help="The port.  [default: the one in our URL, at first a free one]")
@click.option("--url", help="The URL that peers use, if it is not host and port.")
@click.option("--exec", metavar="COMMAND", help="Run this for each message: body on stdin, answer on stdout.")
@click.option("--tls-cert", metavar="FILE", help="Serve HTTPS with this certificate.")
@click.option("--tls-key", metavar="FILE", help="The certificate's key.")
@with_settings("host", "port", "url", "exec", "tls_cert", "tls_key", quiet=False)
async def serve(settings: Settings) -> None:
    """Run a peer. The first start creates its key, identity and store."""
    stop = stop_on_signal()
    with suppress(asyncio.CancelledError):
        async with AsyncExitStack() as stack:
            node = await stack.enter_async_context(open_peer(settings, "server", create=True))
            host = CommandHost(node, settings.exec) if settings.exec else None
            url = await stack.enter_async_context(node.listening())
            if host:
                await stack.enter_async_context(node.hosting(host))
            membership.keep_published(node)
            log.info(
                "%s is listening at %s%s", node.name, url, "" if host else "; messages wait in the inbox"
            )
            await stop.wait()
            log.info("stopping; running turns get %g s to finish", settings.drain_timeout)


@click.command()
@click.option("--chat-id", envvar="MESH_CHAT_ID", help="The chat whose turns call the tools.")
@with_settings()
async def mcp(settings: Settings, chat_id: str | None) -> None:
    """Serve the mesh tools to an MCP client over stdio."""
    from diploid_mesh.mcp import server

    async with open_peer(settings) as node:
        caller = Caller(turn=inherited_turn(node.name), chat_id=chat_id, is_model=True)
        await server.build(node, caller).run_stdio_async()


COMMANDS = [serve, mcp]
