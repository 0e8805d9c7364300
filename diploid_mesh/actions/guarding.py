"""Whether the ACP agent asks before a shell or an edit. The host finds out, logs it, and tells `doctor`."""

import logging

from diploid_mesh.errors import ConfigError
from diploid_mesh.node import Node
from diploid_mesh.store import keyvalue
from diploid_mesh.store.database import Tx
from diploid_mesh.text import one_line

log = logging.getLogger(__name__)

_CURE = "set it to ask in its own settings, or accept that with --acp-allow execute,edit"


async def note_start(node: Node, agent: str, *, is_sure: bool) -> None:
    finding = f"{one_line(agent, 80)} is held to --acp-allow"
    if not is_sure:
        finding = (
            f"we know no way to make {one_line(agent, 80)} ask, so a peer may get a shell or an edit; {_CURE}"
        )
        log.warning("%s", finding)

    def begin(tx: Tx) -> None:
        keyvalue.put(tx, "host", "guard", finding)
        keyvalue.put(tx, "host", "guard_owner", tx.owner)
        keyvalue.drop(tx, "host", "lapse")

    await node.store.write(begin)


async def note_lapse(node: Node, lapse: str) -> None:
    log.warning("%s", _danger(lapse))
    await node.store.write(keyvalue.put, "host", "lapse", lapse)


def _danger(lapse: str) -> ConfigError:
    return ConfigError(f"{lapse}, so a peer can get a shell or an edit", cure=f"{_CURE}, and restart `serve`")


async def has_finding(node: Node) -> bool:
    """A finding holds for as long as the process that made it runs."""
    return await node.store.read(lambda tx: keyvalue.get(tx, "host", "guard_owner") in tx.living())


async def finding(node: Node) -> str:
    """An unknown agent may well ask, so only a lapse is a failure."""
    found = await node.store.read(keyvalue.every, "host")
    if "lapse" in found:
        raise _danger(found["lapse"])
    return found["guard"]
