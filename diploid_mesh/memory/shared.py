"""What an agent or an operator can do with shared memory."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from diploid_mesh.errors import MeshError
from diploid_mesh.memory import coupling, entries, partners, search, terms
from diploid_mesh.memory.coupling import Context, Coupling
from diploid_mesh.memory.encoders import choice
from diploid_mesh.memory.entries import Entry
from diploid_mesh.memory.partners import Partner
from diploid_mesh.node import Node
from diploid_mesh.store import frames
from diploid_mesh.text import encodable

log = logging.getLogger(__name__)

MAX_QUERY, MAX_RESULTS, MAX_MOOD = 16_000, 100, 500
MOOD_FRAME = "memory-mood"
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
        coupled = [] if private else await self.coupled()
        idle = not private and not await self.node.is_served()
        return Remembered(
            entry.key, coupled, "It is shared once a peer runs: `diploid-mesh serve`." if idle else None
        )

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
            return await store.read(entries.newest, limit)
        scores = await store.read(search.scores, store.database, terms.of_topic(query))
        best = _ranked(scores)[:MAX_RESULTS]
        if by_meaning := await self._nearest(query):
            scores = {}
            for ranking in (best, by_meaning):
                for rank, seq in enumerate(ranking):
                    scores[seq] = scores.get(seq, 0.0) + 1 / (_FUSION + rank)
            best = _ranked(scores)
        found = await store.read(entries.by_seq, best)
        near = {
            self.node.name,
            *(name for name, how in (await self.couplings()).items() if how.level == "aligned"),
        }
        boosted = {
            seq: scores[seq] * (_ALIGNED_BOOST if entry.source in near else 1) for seq, entry in found.items()
        }
        return [found[seq] for seq in _ranked(boosted)[:limit]]

    async def _nearest(self, query: str) -> list[int]:
        try:
            return await self.semantic.nearest(query, MAX_RESULTS) if self.semantic else []
        except MeshError as error:
            log.warning("recall goes by words alone: %s", error)
            return []

    async def mood(self, mood: str) -> Remembered:
        """Every memory peer is told, coupled or not, and judges for itself."""
        if len(mood) > MAX_MOOD:
            raise MeshError(f"a mood may have {MAX_MOOD} characters")
        kept = await self.remember(mood, [entries.MOOD_TAG])
        names, news = list(await self.couplings()), {"mood": encodable(mood), "time": time.time()}
        await self.node.store.write(lambda tx: [frames.queue(tx, name, MOOD_FRAME, news) for name in names])
        return Remembered(kept.key, names, kept.note)

    async def counts(self) -> dict[str, int]:
        return await self.node.store.read(entries.counts)

    async def recent_texts(self) -> list[str]:
        return await self.node.store.read(coupling.recent_texts, self.node.name, self.settings.context_chars)

    async def summary(self) -> str:
        """The text that our vectors are made from."""
        return "\n".join(filter(None, [self.settings.profile, *await self.recent_texts()]))

    async def judged(self) -> list[tuple[Partner, Coupling]]:
        found = await self.node.store.read(partners.present, self.settings)
        known = [partner for partner in found if self.node.own.vault.has(partner.name)]
        if known:
            await self.context.ours(await self.recent_texts())
        return [(partner, self.context.judge(partner.vectors)) for partner in known]

    async def couplings(self) -> dict[str, Coupling]:
        return {partner.name: how for partner, how in await self.judged()}

    async def coupled(self) -> list[str]:
        return [name for name, how in (await self.couplings()).items() if how.shares]

    async def coherence(self) -> float | None:
        """The mean of 1 - drift over the memory peers, rejected ones too."""
        drifts = [how.drift for how in (await self.couplings()).values() if how.drift is not None]
        return round(1 - sum(drifts) / len(drifts), 3) if drifts else None


def _ranked(scores: dict[int, float]) -> list[int]:
    return sorted(scores, key=lambda seq: (scores[seq], seq), reverse=True)


def of(node: Node) -> SharedMemory:
    if not isinstance(node.memory, SharedMemory):
        raise MeshError("shared memory is off", cure="set memory.enabled: true, or MESH_MEMORY_ENABLED=true")
    return node.memory
