"""Which chat an incoming message belongs to."""

import re
from collections.abc import Callable
from typing import Literal

ChatMapping = Literal["session", "per_sender", "single"]

_TELEGRAM_CHAT = re.compile(r"-?[0-9]+")


def is_telegram_chat(chat_id: str) -> bool:
    return _TELEGRAM_CHAT.fullmatch(chat_id) is not None


def chat_for(
    sender: str,
    *,
    session: str | None,
    asking_chat: str | None,
    mode: ChatMapping,
    mapped: Callable[[str], str | None],
    fallback: str,
    context: str | None = None,
) -> str:
    """`asking_chat` sent the message that this one answers; `mapped` looks a name up in the chat map."""
    if mode == "single":
        return fallback
    own_chat = f"mesh:{sender}"
    if context:
        own_chat += f":{context}"
    return (
        (mapped(session.lower()) if session and mode == "session" else None)
        or asking_chat
        or mapped(sender)
        or (fallback if is_telegram_chat(fallback) else own_chat)
    )
