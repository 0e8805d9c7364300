"""Finds entries by meaning. The signs of their vectors pick candidates, and whole vectors rank them."""

import asyncio
import base64

import numpy

from diploid_mesh.memory import entries
from diploid_mesh.memory.encoders.dense import DenseEncoder, packed
from diploid_mesh.store.database import Tx
from diploid_mesh.store.store import Store

_DIMENSIONS = 384
_BATCH = 32
_CANDIDATES = 1000
# Below this, an entry is merely the least unrelated.
_LEAST_SIMILARITY = 0.25


class SemanticIndex:
    def __init__(self, store: Store, model: DenseEncoder) -> None:
        self._store, self._model = store, model
        self._loading = asyncio.Lock()
        self._seqs = numpy.zeros(0, numpy.int64)
        self._vectors = numpy.zeros((0, _DIMENSIONS), numpy.int8)
        self._signs = _signs(self._vectors)

    async def keep_current(self) -> None:
        while await self._embed_some():
            pass

    async def _embed_some(self) -> bool:
        """In the order of seq, so that everything up to the last vector has one."""
        unembedded = "seq > (SELECT coalesce(max(seq), 0) FROM memory_vectors) ORDER BY seq LIMIT :limit"
        if found := await self._store.read(entries.select, unembedded, limit=_BATCH):
            vectors = await self._model.embed(
                [" ".join([*entry.tags, entry.content]) for entry in found.values()]
            )
            await self._store.write(_save, dict(zip(found, map(packed, vectors), strict=True)))
        return bool(found)

    async def nearest(self, query: str, limit: int) -> list[int]:
        """Best first. Some may have been removed since."""
        await self._embed_some()
        wanted = numpy.array(await self._model.embed([query]), numpy.float32)
        async with self._loading:
            await self._store.read(self._load)
            chosen = numpy.arange(len(self._seqs))
            if len(chosen) > _CANDIDATES:
                differing = numpy.bitwise_count(self._signs ^ _signs(wanted)).sum(axis=1)
                chosen = numpy.argpartition(differing, _CANDIDATES)[:_CANDIDATES]
            vectors, seqs = self._vectors[chosen].astype(numpy.float32), self._seqs[chosen]
        cosines = vectors @ wanted[0] / (numpy.linalg.norm(vectors, axis=1) * numpy.linalg.norm(wanted))
        return [
            int(seqs[index])
            for index in numpy.argsort(-cosines)[:limit]
            if cosines[index] >= _LEAST_SIMILARITY
        ]

    def _load(self, tx: Tx) -> None:
        # Removed entries stay in memory until they are a fifth of it.
        keep = len(self._seqs) if 0.8 * len(self._seqs) <= sum(entries.counts(tx).values()) else 0
        after = int(self._seqs[-1]) if keep else 0
        rows = tx.all("SELECT seq, vector FROM memory_vectors WHERE seq > :after ORDER BY seq", after=after)
        if rows or not keep:
            data = b"".join(base64.b64decode(vector) for _, vector in rows)
            new = numpy.frombuffer(data, numpy.int8).reshape(len(rows), _DIMENSIONS)
            self._seqs = numpy.concatenate(
                [self._seqs[:keep], numpy.array([row[0] for row in rows], numpy.int64)]
            )
            self._vectors = numpy.concatenate([self._vectors[:keep], new])
            self._signs = numpy.concatenate([self._signs[:keep], _signs(new)])


def _signs(
    vectors: "numpy.typing.NDArray[numpy.int8 | numpy.float32]",
) -> "numpy.typing.NDArray[numpy.uint64]":
    return numpy.packbits(vectors > 0, axis=1).view(numpy.uint64)


def _save(tx: Tx, vectors: dict[int, bytes]) -> None:
    for seq, vector in vectors.items():
        tx.run(
            "INSERT INTO memory_vectors SELECT seq, :vector FROM memories WHERE seq = :seq ON "
            "CONFLICT DO NOTHING",
            seq=seq,
            vector=base64.b64encode(vector).decode(),
        )
