"""Teams: peers that know each other because they joined the same leader.

The leader is whoever made the team's code. It tells the members of each newcomer and each revocation, in
frames that wait for as long as a member is away. A member takes such news only from a leader whose team it
has joined, and never in place of a key that it holds.
"""

import asyncio
import json
import logging
from dataclasses import dataclass
from functools import partial
from typing import Any

from diploid_mesh.actions import invitations
from diploid_mesh.directory.identity import Identity
from diploid_mesh.errors import ConfigError, MeshError, RejectedError
from diploid_mesh.mail import stopping
from diploid_mesh.mail.parcels import Sender
from diploid_mesh.node import Node
from diploid_mesh.protocol import addresses, envelope, signing
from diploid_mesh.protocol.frames import INTRODUCE, REVOKE, ROTATE, Frame
from diploid_mesh.store import frames, keyvalue, lanes, messages, relayed
from diploid_mesh.store.database import Tx
from diploid_mesh.store.frames import QueuedFrame
from diploid_mesh.text import description_line, role_line

log = logging.getLogger(__name__)

MAX_MEMBERS = 1000
_SLICE = 500
_WHO_IS = "who-is"


@dataclass(frozen=True)
class Revocation:
    name: str
    fingerprint: str
    #: The members that have removed the key, and those that will once they return.
    told: list[str]
    not_told_yet: list[str]
    #: They did not take our word, and still trust the key.
    refused: list[str]


def plug_in(node: Node) -> None:
    node.inbound.frames[INTRODUCE] = partial(_take_introduction, node)
    node.inbound.frames[REVOKE] = partial(_take_revocation, node)
    node.inbound.frames[_WHO_IS] = partial(_tell_who_is, node)
    node.frame_courier.on_answer[REVOKE] = _note_refusal


# The leader.


async def admit(node: Node, newcomer: Identity) -> list[dict[str, Any]]:
    """Introduce the newcomer to the members. Returns the members, for the newcomer."""
    await node.store.write(keyvalue.put, "member", newcomer.name)
    members = await node.store.write(introduce, node, newcomer)
    identities, _ = await asyncio.to_thread(node.own.vault.survey)
    listed = [known for known in identities if known.name in members and known.key_text]
    return await node.store.read(lambda tx: [_described(tx, known) for known in listed])


async def _tell_who_is(node: Node, sender: Sender, frame: Frame) -> dict[str, Any]:
    known = node.own.vault.get(frame.text("name"))

    def describe(tx: Tx) -> dict[str, Any] | None:
        if known and all(keyvalue.get(tx, "member", name) is not None for name in (sender.name, known.name)):
            return _described(tx, known)
        return None

    return {"member": await node.store.read(describe)}


def introduce(tx: Tx, node: Node, member: Identity) -> list[str]:
    """Tell the others of a member that is new or has moved; it may not know them all yet. Returns them."""
    if keyvalue.get(tx, "member", member.name) is None:
        return []
    others = _members(tx, node, but=member.name)
    for name in others:
        frames.queue(tx, name, INTRODUCE, {"member": _described(tx, member)})
    return others


def _members(tx: Tx, node: Node, *, but: str) -> list[str]:
    return sorted(name for name in keyvalue.every(tx, "member") if name != but and node.own.vault.has(name))


def _described(tx: Tx, member: Identity) -> dict[str, Any]:
    return {
        "name": member.name,
        "key": signing.public_base64(member.key),
        "url": member.url,
        "via": member.via,
        "cards": [keyvalue.get(tx, "card", member.name)],
        "role": role_line(member.role),
        "description": description_line(member.description),
    }


async def revoke(node: Node, name: str) -> Revocation:
    """Remove a peer's key here, for good, and at every member of our team. Running it again is harmless."""
    name, vault = name.lower(), node.own.vault
    if name == node.name:
        raise MeshError(
            f"{name} is this agent itself",
            cure=f"`diploid-mesh rotate-key --name {node.name}` changes our own key",
        )
    known = vault.get(name)
    key = known.key if known else await asyncio.to_thread(vault.removed.key_of, name)
    if key is None:
        raise MeshError(
            f"the vault has no peer {name[:128]!r}", cure="`diploid-mesh peers list` shows the names"
        )

    def tell_members(tx: Tx) -> list[QueuedFrame]:
        invitations.withdraw_those_used_by(tx, name)  # Or its holder would join again, with a new key.
        keyvalue.drop(tx, "member", name)
        news = {"name": name, "key": signing.public_base64(key)}
        return [frames.queue(tx, member, REVOKE, news) for member in _members(tx, node, but=name)]

    node.frame_courier.on_answer[REVOKE] = _note_refusal
    queued = await node.store.write(tell_members)
    await _shut_out(node, name, key)
    await asyncio.gather(*map(node.frame_courier.send_now, queued))
    waiting = await node.store.read(frames.waiting, REVOKE)
    refusing = await node.store.read(keyvalue.every, "refusing")
    done = Revocation(name, signing.fingerprint(key), told=[], not_told_yet=[], refused=[])
    for frame in queued:
        if frame.peer in waiting:
            done.not_told_yet.append(frame.peer)
        elif frame.peer in refusing:
            done.refused.append(frame.peer)
        else:
            done.told.append(frame.peer)
    return done


def _note_refusal(tx: Tx, frame: QueuedFrame, answer: dict[str, Any] | None) -> None:
    if answer is None:
        keyvalue.put(tx, "refusing", frame.peer)
        tx.then(lambda: log.warning("%s did not take the revocation of %s", frame.peer, frame.data["name"]))
    else:
        keyvalue.drop(tx, "refusing", frame.peer)


async def _shut_out(node: Node, name: str, key: signing.PublicKey) -> None:
    await asyncio.to_thread(node.own.vault.revoke, name, key)

    def stop_some_mail(tx: Tx) -> bool:
        relayed.remove_all_of(tx, name)
        lanes.hurry(tx, name)  # What we have for it fails at its next try.
        waiting = []
        for status in ("pending", "held"):
            waiting += messages.with_status(tx, status, peer=name, limit=_SLICE)
        for message in [*waiting, *messages.with_status(tx, "running", peer=name, limit=_SLICE)]:
            stopping.stop_incoming(
                tx, messages.get(tx, message.seq), "its sender's key was revoked", node.name
            )
        return bool(waiting)

    while await node.store.write(stop_some_mail):
        pass
    await node.cards.forget(name)
    log.warning("the key of %s (%s) is revoked", name, signing.fingerprint(key))


# A member.


async def follow(node: Node, leader: Identity, members: object) -> list[str]:
    """We have joined the leader's team. Returns the members that we now know."""
    await node.store.write(keyvalue.put, "leader", leader.name)
    if not isinstance(members, list):
        return []
    met = [await _meet(node, leader, member) for member in members[:MAX_MEMBERS]]
    return [name for name in met if name]


async def look_up(node: Node, name: str) -> Identity | None:
    """Ask our leaders about a name. Its introduction may still be waiting, if we seldom run."""
    for leader_name in await node.store.read(keyvalue.every, "leader"):
        leader = node.own.vault.get(leader_name)
        if leader is None:
            continue
        outcome = await node.router.deliver(
            leader.name, Frame(node.name, leader.name, messages.new_id(), _WHO_IS, {"name": name})
        )
        if await _meet(node, leader, (outcome.answer or {}).get("member")) == name:
            return node.own.vault.get(name)
    return None


async def _leader(node: Node, sender: Sender) -> Identity:
    leader = node.own.vault.get(sender.name)
    if leader is None or await node.store.read(keyvalue.get, "leader", sender.name) is None:
        raise RejectedError(403, f"{node.name} has not joined a team of {sender.name}", code="not-authorized")
    return leader


async def _take_introduction(node: Node, sender: Sender, frame: Frame) -> dict[str, Any]:
    return {"known": await _meet(node, await _leader(node, sender), frame.data.get("member")) is not None}


async def _meet(node: Node, leader: Identity, member: object) -> str | None:
    """Put the member in the vault. Returns its name, or None if we cannot take it."""
    if not isinstance(member, dict) or not envelope.is_value(member.get("name")):
        return None
    name, via, vault = member["name"].lower(), member.get("via"), node.own.vault
    try:
        key = signing.parse_public_key(str(member.get("key")))
        known = vault.get(name)
        if name == node.name or (
            known and known.key_text and known.key == key and known.source != _source(leader)
        ):
            return str(name)  # What the operator has written stays.
        fields: dict[str, str | None] = {
            "role": role_line(str(member.get("role") or "agent")),
            "description": description_line(str(member.get("description") or "")),
            "source": _source(leader),
            "via": via if envelope.is_value(via) else None,
        }
        url = member.get("url") and addresses.checked_url(str(member["url"]))
        if url and addresses.can_be_named_by(url, leader.url or ""):
            fields |= await node.directory.learned_url(url, source=leader.url or "")
        await asyncio.to_thread(vault.learn, name, key, "leader", **fields)
    except ValueError:
        return None
    except ConfigError as error:
        if error.code == "vault-unwritable":
            raise
        log.warning("%s introduced %s, whom we do not take: %s", leader.name, name, error)
        return None
    await node.cards.learn(name, key, member.get("cards"))
    await node.store.write(_greet, name, is_new=known is None)
    return str(name)


def _greet(tx: Tx, name: str, *, is_new: bool) -> None:
    lanes.hurry(tx, name)
    # It may have been introduced to us before our last rotation, of which we could then not tell it.
    news = keyvalue.get(tx, "rotation", "news")
    if is_new and news:
        frames.queue(tx, name, ROTATE, json.loads(news))


def _source(leader: Identity) -> str:
    return f"team of {leader.name}"


async def _take_revocation(node: Node, sender: Sender, frame: Frame) -> dict[str, Any]:
    leader, name, key = await _leader(node, sender), frame.text("name").lower(), frame.key("key")
    if not envelope.is_name(name) or name in (node.name, leader.name):
        raise RejectedError(400, '"name" must be another member')
    known = node.own.vault.get(name)
    # A thief may have rotated the key here, so whatever this leader introduced under that name goes.
    if known is None or known.source == _source(leader) or key in (known.key, *known.previous_keys(0)):
        await _shut_out(node, name, known.key if known else key)
    return {}
