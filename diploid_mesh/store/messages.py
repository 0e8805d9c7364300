"""Stored messages and their life.

    in:   pending ⇄ running → done | failed          (a DSN is `recorded`, and `done` once fetched)
          held → pending                             (the operator releases it)
          reserved → done | pending | held           (an answer that a call is waiting for)
    out:  queued → delivered | failed                (a DSN can turn `delivered` into `failed`)

`retry` takes `failed` back to the start, and the operator can make what waits `cancelled`.
Every change of status goes through `move`, which keeps the lanes and the peers' totals in step.
"""

import uuid
from typing import Any, Literal, NamedTuple

from diploid_mesh import logs
from diploid_mesh.protocol import dsn
from diploid_mesh.protocol.envelope import Action, Envelope, Reply
from diploid_mesh.store.database import Tx

Direction = Literal["in", "out"]
Kind = Literal["message", "dsn", "frame", "mood"]
Status = Literal[
    "pending", "held", "reserved", "running", "done", "recorded", "queued", "delivered", "failed", "cancelled"
]

#: Announced on every change to any message.
CHANGED = "messages"

#: Ends the name of a lane of frames, which must never hold up a peer's messages.
FRAME_LANE = "#frames"

_IN_LANE = ("pending", "running", "queued")
_BACKLOG = ("pending", "held", "reserved", "running")
UNFINISHED = (*_BACKLOG, "queued")


class Message(NamedTuple):
    seq: int
    direction: Direction
    kind: Kind
    peer: str
    id: str
    chat_id: str
    status: Status
    action: Action
    reply: Reply
    ref: str | None
    session: str | None
    from_session: str | None
    thread: int | None
    lane: str | None
    size: int
    hops: int
    answered: int
    attempts: int
    #: Failed attempts since it was last queued. Unlike `attempts`, `retry` resets it.
    failures: int
    error: str | None
    created_at: float
    queued_at: float
    updated_at: float
    #: When the recipient said that it had given the message up.
    bounced_at: float | None
    body: str
    #: The incoming request for whose sake it was sent. An answer has that of its question.
    serves: int | None = None
    #: The process of the window that sent it. An answer has that of its question.
    reader: str | None = None
    #: How many characters of the body a window has been given so far.
    read_up_to: int = 0
    #: How often our own process died in its turn.
    crashes: int = 0

    @property
    def root(self) -> int:
        return self.thread or self.seq

    @property
    def queue(self) -> str:
        """The lane that it belongs to, whether or not it is in it now."""
        if self.direction == "in":
            return self.chat_id
        return self.peer + FRAME_LANE if self.kind == "frame" else self.peer

    @property
    def topic(self) -> str:
        """Announced when this message changes."""
        return f"message:{self.seq}"

    @property
    def logged(self) -> dict[str, str | None]:
        return logs.about(self.id, self.peer)

    def envelope(self, own_name: str) -> Envelope:
        sender, recipient = (own_name, self.peer) if self.direction == "out" else (self.peer, own_name)
        return Envelope(
            sender,
            recipient,
            self.id,
            self.action,
            self.reply,
            self.ref,
            self.session,
            self.from_session,
            self.body,
            self.hops,
        )


_COLUMNS = ", ".join(Message._fields)
_INSERT = (
    f"INSERT INTO messages ({', '.join(Message._fields[1:])}) "
    f"VALUES ({', '.join(':' + name for name in Message._fields[1:])}) RETURNING seq"
)


def new_id() -> str:
    return str(uuid.uuid4())


def select(tx: Tx, condition: str, /, **values: Any) -> list[Message]:
    return [Message(*row) for row in tx.all(f"SELECT {_COLUMNS} FROM messages WHERE {condition}", **values)]


def first(tx: Tx, condition: str, /, **values: Any) -> Message | None:
    found = select(tx, f"{condition} LIMIT 1", **values)
    return found[0] if found else None


def get(tx: Tx, seq: int) -> Message:
    return select(tx, "seq = :seq", seq=seq)[0]


def find(tx: Tx, seq: int | None) -> Message | None:
    """Like `get`, for a message that retention may have removed."""
    if seq is None:
        return None
    return first(tx, "seq = :seq", seq=seq)


def with_id(tx: Tx, peer: str, id: str) -> dict[Direction, Message]:
    """What `id` names between us and `peer`. Each side picks its own ids, so it can be one each way."""
    return {
        message.direction: message for message in select(tx, "id = :id AND peer = :peer", id=id, peer=peer)
    }


def add(
    tx: Tx,
    direction: Direction,
    envelope: Envelope,
    *,
    chat_id: str,
    status: Status,
    parent: Message | None,
    kind: Kind | None = None,
    serves: int | None = None,
    reader: str | None = None,
) -> Message:
    """Store a message; `parent` is the one that its `ref` names."""
    if direction == "in" and parent and parent.direction == "out":
        reader = parent.reader
        if parent.reply == "yes":
            serves = parent.serves
    message = Message(
        seq=0,
        direction=direction,
        kind=kind or ("dsn" if dsn.is_dsn(envelope.body) else "message"),
        peer=envelope.sender if direction == "in" else envelope.recipient,
        id=envelope.id,
        chat_id=chat_id,
        status=status,
        action=envelope.action,
        reply=envelope.reply,
        ref=envelope.ref,
        session=envelope.session,
        from_session=envelope.from_session,
        thread=parent.root if parent else None,
        lane=None,
        size=len(envelope.body.encode()),
        # A peer that carries no count inherits that of the message which it answers.
        hops=envelope.hops if envelope.hops is not None else (parent.hops if parent else 0) + 1,
        answered=0,
        attempts=0,
        failures=0,
        error=None,
        created_at=tx.now,
        queued_at=tx.now,
        updated_at=tx.now,
        bounced_at=None,
        body=envelope.body,
        serves=serves,
        reader=reader,
    )
    values: dict[str, Any] = message._asdict() | {"lane": _lane(message)}
    message = Message(**values | {"seq": tx.value(_INSERT, **values)})
    _account(tx, None, message)
    if parent and parent.direction != direction and message.kind == "message" and not parent.answered:
        tx.run("UPDATE messages SET answered = 1 WHERE seq = :seq", seq=parent.seq)
    return message


def move(tx: Tx, message: Message, status: Status, **changes: Any) -> Message:
    """`message` must have been read in this transaction."""
    changes = {"status": status, "updated_at": tx.now} | changes
    changes["lane"] = _lane(message._replace(**changes))
    assignments = ", ".join(f"{name} = :{name}" for name in changes)
    tx.run(f"UPDATE messages SET {assignments} WHERE seq = :seq", seq=message.seq, **changes)
    moved = message._replace(**changes)
    _account(tx, message, moved)
    return moved


def _lane(message: Message) -> str | None:
    return message.queue if message.status in _IN_LANE else None


def _account(tx: Tx, before: Message | None, after: Message) -> None:
    tx.announce(CHANGED, after.topic)
    was = before.status if before else None
    backlog = (after.status in _BACKLOG) - (was in _BACKLOG)
    queued = 0 if after.kind == "frame" else (after.status == "queued") - (was == "queued")
    held = (after.status == "held") - (was == "held")
    counts = before is None and after.kind == "message"
    if backlog or queued or held or counts:
        tx.run(
            "INSERT INTO peers (name, received, sent, backlog, backlog_bytes, queued, held, last_contact) "
            "VALUES (:name, :received, :sent, :backlog, :bytes, :queued, :held, :contact) "
            "ON CONFLICT (name) DO UPDATE SET "
            "received = peers.received + :received, sent = peers.sent + :sent, "
            "backlog = peers.backlog + :backlog, backlog_bytes = peers.backlog_bytes + :bytes, "
            "queued = peers.queued + :queued, held = peers.held + :held, "
            "last_contact = coalesce(:contact, peers.last_contact)",
            name=after.peer,
            received=int(counts and after.direction == "in"),
            sent=int(counts and after.direction == "out"),
            backlog=backlog,
            bytes=backlog * after.size,
            queued=queued,
            held=held,
            contact=tx.now if counts and after.direction == "in" else None,
        )
    if after.lane and not (before and before.lane):
        opened = tx.run(
            "INSERT INTO lanes (direction, name, due_at) VALUES (:direction, :name, :now) "
            "ON CONFLICT DO NOTHING",
            direction=after.direction,
            name=after.lane,
            now=tx.now,
        )
        if opened:
            tx.announce(after.direction)
