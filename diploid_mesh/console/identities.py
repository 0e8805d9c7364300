"""The identities that one console can show: the one that it was started for, and the others in its vault."""

import asyncio
from contextlib import AsyncExitStack
from typing import NamedTuple

from diploid_mesh.console.changes import Changes
from diploid_mesh.directory import own
from diploid_mesh.errors import ConfigError, MeshError
from diploid_mesh.node import Node, state_path
from diploid_mesh.runtime import open_peer
from diploid_mesh.settings import Settings
from diploid_mesh.settings.model import Memory
from diploid_mesh.store import opening

#: Each open store has threads, and on PostgreSQL connections.
MAX_IDENTITIES = 20


class Watched(NamedTuple):
    node: Node
    changes: Changes


class Identities:
    """Opens each when it is first needed, as a client. Closing `stack` closes them."""

    def __init__(self, home: Node, stack: AsyncExitStack) -> None:
        self._home, self._stack = home, stack
        self._opening = asyncio.Lock()
        self._open = {home.name: Watched(home, Changes(home))}
        # These settings describe one identity, and would be false of another.
        self._shared = home.settings.model_copy(
            update={"private_key_path": None, "state_path": None, "memory": Memory()}
        )

    async def names(self) -> list[str]:
        others = await asyncio.to_thread(self._others)
        return sorted([self._home.name, *others[: MAX_IDENTITIES - 1]])

    async def get(self, name: str | None) -> Watched:
        name = name or self._home.name
        if name in self._open:
            return self._open[name]
        async with self._opening:
            if name not in await self.names():
                raise MeshError(f"{name[:64]} is not an identity whose key and store are in this vault")
            if name not in self._open:
                node = await self._stack.enter_async_context(open_peer(self._settings_of(name)))
                self._open[name] = Watched(node, Changes(node))
        return self._open[name]

    async def nodes(self) -> dict[str, Node]:
        """All that can be opened. Switching to one that cannot be shows why."""
        found = {}
        for name in await self.names():
            try:
                found[name] = (await self.get(name)).node
            except ConfigError:
                continue
        return found

    def stop_watching(self) -> None:
        for watched in self._open.values():
            watched.changes.stop()

    def _settings_of(self, name: str) -> Settings:
        return self._shared.model_copy(update={"agent_name": name})

    def _others(self) -> list[str]:
        names = own.local_names(self._shared, self._home.own.vault)
        return [name for name in names if name != self._home.name and self._has_store_like_ours(name)]

    def _has_store_like_ours(self, name: str) -> bool:
        """Opening one that keeps its store elsewhere would make an empty one, and show that as the truth."""
        folder = state_path(self._shared, name)
        if self._shared.store_url:
            return folder.is_dir() and not (folder / opening.FILE_NAME).exists()
        return (folder / opening.FILE_NAME).exists()
