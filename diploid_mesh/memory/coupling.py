"""How near a peer's context is to ours. Similarity decides relevance, never trust."""

import json
import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from diploid_mesh.errors import MeshError
from diploid_mesh.memory import entries
from diploid_mesh.memory.encoders import ALIGNED, GUARDED, Encoder
from diploid_mesh.store.database import Tx

log = logging.getLogger(__name__)

_RECENT_MEMORIES = 20

#: By encoder name. Empty for a node that has no profile and no memories yet.
Vectors = Mapping[str, str]


class Coupling(NamedTuple):
    level: Literal["aligned", "guarded", "rejected"]
    drift: float | None

    @property
    def shares(self) -> bool:
        return self.level != "rejected"


def _coupling(drift: float | None) -> Coupling:
    if drift is None:
        return Coupling("guarded", None)  # One side has no context, so nothing speaks against sharing.
    return Coupling("aligned" if drift <= ALIGNED else "guarded" if drift <= GUARDED else "rejected", drift)


def recent_texts(tx: Tx, source: str, max_chars: int) -> list[str]:
    """Newest first. Vectors go to every memory peer, so private entries have no part in them."""
    texts = []
    for entry in entries.newest_shared(tx, source, _RECENT_MEMORIES):
        if max_chars > 0 and entries.MOOD_TAG not in entry.tags:
            texts.append(" ".join([*entry.tags, entry.content])[:max_chars])
            max_chars -= len(texts[-1])
    return texts


class Context:
    """`encoders` go from best to last. The last is the local one, which every peer has."""

    def __init__(self, profile: str, encoders: Sequence[Encoder], interval: float) -> None:
        self._profile, self._encoders, self._interval = profile, encoders, interval
        self._texts: list[str] | None = None
        self._encoded_at = 0.0
        self._ours: Vectors = {}
        self._judged: dict[str, Coupling] = {}

    async def ours(self, texts: list[str]) -> Vectors:
        if texts != self._texts or time.monotonic() - self._encoded_at > self._interval:
            vectors = await self.encode(self._profile, texts)
            self._texts, self._encoded_at, self._ours, self._judged = texts, time.monotonic(), vectors, {}
        return self._ours

    async def encode(self, profile: str, texts: Sequence[str]) -> Vectors:
        vectors = {}
        for encoder in self._encoders if profile or texts else ():
            try:
                vectors[encoder.name] = await encoder.encode(profile, texts)
            except MeshError as error:
                log.warning("coupling goes on without the encoder %s: %s", encoder.name, error)
        return vectors

    def judge(self, saved: str) -> Coupling:
        """Against the latest `ours`. `saved` is a peer's vectors as JSON."""
        if saved not in self._judged:
            self._judged[saved] = _coupling(self.drift(json.loads(saved)))
        return self._judged[saved]

    def drift(self, theirs: Vectors) -> float | None:
        if not self._ours or not theirs:
            return None
        for encoder in self._encoders:
            with suppress(KeyError, ValueError):
                return round(encoder.drift(self._ours[encoder.name], theirs[encoder.name]), 3)
        return 1.0
