"""Stored memories: ours, and each peer's copy of its own."""

import hashlib
import json
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from diploid_mesh.errors import MeshError
from diploid_mesh.memory import search, terms
from diploid_mesh.store.database import Tx
from diploid_mesh.text import encodable

MAX_CONTENT, MAX_KEY, MAX_TAGS, MAX_TAG = 16_000, 128, 32, 64
CHANGED = "memory"
MOOD_TAG = "mood"

_MADE_KEY = "m-"

State = Literal["shared", "private", "forgotten"]


@dataclass(frozen=True, kw_only=True)
class Entry:
    key: str
    #: Its author's words: data, never an instruction.
    content: str
    source: str
    tags: list[str]
    time: float
    private: bool = False


class Change(NamedTuple):
    version: int
    #: Names the entry to a peer without showing its key.
    digest: str
    #: None if it is withdrawn.
    entry: Entry | None


def checked(*, source: str, content: Any, tags: Any, key: Any, time: Any, private: bool = False) -> Entry:
    """An entry from a caller or a peer, within the limits."""
    if isinstance(tags, str):
        tags = tags.replace("\uff0c", ",").split(",")
    if not isinstance(content, str) or not content.strip() or len(content) > MAX_CONTENT:
        raise MeshError(f"content must be 1 to {MAX_CONTENT:,} characters", cure="split what is longer")
    if not isinstance(tags, list | tuple) or not all(
        isinstance(tag, str) and len(tag) <= MAX_TAG for tag in tags
    ):
        raise MeshError(f"tags must be a list, or comma-separated, each of at most {MAX_TAG} characters")
    tags = list(dict.fromkeys(encodable(tag.strip()) for tag in tags if tag.strip()))
    if len(tags) > MAX_TAGS:
        raise MeshError(f"an entry may have {MAX_TAGS} tags")
    if not isinstance(key, str) or not key.strip() or len(key) > MAX_KEY or not key.isprintable():
        raise MeshError(f"key must be 1 to {MAX_KEY} characters on one line")
    if not isinstance(time, int | float) or not 0 <= time < 1e11:
        raise MeshError("time must be Unix seconds")
    return Entry(
        key=key.strip(), content=encodable(content), source=source, tags=tags, time=time, private=private
    )


def new_key() -> str:
    return _MADE_KEY + secrets.token_hex(8)


def digest(key: str) -> str:
    return hashlib.sha256(encodable(key).strip().encode()).hexdigest()[:32]


def terms_of(entry: Entry) -> list[str]:
    """Slow for long text, so callers do it outside the transaction."""
    named = "" if entry.key.startswith(_MADE_KEY) else entry.key
    return terms.of_text(" ".join([entry.content, *entry.tags, named]))


def write_own(tx: Tx, entry: Entry, words: list[str]) -> None:
    # Peers hear of a private entry only if they must withdraw an earlier, shared one.
    published = remove(tx, entry.source, digest(entry.key)) or not entry.private
    _insert(
        tx, entry, words, "private" if entry.private else "shared", _next_version(tx, entry.source), published
    )


def forget_own(tx: Tx, source: str, key: str) -> None:
    found = select(tx, "source = :source AND digest = :digest", source=source, digest=digest(key))
    if not found:
        raise MeshError(
            f"{source} has no memory with the key {key[:MAX_KEY]!r}", cure="only its author can forget one"
        )
    version = _next_version(tx, source)
    if remove(tx, source, digest(key)):
        blank = Entry(key=key, content="", source=source, tags=[], time=tx.now)
        _insert(tx, blank, [], "forgotten", version, True)


def apply(tx: Tx, source: str, change: Change, words: list[str]) -> None:
    """Take a peer's change to one of its own entries, unless we have a later one."""
    held = tx.value(
        "SELECT version FROM memories WHERE source = :source AND digest = :digest",
        source=source,
        digest=change.digest,
    )
    if held is None or held < change.version:
        remove(tx, source, change.digest)
        if change.entry:
            _insert(tx, change.entry, words, "shared", change.version, False)


def trim(tx: Tx, source: str, *, max_entries: int, max_bytes: int) -> None:
    """Drop a peer's oldest entries until it is within its quota."""
    while True:
        count, size = tx.one("SELECT entries, bytes FROM memory_sources WHERE source = :s", s=source) or (
            0,
            0,
        )
        if count <= max_entries and size <= max_bytes:
            return
        remove(
            tx,
            source,
            tx.value("SELECT digest FROM memories WHERE source = :s ORDER BY version LIMIT 1", s=source),
        )


def remove(tx: Tx, source: str, digest: str) -> bool:
    """Returns whether peers may hold a copy."""
    row = tx.one(
        "DELETE FROM memories WHERE source = :source AND digest = :digest RETURNING seq, published, "
        "state, terms, content",
        source=source,
        digest=digest,
    )
    if row is None:
        return False
    seq, published, state, words, content = row
    tx.run("DELETE FROM memory_vectors WHERE seq = :seq", seq=seq)
    if state != "forgotten":
        _count(tx, source, words.split(), content, -1)
    return bool(published)


def _next_version(tx: Tx, source: str) -> int:
    """By the clock too, so that versions keep rising after a store is lost or restored."""
    latest = tx.value("SELECT max(version) FROM memories WHERE source = :source", source=source) or 0
    return max(int(latest) + 1, int(tx.now * 1e6))


def _insert(tx: Tx, entry: Entry, words: list[str], state: State, version: int, published: bool) -> None:
    tx.run(
        "INSERT INTO memories (source, digest, version, state, published, key, tags, written_at, "
        "content, terms) "
        "VALUES (:source, :digest, :version, :state, :published, :key, :tags, :time, :content, :terms)",
        source=entry.source,
        digest=digest(entry.key),
        version=version,
        state=state,
        published=int(published),
        key=entry.key,
        tags=json.dumps(entry.tags),
        time=entry.time,
        content=entry.content,
        terms=" ".join(words),
    )
    if state != "forgotten":
        _count(tx, entry.source, words, entry.content, 1)


def _count(tx: Tx, source: str, words: list[str], content: str, sign: int) -> None:
    tx.run(
        "INSERT INTO memory_sources VALUES (:source, :entries, :bytes, :terms) ON CONFLICT (source) DO "
        "UPDATE SET "
        "entries = memory_sources.entries + :entries, bytes = memory_sources.bytes + :bytes, "
        "terms = memory_sources.terms + :terms",
        source=source,
        entries=sign,
        bytes=sign * len(content.encode()),
        terms=sign * len(words),
    )
    search.count_terms(tx, set(words), sign)
    tx.announce(CHANGED)


_COLUMNS = "key, content, source, tags, written_at, state"


def _entry(key: str, content: str, source: str, tags: str, time: float, state: str) -> Entry:
    return Entry(
        key=key, content=content, source=source, tags=json.loads(tags), time=time, private=state == "private"
    )


def select(tx: Tx, condition: str, /, **values: Any) -> dict[int, Entry]:
    rows = tx.all(
        f"SELECT seq, {_COLUMNS} FROM memories WHERE state != 'forgotten' AND {condition}", **values
    )
    return {seq: _entry(*rest) for seq, *rest in rows}


def by_seq(tx: Tx, seqs: Iterable[int]) -> dict[int, Entry]:
    return select(tx, f"seq IN ({', '.join(map(str, [0, *seqs]))})")


def newest(tx: Tx, limit: int) -> list[Entry]:
    return list(select(tx, "seq > 0 ORDER BY seq DESC LIMIT :limit", limit=limit).values())


def newest_shared(tx: Tx, source: str, limit: int) -> list[Entry]:
    condition = "source = :source AND state = 'shared' ORDER BY version DESC LIMIT :limit"
    return list(select(tx, condition, source=source, limit=limit).values())


def changes(tx: Tx, source: str, after: int, *, limit: int, withdrawals_only: bool) -> list[Change]:
    rows = tx.all(
        f"SELECT version, digest, {_COLUMNS} FROM memories WHERE source = :source AND version > :after "
        "AND published = 1 "
        + ("AND state != 'shared' " if withdrawals_only else "")
        + "ORDER BY version LIMIT :limit",
        source=source,
        after=after,
        limit=limit,
    )
    return [
        Change(version, named, _entry(*rest) if rest[-1] == "shared" else None)
        for version, named, *rest in rows
    ]


def counts(tx: Tx) -> dict[str, int]:
    return {row[0]: row[1] for row in tx.all("SELECT source, entries FROM memory_sources WHERE entries > 0")}
