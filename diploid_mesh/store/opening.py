"""Opens the database that the settings name, at the present schema."""

import importlib.util
from pathlib import Path

from diploid_mesh.errors import ConfigError
from diploid_mesh.store import keyvalue, schema
from diploid_mesh.store.database import Database
from diploid_mesh.store.sqlite import Sqlite

FILE_NAME = "store.db"


def open_database(
    url: str | None, folder: Path, name: str, role: str, files_path: Path | None = None
) -> Database:
    database: Database
    if url is None:
        database = Sqlite(folder / FILE_NAME, role)
    elif importlib.util.find_spec("psycopg") is None:
        raise ConfigError(
            "store_url: the driver is missing", cure="install diploid-mesh with its `postgres` extra"
        )
    else:
        from diploid_mesh.store.postgres import Postgres

        database = Postgres(url, name, role)
    database.own_name = name
    database.files_path = folder / "files"
    if files_path:
        database.files_path = files_path / name  # Several identities may be given the same one.
    try:
        schema.migrate(database)
        with database.reading() as tx:
            if moved_to := keyvalue.get(tx, "store", "moved_to"):
                raise ConfigError(
                    f"{database.label}: this store was moved to {moved_to}", cure="set store_url"
                )
    except BaseException:
        database.close()
        raise
    return database
