"""Lets an entry gain from those saved just before and after it.

Notes that an author saves in a row are often on one matter, and only one of them may name it. So a match
that was saved beside one of the best moves part of the way up to it, and never past it.

An author may also save unrelated notes in a row. The run itself tells which it is: on one matter, each note
shares rare words with the next. The gain fades as that cohesion falls.
"""

import itertools
import math
from typing import NamedTuple

from diploid_mesh.memory import bm25, terms
from diploid_mesh.store import memories, memory_index
from diploid_mesh.store.database import Tx

#: By how many places after the leader an entry was saved.
_SHARES = {-2: 0.4, -1: 0.4, 1: 0.6, 2: 0.4}
# A run is what was saved within so many places and seconds of the leader.
_RUN_PLACES = 5
_RUN_SECONDS = 600.0
# Turns of a conversation have about 0.12, and shuffled notes 0.02.
_FULL_COHESION = 0.04
_TERMS_COMPARED = 40


class Pull(NamedTuple):
    seq: int
    leader: int
    #: The part of the way that it moves up to the leader.
    share: float


def pulls(tx: Tx, leaders: list[int]) -> list[Pull]:
    runs = {leader: memories.saved_around(tx, leader, _RUN_PLACES, _RUN_SECONDS) for leader in leaders}
    vectors = _unit_vectors(tx, {seq for run in runs.values() for seq in run.values()})
    found = []
    for leader, run in runs.items():
        cohesion = _cohesion([vectors[run[place]] for place in sorted(run) if run[place] in vectors])
        strength = min(cohesion / _FULL_COHESION, 1.0) ** 2
        for place, share in _SHARES.items():
            if place in run:
                found.append(Pull(run[place], leader, share * strength))
    return found


def _unit_vectors(tx: Tx, seqs: set[int]) -> dict[int, dict[str, float]]:
    """Each entry's first telling terms, weighted by their rarity."""
    chosen = {}
    for seq, words in memory_index.terms_of(tx, seqs).items():
        chosen[seq] = set(terms.telling(words)[:_TERMS_COMPARED])
    frequencies = memory_index.frequencies(tx, set().union(*chosen.values()))
    total = memory_index.corpus_size(tx).entries
    weights = {term: bm25.weight(having, total) for term, having in frequencies.items()}
    vectors = {}
    for seq, distinct in chosen.items():
        length = math.hypot(*(weights[term] for term in distinct))
        vectors[seq] = {term: weights[term] / length for term in distinct}
    return vectors


def _cohesion(run: list[dict[str, float]]) -> float:
    """The mean cosine of each entry with the next."""
    if len(run) < 2:
        return 0.0
    total = 0.0
    for one, following in itertools.pairwise(run):
        total += sum(one[term] * following[term] for term in one.keys() & following.keys())
    return total / (len(run) - 1)
