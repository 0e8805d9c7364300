"""The peers that have told us that they share memory, and how far each exchange has come."""

from typing import Any, NamedTuple

from diploid_mesh.memory.entries import CHANGED
from diploid_mesh.settings import Memory
from diploid_mesh.store.database import Tx

HEARTBEAT_SECONDS = 3600.0


class Partner(NamedTuple):
    name: str
    #: Its context, as JSON.
    vectors: str
    seen_at: float
    #: The version up to which we hold its entries.
    have: int
    #: The versions up to which we have queued our entries, and our withdrawals alone, for it.
    sent: int
    withdrawn: int
    #: A digest of the state that we last queued for it; empty if it needs to hear from us.
    told: str


def is_chosen(settings: Memory, name: str) -> bool:
    return settings.share_with is None or name in settings.share_with


def present(tx: Tx, settings: Memory) -> list[Partner]:
    """One that has been silent for long is left out until it returns, and then catches up."""
    rows = tx.all(
        f"SELECT {', '.join(Partner._fields)} FROM memory_partners WHERE seen_at > :since "
        "AND name NOT IN (SELECT name FROM peers WHERE policy != 'allow') ORDER BY name",
        since=tx.now - 3 * HEARTBEAT_SECONDS,
    )
    return [Partner(*row) for row in rows if is_chosen(settings, row[0])]


def get(tx: Tx, name: str) -> Partner:
    tx.run(
        "INSERT INTO memory_partners VALUES (:name, '{}', 0, 0, 0, 0, '') ON CONFLICT DO NOTHING", name=name
    )
    return Partner(
        *tx.all(f"SELECT {', '.join(Partner._fields)} FROM memory_partners WHERE name = :name", name=name)[0]
    )


def update(tx: Tx, name: str, **changes: Any) -> None:
    assignments = ", ".join(f"{field} = :{field}" for field in changes)
    tx.run(f"UPDATE memory_partners SET {assignments} WHERE name = :name", name=name, **changes)
    tx.announce(CHANGED)
