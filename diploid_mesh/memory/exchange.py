"""Keeps partners' copies current, through frames in the outbox.

Each side says in its state frame how far it holds the other's entries. That word is the truth, so a
lost frame, a restored store or a late coupling all heal in the same way: by sending what follows it.
"""

import asyncio
import hashlib
import time
from dataclasses import asdict
from typing import Any

from diploid_mesh.memory import entries, partners
from diploid_mesh.memory.coupling import Coupling, Vectors
from diploid_mesh.memory.partners import Partner
from diploid_mesh.memory.shared import SharedMemory
from diploid_mesh.node import leads
from diploid_mesh.protocol.signing import canonical_json
from diploid_mesh.store import frames
from diploid_mesh.store.database import Tx

STATE_FRAME, ENTRIES_FRAME = "memory-state", "memory-entries"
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
        with store.watch(entries.CHANGED, frames.SETTLED) as watch:
            while True:
                if await store.read(leads):
                    await self._step()
                await asyncio.sleep(_PAUSE_SECONDS)
                await watch.wait(_VAULT_SECONDS)

    async def _step(self) -> None:
        memory, strangers = self._memory, set[str]()
        if time.monotonic() - self._vault_read_at >= _VAULT_SECONDS:
            self._vault_read_at = time.monotonic()
            names = await asyncio.to_thread(self._node.own.vault.names)
            self._greeted &= {*names, self._node.name}
            strangers = {name for name in names if partners.is_chosen(memory.settings, name)} - self._greeted
        vectors = await memory.context.ours(await memory.recent_texts())
        await self._node.store.write(self._queue, vectors, strangers, await memory.judged())
        self._greeted |= strangers

    def _queue(
        self, tx: Tx, vectors: Vectors, strangers: set[str], judged: list[tuple[Partner, Coupling]]
    ) -> None:
        """At most one frame of each kind waits for a peer, however long it is away."""
        stating, sending = (frames.waiting(tx, kind) for kind in (STATE_FRAME, ENTRIES_FRAME))
        beat = int(tx.now // partners.HEARTBEAT_SECONDS)
        told = f"{beat} {hashlib.sha256(canonical_json(vectors)).hexdigest()}"
        for name in (strangers | {partner.name for partner, _ in judged if partner.told != told}) - stating:
            # A greeting asks for the peer's state in return. One without shared memory just refuses it.
            state = {"vectors": vectors, "have": partners.get(tx, name).have, "greeting": name in strangers}
            frames.queue(tx, name, STATE_FRAME, state)
            partners.update(tx, name, told=told)
        for partner, how in judged:
            if partner.name not in sending:
                self._queue_changes(tx, partners.get(tx, partner.name), how.shares)

    def _queue_changes(self, tx: Tx, partner: Partner, coupled: bool) -> None:
        """A peer that has drifted away gets nothing new, but must still drop what we withdraw."""
        if not coupled and not partner.sent:
            return
        after = partner.sent if coupled else max(partner.sent, partner.withdrawn)
        found = entries.changes(tx, self._node.name, after, limit=MAX_CHANGES, withdrawals_only=not coupled)
        batch: list[dict[str, Any]] = []
        size = 0
        for version, digest, entry in found:
            fields = {"withdrawn": digest} if entry is None else asdict(entry)
            size += len(canonical_json(fields))
            if batch and size > _MAX_FRAME_BYTES:
                break
            batch.append({"version": version, **fields})
        if batch:
            frames.queue(
                tx, partner.name, ENTRIES_FRAME, {"after": after if coupled else None, "changes": batch}
            )
            partners.update(tx, partner.name, **{"sent" if coupled else "withdrawn": batch[-1]["version"]})
