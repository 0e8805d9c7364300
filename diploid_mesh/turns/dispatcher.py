"""Gives each accepted message its turn: at once, in order within a chat, chats side by side."""

import asyncio
import logging
import random
from abc import ABC, abstractmethod
from functools import partial
from typing import NamedTuple

from diploid_mesh.errors import HopLimitError, SendRefusedError, TurnFailedError, TurnPostponedError
from diploid_mesh.protocol import backoff
from diploid_mesh.settings import Settings
from diploid_mesh.store import failures, inbox, lanes, messages, turns
from diploid_mesh.store.database import Tx
from diploid_mesh.store.messages import Message
from diploid_mesh.store.store import Store
from diploid_mesh.store.turns import Turn
from diploid_mesh.store.workers import Settle, Workers
from diploid_mesh.text import one_line
from diploid_mesh.turns import loops, outgoing

log = logging.getLogger(__name__)


class FinalText(NamedTuple):
    """What a model said last in its turn. It is an answer only if the turn left a request waiting for one."""

    text: str


class Host(ABC):
    """Runs one kind of agent."""

    #: How many chats may have a turn at once, unless `max_parallel_turns` says.
    parallel_turns = 4

    @abstractmethod
    async def run(self, turn: Turn, message: Message) -> str | FinalText | None:
        """Run the turn, and return the answer if the host gives one for its agent.

        Raise TurnFailedError to have it run again. When cancelled, stop the agent.
        """

    async def close(self) -> None:  # noqa: B027 - most hosts hold nothing
        """Called after the last turn."""


class Dispatcher(Workers[Turn]):
    def __init__(
        self, name: str, settings: Settings, store: Store, sends: outgoing.Outgoing, host: Host
    ) -> None:
        super().__init__(store, "in", settings.max_parallel_turns or host.parallel_turns)
        self._name, self._settings, self._sends, self._host = name, settings, sends, host

    def looked(self, tx: Tx, living: set[str]) -> None:
        if not inbox.host(tx, living):
            inbox.note_hosted(tx)

    def begin(self, tx: Tx, head: Message) -> Turn:
        message = messages.move(tx, head, "running", attempts=head.attempts + 1, error=None)
        return turns.begin(tx, message.chat_id, message, outgoing.limits(self._settings))

    async def work(self, job: Turn) -> Settle:
        message = job.message
        assert message
        try:
            async with asyncio.timeout(self._settings.turn_timeout) as limit:
                answer = await self._host.run(job, message)
        except TurnPostponedError as reason:
            return partial(self._postponed, head=message, reason=reason)
        except (Exception, asyncio.CancelledError) as error:
            # A host can leak a cancellation of its own. Taken for a shutdown, it would be rerun without end.
            task = asyncio.current_task()
            if task and task.cancelling():
                raise asyncio.CancelledError from error
            if limit.expired():
                cause = f"the turn took longer than turn_timeout ({self._settings.turn_timeout:g} s)"
            elif isinstance(error, TurnFailedError):
                cause = one_line(str(error))
            else:
                log.exception("the turn for %s raised", message.id)
                cause = one_line(f"{type(error).__name__}: {error}")
            return partial(self._failed, head=message, cause=cause)
        return partial(self._done, head=message, answer=answer)

    def interrupted(self, tx: Tx, head: Message, *, crashed: bool) -> None:
        if crashed:
            # It counts as a failure, or a message that kills the process would do so for ever.
            self._failed(tx, head, "the turn was cut off by a crash", rest=False)
        else:
            messages.move(tx, self._end(tx, head), "pending", error="the turn was cut off by a shutdown")
            lanes.release(tx, head)

    def _end(self, tx: Tx, head: Message) -> Message:
        turns.end_for(tx, head)
        return messages.get(tx, head.seq)

    def _postponed(self, tx: Tx, head: Message, reason: TurnPostponedError) -> None:
        turns.forget_for(tx, head)
        messages.move(
            tx, messages.get(tx, head.seq), "pending", attempts=head.attempts - 1, error=str(reason)
        )
        lanes.release(tx, head, rest=reason.seconds, failing=False)

    def _done(self, tx: Tx, head: Message, answer: str | None) -> None:
        message = self._end(tx, head)
        error = None
        if message.reply == "yes" and answer and answer.strip():
            try:
                # In this transaction, so that a crash leaves the turn and its answer both done or neither.
                self._sends.answer(tx, message, answer)
            except HopLimitError as refusal:
                loops.note_stopped(tx, refusal)
            except SendRefusedError as refusal:
                error = f"the answer was not sent: {refusal}"
        if error:
            failures.unprocessable(tx, message, self._name, error)
        else:
            messages.move(tx, message, "done")
            tx.then(
                lambda: log.info("the turn for %s from %s is done", head.id, head.peer, extra=head.logged)
            )
        lanes.release(tx, head)

    def _failed(self, tx: Tx, head: Message, cause: str, *, rest: bool = True) -> None:
        message = self._end(tx, head)
        message = messages.move(tx, message, "pending", failures=message.failures + 1, error=cause)
        if message.failures >= self._settings.max_turn_attempts:
            failures.unprocessable(tx, message, self._name, cause)
            lanes.release(tx, head)
            return
        tx.then(
            lambda: log.warning(
                "the turn for %s from %s will run again: %s", head.id, head.peer, cause, extra=head.logged
            )
        )
        delay = backoff.delay(4 * lanes.failing_for(tx, head), first=1.0, chance=random.random())
        lanes.release(tx, head, rest=delay if rest else 0.0)
