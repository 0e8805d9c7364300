"""The console's queries. Each gives one page, newest first, and where the next one starts."""

import re
from typing import Any, Generic, NamedTuple, TypeVar

from diploid_mesh.errors import MeshError
from diploid_mesh.store import messages
from diploid_mesh.store.database import Tx
from diploid_mesh.store.history import VISIBLE
from diploid_mesh.store.messages import Message

T = TypeVar("T")

#: Past every position in the store.
END = 2**63 - 1
MAX_SEARCH_LENGTH = 200

_WINDOW = 1000
_IN_THREAD = f"(seq = :root OR thread = :root) AND {VISIBLE}"


class Page(NamedTuple, Generic[T]):
    items: list[T]
    #: The `before` of the next page, if there is one.
    older: int | None


class Thread(NamedTuple):
    first: Message
    last: Message
    #: How many of its messages have each status.
    statuses: dict[str, int]


def threads(tx: Tx, *, limit: int, before: int = END, peer: str | None = None) -> Page[Thread]:
    """By their latest message. It walks back from `before`, because grouping would read the whole table."""
    found: list[Thread] = []
    seen = set()
    position = before
    while rows := tx.all(
        f"SELECT seq, coalesce(thread, seq) FROM messages WHERE seq < :position AND {VISIBLE} "
        f"{'AND peer = :peer' if peer else ''} ORDER BY seq DESC LIMIT {_WINDOW}",
        position=position,
        peer=peer,
    ):
        for seq, root in rows:
            if root in seen:
                continue
            seen.add(root)
            if thread := _summary(tx, root, seq, before):
                if len(found) == limit:
                    return Page(found, found[-1].last.seq)
                found.append(thread)
        position = rows[-1][0]
    return Page(found, None)


def _summary(tx: Tx, root: int, last: int, before: int) -> Thread | None:
    """None if the thread belongs on an earlier page, or retention has just taken it."""
    groups = tx.all(
        f"SELECT status, count(*), min(seq), max(seq) FROM messages WHERE {_IN_THREAD} GROUP BY status",
        root=root,
    )
    if not groups or max(group[3] for group in groups) >= before:
        return None
    ends = messages.select(
        tx, "seq IN (:first, :last) ORDER BY seq", first=min(group[2] for group in groups), last=last
    )
    return Thread(ends[0], ends[-1], {status: count for status, count, *_ in groups}) if ends else None


def conversation(tx: Tx, root: int, *, limit: int, before: int = END) -> Page[Message]:
    # The subquery keeps the planner on the thread's index, and off a walk back through all messages.
    return _page(tx, f"seq IN (SELECT seq FROM messages WHERE {_IN_THREAD})", limit, before, root=root)


def with_status(tx: Tx, status: str, *, limit: int, before: int = END) -> Page[Message]:
    return _page(tx, "status = :status", limit, before, status=status)


def search(tx: Tx, text: str, *, limit: int, before: int = END) -> Page[Message]:
    """Messages with `text` in their body or error, or at the start of their id."""
    # SQLite's LIKE would end the pattern at a NUL.
    if len(text) > MAX_SEARCH_LENGTH or "\0" in text:
        raise MeshError(f"search for at most {MAX_SEARCH_LENGTH} characters, none of them NUL")
    literal = re.sub("[!%_]", r"!\g<0>", text)
    matches = " OR ".join(
        f"lower({column}) LIKE lower(:{pattern}) ESCAPE '!'"
        for column, pattern in (("body", "within"), ("error", "within"), ("id", "start"))
    )
    return _page(tx, f"({matches})", limit, before, within=f"%{literal}%", start=f"{literal}%")


def message(tx: Tx, seq: int) -> Message:
    found = messages.first(tx, f"seq = :seq AND {VISIBLE}", seq=seq)
    if found is None:
        raise MeshError("that message is not in the store", cure="it may be past retention_days")
    return found


def _page(tx: Tx, condition: str, limit: int, before: int, **values: Any) -> Page[Message]:
    found = messages.select(
        tx,
        f"{condition} AND seq < :before AND {VISIBLE} ORDER BY seq DESC LIMIT :limit",
        before=before,
        limit=limit + 1,
        **values,
    )
    return Page(found[:limit], found[limit - 1].seq if len(found) > limit else None)
