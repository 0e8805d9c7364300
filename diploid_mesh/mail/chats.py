"""Routing with the whole chat map: what `mesh_map_session` stored, over what is configured."""

from diploid_mesh.protocol import routing
from diploid_mesh.settings import Settings
from diploid_mesh.store import keyvalue
from diploid_mesh.store.database import Tx


def route(
    tx: Tx, settings: Settings, peer: str, *, session: str | None = None, asking_chat: str | None = None
) -> str:
    return routing.chat_for(
        peer,
        session=session,
        asking_chat=asking_chat,
        mode=settings.chat_mapping,
        mapped=lambda name: keyvalue.get(tx, "session", name) or settings.chat_map.get(name),
        fallback=settings.fallback_chat_id,
    )
