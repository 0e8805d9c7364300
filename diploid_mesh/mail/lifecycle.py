"""Everything that may happen to a message, as one table.

A message has a status, and only an event changes it. Other modules decide that an event has happened, and
call `create` or `apply`. This module looks the event up, refuses it if the table has no row for it, and
writes the new status. The database holds a copy of the table and refuses any other write.

The usual roads are short:

    in:   pending ──▶ running ──▶ done
    out:  queued ──▶ delivered

The rest of the table is what interrupts them: a hold, a failure, the operator, a call that waits for an
answer.

Two things follow from a status, and are kept in step here so that no caller can forget them. A message that
waits to be worked on is in a lane (see `store.lanes`), and one that waits at all counts in its peer's totals.
"""

from typing import Any, Literal, NamedTuple

from diploid_mesh.protocol import dsn
from diploid_mesh.protocol.envelope import Envelope
from diploid_mesh.store import lanes, messages, peers, transitions
from diploid_mesh.store.database import Tx
from diploid_mesh.store.messages import Direction, Kind, Message, Status

Event = Literal[
    "admit",
    "hold",
    "reserve",
    "record",
    "start",
    "finish",
    "try_again",
    "read",
    "unread",
    "unread_notice",
    "queue",
    "deliver",
    "fail",
    "retry",
    "cancel",
    "archive",
    "prune",
]

#: The status of a message that is not stored yet.
NEW = "new"


class Transition(NamedTuple):
    direction: Direction
    event: Event
    before: tuple[str, ...]
    after: Status | Literal["pruned"]


# fmt: off
TABLE = (
    # The gate's four verdicts. A message meets it again when it is released, or when its call gives up.
    Transition("in",  "admit",         (NEW, "held", "reserved"),                    "pending"),
    Transition("in",  "hold",          (NEW, "pending", "reserved", "recorded"),     "held"),
    Transition("in",  "reserve",       (NEW,),                                       "reserved"),
    Transition("in",  "record",        (NEW, "held"),                                "recorded"),
    # A host gives it a turn.
    Transition("in",  "start",         ("pending",),                                 "running"),
    Transition("in",  "finish",        ("running",),                                 "done"),
    Transition("in",  "try_again",     ("running",),                                 "pending"),
    Transition("in",  "fail",          ("running", "pending"),                       "failed"),
    # Or a call takes it, and puts it back if that call is cancelled.
    Transition("in",  "read",          ("pending", "reserved", "recorded"),          "done"),
    Transition("in",  "unread",        ("done",),                                    "pending"),
    Transition("in",  "unread_notice", ("done",),                                    "recorded"),

    Transition("out", "queue",         (NEW,),                                       "queued"),
    # A cancel may come too late for a request that is on the wire.
    Transition("out", "deliver",       ("queued", "cancelled"),                      "delivered"),
    # The recipient may give a message up after accepting it.
    Transition("out", "fail",          ("queued", "delivered"),                      "failed"),

    # The operator's.
    Transition("in",  "retry",         ("failed",),                                  "pending"),
    Transition("out", "retry",         ("failed",),                                  "queued"),
    Transition("in",  "cancel",        ("held", "pending", "failed"),                "cancelled"),
    Transition("out", "cancel",        ("queued", "failed"),                         "cancelled"),

    # What is stored only to be looked up: a peer's mood, or a thread from an older state file.
    Transition("in",  "archive",       (NEW,),                                       "done"),
    Transition("out", "archive",       (NEW,),                                       "delivered"),
    # Retention keeps the id, so that a repeat is still known.
    Transition("in",  "prune",         ("done", "recorded", "failed", "cancelled"),  "pruned"),
    Transition("out", "prune",         ("delivered", "failed", "cancelled"),         "pruned"),
)
# fmt: on

_ROWS = {(row.direction, row.event): row for row in TABLE}
_IN_A_LANE = ("pending", "running", "queued")


class ImpossibleEventError(Exception):
    """The table has no such row. It is a fault in our code, never in a user's input."""


def allows(message: Message, event: Event) -> bool:
    row = _ROWS.get((message.direction, event))
    return row is not None and message.status in row.before


def statuses_before(event: Event) -> tuple[str, ...]:
    """The statuses in which `event` can happen, in either direction."""
    found = [status for row in TABLE if row.event == event for status in row.before]
    return tuple(dict.fromkeys(found))


def install(tx: Tx) -> None:
    """Give the database its copy of the table."""
    rows = {(row.direction, before, row.after) for row in TABLE for before in row.before}
    transitions.permit(tx, rows)


def create(
    tx: Tx,
    direction: Direction,
    event: Event,
    envelope: Envelope,
    *,
    chat_id: str,
    parent: Message | None = None,
    kind: Kind | None = None,
    **fields: Any,
) -> Message:
    """Store a message. `parent` is the one that its `ref` names, and `fields` are further columns."""
    if kind is None:
        kind = "dsn" if dsn.is_dsn(envelope.body) else "message"
    status = _status_after(direction, event, NEW)
    message = messages.from_envelope(envelope, direction, kind, status, chat_id, parent, tx.now)
    message = message._replace(**fields)
    message = messages.insert(tx, message._replace(lane=_lane(message)))
    _keep_in_step(tx, None, message)
    if parent and parent.direction != direction and kind == "message" and not parent.answered:
        messages.amend(tx, parent, answered=1)
    return message


def apply(tx: Tx, message: Message, event: Event, **changes: Any) -> Message:
    """`message` must have been read in this transaction. `changes` are other columns to write with it."""
    status = _status_after(message.direction, event, message.status)
    lane = _lane(message._replace(status=status))
    moved = messages.write_status(tx, message, status, lane=lane, updated_at=tx.now, **changes)
    _keep_in_step(tx, message, moved)
    return moved


def prune(tx: Tx, *, after: int, last: int, cutoff: float) -> None:
    """The event "prune", for a whole stretch of messages. None of them is in a lane or in the totals."""
    messages.write_pruned(tx, statuses_before("prune"), after=after, last=last, cutoff=cutoff)


def _status_after(direction: Direction, event: Event, before: str) -> Any:
    row = _ROWS.get((direction, event))
    if row is None or before not in row.before:
        raise ImpossibleEventError(f"{event} cannot happen to a message that is {direction} and {before}")
    return row.after


def _lane(message: Message) -> str | None:
    if message.status in _IN_A_LANE:
        return message.queue
    return None


def _keep_in_step(tx: Tx, before: Message | None, after: Message) -> None:
    def change_in(*statuses: str) -> int:
        was_in = before is not None and before.status in statuses
        return (after.status in statuses) - was_in

    is_new_message = before is None and after.kind == "message"
    backlog = change_in(*messages.BACKLOG)
    change = peers.Change(
        received=int(is_new_message and after.direction == "in"),
        sent=int(is_new_message and after.direction == "out"),
        backlog=backlog,
        backlog_bytes=backlog * after.size,
        queued=change_in("queued"),
        held=change_in("held"),
    )
    if any(change):
        peers.add_to_totals(tx, after.peer, change)
    if change_in(*_IN_A_LANE) == 1:
        lanes.open_lane(tx, after.direction, after.queue)
