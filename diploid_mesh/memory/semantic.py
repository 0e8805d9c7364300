"""Recall by meaning.

Each entry gets a vector from the model, which the store keeps and each process holds in memory. Comparing a
query with every vector would be slow, so there are two passes. The first compares only the signs of the
numbers, a bit each, and picks candidates. The second ranks those by the cosine of their whole vectors.
"""

import asyncio

import numpy
from numpy.typing import NDArray

from diploid_mesh.memory import entries
from diploid_mesh.memory.encoders.dense import DenseEncoder, packed
from diploid_mesh.store import memories
from diploid_mesh.store.store import Store

_DIMENSIONS = 384
_BATCH = 32
_CANDIDATES = 1000
# Below this, an entry is merely the least unrelated.
_LEAST_SIMILARITY = 0.25
# The vectors of removed entries stay in memory until those of the others are less than this share of it.
_LEAST_SHARE_IN_USE = 0.8


class SemanticIndex:
    def __init__(self, store: Store, model: DenseEncoder) -> None:
        self._store = store
        self._model = model
        self._loading = asyncio.Lock()
        self._clear()

    async def keep_current(self) -> None:
        while await self._embed_some():
            pass

    async def nearest(self, query: str, limit: int) -> list[int]:
        """Best first. Some may have been removed since."""
        await self._embed_some()
        wanted = numpy.array(await self._model.embed([query]), numpy.float32)
        async with self._loading:
            await self._load_new_vectors()
            chosen = numpy.arange(len(self._seqs))
            if len(chosen) > _CANDIDATES:
                differing_signs = numpy.bitwise_count(self._signs ^ _signs(wanted)).sum(axis=1)
                chosen = numpy.argpartition(differing_signs, _CANDIDATES)[:_CANDIDATES]
            vectors = self._vectors[chosen].astype(numpy.float32)
            seqs = self._seqs[chosen]
        cosines = vectors @ wanted[0] / (numpy.linalg.norm(vectors, axis=1) * numpy.linalg.norm(wanted))
        best = numpy.argsort(-cosines)[:limit]
        return [int(seqs[index]) for index in best if cosines[index] >= _LEAST_SIMILARITY]

    async def _embed_some(self) -> bool:
        """In the order of seq, so that everything up to the last vector has one. False if none was left."""
        waiting = await self._store.read(memories.without_vectors, _BATCH)
        if not waiting:
            return False
        vectors = await self._model.embed([entries.text_of(entry) for entry in waiting.values()])
        await self._store.write(memories.save_vectors, dict(zip(waiting, map(packed, vectors), strict=True)))
        return True

    def _clear(self) -> None:
        # Row n of each array is about the same entry.
        self._seqs = numpy.zeros(0, numpy.int64)
        self._vectors = numpy.zeros((0, _DIMENSIONS), numpy.int8)
        self._signs = _signs(self._vectors)

    async def _load_new_vectors(self) -> None:
        counts = await self._store.read(memories.counts)
        if sum(counts.values()) < _LEAST_SHARE_IN_USE * len(self._seqs):
            self._clear()
        new = await self._store.read(memories.vectors_after, int(self._seqs.max(initial=0)))
        if not new:
            return

        def extended() -> tuple[NDArray[numpy.int64], NDArray[numpy.int8], NDArray[numpy.uint64]]:
            vectors = numpy.frombuffer(b"".join(new.values()), numpy.int8).reshape(len(new), _DIMENSIONS)
            return (
                numpy.concatenate([self._seqs, numpy.array(list(new), numpy.int64)]),
                numpy.concatenate([self._vectors, vectors]),
                numpy.concatenate([self._signs, _signs(vectors)]),
            )

        self._seqs, self._vectors, self._signs = await asyncio.to_thread(extended)


def _signs(vectors: NDArray[numpy.int8 | numpy.float32]) -> NDArray[numpy.uint64]:
    return numpy.packbits(vectors > 0, axis=1).view(numpy.uint64)
