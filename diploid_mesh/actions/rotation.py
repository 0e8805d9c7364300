"""Changing our key, and taking word of a peer's change."""

import asyncio
import logging
import time
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from diploid_mesh.actions import membership, probing
from diploid_mesh.directory.identity import Identity
from diploid_mesh.errors import MeshError, RejectedError, UnreachableError
from diploid_mesh.mail.parcels import Sender
from diploid_mesh.node import Node
from diploid_mesh.protocol import signing
from diploid_mesh.protocol.frames import Frame
from diploid_mesh.store import frames, keyvalue
from diploid_mesh.store.frames import QueuedFrame

log = logging.getLogger(__name__)

#: As long as the outbox keeps trying, so that a peer that is down can still be told.
DEFAULT_OVERLAP_HOURS = 72.0
MAX_OVERLAP_HOURS = 30 * 24.0
_KIND = "rotate"
_AT_ONCE = 32


@dataclass
class Rotation:
    public_key: str
    fingerprint: str
    old_key_valid_until: float
    #: They accept the new key.
    updated: list[str] = field(default_factory=list)
    #: They did not answer. A running peer tells them when they return, if they take frames.
    unreachable: list[str] = field(default_factory=list)
    #: Their operators must enter the new key.
    manual: list[str] = field(default_factory=list)
    note: str | None = None


def plug_in(node: Node) -> None:
    node.inbound.frames[_KIND] = partial(_take_new_key, node)


def _claim(name: str, old: signing.PublicKey) -> bytes:
    """Signed by the new key, so that no one can claim a key that is another's."""
    return f"mesh-rotate\n{name}\n{signing.public_base64(old)}".encode()


async def rotate(
    node: Node, overlap_hours: float = DEFAULT_OVERLAP_HOURS, *, force: bool = False
) -> Rotation:
    if not force and (untold := await node.store.read(frames.waiting, _KIND)):
        raise MeshError(
            f"{', '.join(sorted(untold))} did not hear of the last key yet, and would be cut off",
            cure="wait, or pass --force and update them by hand",
        )
    old, until = node.own.key.public_key(), time.time() + 3600 * overlap_hours
    await asyncio.to_thread(node.own.rotate, until)
    card = membership.card(node)
    report = Rotation(card.public_key, card.fingerprint, until)
    news = {
        "key": card.public_key,
        "until": until,
        "proof": signing.sign(node.own.key, _claim(node.name, old)),
    }
    identities, broken = node.own.vault.survey()
    peers = [peer for peer in identities if peer.name != node.name]
    report.manual += broken
    # Queued for all before any is tried, so that an interruption leaves no one out.
    queued = await node.store.write(lambda tx: [frames.queue(tx, peer.name, _KIND, news) for peer in peers])
    slots = asyncio.Semaphore(_AT_ONCE)

    async def tell(peer: Identity, frame: QueuedFrame) -> list[str]:
        async with slots:
            await node.frame_courier.send_now(frame)
            try:
                return report.updated if (await probing.probe(node, peer)).knows_us else report.manual
            except UnreachableError:
                return report.unreachable
            except MeshError:
                return report.manual

    for peer, group in zip(peers, await asyncio.gather(*map(tell, peers, queued)), strict=True):
        group.append(peer.name)
    report.note = await _republish(node)
    return report


async def _republish(node: Node) -> str | None:
    try:
        if node.settings.registry_url and (
            ttl := await node.store.read(keyvalue.get, "registry", node.directory.registry.url)
        ):
            await membership.publish(node, ttl=int(ttl))
    except MeshError as error:
        return f"The registry still has the old key ({error}); run `diploid-mesh registry publish`."
    return None


async def _take_new_key(node: Node, sender: Sender, frame: Frame) -> dict[str, Any]:
    vault = node.own.vault
    new, until, known = frame.key("key"), frame.data.get("until"), vault.get(frame.sender)
    if known is None or known.key == new:
        return {}
    if sender.key != known.key:  # The key before it may be the stolen one.
        raise RejectedError(401, "a change of key must be signed by the present key")
    if not signing.verifies(new, _claim(known.name, known.key), frame.text("proof")):
        raise RejectedError(400, '"proof" is not signed by the new key')
    if not isinstance(until, int | float) or not until >= 0:
        raise RejectedError(400, '"until" must be Unix seconds')
    overlap = known.as_previous(min(until, time.time() + 3600 * MAX_OVERLAP_HOURS))
    await asyncio.to_thread(vault.save, known.name, new, replace_key=True, **overlap)
    log.warning("%s changed its key to %s", known.name, signing.fingerprint(new))
    return {}
