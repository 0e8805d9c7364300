"""The routes that only look."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Annotated, TypeVar

from fastapi import APIRouter, Path, Query

from diploid_mesh.actions import overview
from diploid_mesh.console import views
from diploid_mesh.console.changes import Changes
from diploid_mesh.console.views import Json
from diploid_mesh.node import Node
from diploid_mesh.store import browsing, history
from diploid_mesh.store import peers as stored_peers
from diploid_mesh.store.browsing import END, Page
from diploid_mesh.store.messages import Status

T = TypeVar("T")
Seq = Annotated[int, Path(ge=0, le=END)]
Before = Annotated[int, Query(ge=0, le=END)]

PAGE = 50


def router(node: Node, changes: Changes) -> APIRouter:
    routes = APIRouter()
    read = node.store.read

    @routes.get("/changes")
    async def next_change(seen: int | None = None) -> int:
        return await changes.after(seen)

    @routes.get("/status")
    async def status() -> Json:
        counts = {name: await read(history.count, name) for name in ("pending", "running", "failed")}
        return asdict(await overview.status(node)) | counts | {"served": await node.is_served()}

    @routes.get("/peers")
    async def peers() -> list[Json]:
        totals = await read(stored_peers.all_totals)
        return [
            vars(peer) | {"received": total.received, "sent": total.sent}
            for peer in await overview.peers(node)
            for total in [totals.get(peer.name, stored_peers.Totals())]
        ]

    @routes.get("/threads")
    async def threads(peer: str = "", before: Before = END) -> Json:
        found = await read(browsing.threads, peer=peer.lower(), limit=PAGE, before=before)
        return _shown(found, views.thread)

    @routes.get("/threads/{root}")
    async def conversation(root: Seq, before: Before = END) -> Json:
        return _shown(await read(browsing.conversation, root, limit=PAGE, before=before), views.message)

    @routes.get("/messages")
    async def with_status(status: Status, before: Before = END) -> Json:
        return _shown(await read(browsing.with_status, status, limit=PAGE, before=before), views.message)

    @routes.get("/messages/{seq}")
    async def whole_message(seq: Seq) -> Json:
        return views.message(await read(browsing.message, seq), whole=True)

    @routes.get("/search")
    async def search(text: str, before: Before = END) -> Json:
        return _shown(await read(browsing.search, text, limit=PAGE, before=before), views.message)

    return routes


def _shown(page: Page[T], show: Callable[[T], Json]) -> Json:
    return {"items": [show(item) for item in page.items], "older": page.older}
