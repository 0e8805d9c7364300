"""What the store knows about each peer."""

from typing import Literal, NamedTuple

from diploid_mesh.settings import Settings
from diploid_mesh.store.database import Tx

Policy = Literal["allow", "hold", "block"]


class Totals(NamedTuple):
    received: int = 0
    sent: int = 0
    #: Its messages that wait for the agent.
    backlog: int = 0
    backlog_bytes: int = 0
    #: Our messages that wait for it.
    queued: int = 0
    #: The part of its backlog that waits for the operator.
    held: int = 0
    last_contact: float | None = None
    #: Why our latest attempt to reach it failed; None if it did not.
    last_error: str | None = None
    policy: Policy = "allow"

    def at_limit(self, settings: Settings) -> bool:
        return (
            self.backlog >= settings.max_backlog_messages or self.backlog_bytes >= settings.max_backlog_bytes
        )


_COLUMNS = ", ".join(Totals._fields)


def totals(tx: Tx, name: str) -> Totals:
    return Totals(*tx.one(f"SELECT {_COLUMNS} FROM peers WHERE name = :name", name=name) or ())


def all_totals(tx: Tx) -> dict[str, Totals]:
    return {name: Totals(*rest) for name, *rest in tx.all(f"SELECT name, {_COLUMNS} FROM peers")}


def note_attempt(tx: Tx, name: str, error: str | None) -> None:
    tx.run(
        "UPDATE peers SET last_error = :error, last_contact = coalesce(:contact, last_contact) "
        "WHERE name = :name",
        name=name,
        error=error,
        contact=None if error else tx.now,
    )


def set_policy(tx: Tx, name: str, policy: Policy) -> None:
    tx.run(
        "INSERT INTO peers (name, policy) VALUES (:name, :policy) "
        "ON CONFLICT (name) DO UPDATE SET policy = :policy",
        name=name,
        policy=policy,
    )
