"""The mirror through Telegram's Bot API."""

import asyncio
import json
import logging
import random
import time
from collections.abc import Awaitable, Callable
from typing import Any

from diploid_mesh.errors import AddressBlockedError, UnreachableError
from diploid_mesh.mirror import feed
from diploid_mesh.node import Node
from diploid_mesh.protocol import backoff, wire
from diploid_mesh.protocol.addresses import Scope
from diploid_mesh.store import keyvalue, notices
from diploid_mesh.store.notices import Event, Notice
from diploid_mesh.text import one_line

log = logging.getLogger(__name__)

MAX_UTF16_UNITS = 4096
# Telegram allows about one message a second in a chat, and 20 a minute in a group.
_CHAT_PAUSE, _GROUP_PAUSE = 1.0, 3.0
_SUBSCRIBER = "telegram"

Sleep = Callable[[float], Awaitable[None]]


async def plug_in(node: Node, sleep: Sleep = asyncio.sleep) -> None:
    if node.settings.telegram.bot_token:
        events: list[Event] = ["delivered", "failed", "alert"]
        if node.settings.telegram.inbound:
            events.append("received")
        await feed.follow(node.store, node.tasks, _SUBSCRIBER, events, _Bot(node, sleep).tell)
    elif node.role == "server":
        await node.store.write(notices.subscribe, _SUBSCRIBER, [])


def pieces(text: str) -> list[str]:
    """Cut between characters, counting as Telegram does. It refuses a piece that is all white space."""
    found = []
    start = units = 0
    for position, character in enumerate(text):
        width = 2 if character > "\uffff" else 1
        if units + width > MAX_UTF16_UNITS:
            found.append(text[start:position])
            start, units = position, 0
        units += width
    return [piece for piece in (*found, text[start:]) if piece.strip()]


class _Bot:
    def __init__(self, node: Node, sleep: Sleep) -> None:
        self._node, self._settings, self._sleep = node, node.settings.telegram, sleep

    async def tell(self, notice: Notice) -> None:
        parts = pieces(str(feed.line(notice, self._node.name)))
        for number, piece in enumerate(parts[notice.progress :], start=notice.progress + 1):
            chat_id = await self._send(piece)
            await self._node.store.write(notices.advance, notice, number)
            await self._sleep(_GROUP_PAUSE if chat_id.startswith(("-", "@")) else _CHAT_PAUSE)

    async def _send(self, text: str) -> str:
        """Returns the chat's present id, once Telegram has taken the text or refused it for good."""
        store, configured = self._node.store, str(self._settings.chat_id)
        failing_since = None
        while True:
            chat_id = await store.read(keyvalue.get, "telegram", configured) or configured
            status, fields = await self._post(chat_id, text)
            parameters = found if isinstance(found := fields.get("parameters"), dict) else {}
            said = one_line(str(fields.get("description", "")).replace(str(self._settings.bot_token), "…"))
            moved_to, wait = parameters.get("migrate_to_chat_id"), parameters.get("retry_after")
            if status == 200:
                return chat_id
            if isinstance(moved_to, int) and str(moved_to) != chat_id:
                await store.write(keyvalue.put, "telegram", configured, str(moved_to))
                wait = _CHAT_PAUSE
            elif status < 500 and status != 429:
                log.warning(
                    "Telegram refused a mirrored message (%d %s); check the telegram settings", status, said
                )
                return chat_id
            elif failing_since is None:
                failing_since = time.monotonic()
                log.warning("the Telegram mirror is waiting: %s", said or f"HTTP {status}")
            if not isinstance(wait, int | float) or not 0 < wait < 86400:
                wait = backoff.delay(time.monotonic() - (failing_since or 0), first=2, chance=random.random())
            await self._sleep(wait)

    async def _post(self, chat_id: str, text: str) -> tuple[int, dict[str, Any]]:
        # No parse_mode, so the text arrives as written; no preview, so Telegram fetches no peer's link.
        message = {"chat_id": chat_id, "text": text, "link_preview_options": {"is_disabled": True}}
        try:
            response = await self._node.dialer.request(
                "POST",
                f"{self._settings.api_url.rstrip('/')}/bot{self._settings.bot_token}/sendMessage",
                reach=Scope.PRIVATE,
                timeout=30,
                headers={"Content-Type": "application/json"},
                body=json.dumps(message).encode(),
            )
        except (UnreachableError, AddressBlockedError) as error:
            return 503, {"description": str(error)}
        return response.status, wire.json_object(response.body) or {}
