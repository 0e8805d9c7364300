"""Backups, and moving a store. Both copy one snapshot, table by table, between any two databases."""

import tempfile
from contextlib import closing
from pathlib import Path

from diploid_mesh.errors import ConfigError
from diploid_mesh.store import keyvalue, opening, schema
from diploid_mesh.store.database import Database


def backup(source: Database, name: str, path: Path) -> int:
    """Write a SQLite store that holds all of `source`. Returns the number of messages."""
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".tmp") as folder:
            with closing(opening.open_database(None, Path(folder), name, "client")) as target:
                count = _copy(source, target)
            path.hardlink_to(Path(folder, opening.FILE_NAME))
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}", cure="name a new file in a writable folder") from error
    return count


def move(source: Database, target: Database) -> int:
    """The source is marked, so that a process without the new setting cannot run its messages again."""
    with source.writing() as tx:  # Holding the write lock, so that nothing arrives after the snapshot.
        if source.living(tx) != {source.owner}:
            raise ConfigError(f"{source.label}: other processes have it open", cure="stop them first")
        count = _copy(source, target)
        keyvalue.put(tx, "store", "moved_to", target.label)
    return count


def _copy(source: Database, target: Database) -> int:
    with target.writing() as tx, source.snapshot() as rows_of:
        if tx.one("SELECT 1 FROM messages LIMIT 1"):
            raise ConfigError(f"{target.label}: it already holds messages", cure="use an empty database")
        for table, serial in schema.tables().items():
            tx.run(f"DELETE FROM {table}")
            target.load(tx, table, rows_of(table), serial=serial)
        return int(tx.value("SELECT count(*) FROM messages"))
