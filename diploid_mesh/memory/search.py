"""BM25 over the database's full-text index.

The index finds candidates by a query's rarer terms; they are then scored on all its terms. That is exact
until the terms match more entries than one query may visit. PostgreSQL's own ranking ignores how rare a
term is, so the score is ours, and the same on both databases.
"""

import itertools
from collections.abc import Collection

from diploid_mesh.memory import bm25
from diploid_mesh.store.database import Database, Tx

_MAX_QUERY_TERMS = 64
_MAX_VISITED = 8000
_CANDIDATES = 300
_TERMS_PER_STATEMENT = 200

_VECTOR = "array_to_tsvector(string_to_array(terms, ' '))"
# An index is derived data and not in backups, so it is built wherever it is missing.
_SQLITE_INDEX = (
    "CREATE VIRTUAL TABLE memory_index USING fts5(terms, content=memories, content_rowid=seq, "
    "tokenize=ascii)",
    "CREATE TRIGGER memory_added AFTER INSERT ON memories BEGIN "
    "INSERT INTO memory_index (rowid, terms) VALUES (new.seq, new.terms); END",
    "CREATE TRIGGER memory_removed AFTER DELETE ON memories BEGIN "
    "INSERT INTO memory_index (memory_index, rowid, terms) VALUES ('delete', old.seq, old.terms); END",
    "INSERT INTO memory_index (memory_index) VALUES ('rebuild')",
)


def prepare(tx: Tx, database: Database) -> None:
    if database.dialect == "postgresql":
        tx.run(f"CREATE INDEX IF NOT EXISTS memory_index ON memories USING gin (({_VECTOR}))")
    elif not tx.one("SELECT 1 FROM sqlite_master WHERE name = 'memory_index'"):
        for statement in _SQLITE_INDEX:
            tx.run(statement)


def count_terms(tx: Tx, terms: Collection[str], sign: int) -> None:
    """Keep the number of entries that have each term."""
    ordered = sorted(terms)
    for start in range(0, len(ordered), _TERMS_PER_STATEMENT):
        values = _numbered(ordered[start : start + _TERMS_PER_STATEMENT])
        tx.run(
            f"INSERT INTO memory_terms VALUES {', '.join(f'(:{name}, {sign})' for name in values)} "
            "ON CONFLICT (term) DO UPDATE SET entries = memory_terms.entries + excluded.entries",
            **values,
        )
        if sign < 0:
            tx.run(f"DELETE FROM memory_terms WHERE entries <= 0 AND term IN ({_marks(values)})", **values)


def scores(tx: Tx, database: Database, query: list[str]) -> dict[int, float]:
    """The best entries by seq, with their scores."""
    values = _numbered(list(dict.fromkeys(query))[:1000])
    known = values and tx.all(
        f"SELECT entries, term FROM memory_terms WHERE term IN ({_marks(values)})", **values
    )
    if not known:
        return {}
    total, length = map(float, tx.one("SELECT sum(entries), sum(terms) FROM memory_sources") or ())
    rarest = sorted(map(tuple, known))[:_MAX_QUERY_TERMS]
    weights = {term: bm25.weight(count, total) for count, term in rarest}

    visited = itertools.accumulate(count for count, _ in rarest)
    leading = [term for (_, term), so_far in zip(rarest, visited, strict=True) if so_far <= _MAX_VISITED]
    rows = _candidates(tx, database, {term: weights[term] for term in leading}, " OR ") if leading else []
    # Where common terms were left out, the entries that have most of them must still be seen.
    common = [term for _, term in rarest[len(leading) :]]
    for together in sorted({min(len(common), size) for size in (4, 2, 1)} - {0}, reverse=True):
        found = _candidates(tx, database, {term: weights[term] for term in common[:together]}, " AND ")
        rows += found
        if len(found) == _CANDIDATES:
            break

    return {seq: bm25.score(text.split(), weights, length / total) for seq, text in dict(rows).items()}


def _candidates(tx: Tx, database: Database, weights: dict[str, float], joint: str) -> list[tuple[int, str]]:
    """Entries with any of the terms, best first; or with all of them, newest first. Terms hold no quotes."""
    having = f"FROM memories WHERE {_VECTOR} @@ CAST(:{{}} AS tsquery)"
    if database.dialect == "sqlite":
        values = {"query": joint.join(f'"{term}"' for term in weights)}
        order = "rank" if joint == " OR " else "rowid DESC"
        best = f"SELECT rowid FROM memory_index WHERE memory_index MATCH :query ORDER BY {order}"
    elif joint == " OR ":
        values = _numbered([f"'{term}'" for term in weights])
        each = " UNION ALL ".join(
            f"SELECT seq, {weight} AS weight, octet_length(terms) AS size {having.format(name)}"
            for name, weight in zip(values, weights.values(), strict=True)
        )
        best = f"SELECT seq FROM ({each}) AS found GROUP BY seq ORDER BY sum(weight) DESC, min(size)"
    else:
        values = {"query": " & ".join(f"'{term}'" for term in weights)}
        # Asked for the newest of all, the planner would pass the index by.
        some = f"SELECT seq {having.format('query')} LIMIT {_MAX_VISITED}"
        best = f"SELECT seq FROM ({some}) AS found ORDER BY seq DESC"
    rows = tx.all(f"SELECT seq, terms FROM memories WHERE seq IN ({best} LIMIT {_CANDIDATES})", **values)
    return [(seq, text) for seq, text in rows]


def _numbered(items: list[str]) -> dict[str, str]:
    return {f"t{number}": item for number, item in enumerate(items)}


def _marks(values: dict[str, str]) -> str:
    return ", ".join(f":{name}" for name in values)
