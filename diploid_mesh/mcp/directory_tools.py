"""Tools for peers, the registry and our own health."""

from dataclasses import dataclass
from typing import Annotated

from mcp.server import MCPServer
from pydantic import Field

from diploid_mesh.actions import membership, overview
from diploid_mesh.directory.trust import SyncReport
from diploid_mesh.errors import RegistryError
from diploid_mesh.mcp.toolkit import tool
from diploid_mesh.node import Node

OwnName = Annotated[str | None, Field(description="Your own name; best left out.")]
OwnUrl = Annotated[str | None, Field(description="Where peers reach you; leave out to keep it.")]


@dataclass(frozen=True)
class PeerList:
    name: str
    peers: list[overview.Peer]


@dataclass(frozen=True)
class Health:
    name: str
    ok: bool
    checks: list[overview.Check]


@dataclass(frozen=True)
class Registered:
    identity: membership.Card
    published: bool
    note: str | None = None


@dataclass(frozen=True)
class Joined:
    identity: membership.Card
    published: bool
    sync: SyncReport


@dataclass(frozen=True)
class Deregistered:
    name: str
    removed: bool


def add(server: MCPServer, node: Node) -> None:
    @tool(server, read_only=True)
    async def mesh_list() -> PeerList:
        """List the peers that you can message, with role, description, coupling and any delivery problem."""
        return PeerList(node.name, await overview.peers(node))


def add_upkeep(server: MCPServer, node: Node) -> None:
    @tool(server, read_only=True)
    async def mesh_status() -> overview.Status:
        """Show your identity and counts and, with shared memory, your context and coherence."""
        return await overview.status(node)

    @tool(server, read_only=True)
    async def mesh_health() -> Health:
        """Check your key, store, backlog and registry. Use it when messages do not get through."""
        checks = await overview.health(node)
        return Health(node.name, all(check.ok for check in checks), checks)

    @tool(server)
    async def mesh_register(
        name: OwnName = None,
        url: OwnUrl = None,
        role: str | None = None,
        description: str | None = None,
        publish: bool = True,
    ) -> Registered:
        """Write your own identity to the local vault and, with `publish`, to the registry if there is one."""
        membership.require_own_name(node, name)
        url = await membership.vetted_url(node, url)
        card = await membership.register(node, url=url, role=role, description=description)
        if not (publish and node.settings.registry_url):
            return Registered(card, published=False)
        try:
            return Registered(await membership.publish(node), published=True)
        except RegistryError as error:
            return Registered(card, published=False, note=str(error))

    @tool(server)
    async def mesh_publish(
        name: OwnName = None,
        url: OwnUrl = None,
        role: str | None = None,
        description: str | None = None,
        ttl: Annotated[int | None, Field(ge=0, le=10**9, description="Seconds that it outlives you.")] = None,
    ) -> Registered:
        """Publish your own identity to the registry, so that peers elsewhere can find you."""
        membership.require_own_name(node, name)
        url = await membership.vetted_url(node, url)
        return Registered(
            await membership.publish(node, url=url, role=role, description=description, ttl=ttl), True
        )

    @tool(server)
    async def mesh_sync(name: str | None = None) -> SyncReport:
        """Copy one peer, or all, from the registry to the local vault. A known key is never replaced."""
        return await node.directory.sync(name)

    @tool(server)
    async def mesh_deregister(name: Annotated[str, Field(description="Your own name.")]) -> Deregistered:
        """Withdraw your entry from the registry. Peers that already know you can still reach you."""
        return Deregistered(name, await membership.deregister(node, name))

    @tool(server)
    async def mesh_join() -> Joined:
        """Register and publish yourself, then fetch all peers from the registry."""
        if not node.settings.registry_url:
            return Joined(await membership.register(node), published=False, sync=SyncReport())
        report = await membership.join(node)
        return Joined(membership.card(node), published=True, sync=report)
