"""Fits memory into a size budget, and says what did not fit."""

import itertools
import json
from dataclasses import dataclass
from typing import Any, Literal

from diploid_mesh.team import crew, ranking
from diploid_mesh.text import encodable

_LONGEST_ENTRY, _LONGEST_FIELD = 1200, 350
_SHORTENED = " […]"


@dataclass(frozen=True)
class Part:
    """Stands in a result for text that may be cut."""

    #: As in the file, so the newest is last.
    entries: list[str]
    #: How to get what is left out.
    more: str
    #: `ranked` entries stand alone, and come most relevant and newest first. `notes` are chosen so too, and
    #: keep their order and headings. Of a `head`, the end is cut.
    form: Literal["ranked", "notes", "head"] = "ranked"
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
    hints = {
        key: {"entries": len(part.entries), "shortened": 999, "get_with": part.more}
        for _, key, part in places
    }
    room = budget - size(result | {"budget_bytes": budget, "left_out": hints})

    queues = [_by_priority(part, query) for _, _, part in places]
    taken: list[dict[int, str]] = [{} for _ in places]
    open_parts = set(range(len(places)))
    for rank in itertools.count():
        for index in sorted(open_parts):
            queue = queues[index]
            entry = _shortened(places[index][2].entries[queue[rank]]) if rank < len(queue) else None
            if entry is None or size(entry) + len(", ") > room:
                open_parts.remove(index)
            else:
                room -= size(entry) + len(", ")
                taken[index][queue[rank]] = entry
        if not open_parts:
            break

    left_out = {}
    for (holder, key, part), chosen in zip(places, taken, strict=True):
        entries = [chosen[number] for number in (chosen if part.form == "ranked" else sorted(chosen))]
        holder[key] = entries if part.listed else "\n".join(entries)
        missing, shortened = len(part.entries) - len(entries), sum(_SHORTENED in e for e in entries)
        if missing or shortened:
            left_out[key] = {"entries": missing, "shortened": shortened, "get_with": part.more}
    return result | {"budget_bytes": budget} | ({"left_out": left_out} if left_out else {})


def _by_priority(part: Part, query: str) -> list[int]:
    """The most relevant and the newest, in turns."""
    oldest = range(len(part.entries))
    if part.form == "head":
        return list(oldest)
    scores = ranking.scores(part.entries, query)
    orders = [sorted((n for n in oldest[::-1] if scores[n]), key=lambda n: -scores[n]), list(oldest[::-1])]
    if part.form == "notes":  # Their first lines say who one is, and a heading can reverse a line's sense.
        orders += [list(oldest), [n for n in oldest[::-1] if crew.is_heading(part.entries[n])]]
    mixed = dict.fromkeys(itertools.chain.from_iterable(itertools.zip_longest(*orders)))
    return [number for number in mixed if number is not None]


def _shortened(entry: str) -> str:
    """Field by field, so that a long decision keeps its author and its dissent."""
    if len(entry) > _LONGEST_ENTRY:
        entry = "|".join(
            f[:_LONGEST_FIELD] + _SHORTENED * (len(f) > _LONGEST_FIELD) for f in entry.split("|")
        )
    return entry if len(entry) <= _LONGEST_ENTRY else entry[:_LONGEST_ENTRY] + _SHORTENED


def listing(entries: list[str], more: str) -> Part:
    return Part(entries, more, "head", listed=True)


def notes(lines: list[str], more: str) -> Part:
    return Part([line for line in lines if line.strip()], more, "notes")
