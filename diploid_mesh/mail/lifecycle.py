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

from typing import Any, Literal, NamedTuple, cast

from diploid_mesh.protocol import dsn
from diploid_mesh.protocol.envelope import Envelope
from diploid_mesh.store import conversations, lanes, messages, peers, transitions
from diploid_mesh.store.database import Tx
from diploid_mesh.store.messages import Direction, Kind, Message, Progress, Status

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
    "forestall",
    "expire",
    "archive",
    "prune",
]

#: The status of a message that is not stored yet.
NEW = "new"


class Row(NamedTuple):
    direction: Direction
    event: Event
    before: tuple[str, ...]
    after: Status | Literal["pruned"]
    #: What the sender of a request is then told. See `progress`.
    progress: Progress | None = None


# fmt: off
TABLE = (
    #          event            before                                             after        progress
    # The gate's four verdicts. A message meets it again when it is released, or when its call gives up.
    Row("in",  "admit",         (NEW, "held", "reserved"),                         "pending",   "waiting"),
    Row("in",  "hold",          (NEW, "pending", "reserved", "recorded"),          "held",      "held"),
    Row("in",  "reserve",       (NEW,),                                            "reserved",  "waiting"),
    Row("in",  "record",        (NEW, "held"),                                     "recorded"),
    # A host gives it a turn. Whether that has finished the request depends on what the turn has delegated.
    Row("in",  "start",         ("pending",),                                      "running",   "running"),
    Row("in",  "finish",        ("running",),                                      "done"),
    Row("in",  "try_again",     ("running",),                                      "pending",   "waiting"),
    Row("in",  "fail",          ("running", "pending"),                            "failed"),
    # Or a call takes it, and puts it back if that call is cancelled.
    Row("in",  "read",          ("pending", "reserved", "recorded"),               "done",      "running"),
    Row("in",  "unread",        ("done",),                                         "pending",   "waiting"),
    Row("in",  "unread_notice", ("done",),                                         "recorded"),

    Row("out", "queue",         (NEW,),                                            "queued"),
    # A cancel may come too late for a request on the wire, and a failed one may be answered after all.
    Row("out", "deliver",       ("queued", "cancelled", "failed"),                 "delivered"),
    # The recipient may give a message up after accepting it.
    Row("out", "fail",          ("queued", "delivered"),                           "failed"),

    Row("in",  "retry",         ("failed",),                                       "pending",   "waiting"),
    Row("out", "retry",         ("failed",),                                       "queued"),

    # A request that is `done` can be cancelled while the work that it delegated goes on.
    Row("in",  "cancel",        ("held", "pending", "running", "done", "failed"),  "cancelled", "cancelled"),
    Row("out", "cancel",        ("queued", "failed"),                              "cancelled"),
    Row("in",  "forestall",     (NEW,),                                            "pruned",    "cancelled"),
    Row("in",  "expire",        ("held", "pending"),                               "cancelled", "expired"),
    Row("out", "expire",        ("queued",),                                       "failed",    "expired"),

    # What is stored only to be looked up: a peer's mood, or a thread from an older state file.
    Row("in",  "archive",       (NEW,),                                            "done"),
    Row("out", "archive",       (NEW,),                                            "delivered"),
    # Retention keeps the id, so that a repeat is still known.
    Row("in",  "prune",         ("done", "recorded", "failed", "cancelled"),       "pruned"),
    Row("out", "prune",         ("delivered", "failed", "cancelled"),              "pruned"),
)
# fmt: on

_ROWS = {(row.direction, row.event): row for row in TABLE}
_PROGRESS_WITHOUT_ANSWER = {
    "held": "held",
    "pending": "waiting",
    "running": "running",
    "done": "finished",
    "cancelled": "cancelled",
}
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
    row = _row(direction, event, NEW)
    message = messages.from_envelope(
        envelope, direction, kind, cast(Status, row.after), chat_id, parent, tx.now
    )
    fields |= _progress(message, row)
    if envelope.wants_reports and direction == "in":
        fields["reported"] = fields.get("progress", "nothing")  # The receipt tells it.
    message = messages.insert(tx, message._replace(lane=_lane(message, message.status), **fields))
    _keep_in_step(tx, None, message)
    if parent and parent.direction != direction and kind == "message" and not parent.answered:
        _note_answered(tx, parent)
    return message


def apply(tx: Tx, message: Message, event: Event, **changes: Any) -> Message:
    """`message` must have been read in this transaction. `changes` are other columns to write with it."""
    row = _row(message.direction, event, message.status)
    status = cast(Status, row.after)
    changes = {"lane": _lane(message, status), "updated_at": tx.now} | changes
    moved = messages.write_status(tx, message, status, **_progress(message, row) | changes)
    _keep_in_step(tx, message, moved)
    if moved.ref and moved.kind == "message" and moved.is_void != message.is_void:
        _recount_answers(tx, moved)
    return moved


def prune(tx: Tx, *, after: int, last: int, cutoff: float) -> None:
    """The event "prune", for a whole stretch of messages. None of them is in a lane or in the totals."""
    messages.write_pruned(tx, statuses_before("prune"), after=after, last=last, cutoff=cutoff)


def _row(direction: Direction, event: Event, before: str) -> Row:
    row = _ROWS.get((direction, event))
    if row is None or before not in row.before:
        raise ImpossibleEventError(f"{event} cannot happen to a message that is {direction} and {before}")
    return row


def _progress(message: Message, row: Row) -> dict[str, Any]:
    """The change to its progress, if any. A message that wants no answer has none until it is cut short."""
    if message.answered:
        return {}
    if row.event == "fail" and not message.has_ended:
        return {"progress": None}
    is_followed = message.reply == "yes" or row.progress in ("cancelled", "expired")
    if row.progress is None or not is_followed:
        return {}
    return {"progress": row.progress}


def _note_answered(tx: Tx, question: Message) -> None:
    if question.reply != "yes":
        messages.amend(tx, question, answered=1)
        return
    # The answer is its own report.
    messages.amend(tx, question, answered=1, progress="answered", reported=question.reported and "answered")


def _recount_answers(tx: Tx, answer: Message) -> None:
    """An answer of ours has become void, or is tried again. Its asker must not wait for one that is void."""
    question = messages.with_id(tx, answer.peer, answer.ref or "").get("in")
    if question is None:
        return
    if conversations.has_an_answer(tx, question):
        _note_answered(tx, question)
        return
    progress = None
    if question.reply == "yes":
        progress = _PROGRESS_WITHOUT_ANSWER.get(question.status)
    messages.amend(tx, question, answered=0, progress=progress)


def _lane(message: Message, status: Status) -> str | None:
    if status in _IN_A_LANE:
        return message.queue
    return None


def _keep_in_step(tx: Tx, before: Message | None, after: Message) -> None:
    was = NEW if before is None else before.status

    def change_in(*statuses: str) -> int:
        return (after.status in statuses) - (was in statuses)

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
