"""Any Agent Client Protocol agent: one child process, and one session in it for each chat."""

import asyncio
import logging
import os
import sys
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any, cast

import acp
from acp import schema
from acp.client.connection import ClientSideConnection

from diploid_mesh import __version__
from diploid_mesh.errors import TurnFailedError
from diploid_mesh.hosts import acp_permissions, children
from diploid_mesh.node import Node
from diploid_mesh.store import facts
from diploid_mesh.store.messages import Message
from diploid_mesh.store.turns import Turn
from diploid_mesh.text import one_line
from diploid_mesh.turns import prompt
from diploid_mesh.turns.dispatcher import Host

log = logging.getLogger(__name__)

_START_SECONDS = 120.0
_CANCEL_SECONDS = 5.0
_MAX_LINE_BYTES = 64 * 1024 * 1024


class _Client:
    """Our side of the connection. It offers the agent no files and no terminal."""

    def __init__(self, policy: list[str]) -> None:
        self._policy = policy
        # A permission request may repeat only the id of a call that an update described.
        self.calls: dict[str, dict[str, dict[str, Any]]] = {}

    def _describe(self, session_id: str, call: Any) -> dict[str, Any]:
        known = self.calls.setdefault(session_id, {}).setdefault(call.tool_call_id, {})
        known |= {name: value for name in ("kind", "title", "raw_input") if (value := getattr(call, name))}
        return known

    async def session_update(self, session_id: str, update: Any, **_: Any) -> None:
        if isinstance(update, schema.ToolCallStart | schema.ToolCallProgress):
            self._describe(session_id, update)

    async def request_permission(
        self,
        session_id: str,
        tool_call: schema.ToolCallUpdate,
        options: list[schema.PermissionOption],
        **_: Any,
    ) -> schema.RequestPermissionResponse:
        call = self._describe(session_id, tool_call)
        kind, title = call.get("kind"), call.get("title")
        allowed = acp_permissions.allows(
            self._policy, kind=kind, title=title, raw_input=call.get("raw_input")
        )
        if not allowed:
            log.warning(
                "refused the agent's request to %s: %s; see acp_allow", kind or "act", one_line(title or "")
            )
        # Never `allow_always`: the agent would keep it after the policy has changed.
        for option in options:
            if option.kind == ("allow_once" if allowed else "reject_once"):
                return schema.RequestPermissionResponse(
                    outcome=schema.AllowedOutcome(outcome="selected", option_id=option.option_id)
                )
        return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))


class _Child:
    connection: ClientSideConnection
    process: asyncio.subprocess.Process
    can: schema.AgentCapabilities

    def __init__(self, policy: list[str]) -> None:
        self.client = _Client(policy)
        self.sessions: dict[str, str] = {}
        self.stack = AsyncExitStack()
        self.last_words = ""
        self.usable = False

    async def start(self, words: list[str]) -> None:
        # The SDK passes on almost no environment, and an agent needs its API keys.
        self.connection, self.process = await self.stack.enter_async_context(
            acp.spawn_agent_process(
                cast(acp.Client, self.client),
                *words,
                env=os.environ,
                transport_kwargs={"limit": _MAX_LINE_BYTES},
            )
        )
        self.stack.callback(asyncio.create_task(self._drain_stderr()).cancel)
        us = schema.Implementation(name="diploid-mesh", version=__version__)
        hello = await asyncio.wait_for(
            self.connection.initialize(acp.PROTOCOL_VERSION, client_info=us), _START_SECONDS
        )
        self.can = hello.agent_capabilities or schema.AgentCapabilities()
        self.usable = True

    async def _drain_stderr(self) -> None:
        while self.process.stderr and (chunk := await self.process.stderr.read(65536)):
            self.last_words = one_line(chunk[-250:].decode(errors="replace"))
            log.debug("agent: %s", chunk.decode(errors="replace").rstrip())

    def kill(self) -> None:
        self.usable = False
        with suppress(ProcessLookupError):
            self.process.kill()


class AcpHost(Host):
    def __init__(self, node: Node, command: str) -> None:
        self._node = node
        self._words = children.split_command("--acp", command)
        self._variables = children.share_settings(node)
        self._child = _Child([])
        self._starting = asyncio.Lock()

    async def run(self, turn: Turn, message: Message) -> None:
        child = None
        try:
            child = await self._living_child()
            fresh = turn.chat_id not in child.sessions
            if fresh:
                child.sessions[turn.chat_id] = await self._open_session(child, turn.chat_id)
            briefing = await self._node.store.read(
                prompt.briefing, self._node.name, turn.chat_id, current=message, compact=not fresh
            )
            boot = await self._node.first_turn_boot(message)
            text = "\n\n".join(
                filter(None, [prompt.rule(turn, message), briefing, boot, prompt.quotation(message)])
            )
            stop_reason = await self._prompt(child, child.sessions[turn.chat_id], text)
        except acp.RequestError as error:
            if child:
                child.sessions.pop(turn.chat_id, None)  # It may be the session that is broken.
            raise TurnFailedError(f"the agent answered with an error: {error}") from error
        except OSError as error:
            child = child or self._child
            child.usable = False
            raise TurnFailedError(
                f"the agent process is gone or silent ({error}) {child.last_words}"
            ) from error
        if stop_reason != "end_turn":
            raise TurnFailedError(f"the agent stopped early ({stop_reason})")

    async def close(self) -> None:
        with suppress(OSError):
            await self._child.stack.aclose()

    async def _living_child(self) -> _Child:
        async with self._starting:
            if not self._child.usable or self._child.process.returncode is not None:
                await self.close()
                self._child = _Child([*self._node.settings.acp_allow])
                await self._child.start(self._words)
            return self._child

    async def _open_session(self, child: _Child, chat_id: str) -> str:
        tools = schema.McpServerStdio(
            name=acp_permissions.SERVER_NAME,
            command=sys.executable,
            args=["-m", "diploid_mesh.mcp", f"--chat-id={chat_id}"],
            env=[schema.EnvVariable(name=name, value=value) for name, value in self._variables.items()],
        )
        place: dict[str, Any] = {"cwd": str(Path.cwd()), "mcp_servers": [tools]}
        if earlier := await self._node.store.read(facts.get, "acp", chat_id):
            try:
                if child.can.session_capabilities and child.can.session_capabilities.resume is not None:
                    await child.connection.resume_session(session_id=earlier, **place)
                    return earlier
                if child.can.load_session:
                    await child.connection.load_session(session_id=earlier, **place)
                    return earlier
            except acp.RequestError as error:
                log.warning("chat %s starts a new agent session: %s", chat_id, one_line(str(error)))
        session_id = (await child.connection.new_session(**place)).session_id
        await self._node.store.write(facts.put, "acp", chat_id, session_id)
        return session_id

    async def _prompt(self, child: _Child, session_id: str, text: str) -> str:
        answer = asyncio.create_task(
            child.connection.prompt(
                session_id=session_id, prompt=[schema.TextContentBlock(type="text", text=text)]
            )
        )
        try:
            return (await asyncio.shield(answer)).stop_reason
        except asyncio.CancelledError:
            # The turn must be over before it runs again, so an agent that will not stop is killed.
            try:
                async with asyncio.timeout(_CANCEL_SECONDS):
                    await child.connection.cancel(session_id=session_id)
                    await answer
            except acp.RequestError:
                pass
            except OSError:
                child.kill()
            raise
        finally:
            child.client.calls.pop(session_id, None)
