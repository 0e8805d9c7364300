"""Sending a question and waiting for its answer."""

import asyncio
import time
from dataclasses import dataclass
from typing import Literal

from diploid_mesh.actions import sending
from diploid_mesh.errors import SendRefusedError
from diploid_mesh.node import Node
from diploid_mesh.store import messages, waiters
from diploid_mesh.store.database import Tx
from diploid_mesh.turns.drafts import Caller, Draft
from diploid_mesh.turns.outgoing import Queued

#: Under the minute after which many MCP clients give a call up.
DEFAULT_TIMEOUT = 50.0
MAX_TIMEOUT = 24 * 3600.0


@dataclass(frozen=True)
class AskResult:
    """`answered` comes with the answer. `delivered` and `queued` mean that none came in time: do not
    ask again, as a late answer arrives as an ordinary message."""

    id: str
    to: str
    status: Literal["answered", "delivered", "queued", "failed"]
    #: The peer's own words.
    answer: str | None = None
    answer_id: str | None = None
    #: What the answer wants in return: `yes`, `no` or `end`.
    answer_reply: str | None = None
    error: str | None = None
    note: str | None = None


async def ask(node: Node, draft: Draft, caller: Caller, timeout: float) -> AskResult:
    if not 0 < timeout <= MAX_TIMEOUT:
        raise SendRefusedError(f"the timeout must be more than 0 and at most {MAX_TIMEOUT:g} seconds")
    if draft.reply != "yes":
        raise SendRefusedError("only a message with reply=yes gets an answer to wait for")
    deadline = time.monotonic() + timeout

    def queue_and_wait(tx: Tx) -> Queued:
        # A thread of its own, or the answer would close the one that this turn has yet to answer.
        queued = node.outgoing.queue(tx, draft, caller, new_thread=True)
        waiters.add(tx, queued.message, timeout)
        return queued

    await sending.require_peer(node, draft.peer)
    with node.courier.attending(draft.peer):
        question, advice = await sending.under_rules(node, queue_and_wait)
        try:
            with node.store.watch(question.topic) as watch:
                while (left := deadline - time.monotonic()) > 0 and not await node.store.read(
                    waiters.is_over, question
                ):
                    await watch.wait(left)
        except asyncio.CancelledError:
            await node.store.write(waiters.give_up, question.seq, node.settings)
            raise
    if answer := await node.store.write(waiters.take, question.seq):
        return AskResult(
            question.id, question.peer, "answered", answer.body, answer.id, answer.reply, note=advice
        )
    sent = sending.result(await node.store.read(messages.get, question.seq))
    late = f"No answer came within {timeout:g} s. If one comes later, it arrives as an ordinary message."
    return AskResult(
        sent.id, sent.to, sent.status, error=sent.error, note=None if sent.status == "failed" else late
    )
