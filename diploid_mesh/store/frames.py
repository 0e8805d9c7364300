"""Frames in the outbox. They have a lane of their own, stay out of the log, and are deleted once settled."""

from collections.abc import Mapping
from typing import Any

from diploid_mesh.protocol import signing
from diploid_mesh.protocol.envelope import Envelope
from diploid_mesh.store import messages
from diploid_mesh.store.database import Tx
from diploid_mesh.store.messages import Message

# In place of a chat. No name has a `#`, so it is never taken for a real one.
_CHAT = "#frame:"


def queue(tx: Tx, peer: str, kind: str, data: Mapping[str, Any]) -> Message:
    carrier = Envelope("", peer, messages.new_id(), body=signing.canonical_json(data).decode())
    return messages.add(tx, "out", carrier, chat_id=_CHAT + kind, status="queued", parent=None, kind="frame")


def kind_of(frame: Message) -> str:
    return frame.chat_id.removeprefix(_CHAT)


def waiting(tx: Tx, kind: str) -> set[str]:
    """The peers for which a frame of this kind is still queued."""
    return {peer for (peer,) in tx.all("SELECT peer FROM messages WHERE chat_id = :chat", chat=_CHAT + kind)}


def remove(tx: Tx, frame: Message) -> None:
    tx.run("DELETE FROM messages WHERE seq = :seq", seq=frame.seq)
    tx.announce(frame.topic)
