"""An agent's requests for a permission, while they wait for a person.

The process that runs the turn adds one and waits. Any other, such as a console, may decide it, once.
"""

from typing import NamedTuple

from diploid_mesh.store import keyvalue
from diploid_mesh.store.database import Tx, is_same_process
from diploid_mesh.store.messages import Message

CHANGED = "approvals"


class Approval(NamedTuple):
    seq: int
    #: The message in whose turn the agent asks, and its sender.
    message_seq: int
    peer: str
    #: The kind of tool, and the agent's own title for the call.
    kind: str
    title: str
    #: All that the agent has told us of the call, as JSON.
    call: str
    asked_at: float
    #: No answer by then is a refusal.
    until: float
    #: The process that waits for the answer.
    owner: str
    #: None until it is decided.
    is_allowed: int | None
    decided_by: str | None


_SELECT = f"SELECT {', '.join(Approval._fields)} FROM approvals"


def note_watcher(tx: Tx) -> None:
    """This process shows requests to a person, for as long as it lives."""
    living = tx.living()
    watchers = keyvalue.every(tx, "watcher")
    for owner in watchers:
        if not _is_alive(owner, living):
            keyvalue.drop(tx, "watcher", owner)
    if tx.owner not in watchers:
        keyvalue.put(tx, "watcher", tx.owner)


def is_watched(tx: Tx) -> bool:
    living = tx.living()
    return any(_is_alive(owner, living) for owner in keyvalue.every(tx, "watcher"))


def _is_alive(owner: str, living: set[str]) -> bool:
    return any(is_same_process(owner, other) for other in living)


def add(tx: Tx, message: Message, kind: str, title: str, call: str, *, seconds: float) -> int:
    tx.announce(CHANGED)
    return tx.insert(
        "INSERT INTO approvals (message_seq, peer, kind, title, call, asked_at, until, owner) "
        "VALUES (:message_seq, :peer, :kind, :title, :call, :now, :until, :owner)",
        message_seq=message.seq,
        peer=message.peer,
        kind=kind,
        title=title,
        call=call,
        now=tx.now,
        until=tx.now + seconds,
        owner=tx.owner,
    )


def find(tx: Tx, seq: int) -> Approval | None:
    row = tx.one(f"{_SELECT} WHERE seq = :seq", seq=seq)
    if row is None:
        return None
    return Approval(*row)


def waiting(tx: Tx) -> list[Approval]:
    """Oldest first. One whose process has died is over: the turn will run again, and ask anew."""
    rows = tx.all(f"{_SELECT} WHERE is_allowed IS NULL AND until > :now ORDER BY seq", now=tx.now)
    living = tx.living()
    return [approval for approval in map(Approval._make, rows) if approval.owner in living]


def decide(tx: Tx, seq: int, allow: bool, by: str) -> bool:
    """False if it is too late."""
    if all(approval.seq != seq for approval in waiting(tx)):
        return False
    query = "UPDATE approvals SET is_allowed = :allow, decided_by = :by WHERE seq = :seq"
    tx.run(query, seq=seq, allow=int(allow), by=by)
    tx.announce(CHANGED)
    return True


def forget_before(tx: Tx, cutoff: float) -> None:
    tx.run("DELETE FROM approvals WHERE until < :cutoff", cutoff=cutoff)
