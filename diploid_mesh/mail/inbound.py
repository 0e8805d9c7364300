"""The part of admission that needs the store. One transaction decides and inserts."""

from dataclasses import dataclass

from diploid_mesh.errors import RejectedError
from diploid_mesh.protocol import dsn
from diploid_mesh.protocol.envelope import Envelope
from diploid_mesh.settings import Settings
from diploid_mesh.store import (
    chats,
    failures,
    inbox,
    lanes,
    messages,
    notices,
    peers,
    rates,
    threads,
    waiters,
)
from diploid_mesh.store.database import Tx
from diploid_mesh.store.messages import Message

_BACKLOG_RETRY_AFTER = 30.0


@dataclass(frozen=True)
class Duplicate:
    id: str


def blocked(sender: str) -> RejectedError:
    return RejectedError(403, f"{sender} is blocked here; ask this peer's operator")


def admit(tx: Tx, envelope: Envelope, settings: Settings) -> Message | Duplicate | RejectedError:
    """A refusal is returned and not raised: raising would roll back the honest messages in the same batch."""
    sender = envelope.sender
    is_dsn = dsn.is_dsn(envelope.body)
    named = messages.with_id(tx, sender, envelope.ref) if envelope.ref else {}
    answered = named.get("out")
    # Hermes sends a DSN with each 429 or 503. Were that a contact, each try would set off the next.
    if not (is_dsn and answered and answered.status == "queued"):
        lanes.hurry(tx, sender)
    if "in" in messages.with_id(tx, sender, envelope.id):
        return Duplicate(envelope.id)

    totals = peers.totals(tx, sender)
    if totals.policy == "block":
        return blocked(sender)
    if envelope.ref and not is_dsn and threads.closes(tx, envelope.ref, named.values()):
        return RejectedError(
            400, f"THREAD_CLOSED: {envelope.ref} ended its thread; send without ref to start anew"
        )
    if refusal := _over_limit(tx, envelope, totals, settings):
        return refusal
    rates.use(tx, f"in:{sender}", settings.rate_limit_per_minute)

    chat_id = chats.route(
        tx, settings, sender, session=envelope.session, asking_chat=answered.chat_id if answered else None
    )
    if is_dsn and answered:
        chat_id = answered.chat_id
        if cause := dsn.final_failure(envelope.body):
            failures.bounced(tx, answered, cause)
    parent = answered or named.get("in")
    if is_dsn:
        message = messages.add(tx, "in", envelope, chat_id=chat_id, status="recorded", parent=parent)
    elif answered and totals.policy == "allow" and waiters.wants(tx, answered):
        message = messages.add(tx, "in", envelope, chat_id=chat_id, status="reserved", parent=parent)
        waiters.reserve(tx, answered, message)
    elif reason := inbox.hold_reason(tx, sender, totals, settings):
        message = messages.add(tx, "in", envelope, chat_id=chat_id, status="held", parent=parent)
        inbox.note_held(tx, message, reason)
    else:
        message = messages.add(tx, "in", envelope, chat_id=chat_id, status="pending", parent=parent)
    notices.post(tx, "dsn" if is_dsn else "received", message)
    return message


def _over_limit(tx: Tx, envelope: Envelope, totals: peers.Totals, settings: Settings) -> RejectedError | None:
    if wait := rates.wait_for(tx, f"in:{envelope.sender}", settings.rate_limit_per_minute, 60):
        reason = f"more than {settings.rate_limit_per_minute} messages a minute; send again after Retry-After"
        return RejectedError(429, reason, retry_after=wait)
    if totals.at_limit(settings):
        reason = (
            f"your backlog here is at its limit ({totals.backlog} messages, {totals.backlog_bytes} bytes); "
            "send again once the agent has caught up"
        )
        return RejectedError(503, reason, retry_after=_BACKLOG_RETRY_AFTER)
    return None
