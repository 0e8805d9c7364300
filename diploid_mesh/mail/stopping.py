"""Ends a message before its time: by a cancel, or because it has expired.

A message that is still with us is ended here and now. One that is, or may be, with its recipient is ended by
the recipient, who alone knows whether it is too late. So a cancel travels as a frame, and its answer says
what happened. A cancel for an id that has not come yet leaves a mark, which turns that message away.

A running turn belongs to a dispatcher, perhaps in another process. We set `stopping` on its message, and that
dispatcher stops the agent and then calls `cancel_here`. Whatever the request had delegated is cancelled with
it.
"""

from typing import Any, Literal

from diploid_mesh.mail import failures, lifecycle, progress
from diploid_mesh.protocol.envelope import Envelope
from diploid_mesh.settings import Settings
from diploid_mesh.store import conversations, frames, lanes, messages, requests
from diploid_mesh.store.database import Tx
from diploid_mesh.store.frames import QueuedFrame
from diploid_mesh.store.messages import Message

KIND = "cancel"
#: Announced when a running turn is to be stopped.
STOP = "stop"

BY_OPERATOR = "cancelled by the operator"
BY_SENDER = "cancelled by its sender"

#: What a cancel has achieved.
Result = Literal[
    "withdrawn",  # No turn was running, and none will.
    "stopped",  # Its turn had begun, and has been stopped.
    "stopping",  # Its agent has been told to stop, and has not yet.
    "read",  # An agent has taken it from the inbox, where nothing can stop that agent.
    "finished",  # It had ended already.
    "unconfirmed",  # It is, or may be, with a recipient that we have not reached. We keep trying.
    "unsupported",  # It is, or may be, with a recipient that cannot cancel.
]

_SLICE = 100


# At the recipient.


def stop_incoming(tx: Tx, message: Message, reason: str, own_name: str) -> Message:
    """Cancel it, or have its turn stopped. Does nothing if it is too late."""
    if message.status == "running":
        tx.announce(STOP)
        return messages.amend(tx, message, stopping=message.stopping or reason)
    is_delegated = message.status == "done" and message.attempts and _open_work(tx, message)
    if is_delegated or message.status in ("held", "pending", "failed"):
        return cancel_here(tx, message, reason, own_name)
    return message


def cancel_here(tx: Tx, message: Message, reason: str, own_name: str) -> Message:
    if reason == BY_OPERATOR and message.status != "failed":
        failures.tell_sender(tx, message, own_name, "unauthorized", "its operator cancelled it")
    message = lifecycle.apply(tx, message, "cancel", error=reason)
    for work in _open_work(tx, message):
        work = messages.get(tx, work.seq)  # Cancelling one can end the next.
        if work.direction == "out":
            withdraw(tx, work, f"cancelled with the request {message.id}")
        else:
            stop_incoming(tx, work, f"cancelled with the request {message.id}", own_name)
    return message


def _open_work(tx: Tx, request: Message) -> list[Message]:
    """The questions that we have asked for its sake and that are open, and the turns that answers start."""
    found = []
    for other in conversations.serving(tx, request):
        if other.direction == "in":
            is_open = other.status in ("held", "pending", "running") or other.progress == "running"
        else:
            # Work that wants no answer is cancelled with the request, but does not keep the request open.
            is_work = other.reply == "yes" or (other.action == "do" and request.status == "cancelled")
            is_open = is_work and other.root != request.root and not other.has_ended
        if is_open:
            found.append(other)
    return found


def take_cancel(tx: Tx, sender: str, id: str, own_name: str) -> Message:
    """A peer can cancel only what it has sent itself, as ids are looked up under its name."""
    message = messages.with_id(tx, sender, id).get("in")
    if message is None:
        mark = Envelope(sender, own_name, id)
        return lifecycle.create(tx, "in", "forestall", mark, chat_id="", kind="forestalled")
    return stop_incoming(tx, message, BY_SENDER, own_name)


def result_here(message: Message) -> Result:
    """What has become of an incoming message that we have tried to cancel."""
    if message.status == "running":
        return "stopping"
    if message.status == "cancelled" and message.attempts and message.progress != "expired":
        return "stopped"
    if message.status == "cancelled" or message.kind == "forestalled":
        return "withdrawn"
    if message.status == "done" and not message.attempts and not message.answered:
        return "read"
    return "finished"


# At the sender.


def withdraw(tx: Tx, message: Message, reason: str) -> QueuedFrame | None:
    """Cancel a message of ours. Returns the frame that asks its recipient, unless it never left."""
    may_be_there = message.status == "delivered" or message.unsure or lanes.is_worked_on(tx, message)
    if message.status == "queued":
        lanes.hurry(tx, message.queue)
        if not may_be_there:
            lifecycle.apply(tx, message, "cancel", error=reason, progress="cancelled")
            return None
        message = lifecycle.apply(tx, message, "cancel", error=f"{reason}, but it may have arrived")
    messages.amend(tx, message, stopping="unconfirmed")
    lanes.hurry(tx, message.peer)
    return frames.queue(tx, message.peer, KIND, {"ref": message.wire_id})


def take_answer(tx: Tx, frame: QueuedFrame, answer: dict[str, Any] | None, settings: Settings) -> None:
    """`answer` is None if the recipient takes no cancels. The result is kept in `stopping`."""
    message = messages.with_id(tx, frame.peer, frame.data["ref"]).get("out")
    if message is None:
        return
    result = (answer or {}).get("result")
    if result not in ("withdrawn", "stopped", "stopping", "read", "finished"):
        messages.amend(tx, message, stopping="unsupported")
        return
    if message.status == "cancelled" and result in ("read", "finished"):
        message = lifecycle.apply(tx, message, "deliver", error=None)
    elif message.status == "cancelled":
        message = messages.amend(tx, message, error=BY_OPERATOR)
    message = messages.amend(tx, message, stopping=result)
    progress.take_report(tx, message, progress.word_in(answer), settings)


# On both sides.


def is_expired(tx: Tx, message: Message) -> bool:
    return message.expires_at is not None and message.expires_at <= tx.now


def has_expired_mail(tx: Tx) -> bool:
    return bool(requests.expired(tx, limit=1))


def expire_some(tx: Tx, own_name: str, settings: Settings) -> None:
    for message in requests.expired(tx, limit=_SLICE):
        expire(tx, message, own_name, settings)


def expire(tx: Tx, message: Message, own_name: str, settings: Settings) -> None:
    if message.direction == "in":
        lifecycle.apply(tx, message, "expire", error="it expired before it could be started")
        return
    detail = "it expired in our outbox"
    if message.error:
        detail += f" ({message.error})"
    failures.undeliverable(tx, message, own_name, "unreachable", detail, settings, event="expire")
    lanes.hurry(tx, message.queue)
