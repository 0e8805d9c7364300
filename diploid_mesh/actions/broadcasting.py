"""One message to several peers, without waiting for answers."""

import asyncio
from collections.abc import Iterable

from diploid_mesh.actions import recipients, sending
from diploid_mesh.actions.sending import SendResult
from diploid_mesh.errors import SendRefusedError
from diploid_mesh.mail.drafts import Caller, Draft
from diploid_mesh.node import Node
from diploid_mesh.protocol.envelope import Action, Reply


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
    """To `agents`, or to every peer; `role` and `coupled` narrow that."""
    names = await recipients.choose(node, agents, role or None, coupled=coupled)
    return await send_each(node, Draft(node.name, body, action, reply), names, caller)


async def send_each(node: Node, draft: Draft, names: list[str], caller: Caller) -> list[SendResult]:
    """A result for each name, in order. One that was refused has failed, with no id."""
    drafts, refusals = await recipients.address(node, draft, names)
    async with recipients.ready(node, drafts, caller) as drafts:
        outcomes = await sending.under_rules(node, lambda tx: node.outbound.queue_each(tx, drafts, caller))
        reports = []
        for copy, outcome in zip(drafts, outcomes, strict=True):
            if isinstance(outcome, SendRefusedError):
                refusals[copy.peer] = outcome
            else:
                reports.append(sending.report(node, *outcome))
        results = {report.to: report for report in await asyncio.gather(*reports)}
    for name, refusal in refusals.items():
        results[name] = SendResult("", name, "failed", error=str(refusal))
    return [results[name] for name in names]
