"""A Python function as the agent."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass

from diploid_mesh.errors import TurnFailedError
from diploid_mesh.mail.dispatcher import Host
from diploid_mesh.node import Node
from diploid_mesh.protocol.envelope import Action, Reply
from diploid_mesh.store import messages
from diploid_mesh.store.turns import Turn


@dataclass(frozen=True, kw_only=True)
class Message:
    """A message from a peer."""

    id: str
    sender: str
    body: str
    chat_id: str
    action: Action
    reply: Reply
    ref: str | None
    #: An earlier run of this turn may have started.
    redelivery: bool
    #: The team's boot package, in a chat's first turn.
    boot: str | None = None


Handler = Callable[[Message], Awaitable[str | None] | str | None]


class FunctionHost(Host):
    def __init__(
        self, handler: Handler, current_turn: ContextVar[str | None], node: Callable[[], Node]
    ) -> None:
        self.handler, self._current_turn, self._node = handler, current_turn, node

    async def run(self, turn: Turn, message: messages.Message) -> str | None:
        self._current_turn.set(turn.token)
        given = Message(
            id=message.id,
            sender=message.peer,
            body=message.body,
            chat_id=message.chat_id,
            action=message.action,
            reply=message.reply,
            ref=message.ref,
            redelivery=message.attempts > 1,
            boot=await self._node().first_turn_boot(message),
        )
        result: Awaitable[str | None] | str | None
        if inspect.iscoroutinefunction(self.handler):
            result = self.handler(given)
        else:
            result = await self._on_a_thread(given)
        answer = await result if inspect.isawaitable(result) else result
        if message.reply == "yes" and not isinstance(answer, str | None):
            raise TurnFailedError(
                f"the handler returned {type(answer).__name__}", cure="it must return text or None"
            )
        return answer

    async def _on_a_thread(self, message: Message) -> Awaitable[str | None] | str | None:
        call = asyncio.ensure_future(asyncio.to_thread(self.handler, message))
        try:
            return await asyncio.shield(call)
        except asyncio.CancelledError:
            await asyncio.wait(
                [call]
            )  # A thread cannot be stopped, and its chat's next turn must not overlap it.
            raise
