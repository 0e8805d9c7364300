"""The routes that change something. Each calls the action that the command line calls."""

from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, Body

from diploid_mesh.actions import control, inbox, sending
from diploid_mesh.console.reading import Seq
from diploid_mesh.console.views import Json
from diploid_mesh.mail.drafts import Caller, Draft
from diploid_mesh.node import Node
from diploid_mesh.store import browsing, messages
from diploid_mesh.store.database import Tx
from diploid_mesh.store.peers import Policy
from diploid_mesh.text import encodable


def router(node: Node) -> APIRouter:
    routes = APIRouter()
    read = node.store.read

    @routes.post("/messages/{seq}/release")
    async def release(seq: Seq) -> Json:
        await inbox.release(node, id=await read(_id_for, seq))
        return {"status": "released"}

    @routes.post("/messages/{seq}/retry")
    async def retry(seq: Seq) -> Json:
        outcome = await sending.retry(node, await read(_id_for, seq))
        return vars(outcome) if isinstance(outcome, sending.SendResult) else {"status": outcome.status}

    @routes.post("/messages/{seq}/cancel")
    async def cancel(seq: Seq) -> Json:
        return {"status": (await control.cancel(node, await read(_id_for, seq))).status}

    @routes.post("/policy")
    async def set_policy(peer: Annotated[str, Body()], policy: Annotated[Policy, Body()]) -> Json:
        return {"held": await control.set_policy(node, peer, policy)}

    @routes.post("/release")
    async def release_peer(peer: Annotated[str, Body(embed=True, min_length=1)]) -> Json:
        return {"released": await inbox.release(node, peer=peer)}

    @routes.post("/send")
    async def send(draft: Draft) -> Json:
        result = await sending.send(node, replace(draft, body=encodable(draft.body)), Caller())
        return vars(result) | {"root": (await read(messages.with_id, result.to, result.id))["out"].root}

    return routes


def _id_for(tx: Tx, seq: int) -> str:
    message = browsing.message(tx, seq)
    return f"{message.peer}/{message.id}"
