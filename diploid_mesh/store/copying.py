"""Backing up, restoring and moving a store. Each copies one snapshot, table by table, between databases."""

from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from diploid_mesh.errors import ConfigError
from diploid_mesh.store import keyvalue, messages, opening, schema
from diploid_mesh.store.database import Database, Tx


class Folder(NamedTuple):
    """A folder of files that a row names."""

    name: str | None
    #: The list of its files, as JSON.
    files: str | None


def to_folder(source: Database, folder: Path) -> Path:
    """Write a SQLite store that holds all of `source`, and return its file."""
    with closing(opening.open_database(None, folder, "", "client")) as target, target.writing() as tx:
        _copy(source, target, tx)
    return folder / opening.FILE_NAME


def move(source: Database, target: Database) -> int:
    """The source is marked, so that a process without the new setting cannot run its messages again."""
    with source.writing() as tx:  # Holding the write lock, so that nothing arrives after the snapshot.
        require_alone(tx, source.label)
        with target.writing() as target_tx:
            if count_messages(target_tx):
                raise ConfigError(f"{target.label}: it already holds messages", cure="use an empty database")
            _copy(source, target, target_tx)
        keyvalue.put(tx, "store", "moved_to", target.label)
        return count_messages(tx)


def overwrite(source: Database, target: Database) -> None:
    with target.writing() as tx:
        require_alone(tx, target.label)
        _copy(source, target, tx)


def _copy(source: Database, target: Database, tx: Tx) -> None:
    with source.snapshot() as rows_of:
        for table, serial in schema.tables().items():
            tx.run(f"DELETE FROM {table}")
            target.load(tx, table, rows_of(table), serial=serial)


def require_alone(tx: Tx, label: str) -> None:
    if tx.living() != {tx.owner}:
        raise ConfigError(f"{label}: other processes have it open", cure="stop them first")


def count_messages(tx: Tx) -> int:
    return int(tx.value("SELECT count(*) FROM messages"))


def count_unfinished(tx: Tx) -> int:
    statuses = ", ".join(f"'{status}'" for status in messages.UNFINISHED)
    return int(tx.value(f"SELECT count(*) FROM messages WHERE status IN ({statuses})"))


def is_used(tx: Tx) -> bool:
    """Whether it holds anything of a peer's life, and not merely what opening it writes."""
    return any(tx.one(f"SELECT 1 FROM {table} LIMIT 1") for table in ("messages", "peers", "memories"))


def folders(tx: Tx) -> list[Folder]:
    rows = tx.all(
        "SELECT folder, files FROM uploads "
        "UNION SELECT folder, files FROM messages WHERE folder IS NOT NULL OR files IS NOT NULL"
    )
    return [Folder(*row) for row in rows]
