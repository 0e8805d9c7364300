"""Messages put straight into a store."""

from diploid_mesh.protocol.envelope import Envelope
from diploid_mesh.store import messages


def put(tx, peer, body, status="done", parent=None, *, direction="in", id=None, kind=None):
    ends = (peer, "us") if direction == "in" else ("us", peer)
    envelope = Envelope(*ends, id or messages.new_id(), "do", "yes", parent and parent.id, body=body)
    return messages.add(tx, direction, envelope, chat_id=peer, status=status, parent=parent, kind=kind)
