"""Ends a message before its time: by a cancel, or because it has expired.

A message that is still with us is ended here and now. One that is, or may be, with its recipient is ended by
the recipient, who alone knows whether it is too late. So a cancel travels as a frame, and its answer says
what happened. A cancel for an id that has not come yet leaves a mark, which turns that message away.

A running turn belongs to a dispatcher, perhaps in another process. We set `stopping` on its message, and that
dispatcher stops the agent and then calls `cancel_here`. Whatever the request had delegated is cancelled with
it.
"""

from typing import Any, Literal

from diploid_mesh.mail import failures, lifecycle, progress, threads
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
_UNSURE = ", but it may have arrived"


def why(message: Message, reason: str) -> str:
    """The error of a message that is now cancelled. That of a failure is kept."""
    if message.status == "failed" and message.error:
        return f"{message.error}; then {reason}"
    return reason


# At the recipient.


def stop_incoming(tx: Tx, message: Message, reason: str, own_name: str) -> Message:
    """Cancel it, or have its turn stopped. Does nothing if it is too late."""
    if message.status == "running":
        tx.announce(STOP)
        message = messages.amend(tx, message, stopping=message.stopping or reason)
        # At once, since an agent that cannot be interrupted may be waiting for this very work.
        _cancel_work(tx, message, own_name)
        return message
    is_delegated = message.status == "done" and message.attempts and _is_delegated(tx, message)
    if is_delegated or message.status in ("held", "pending", "failed"):
        return cancel_here(tx, message, reason, own_name)
    return message


def cancel_here(tx: Tx, message: Message, reason: str, own_name: str) -> Message:
    if reason == BY_OPERATOR and message.status != "failed":
        failures.tell_sender(tx, message, own_name, "unauthorized", "its operator cancelled it")
    message = lifecycle.apply(tx, message, "cancel", error=why(message, reason))
    _cancel_work(tx, message, own_name)
    progress.turn_ended(tx, message)
    return message


def _cancel_work(tx: Tx, request: Message, own_name: str) -> None:
    """Cancel what we have sent for the request's sake, and the turns that the answers start."""
    reason = f"cancelled with the request {request.id}"
    for work in conversations.serving(tx, request):
        work = messages.get(tx, work.seq)  # Cancelling one can end the next.
        if work.direction == "in":
            stop_incoming(tx, work, reason, own_name)
        elif (work.reply == "yes" or work.action == "do") and _may_be_worked_on(tx, work, request):
            withdraw(tx, work, reason)


def _is_delegated(tx: Tx, request: Message) -> bool:
    """Whether work goes on after its turn. An order that wants no answer does not keep a request open."""
    for work in conversations.serving(tx, request):
        if work.direction == "in":
            is_open = work.status in ("held", "pending", "running") or work.progress == "running"
        elif work.answered and threads.is_closed(tx, request):
            is_open = False
        else:
            is_open = work.reply == "yes" and _may_be_worked_on(tx, work, request)
        if is_open:
            return True
    return False


def _may_be_worked_on(tx: Tx, sent: Message, request: Message) -> bool:
    if sent.root == request.root or sent.stopping:
        return False  # It went to the asker, or is being cancelled already.
    if sent.answered and sent.status in ("queued", "delivered"):
        return not threads.is_closed(tx, sent)  # "On it" counts as an answer, and the work goes on.
    return not sent.has_ended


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
    if message.progress == "expired" and message.attempts:
        return "finished"  # It had begun, and expired while it waited to run again.
    if message.status == "cancelled" and message.attempts:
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
    if message.status in ("queued", "failed"):
        lanes.hurry(tx, message.queue)
        if not may_be_there:
            lifecycle.apply(tx, message, "cancel", error=why(message, reason), progress="cancelled")
            return None
        message = lifecycle.apply(tx, message, "cancel", error=why(message, reason) + _UNSURE)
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
        if message.status == "cancelled" and message.progress is None:
            text = f"Request {message.id} to {message.peer} was cancelled, but may have arrived."
            progress.tell_asker(tx, message, text, settings)
        return
    if message.status == "cancelled" and result in ("read", "finished"):
        message = lifecycle.apply(tx, message, "deliver", error=None)
    elif message.status == "cancelled":
        message = messages.amend(tx, message, error=(message.error or "").removesuffix(_UNSURE))
    message = messages.amend(tx, message, stopping=result)
    progress.take_report(tx, message, progress.word_in(answer), settings)


# On both sides.


def is_expired(tx: Tx, message: Message) -> bool:
    return message.expires_at is not None and message.expires_at <= tx.now


def ends_unstarted(tx: Tx, message: Message, own_name: str, settings: Settings) -> bool:
    """Called as its turn is about to begin. Ends a message that has expired, or that is an answer which
    crossed our cancel: its turn would take up the work of a request that has been called off."""
    if is_expired(tx, message):
        expire(tx, message, own_name, settings)
        return True
    purpose = messages.find(tx, message.serves)
    if purpose and purpose.status == "cancelled":
        cancel_here(tx, message, f"cancelled with the request {purpose.id}", own_name)
        return True
    return False


def has_expired_mail(tx: Tx) -> bool:
    return bool(requests.expired(tx, limit=1))


def expire_some(tx: Tx, own_name: str, settings: Settings) -> None:
    for message in requests.expired(tx, limit=_SLICE):
        message = messages.get(tx, message.seq)  # One that expires can take the next with it.
        if lifecycle.allows(message, "expire"):
            expire(tx, message, own_name, settings)


def expire(tx: Tx, message: Message, own_name: str, settings: Settings) -> None:
    if message.direction == "in":
        message = lifecycle.apply(tx, message, "expire", error="it expired before it could be started")
        _cancel_work(tx, message, own_name)  # A turn that failed or was cut off may have delegated some.
        progress.turn_ended(tx, message)
        return
    detail = "it expired in our outbox"
    if message.error:
        detail += f" ({message.error})"
    failures.undeliverable(tx, message, own_name, "unreachable", detail, settings, event="expire")
    lanes.hurry(tx, message.queue)
