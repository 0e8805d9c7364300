"""Cancelling a message, ours or a peer's, with a truthful result."""

from dataclasses import dataclass
from typing import cast

from diploid_mesh.errors import MeshError
from diploid_mesh.mail import failures, lifecycle, progress, stopping, taking
from diploid_mesh.mail.stopping import Result
from diploid_mesh.node import Node
from diploid_mesh.store import history, messages
from diploid_mesh.store.database import Tx
from diploid_mesh.store.frames import QueuedFrame
from diploid_mesh.store.messages import Message

_EXPLANATIONS: dict[Result, str] = {
    "withdrawn": "it was withdrawn, and will not run",
    "stopped": "its turn was stopped",
    "stopping": "its agent has been told to stop, and is still running",
    "read": "an agent has read it already, and nothing can stop that agent",
    "finished": "it had finished already",
    "unconfirmed": "it may have arrived, and the cancel waits in our outbox until {peer} confirms it",
    "unsupported": "it may have arrived, and {peer} cannot cancel what it has been given",
}


@dataclass(frozen=True)
class CancelResult:
    id: str
    peer: str
    result: Result
    #: The same, in a sentence.
    note: str
    #: Whether anything was, or may yet be, prevented.
    cancelled: bool


async def cancel(node: Node, id: str, *, only_ours: bool = False) -> CancelResult:
    """With `only_ours`, a message that we received cannot be named. That is the operator's right alone."""
    message, frame = await node.store.write(_begin_by_id, node, id, only_ours)
    result: Result
    if message.direction == "in":
        message = await node.following.once_stopped(message)
        result = stopping.result_here(message)
    elif frame:
        await node.frame_courier.send_now(frame)
        message = await node.store.read(messages.get, message.seq)
        result = cast(Result, message.stopping)
    elif message.status == "cancelled":
        result = "withdrawn"
    else:
        result = "finished"

    if only_ours:
        await node.store.write(taking.has_been_told, message)
    note = _EXPLANATIONS[result].format(peer=message.peer)
    if message.status == "delivered":
        note = note.replace("may have arrived", "has arrived")
    is_too_late = result in ("read", "finished") or (
        result == "unsupported" and message.status != "cancelled"
    )
    return CancelResult(message.id, message.peer, result, note, cancelled=not is_too_late)


def _begin_by_id(tx: Tx, node: Node, id: str, only_ours: bool) -> tuple[Message, QueuedFrame | None]:
    message = history.one_named(tx, id, (*failures.CANCELLABLE, "delivered", "done"), only_ours=only_ours)
    return begin(tx, node, message, only_ours=only_ours)


def begin(
    tx: Tx, node: Node, message: Message, *, only_ours: bool = False
) -> tuple[Message, QueuedFrame | None]:
    """All that a cancel writes. The frame, if there is one, is queued, and asks the recipient."""
    if message.direction == "in":
        return stopping.stop_incoming(tx, message, stopping.BY_OPERATOR, node.name), None
    may_yet_run = message.unsure and not message.bounced_at and message.progress not in progress.ENDS
    if message.status == "failed" and not may_yet_run:  # The operator dismisses it.
        return lifecycle.apply(tx, message, "cancel", error=stopping.why(message, stopping.BY_OPERATOR)), None
    if message.progress in ("cancelled", "expired"):
        raise MeshError(f"message {message.id} is {message.progress} already")
    if message.progress in progress.ENDS:
        return message, None
    frame = stopping.withdraw(tx, message, stopping.BY_OPERATOR)
    if frame is None and message.by_agent and not only_ours:
        # The agent that sent it must not go on believing that it will arrive.
        fate = f"to {message.peer} was cancelled by our operator before it left"
        failures.tell_our_chat(tx, message, node.name, "unauthorized", fate)
        failures.tell_hosted_agent(tx, message, node.settings)
    return messages.get(tx, message.seq), frame
