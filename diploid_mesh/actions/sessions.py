"""Naming a chat, so that peers can address it."""

from diploid_mesh.errors import MeshError
from diploid_mesh.node import Node
from diploid_mesh.protocol import envelope
from diploid_mesh.store import keyvalue


async def map_session(node: Node, session: str, chat_id: str) -> str | None:
    """Returns a warning if the mapping has no effect under the present settings."""
    for name, value in (("session", session), ("chat_id", chat_id)):
        if not envelope.is_name(value):
            raise MeshError(f"{name} must be {envelope.VALUE_RULE}")
    await node.store.write(keyvalue.put, "session", session.lower(), chat_id)
    if node.settings.chat_mapping == "session":
        return None
    return f"Session tokens route only with chat_mapping: session, and it is {node.settings.chat_mapping}."
