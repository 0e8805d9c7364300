"""What the page can ask for: the routes that only look, those that change something, and those of memory.

A route parses its arguments, calls the action or query that the command line calls, and hands the result to
`views`. It has no rules of its own.
"""

from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Annotated, TypeVar

from fastapi import APIRouter, Body, Path, Query

from diploid_mesh.actions import cancelling, control, inbox, overview, sending
from diploid_mesh.console import views
from diploid_mesh.console.changes import Changes
from diploid_mesh.console.views import Json
from diploid_mesh.mail.drafts import Caller, Draft
from diploid_mesh.node import Node
from diploid_mesh.store import browsing, history, messages
from diploid_mesh.store import peers as stored_peers
from diploid_mesh.store.browsing import END, Page
from diploid_mesh.store.database import Tx
from diploid_mesh.store.messages import Status
from diploid_mesh.store.peers import Policy
from diploid_mesh.text import encodable

T = TypeVar("T")
Seq = Annotated[int, Path(ge=0, le=END)]
Before = Annotated[int, Query(ge=0, le=END)]

PAGE = 50


def reading(node: Node, changes: Changes) -> APIRouter:
    router = APIRouter()
    read = node.store.read

    @router.get("/changes")
    async def next_change(seen: int | None = None) -> int:
        return await changes.after(seen)

    @router.get("/status")
    async def status() -> Json:
        counts = {name: await read(history.count, name) for name in ("pending", "running", "failed")}
        return asdict(await overview.status(node)) | counts | {"served": await node.is_served()}

    @router.get("/peers")
    async def peers() -> list[Json]:
        totals = await read(stored_peers.all_totals)
        shown = []
        for peer in await overview.peers(node):
            total = totals.get(peer.name, stored_peers.Totals())
            shown.append(vars(peer) | {"received": total.received, "sent": total.sent})
        return shown

    @router.get("/threads")
    async def threads(peer: str = "", before: Before = END) -> Json:
        found = await read(browsing.threads, peer=peer.lower(), limit=PAGE, before=before)
        return _shown(found, views.thread)

    @router.get("/threads/{root}")
    async def conversation(root: Seq, before: Before = END) -> Json:
        return _shown(await read(browsing.conversation, root, limit=PAGE, before=before), views.message)

    @router.get("/messages")
    async def with_status(status: Status, before: Before = END) -> Json:
        return _shown(await read(browsing.with_status, status, limit=PAGE, before=before), views.message)

    @router.get("/messages/{seq}")
    async def whole_message(seq: Seq) -> Json:
        return views.message(await read(browsing.message, seq), whole=True)

    @router.get("/search")
    async def search(text: str, before: Before = END) -> Json:
        return _shown(await read(browsing.search, text, limit=PAGE, before=before), views.message)

    return router


def changing(node: Node) -> APIRouter:
    router = APIRouter()
    read = node.store.read

    @router.post("/messages/{seq}/release")
    async def release(seq: Seq) -> Json:
        await inbox.release(node, id=await read(_id_for, seq))
        return {"status": "released"}

    @router.post("/messages/{seq}/retry")
    async def retry(seq: Seq) -> Json:
        outcome = await sending.retry(node, await read(_id_for, seq))
        if isinstance(outcome, sending.SendResult):
            return vars(outcome)
        return {"status": outcome.status}

    @router.post("/messages/{seq}/cancel")
    async def cancel(seq: Seq) -> Json:
        result = await cancelling.cancel(node, await read(_id_for, seq))
        return {"status": (await read(messages.get, seq)).status, "note": result.note}

    @router.post("/policy")
    async def set_policy(peer: Annotated[str, Body()], policy: Annotated[Policy, Body()]) -> Json:
        return {"held": await control.set_policy(node, peer, policy)}

    @router.post("/release")
    async def release_peer(peer: Annotated[str, Body(embed=True, min_length=1)]) -> Json:
        return {"released": await inbox.release(node, peer=peer)}

    @router.post("/send")
    async def send(draft: Draft) -> Json:
        result = await sending.send(node, replace(draft, body=encodable(draft.body)), Caller())
        return vars(result) | {"root": (await read(messages.with_id, result.to, result.id))["out"].root}

    return router


def memory(node: Node) -> APIRouter:
    router = APIRouter()

    @router.get("/memory")
    async def recall(query: str = "") -> Json:
        if node.memory is None:
            return {"enabled": False}
        from diploid_mesh.memory import shared

        couplings = await shared.of(node).couplings()
        entries = await shared.of(node).recall(query, PAGE)
        return {
            "enabled": True,
            "partners": [{"name": name, **coupling._asdict()} for name, coupling in couplings.items()],
            "entries": [views.memory(entry) for entry in entries],
        }

    @router.post("/memory/forget")
    async def forget(key: Annotated[str, Body(embed=True)]) -> Json:
        from diploid_mesh.memory import shared

        await shared.of(node).forget(key)
        return {}

    return router


def _shown(page: Page[T], show: Callable[[T], Json]) -> Json:
    return {"items": [show(item) for item in page.items], "older": page.older}


def _id_for(tx: Tx, seq: int) -> str:
    message = browsing.message(tx, seq)
    return f"{message.peer}/{message.id}"
