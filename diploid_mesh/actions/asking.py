"""Sending a question and waiting for its answer."""

import asyncio
import time
from dataclasses import dataclass
from typing import Literal

from diploid_mesh.actions import sending
from diploid_mesh.actions.pages import Cursor, Page
from diploid_mesh.errors import SendRefusedError
from diploid_mesh.mail import gate, progress, taking
from diploid_mesh.mail.drafts import Caller, Draft
from diploid_mesh.mail.outbound import Queued
from diploid_mesh.node import Node
from diploid_mesh.store import messages, peers, waiters
from diploid_mesh.store.database import Tx
from diploid_mesh.store.messages import Message

#: Under the minute after which many MCP clients give a call up.
DEFAULT_TIMEOUT = 50.0
MAX_TIMEOUT = 24 * 3600.0


@dataclass(frozen=True)
class AskResult:
    """`answered` comes with the answer. Otherwise `progress` and `note` say how things stand. Unless the
    request has ended, do not ask again: a late answer arrives as an ordinary message."""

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
    #: `held`, `waiting`, `running`, `finished`, `answered`, `cancelled` or `expired`, if the peer has said.
    progress: str | None = None
    #: The answer says that the work failed.
    is_failure: bool = False


async def ask(node: Node, draft: Draft, caller: Caller, timeout: float, *, paged: bool = False) -> AskResult:
    """With `paged`, a long answer gives its first page, and the rest stays unread."""
    if not 0 < timeout <= MAX_TIMEOUT:
        raise SendRefusedError(f"the timeout must be more than 0 and at most {MAX_TIMEOUT:g} seconds")
    if draft.reply != "yes":
        raise SendRefusedError("only a message with reply=yes gets an answer to wait for")
    deadline = time.monotonic() + timeout

    await sending.require_peer(node, draft.peer)
    call = _Call(node, paged)
    try:
        with node.courier.attending(draft.peer):
            question, advice = await sending.under_rules(
                node, lambda tx: call.begin(tx, draft, caller, timeout)
            )
            await _wait(node, question, deadline)
        answer, text = await node.store.write(call.take, question)
    except asyncio.CancelledError:
        # A write runs even if its caller is cancelled, and writes run in order.
        await node.store.write(call.undo)
        raise
    if answer:
        if len(text) < len(answer.body):
            rest = f'mesh_thread(id="{question.id}", cursor="{Cursor(answer.seq, len(text))}")'
            advice = f"The answer goes on: read the rest with {rest}. {advice or ''}".strip()
        return AskResult(
            question.id,
            question.peer,
            "answered",
            text,
            answer.id,
            answer.reply,
            note=advice,
            progress="answered",
            is_failure=bool(answer.is_failure),
        )
    return await node.store.read(_unanswered, question.seq, timeout)


_STATES = {
    "held": "It is held at {peer}, until that peer's operator releases it.",
    "waiting": "It is waiting for its turn at {peer}.",
    "running": "{peer} is still working on it.",
    "finished": "{peer} has finished without an answer.",
    "answered": "{peer} has answered, and the answer is held here: `diploid-mesh release {peer}` lets it in.",
    "cancelled": "It was cancelled.",
    "expired": "It expired before it was started.",
}


def _unanswered(tx: Tx, seq: int, timeout: float) -> AskResult:
    question = messages.get(tx, seq)
    totals = peers.totals(tx, question.peer)
    notes = []
    if question.progress:
        notes.append(_STATES[question.progress].format(peer=question.peer))
    elif question.status == "queued":
        notes.append(f"{question.peer} is down or does not take it yet, so it waits in our outbox.")
    elif question.status == "delivered" and totals.lacks(progress.KIND):
        notes.append(f"{question.peer} has it, and cannot report how far it has come.")
    if not question.has_ended:
        notes.append(
            f"No answer came within {timeout:g} s. If one comes later, it arrives as an ordinary message."
        )
    notes += sending.expiry_notes(tx, question)
    sent = sending.result(question)
    error = sent.error
    if question.status == "queued":
        error = error or totals.last_error
    return AskResult(
        sent.id, sent.to, sent.status, error=error, note=" ".join(notes) or None, progress=sent.progress
    )


async def _wait(node: Node, question: Message, deadline: float) -> None:
    with node.store.watch(question.topic) as watch:
        while time.monotonic() < deadline and not await node.store.read(taking.wait_is_over, question):
            await watch.wait(deadline - time.monotonic())


class _Call:
    """What one ask has done in the store, so that a cancelled one can leave its answer to the inbox."""

    def __init__(self, node: Node, paged: bool) -> None:
        self._node, self._paged = node, paged
        self._question: Message | None = None
        self._taken: Message | None = None

    def begin(self, tx: Tx, draft: Draft, caller: Caller, timeout: float) -> Queued:
        # A thread of its own, or the answer would close the one that this turn has yet to answer.
        queued = self._node.outbound.queue(tx, draft, caller, new_thread=True)
        waiters.add(tx, queued.message, timeout)
        self._question = queued.message
        return queued

    def take(self, tx: Tx, question: Message) -> tuple[Message | None, str]:
        """The answer, and as much of its text as the caller gets."""
        answer = self._taken = waiters.remove(tx, question.seq)
        if answer is None:
            return None, ""
        text = answer.body
        if self._paged:
            text = Page().add_text(text) or ""
        taking.note_given(tx, answer, len(text))
        return answer, text

    def undo(self, tx: Tx) -> None:
        if self._taken:
            answer = taking.put_back(tx, self._taken)
            if answer.status == "pending":
                gate.judge_again(tx, answer, self._node.settings)
        elif self._question:
            taking.stop_waiting(tx, self._question.seq, self._node.settings)
