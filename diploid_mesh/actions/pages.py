"""Results in pages, because MCP clients cut a long one without telling anyone.

A page takes whole items while they fit. Only an item that is too long for an empty page is cut, and the
next page starts with its rest. Sizes are bytes of JSON, which are never fewer than its characters.
"""

import bisect
import json
import re
from typing import NamedTuple

from diploid_mesh.errors import MeshError
from diploid_mesh.text import encodable

MAX_RESULT = 25_000
# The rest is for what surrounds the items: field names, a cursor and a note.
_ROOM = MAX_RESULT - 1500


def size(value: object) -> int:
    return len(encodable(json.dumps(value, ensure_ascii=False, default=vars)).encode())


class Page:
    def __init__(self) -> None:
        self._room = _ROOM

    def add(self, item: object) -> bool:
        """Count an item that cannot be cut, if it fits. The first one always does."""
        needed = size(item) + len(", ")
        if needed > self._room and self._room < _ROOM:
            return False
        self._room -= needed
        return True

    def add_text(self, text: str, beside: object = None) -> str | None:
        """The start of `text` that goes on this page with the fields `beside`; None if none does."""
        # A character takes a byte at least, so what follows cannot matter.
        text = text[:_ROOM]
        if not self.add([text, beside]):
            return None
        if self._room >= 0:
            return text
        self._room = 0
        room = _ROOM - size(beside)
        length = bisect.bisect_right(range(1, len(text) + 1), room, key=lambda end: size(text[:end]))
        return text[: max(length, 1)]


class Cursor(NamedTuple):
    """Where the next page starts: at which item, and at which character of its text."""

    item: int
    offset: int = 0

    def __str__(self) -> str:
        return f"{self.item}:{self.offset}"

    @classmethod
    def parse(cls, text: str | None) -> "Cursor":
        if text is None:
            return cls(0)
        match = re.fullmatch(r"([0-9]{1,15}):([0-9]{1,9})", text.strip())
        if not match:
            raise MeshError(
                "cursor must be the next_cursor of an earlier result", cure="leave it out to start"
            )
        return cls(int(match[1]), int(match[2]))
