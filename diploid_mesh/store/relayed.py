"""The packets that we keep as a relay, and the verdicts that we have given on packets for us."""

from typing import NamedTuple

from diploid_mesh.store.database import Tx

#: Announced when a packet arrives, and when a verdict does.
DEPOSITED = "relay deposit"
JUDGED = "relay verdict"

_THIS = "recipient = :recipient AND sender = :sender AND id = :id"


class Address(NamedTuple):
    """Names one packet."""

    sender: str
    recipient: str
    id: str


class Kept(NamedTuple):
    seq: int
    sender: str
    id: str
    sealed: str


class Standing(NamedTuple):
    verdict: str | None
    is_final: bool


class Usage(NamedTuple):
    packets: int
    bytes: int


def standing(tx: Tx, address: Address) -> Standing | None:
    row = tx.one(f"SELECT verdict, final FROM packets WHERE {_THIS}", **address._asdict())
    if row is None:
        return None
    return Standing(row[0], bool(row[1]))


def keep(tx: Tx, address: Address, sealed: str) -> None:
    """A packet that is sent again keeps its place. One with a final verdict stays as it is."""
    tx.run(
        "INSERT INTO packets (sender, recipient, id, size, final, kept_at, sealed) "
        "VALUES (:sender, :recipient, :id, :size, 0, :now, :sealed) ON CONFLICT (recipient, sender, id) "
        "DO UPDATE SET sealed = :sealed, size = :size, kept_at = :now, verdict = NULL "
        "WHERE packets.final = 0",
        **address._asdict(),
        sealed=sealed,
        size=len(sealed),
        now=tx.now,
    )
    tx.announce(DEPOSITED)


def usage(tx: Tx, sender: str) -> dict[str, Usage]:
    """What of this sender's waits to be taken, by recipient."""
    rows = tx.all(
        "SELECT recipient, count(*), sum(size) FROM packets WHERE sender = :sender AND final = 0 "
        "GROUP BY recipient",
        sender=sender,
    )
    return {recipient: Usage(count, int(size)) for recipient, count, size in rows}


def for_recipient(tx: Tx, recipient: str, *, after: int, limit: int, max_bytes: int) -> list[Kept]:
    """Those without a final verdict, oldest first. The first is given whatever its size."""
    rows = tx.all(
        "SELECT seq, sender, id, size FROM packets WHERE recipient = :recipient AND final = 0 "
        "AND seq > :after ORDER BY seq LIMIT :limit",
        recipient=recipient,
        after=after,
        limit=limit,
    )
    found: list[Kept] = []
    total = 0
    for seq, sender, id, size in rows:
        total += size
        if found and total > max_bytes:
            break
        found.append(Kept(seq, sender, id, tx.value("SELECT sealed FROM packets WHERE seq = :seq", seq=seq)))
    return found


def recipients_since(tx: Tx, seq: int) -> dict[str, int]:
    """For whom packets have come after the position `seq`, and the latest position of each."""
    rows = tx.all("SELECT recipient, seq FROM packets WHERE seq > :seq ORDER BY seq", seq=seq)
    return {row[0]: row[1] for row in rows}


def note_verdict(tx: Tx, address: Address, verdict: str, *, is_final: bool) -> None:
    changes = "verdict = :verdict"
    if is_final:
        changes += ", final = 1, sealed = '', size = 0"
    tx.run(f"UPDATE packets SET {changes} WHERE {_THIS} AND final = 0", **address._asdict(), verdict=verdict)
    tx.announce(JUDGED)


def remove(tx: Tx, address: Address) -> None:
    tx.run(f"DELETE FROM packets WHERE {_THIS}", **address._asdict())


def remove_all_of(tx: Tx, peer: str) -> None:
    tx.run("DELETE FROM packets WHERE sender = :peer", peer=peer)
    tx.run("DELETE FROM packets WHERE recipient = :peer", peer=peer)


def own_verdict(tx: Tx, sender: str, id: str) -> str | None:
    """As JSON: the status and the fields."""
    said: str | None = tx.value(
        "SELECT said FROM verdicts WHERE sender = :sender AND id = :id", sender=sender, id=id
    )
    return said


def note_own_verdict(tx: Tx, sender: str, id: str, said: str) -> None:
    tx.run(
        "INSERT INTO verdicts VALUES (:sender, :id, :said, :now) ON CONFLICT DO NOTHING",
        sender=sender,
        id=id,
        said=said,
        now=tx.now,
    )


def forget_before(tx: Tx, cutoff: float) -> None:
    tx.run("DELETE FROM packets WHERE kept_at < :cutoff", cutoff=cutoff)
    tx.run("DELETE FROM verdicts WHERE given_at < :cutoff", cutoff=cutoff)
