"""Tools that send and route messages."""

from dataclasses import dataclass, replace
from typing import Annotated

from mcp.server import MCPServer
from pydantic import BeforeValidator, Field

from diploid_mesh.actions import sending, sessions
from diploid_mesh.actions.sending import SendResult
from diploid_mesh.mcp.toolkit import tool
from diploid_mesh.node import Node
from diploid_mesh.protocol.envelope import Action, Reply
from diploid_mesh.settings import AnyCase
from diploid_mesh.turns.outgoing import Caller, Draft

# Models write a Telegram chat id as a number.
_NumberAsText = BeforeValidator(lambda value: str(value) if type(value) is int else value)

Agent = Annotated[str, Field(description="The peer's name, as mesh_list gives it.")]
TurnToken = Annotated[str | None, Field(description="The turn token in your prompt, if it has one.")]
Session = Annotated[str | None, Field(description="A named chat at the peer. Filled in for a reply.")]


@dataclass(frozen=True)
class Mapped:
    session: str
    chat_id: str
    note: str | None


def add(server: MCPServer, node: Node, caller: Caller) -> None:
    def within(turn: str | None) -> Caller:
        return replace(caller, turn=caller.turn or turn)

    @tool(server)
    async def mesh_send(
        agent: Agent,
        message: str,
        action: Annotated[
            Action, AnyCase, Field(description="do: asks for work. info: only informs.")
        ] = "do",
        reply: Annotated[
            Reply,
            AnyCase,
            Field(
                description="yes: you need an answer. no: you do not. end: your last word; closes the thread."
            ),
        ] = "yes",
        ref: Annotated[
            str | None, Field(description="The id that you answer. Filled in for a reply.")
        ] = None,
        session: Session = None,
        from_session: Annotated[str | None, Field(description="Your own named chat, for the answer.")] = None,
        turn: TurnToken = None,
    ) -> SendResult:
        """Send a message to another agent, or answer one. Any answer arrives later as a new message.
        Use reply=end for a final answer, and never send mere thanks. Status `queued` means that the
        message is saved and will be retried, so do not send it again; `failed` comes with its cause."""
        draft = Draft(agent.strip(), message, action, reply, ref, session, from_session)
        return await sending.send(node, draft, within(turn))

    @tool(server)
    async def mesh_map_session(session: str, chat_id: Annotated[str, _NumberAsText]) -> Mapped:
        """Route incoming messages that name `session` to the chat `chat_id`. The mapping is kept."""
        return Mapped(session, chat_id, await sessions.map_session(node, session, chat_id))
