"""Commands for the store as a whole."""

import asyncio
from contextlib import closing
from pathlib import Path

import click

from diploid_mesh import settings
from diploid_mesh.cli.common import echo, with_node, with_settings
from diploid_mesh.node import Node
from diploid_mesh.runtime import open_node
from diploid_mesh.store import copying, opening, uploads


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@with_node()
async def backup(node: Node, file: Path) -> None:
    """Copy the store to a new SQLite FILE. The peer may keep running."""
    count = await asyncio.to_thread(copying.backup, node.store.database, node.name, file)
    echo(f"saved {count} messages to {file}; the key is not in it, but in {node.own.key_path}")
    files_path = node.store.database.files_path
    if await node.store.read(uploads.folders_in_use):
        echo(f"the files of messages are not in it either; copy {files_path} now")


@click.command("move-store")
@click.argument("url")
@with_settings()
async def move_store(values: settings.Settings, url: str) -> None:
    """Move the SQLite store to the PostgreSQL database at URL. Stop the peer first."""
    checked = settings.combine([settings.Layer("URL", {"store_url": url})]).store_url
    async with open_node(values.model_copy(update={"store_url": None})) as node:
        with closing(opening.open_database(checked, node.state_path, node.name, "client")) as target:
            count = await asyncio.to_thread(copying.move, node.store.database, target)
    echo(f"moved {count} messages to {target.label}; now set store_url")


COMMANDS = [backup, move_store]
