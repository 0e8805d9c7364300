"""Two peers learn each other from one code."""

import asyncio
import json
import logging
import secrets
from typing import Any

from diploid_mesh.directory import own as own_identity
from diploid_mesh.errors import ConfigError, MeshError, RejectedError
from diploid_mesh.node import Node
from diploid_mesh.protocol import addresses, envelope, frames, invites, signing
from diploid_mesh.protocol.invites import Invite
from diploid_mesh.protocol.wire import Request
from diploid_mesh.store import keyvalue
from diploid_mesh.store.database import Tx
from diploid_mesh.text import description_line, role_line

log = logging.getLogger(__name__)

DEFAULT_MINUTES = 15.0
_KIND = "pair"


def plug_in(node: Node) -> None:
    node.receiver.stranger_frames[_KIND] = lambda request: _welcome(node, request)


async def invite(node: Node, minutes: float = DEFAULT_MINUTES) -> Invite:
    url = node.own.url
    if not url:
        raise ConfigError(f"{node.name} has no URL yet", cure="start `diploid-mesh serve` first")
    made = Invite(node.name, url, node.own.key.public_key(), secrets.token_hex(invites.SECRET_BYTES))

    def keep(tx: Tx) -> None:
        for id, saved in keyvalue.every(tx, "invite").items():
            if json.loads(saved)["until"] < tx.now:
                keyvalue.drop(tx, "invite", id)
        keyvalue.put(
            tx, "invite", made.id, json.dumps({"secret": made.secret, "until": tx.now + 60 * minutes})
        )

    await node.store.write(keep)
    return made


async def join(node: Node, inviter: Invite) -> None:
    own, key = node.own.identity, node.own.key.public_key()
    assert own and own.url
    if inviter.name == node.name:
        raise MeshError(f"the inviter is called {node.name} too", cure="join with another --name")
    node.own.vault.require_claimable(inviter.name, inviter.key)
    if addresses.is_loopback(addresses.host_of(own.url)) and not await _is_on_this_machine(node, inviter.url):
        raise MeshError(
            f"{inviter.name} could not answer to {own.url}",
            cure="join with --url, an address that it can reach",
        )
    offer = {
        "invite": inviter.id,
        "proof": frames.secret_proof(inviter.secret, _KIND, node.name, key),
        "key": signing.public_base64(key),
        "url": own.url,
        "role": own.role,
        "description": own.description,
    }
    # The operator pasted this URL, so it may be a private one.
    reply = await node.link.exchange(
        inviter.name, inviter.url, addresses.Scope.PRIVATE, inviter.key, _KIND, offer
    )
    if reply.answer is None and reply.outcome.has_arrived:
        raise MeshError(
            f"what answers at {inviter.url} does not hold the key in the code", cure="ask for a new code"
        )
    if reply.answer is None:
        raise MeshError(f"{inviter.name} refused: {reply.outcome.detail}")
    fields = _about(reply.answer) | {"url": inviter.url, "public_only_url": None}
    await asyncio.to_thread(node.own.vault.learn, inviter.name, inviter.key, **fields)


async def _is_on_this_machine(node: Node, url: str) -> bool:
    return own_identity.on_this_machine(await node.dialer.addresses(url))


def _about(fields: Any) -> dict[str, str | None]:
    role, description = (str(fields.get(name) or "") for name in ("role", "description"))
    return {"role": role_line(role) or "agent", "description": description_line(description)}


async def _welcome(node: Node, request: Request) -> dict[str, Any]:
    frame, vault = request.frame, node.own.vault
    name, key, url, id = frame.sender, frame.key("key"), frame.url("url"), frame.text("invite")
    request.verify(key)
    joiner = f"{name} {signing.fingerprint(key)}"

    def check(tx: Tx, known: bool) -> dict[str, Any]:
        saved = json.loads((envelope.is_value(id) and keyvalue.get(tx, "invite", id)) or "{}")
        if not saved or not frames.proves_secret(frame.data.get("proof"), saved["secret"], _KIND, name, key):
            raise RejectedError(401, "this code is unknown or has expired", cure="ask for a new one")
        if saved["until"] < tx.now:
            raise RejectedError(401, "this code has expired", cure="ask for a new one")
        # The same joiner may ask again while we still know it: our first answer may have been lost.
        if "used_by" in saved and not (saved["used_by"] == joiner and known):
            raise RejectedError(401, "this code was used already", cure="ask for a new one")
        return dict(saved)

    def use(tx: Tx, known: bool) -> None:
        keyvalue.put(tx, "invite", id, json.dumps(check(tx, known) | {"used_by": joiner}))

    known = vault.has(name)
    await node.store.read(check, known)
    try:
        if name == node.name or not envelope.is_name(name):
            raise ConfigError(f"{name} cannot join under that name")
        vault.require_claimable(name, key)
        await node.store.write(use, known)
        fields = _about(frame.data) | await node.directory.learned_url(url, source=node.own.url or "")
        await asyncio.to_thread(vault.learn, name, key, **fields)
    except ConfigError as error:
        log.warning("cannot pair with %s: %s", name, error)
        raise RejectedError(
            409, f"{name} is taken here, or cannot be saved", cure="join with another --name"
        ) from error
    log.info("paired with %s", joiner)
    own = node.own.identity
    return {"role": own.role, "description": own.description} if own else {}
