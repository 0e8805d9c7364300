"""Keeps partners' copies current, through frames in the outbox.

Each side says in its state frame how far it holds the other's entries. That word is the truth, so a
lost frame, a restored store or a late coupling all heal in the same way: by sending what follows it.

At most one frame of each kind waits for a peer, however long it is away. The next is made when that one has
gone, from whatever is true by then.
"""

import asyncio
import hashlib
import time
from dataclasses import asdict
from typing import Any

from diploid_mesh.memory import coupling
from diploid_mesh.memory.coupling import Coupling, Vectors
from diploid_mesh.memory.shared import SharedMemory
from diploid_mesh.node import leads
from diploid_mesh.protocol.signing import canonical_json
from diploid_mesh.store import frames, memories, memory_partners
from diploid_mesh.store.database import Tx
from diploid_mesh.store.memories import Change
from diploid_mesh.store.memory_partners import Partner

STATE_FRAME = "memory-state"
ENTRIES_FRAME = "memory-entries"
MAX_CHANGES = 200

_MAX_FRAME_BYTES = 512 * 1024
# Lets a burst of writes travel in one frame.
_PAUSE_SECONDS = 0.1
_VAULT_SECONDS = 2.0


class Exchange:
    def __init__(self, memory: SharedMemory) -> None:
        self._memory, self._node = memory, memory.node
        self._greeted = {memory.node.name}
        self._vault_read_at = 0.0

    async def run(self) -> None:
        store = self._node.store
        with store.watch(memories.CHANGED, frames.SETTLED) as watch:
            while True:
                if await store.read(leads):
                    await self._step()
                await asyncio.sleep(_PAUSE_SECONDS)
                await watch.wait(_VAULT_SECONDS)

    async def _step(self) -> None:
        to_greet = await self._not_yet_greeted()
        vectors = await self._memory.context.ours(await self._memory.recent_texts())
        judged = await self._memory.judged()

        def queue_frames(tx: Tx) -> None:
            _queue_states(tx, vectors, to_greet, [partner for partner, _ in judged])
            still_sending = frames.waiting(tx, ENTRIES_FRAME)
            for partner, judgement in judged:
                if partner.name not in still_sending:
                    _queue_changes(tx, self._node.name, partner.name, judgement)

        await self._node.store.write(queue_frames)
        self._greeted |= to_greet

    async def _not_yet_greeted(self) -> set[str]:
        """Each peer in the vault is greeted once, and again if it leaves the vault and returns."""
        if time.monotonic() - self._vault_read_at < _VAULT_SECONDS:
            return set()
        self._vault_read_at = time.monotonic()
        names = await asyncio.to_thread(self._node.own.vault.names)
        self._greeted &= {*names, self._node.name}
        chosen = {name for name in names if coupling.may_share_with(self._memory.settings, name)}
        return chosen - self._greeted


def _queue_states(tx: Tx, vectors: Vectors, to_greet: set[str], partners: list[Partner]) -> None:
    # This changes with our context, and with each heartbeat.
    heartbeat = int(tx.now // coupling.HEARTBEAT_SECONDS)
    state_digest = f"{heartbeat} {hashlib.sha256(canonical_json(vectors)).hexdigest()}"
    out_of_date = {partner.name for partner in partners if partner.told != state_digest}
    to_greet = to_greet | {partner.name for partner in partners if partner.told == memory_partners.GREET}
    for name in (to_greet | out_of_date) - frames.waiting(tx, STATE_FRAME):
        have = memory_partners.get_or_add(tx, name).have
        # A greeting asks for the peer's state in return. One without shared memory just refuses it.
        frames.queue(tx, name, STATE_FRAME, {"vectors": vectors, "have": have, "greeting": name in to_greet})
        memory_partners.update(tx, name, told=state_digest)


def _queue_changes(tx: Tx, own_name: str, name: str, judgement: Coupling) -> None:
    partner = memory_partners.get_or_add(tx, name)
    if judgement.shares:
        batch = _one_frame_of(
            memories.changes(tx, own_name, partner.sent, limit=MAX_CHANGES, withdrawals_only=False)
        )
        if batch:
            frames.queue(tx, name, ENTRIES_FRAME, {"after": partner.sent, "changes": batch})
            memory_partners.update(tx, name, sent=batch[-1]["version"])
    elif partner.sent:
        # It has drifted away and gets nothing new, but must still drop what we withdraw. The frame has no
        # `after`, because it skips versions and so must not advance what the partner says that it has.
        after = max(partner.sent, partner.withdrawn)
        batch = _one_frame_of(memories.changes(tx, own_name, after, limit=MAX_CHANGES, withdrawals_only=True))
        if batch:
            frames.queue(tx, name, ENTRIES_FRAME, {"after": None, "changes": batch})
            memory_partners.update(tx, name, withdrawn=batch[-1]["version"])


def _one_frame_of(changes: list[Change]) -> list[dict[str, Any]]:
    """As many of the first changes as fit, in their form on the wire."""
    batch: list[dict[str, Any]] = []
    size = 0
    for change in changes:
        fields: dict[str, Any] = {"withdrawn": change.digest}
        if change.entry:
            fields = asdict(change.entry)
        size += len(canonical_json(fields))
        if batch and size > _MAX_FRAME_BYTES:
            break
        batch.append({"version": change.version, **fields})
    return batch
