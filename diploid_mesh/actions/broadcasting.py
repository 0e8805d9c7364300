"""One announcement to several peers."""

import asyncio
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace

from diploid_mesh.actions import sending
from diploid_mesh.actions.sending import SendResult
from diploid_mesh.errors import MeshError, SendRefusedError
from diploid_mesh.mail.drafts import Caller, Draft
from diploid_mesh.node import Node
from diploid_mesh.protocol.envelope import Action, Reply

MAX_RECIPIENTS = 1000


async def broadcast(
    node: Node,
    body: str,
    caller: Caller,
    *,
    agents: Iterable[str] | None = None,
    role: str | None = None,
    coupled: bool = False,
    action: Action = "info",
    reply: Reply = "no",
) -> list[SendResult]:
    """To `agents`, or to every peer; `role` and `coupled` narrow that. One refused has failed, with no id."""
    names = await _recipients(node, agents, role, coupled)
    template = Draft(node.name, body, action, reply)
    results: dict[str, SendResult] = {}
    drafts = []
    for name in names:
        try:
            draft = replace(template, to=name)
            await sending.require_peer(node, name)
            drafts.append(draft)
        except MeshError as refusal:
            results[name] = _refused(name, refusal)
    if not drafts:
        raise SendRefusedError(results[names[0]].error)
    with ExitStack() as stack:
        for draft in drafts:
            stack.enter_context(node.courier.attending(draft.peer))
        outcomes = await sending.under_rules(node, lambda tx: node.outbound.queue_each(tx, drafts, caller))
        reports = []
        for draft, outcome in zip(drafts, outcomes, strict=True):
            if isinstance(outcome, SendRefusedError):
                results[draft.peer] = _refused(draft.peer, outcome)
            else:
                reports.append(sending.report(node, *outcome))
        results |= {report.to: report for report in await asyncio.gather(*reports)}
    return [results[name] for name in names]


def _refused(name: str, refusal: MeshError) -> SendResult:
    return SendResult("", name, "failed", error=str(refusal))


async def _recipients(node: Node, agents: Iterable[str] | None, role: str | None, coupled: bool) -> list[str]:
    known, _ = await asyncio.to_thread(node.own.vault.survey)
    if agents is None:
        agents = (peer.name for peer in known if peer.url and peer.name != node.name)
    names = list(dict.fromkeys(name.strip().lower() for name in agents))
    if role:
        with_role = {peer.name for peer in known if peer.role.lower() == role.strip().lower()}
        names = [name for name in names if name in with_role]
    if coupled:
        if node.memory is None:
            raise SendRefusedError("no peer is coupled, as shared memory is off")
        near = set(await node.memory.coupled())
        names = [name for name in names if name in near]
    if not names:
        raise SendRefusedError("no peer matches", cure="mesh_list shows names and roles")
    if len(names) > MAX_RECIPIENTS:
        raise SendRefusedError(
            f"a broadcast may have {MAX_RECIPIENTS} recipients", cure="narrow it by agents or role"
        )
    return names
