"""Asks a peer how it is, without waking its agent, and reads each implementation's reaction."""

import time
from dataclasses import dataclass
from email.utils import parsedate_to_datetime

from diploid_mesh.directory.identity import Identity
from diploid_mesh.errors import MeshError, UnreachableError
from diploid_mesh.links.http.link import FrameReply
from diploid_mesh.node import Node
from diploid_mesh.protocol import signing, wire


@dataclass(frozen=True)
class Probed:
    #: Whether it is a diploid-mesh that takes frames.
    takes_frames: bool
    #: Whether it accepts our present key. None if its answer does not tell.
    knows_us: bool | None
    #: Seconds by which its clock is ahead of ours, if it gave the time.
    skew: float | None


async def probe(node: Node, peer: Identity) -> Probed:
    """Raises MeshError, with the cure, if messages could not pass between us."""
    if peer.url is None:
        raise MeshError("it has no URL", cure=f"add one to {peer.path}")
    wrong_url = f"start it, or correct the url in {peer.path}"
    try:
        reach = peer.reach(node.settings.allow_loopback)
        reply = await node.link.exchange(peer.name, peer.url, reach, peer.key, "probe", {})
    except UnreachableError as error:
        raise UnreachableError(f"unreachable: {error}", cure=wrong_url) from error
    status, said = reply.response.status, reply.outcome.detail
    fields = wire.json_object(reply.response.body) or {}
    skew = _skew(reply)
    if (skew is not None and abs(skew) > node.settings.replay_window_ttl) or "X-Mesh-Timestamp is" in said:
        how = said if skew is None or abs(skew) < 2 else f"its clock is {abs(skew):.0f} s {_side(skew)} ours"
        raise MeshError(f"clock skew: {how}", cure="synchronise both clocks with NTP")
    if reply.answer is not None:
        return Probed(True, not reply.by_previous_key, skew)
    if "proofs" in fields:
        raise MeshError(
            f"wrong key: what answers at {peer.url} does not hold {signing.fingerprint(peer.key)}",
            cure=f"compare with its `whoami`, then run `diploid-mesh peers add {peer.name} --replace-key "
            "--key KEY`",
        )
    if status == 403 and "is blocked here" in said:
        raise MeshError(
            "it blocks us", cure=f"its operator can run `diploid-mesh peers policy {node.name} allow`"
        )
    if reply.outcome.code == "unauthorized":
        key = signing.public_base64(node.own.key.public_key())
        raise MeshError(
            f"it does not accept our key ({said})", cure=f"its operator must give {node.name} the key {key}"
        )
    if reply.outcome.code == "not-found" or status in (405, 501):
        raise MeshError(f"wrong URL: {peer.url} answered {said}", cure=wrong_url)
    if reply.is_busy:
        raise UnreachableError(f"it is not ready ({said})", cure="see its log")
    # Hermes answers 400 and OpenClaw 200 once the signature has passed. diploid-mesh 0.1 answers 500 to all.
    return Probed(False, None if status == 500 else not reply.by_previous_key, skew)


def _side(skew: float) -> str:
    return "ahead of" if skew > 0 else "behind"


def _skew(reply: FrameReply) -> float | None:
    try:
        return parsedate_to_datetime(reply.response.headers["date"]).timestamp() - time.time()
    except (KeyError, ValueError, OverflowError):
        return None
