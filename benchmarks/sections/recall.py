"""`recall` inside the process, on SQLite, with the default encoder. Entries have 25 words and queries 2 to 8,
drawn by Zipf's law from 30,000 made-up words, so that most queries hold very common ones. Agreement is
the share of the ten best by exhaustive BM25 that recall returns too."""

import itertools
import random
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator

import uvloop

from benchmarks.bench import Bench
from benchmarks.report import Row, percentile
from diploid_mesh import settings
from diploid_mesh.memory import bm25, entries, shared
from diploid_mesh.runtime import open_peer
from diploid_mesh.store.database import Tx

_WORDS = [f"w{number}" for number in range(30_000)]
_WEIGHTS = list(itertools.accumulate(1 / rank for rank in range(1, len(_WORDS) + 1)))


def measure(bench: Bench) -> Iterator[Row]:
    count, chance = bench.size(100_000, quick=2000), random.Random(1)
    texts = [chance.choices(_WORDS, cum_weights=_WEIGHTS, k=25) for _ in range(count)]
    queries = [chance.choices(_WORDS, cum_weights=_WEIGHTS, k=chance.randint(2, 8)) for _ in range(200)]
    times, results = uvloop.run(_recall(bench, texts, queries))
    for percent in (50, 99):
        yield Row(
            f"Recall among {count:,} memories, p{percent}",
            "ms",
            percentile(times, percent) * 1000,
            at_most=50,
        )
    yield Row("The same, agreement with exhaustive BM25", "%", 100 * _agreement(texts, queries[:40], results))


async def _recall(
    bench: Bench, texts: list[list[str]], queries: list[list[str]]
) -> tuple[list[float], list[list[int]]]:
    def fill(tx: Tx, start: int) -> None:
        for number, words in enumerate(texts[start : start + 5000], start):
            entry = entries.checked(source="ada", content=" ".join(words), tags=[], key=f"m-{number}", time=0)
            entries.write_own(tx, entry, words)

    values = settings.load(
        {"agent_name": "ada", "vault_path": bench.fleet.vault, "memory": {"enabled": True}}
    )
    times, results = [], []
    async with open_peer(values, create=True) as node:
        for start in range(0, len(texts), 5000):
            await node.store.write(fill, start)
        for query in queries:
            began = time.perf_counter()
            found = await shared.of(node).recall(" ".join(query))
            times.append(time.perf_counter() - began)
            results.append([int(entry.key[2:]) for entry in found])
    return times, results


def _agreement(texts: list[list[str]], queries: list[list[str]], results: list[list[int]]) -> float:
    having = defaultdict(set)
    for number, words in enumerate(texts):
        for word in words:
            having[word].add(number)
    shares = []
    for query, found in zip(queries, results, strict=False):
        weights = {word: bm25.weight(len(having[word]), len(texts)) for word in query}
        scores = {
            n: bm25.score(texts[n], weights, 25) for n in set().union(*(having[word] for word in query))
        }
        best = sorted(scores.values())[-10:]
        shares.append(sum(scores[number] >= best[0] - 1e-9 for number in found) / len(best))  # Ties count.
    return statistics.mean(shares)
