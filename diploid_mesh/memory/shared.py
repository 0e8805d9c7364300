"""What an agent or an operator can do with shared memory."""

import json
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from diploid_mesh.errors import MeshError
from diploid_mesh.memory import coupling, entries, search, terms
from diploid_mesh.memory.coupling import Context, Coupling
from diploid_mesh.memory.encoders import choice
from diploid_mesh.memory.entries import Entry
from diploid_mesh.node import Node
from diploid_mesh.store import frames, keyvalue, memories
from diploid_mesh.store.database import Tx
from diploid_mesh.store.memory_partners import Partner
from diploid_mesh.text import encodable

log = logging.getLogger(__name__)

MAX_QUERY = 16_000
MAX_RESULTS = 100
MAX_MOOD = 500
MOOD_FRAME = "memory-mood"
_AGREED = {"profile", "share_with", "context_chars"}
_ALIGNED_BOOST = 1.15
# Reciprocal rank fusion's constant: small enough that the boost moves an entry by a rank or two.
_FUSION = 10


@dataclass(frozen=True)
class Remembered:
    key: str
    #: The coupled peers. One that is away gets it on its return, as does one that couples later.
    shared_with: list[str]
    note: str | None = None


@dataclass(frozen=True, kw_only=True)
class Mood:
    sender: str
    mood: str
    #: From our context; None if we have none.
    drift: float | None


class SharedMemory:
    def __init__(self, node: Node) -> None:
        self.node, self.settings = node, node.settings.memory
        encoders, self.semantic = choice.configured(node)
        self.context = Context(self.settings.profile, encoders, self.settings.encode_interval)
        self.mood_handlers: list[Callable[[Mood], object]] = []

    async def agree_on_settings(self) -> None:
        """The process that exchanges memories decides with whom. The others must report what it will do."""
        node = self.node
        if node.role == "server" or (node.role == "standby" and "server" not in await node.store.roles()):
            deciding = node.settings.memory.model_dump_json(include=_AGREED)
            await node.store.write(keyvalue.put, "host", "memory", deciding)
        await self._follow_settings()

    async def _follow_settings(self) -> None:
        """That process can be restarted with another profile while this one runs."""
        if self.node.role == "server":
            return
        saved, is_served = await self.node.store.read(_agreed_settings)
        given = self.node.settings.memory
        if not is_served:  # Whatever we have been given is what the next peer will most likely be given.
            saved = {name: value for name, value in saved.items() if name not in given.model_fields_set}
        self.settings = given.model_copy(update=saved)
        self.context.set_profile(self.settings.profile)

    async def remember(
        self,
        content: str,
        tags: Sequence[str] | str | None = None,
        key: str | None = None,
        *,
        private: bool = False,
    ) -> Remembered:
        entry = entries.checked(
            source=self.node.name,
            content=content,
            tags=tags or [],
            key=key or entries.new_key(),
            time=time.time(),
            private=private,
        )
        await self.node.store.write(entries.write_own, entry, entries.terms_of(entry))
        if private:
            return Remembered(entry.key, [])
        note = None
        if not await self.node.is_served():
            note = f"It is shared once a peer runs: `diploid-mesh serve --name {self.node.name}`."
        return Remembered(entry.key, await self.coupled(), note)

    async def forget(self, key: str) -> None:
        await self.node.store.write(entries.forget_own, self.node.name, key)

    async def recall(self, query: str, limit: int = 10) -> list[Entry]:
        """Best first. An empty query gives the newest."""
        if len(query) > MAX_QUERY:
            raise MeshError(f"a query may have {MAX_QUERY:,} characters")
        if not 1 <= limit <= MAX_RESULTS:
            raise MeshError(f"limit must be 1 to {MAX_RESULTS}")
        store = self.node.store
        if not query.strip():
            return await store.read(memories.newest, limit)
        scores = await store.read(search.scores, terms.of_topic(query))
        best = _ranked(scores)[:MAX_RESULTS]
        by_meaning = await self._nearest(query)
        if by_meaning:
            scores = _fused(best, by_meaning)
            best = _ranked(scores)
        found = await store.read(memories.by_seq, best)

        aligned = await self._aligned_sources()
        boosted = {}
        for seq, entry in found.items():
            boosted[seq] = scores[seq]
            if entry.source in aligned:
                boosted[seq] *= _ALIGNED_BOOST
        return [found[seq] for seq in _ranked(boosted)[:limit]]

    async def _aligned_sources(self) -> set[str]:
        sources = {self.node.name}
        for name, judgement in (await self.couplings()).items():
            if judgement.level == "aligned":
                sources.add(name)
        return sources

    async def _nearest(self, query: str) -> list[int]:
        if self.semantic is None:
            return []
        try:
            return await self.semantic.nearest(query, MAX_RESULTS)
        except MeshError as error:
            log.warning("recall goes by words alone: %s", error)
            return []

    async def mood(self, mood: str) -> Remembered:
        """Every memory peer is told, coupled or not, and judges for itself."""
        if len(mood) > MAX_MOOD:
            raise MeshError(f"a mood may have {MAX_MOOD} characters")
        kept = await self.remember(mood, [entries.MOOD_TAG])
        names = list(await self.couplings())
        news = {"mood": encodable(mood), "time": time.time()}

        def tell(tx: Tx) -> None:
            for name in names:
                frames.queue(tx, name, MOOD_FRAME, news)

        await self.node.store.write(tell)
        return Remembered(kept.key, names, kept.note)

    async def counts(self) -> dict[str, int]:
        return await self.node.store.read(memories.counts)

    async def recent_texts(self) -> list[str]:
        return await self.node.store.read(coupling.recent_texts, self.node.name, self.settings.context_chars)

    async def summary(self) -> str:
        """The text that our vectors are made from."""
        await self._follow_settings()
        return "\n".join(filter(None, [self.settings.profile, *await self.recent_texts()]))

    async def judged(self) -> list[tuple[Partner, Coupling]]:
        await self._follow_settings()
        found = await self.node.store.read(coupling.present_partners, self.settings)
        known = [partner for partner in found if self.node.own.vault.has(partner.name)]
        if known:
            await self.context.ours(await self.recent_texts())
        return [(partner, self.context.judge(partner.vectors)) for partner in known]

    async def couplings(self) -> dict[str, Coupling]:
        return {partner.name: judgement for partner, judgement in await self.judged()}

    async def coupled(self) -> list[str]:
        return [name for name, judgement in (await self.couplings()).items() if judgement.shares]

    async def coherence(self) -> float | None:
        """The mean of 1 - drift over the memory peers, rejected ones too."""
        drifts = [
            judgement.drift for judgement in (await self.couplings()).values() if judgement.drift is not None
        ]
        if not drifts:
            return None
        return round(1 - sum(drifts) / len(drifts), 3)


def _agreed_settings(tx: Tx) -> tuple[dict[str, Any], bool]:
    is_served = any(not owner.startswith("client") for owner in tx.living())
    return json.loads(keyvalue.get(tx, "host", "memory") or "{}"), is_served


def _fused(*rankings: list[int]) -> dict[int, float]:
    """Reciprocal rank fusion. Scores by words and by meaning cannot be compared, but places can."""
    scores: dict[int, float] = {}
    for ranking in rankings:
        for place, seq in enumerate(ranking):
            scores[seq] = scores.get(seq, 0.0) + 1 / (_FUSION + place)
    return scores


def _ranked(scores: dict[int, float]) -> list[int]:
    """Best first, and of equals the newest."""
    return sorted(scores, key=lambda seq: (scores[seq], seq), reverse=True)


def of(node: Node) -> SharedMemory:
    if not isinstance(node.memory, SharedMemory):
        raise MeshError("shared memory is off", cure="set memory.enabled: true, or MESH_MEMORY_ENABLED=true")
    return node.memory
