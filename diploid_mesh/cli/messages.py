"""Commands that send messages and say what became of them."""

import sys
import time
from typing import get_args

import click

from diploid_mesh.actions import ancestry, asking, cancelling, inbox, overview, reading, sending
from diploid_mesh.actions.sending import SendResult
from diploid_mesh.cli.common import echo, echo_json, json_option, read_text, with_node, with_settings
from diploid_mesh.mail.drafts import Draft, seconds_of
from diploid_mesh.node import Node
from diploid_mesh.protocol.envelope import Action, Reply
from diploid_mesh.runtime import open_peer
from diploid_mesh.settings import Settings
from diploid_mesh.store import history
from diploid_mesh.store.messages import Message, Status
from diploid_mesh.text import one_line, printable

_ROW = "{:<14}  {:<8}  {:<3}  {:<12}  {:<9}  {:<8}  {}"


@click.command()
@click.argument("peer")
@click.argument("text")
@click.option(
    "--action", type=click.Choice(get_args(Action), case_sensitive=False), default="do", show_default=True
)
@click.option(
    "--reply", type=click.Choice(get_args(Reply), case_sensitive=False), default="yes", show_default=True
)
@click.option("--ref", metavar="ID", help="The message that this answers.")
@click.option("--session", help="A named chat at the peer.")
@click.option("--from-session", help="Our own named chat, for the answer.")
@click.option(
    "--wait", type=float, metavar="SECONDS", help="Wait for the answer and print it. Exits 3 if none comes."
)
@click.option("--expires", metavar="TIME", help="Never start it later than this from now: 90, 10m, 2h, 1d.")
@json_option
@with_settings()
async def send(
    settings: Settings,
    wait: float | None,
    peer: str,
    text: str,
    action: Action,
    reply: Reply,
    ref: str | None,
    session: str | None,
    from_session: str | None,
    expires: str | None,
    as_json: bool,
) -> None:
    """Send TEXT to PEER; `-` reads stdin. Exits 0 if it is delivered or queued."""
    draft = Draft(peer, read_text(text), action, reply, ref, session, from_session, seconds_of(expires))
    # Someone has to receive the answer, so a waiting call listens if nothing else does.
    async with open_peer(settings, "client" if wait is None else "standby") as node:
        caller = await ancestry.caller(node)
        if wait is None:
            # In a turn, stdout is the agent's answer, and our report must not become part of it.
            return _report(await sending.send(node, draft, caller), as_json, err=bool(caller.turn))
        result = await asking.ask(node, draft, caller, wait)
    if result.answer is not None and not as_json:
        # A program gets the answer exactly; a terminal gets no control codes.
        print(printable(result.answer) if sys.stdout.isatty() else result.answer)
        return None
    _report(result, as_json, err=True)
    if result.answer is None:
        raise click.exceptions.Exit(3)
    return None


@click.command()
@click.argument("target", metavar="[ID|PEER]", required=False)
@click.option("--peer", help="Only this peer's messages.")
@with_node()
async def release(node: Node, target: str | None, peer: str | None) -> None:
    """Let held messages run: one, a peer's, or all."""
    if target and node.own.vault.has(target.lower()):
        target, peer = None, target
    echo(f"released {await inbox.release(node, peer=peer, id=target)}")


@click.command()
@click.argument("id")
@json_option
@with_node()
async def cancel(node: Node, id: str, as_json: bool) -> None:
    """Withdraw a message or stop its turn, here or at its recipient; or dismiss a failed one.

    Exits 1 if it is too late.
    """
    result = await cancelling.cancel(node, id)
    if as_json:
        echo_json(result)
    elif result.cancelled:
        echo(f"cancelled {result.id}: {result.note}")
    else:
        echo(f"too late for {result.id}: {result.note}")
    if not result.cancelled:
        raise click.exceptions.Exit(1)


def _report(result: SendResult | asking.AskResult, as_json: bool, *, err: bool = False) -> None:
    if as_json:
        echo_json(result)
    else:
        echo(
            f"{result.status} {result.id} to {result.to}" + (f": {result.error}" if result.error else ""),
            err=err,
        )
    if result.note:
        echo(f"Warning: {result.note}", err=True)
    if result.status == "failed":
        raise click.exceptions.Exit(1)


@click.command()
@click.argument("id")
@json_option
@with_node()
async def retry(node: Node, id: str, as_json: bool) -> None:
    """Send a failed message again, or give a failed incoming one another turn."""
    result = await sending.retry(node, id)
    if isinstance(result, SendResult):
        _report(result, as_json)
    elif as_json:
        echo_json(history.describe(result))
    else:
        echo(f"{result.status} {result.id} from {result.peer}")


@click.command()
@click.option("--peer", help="Only this peer.")
@click.option("--thread", metavar="ID", help="Only the thread of this message, with whole bodies.")
@click.option("--status", type=click.Choice(get_args(Status), case_sensitive=False))
@click.option(
    "--limit", type=click.IntRange(0, 10**9), default=50, show_default=True, help="The last N; 0 is all."
)
@click.option("--follow", "-f", is_flag=True, help="Go on, with new messages and with those that finish.")
@json_option
@with_node()
async def log(
    node: Node,
    peer: str | None,
    thread: str | None,
    status: str | None,
    limit: int,
    follow: bool,
    as_json: bool,
) -> None:
    """Show messages and what became of them, oldest first."""
    only = history.Filter(peer, status, thread)
    start = await node.store.read(history.start_of_last, only, limit) if limit else 0
    pause = await overview.paused(node)
    if pause:
        echo(f"Paused: {pause}", err=as_json)
    if not as_json:
        echo(_ROW.format("TIME", "ID", "DIR", "PEER", "STATUS", "KIND", "TEXT"))
    async for message in reading.log(node, only, after=start, follow=follow):
        if as_json:
            echo_json(history.describe(message))
        else:
            echo(_row(message, whole=bool(thread)))


def _row(message: Message, *, whole: bool) -> str:
    row = _ROW.format(
        time.strftime("%m-%d %H:%M:%S", time.localtime(message.created_at)),
        message.id[:8],
        message.direction,
        message.peer,
        message.status,
        f"{message.action}/{message.reply}" if message.kind == "message" else message.kind,
        message.body.replace("\n", "\n    | ") if whole else one_line(message.body, 80),
    )
    if message.direction == "out" and message.progress:
        row += f"\n    at {message.peer}: {message.progress}"
    if message.is_failure:
        row += "\n    ! this answer says that the work failed"
    if not message.error:
        return row
    tries = f"after {message.attempts} attempt(s): " if message.attempts else ""
    cure = f"; `diploid-mesh release {message.peer}` lets it run" if message.status == "held" else ""
    return f"{row}\n    ! {tries}{one_line(message.error)}{cure}"


COMMANDS = [send, log, retry, release, cancel]
