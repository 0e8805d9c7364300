"""Fits memory into a size budget, and says what did not fit."""

import itertools
import json
from dataclasses import dataclass
from typing import Any

from diploid_mesh.team import ranking
from diploid_mesh.text import encodable

_LONGEST_ENTRY = 1200
_SHORTENED = " […]"


@dataclass(frozen=True)
class Part:
    """Stands in a result for text that may be cut."""

    #: As in the file, so the newest is last.
    entries: list[str]
    #: How to get what is left out.
    more: str
    #: Its order matters, so it is cut from the end and not by age and relevance.
    in_order: bool = False
    #: It becomes a list, and not lines of text.
    listed: bool = False


def as_json(value: object) -> str:
    return encodable(json.dumps(value, ensure_ascii=False))


def size(value: object) -> int:
    return len(as_json(value).encode())


def fit(result: dict[str, Any], query: str, budget: int) -> dict[str, Any]:
    """Replace each Part with text, so that the JSON takes at most `budget` bytes. Parts take turns, so a
    long one cannot crowd out a short one."""
    places = [
        (holder, key, part)
        for holder in (result, *(value for value in result.values() if isinstance(value, dict)))
        for key, part in holder.items()
        if isinstance(part, Part)
    ]
    for holder, key, _ in places:
        holder[key] = ""
    notes = {
        key: {"entries": len(part.entries), "shortened": 999, "get_with": part.more}
        for _, key, part in places
    }
    room = budget - size(result | {"budget_bytes": budget, "left_out": notes})

    queues = [_by_priority(part, query) for _, _, part in places]
    taken: list[list[str]] = [[] for _ in places]
    open_parts = set(range(len(places)))
    for rank in itertools.count():
        for index in sorted(open_parts):
            entry = _shortened(queues[index][rank]) if rank < len(queues[index]) else None
            if entry is None or size(entry) + len(", ") > room:
                open_parts.remove(index)
            else:
                room -= size(entry) + len(", ")
                taken[index].append(entry)
        if not open_parts:
            break

    left_out = {}
    for (holder, key, part), entries in zip(places, taken, strict=True):
        holder[key] = entries if part.listed else "\n".join(entries)
        missing, shortened = len(part.entries) - len(entries), sum(e.endswith(_SHORTENED) for e in entries)
        if missing or shortened:
            left_out[key] = {"entries": missing, "shortened": shortened, "get_with": part.more}
    return result | {"budget_bytes": budget} | ({"left_out": left_out} if left_out else {})


def _by_priority(part: Part, query: str) -> list[str]:
    """The most relevant and the newest, in turns."""
    if part.in_order:
        return part.entries
    scores = ranking.scores(part.entries, query)
    newest = range(len(part.entries) - 1, -1, -1)
    relevant = sorted((index for index in newest if scores[index]), key=lambda index: -scores[index])
    mixed = dict.fromkeys(itertools.chain.from_iterable(itertools.zip_longest(relevant, newest)))
    return [part.entries[index] for index in mixed if index is not None]


def _shortened(entry: str) -> str:
    return entry if len(entry) <= _LONGEST_ENTRY else entry[:_LONGEST_ENTRY] + _SHORTENED


def listing(entries: list[str], more: str) -> Part:
    return Part(entries, more, in_order=True, listed=True)
