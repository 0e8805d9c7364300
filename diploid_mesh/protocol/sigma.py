"""ΣComm, a terse form for message bodies: `STATUS body |¬ excluded |→ next steps |#N`."""

import re
from dataclasses import dataclass

_STATUSES = {
    "✓": "finished",
    "◌": "underway",
    "!": "blocked",
    "?": "needs input",
    "✗": "failed",
    "↻": "retrying",
}
_MAX_LENGTH = 20_000
_PART = re.compile(r"\|\s?(?=[¬→#])")
# A number with another label, as in `#6-fail`, counts something else than the items.
_COUNT = re.compile(r"#\s?([0-9]{1,6})(?:[ -]?items?)?\.?[ \t]*(?:[|\r\n]|$)")
# A comma inside brackets belongs to its item.
_ITEM = re.compile(r"(?:\([^()]*\)|\[[^\[\]]*\]|[^,])+")


@dataclass(frozen=True)
class Report:
    status: str
    items: list[str]
    excluded: list[str]
    next_steps: list[str]
    count: int | None

    @property
    def problem(self) -> str | None:
        if self.count in (None, len(self.items)):
            return None
        return f"its ΣComm count says #{self.count}, but it has {len(self.items)} item(s)"

    def labelled(self) -> list[tuple[str, str]]:
        pairs = [
            ("status", self.status),
            *(("item", item) for item in self.items),
            ("excluded", ", ".join(self.excluded)),
            ("next", ", ".join(self.next_steps)),
            ("warning", self.problem or ""),
        ]
        return [(label, text) for label, text in pairs if text]


def parse(body: str) -> Report | None:
    """None for ordinary text, which may also start with a status sign but has no marked part."""
    text = body.strip()
    if text[:1] not in _STATUSES or len(text) > _MAX_LENGTH:
        return None
    head, *parts = _PART.split(text[1:].lstrip("\ufe0f"))
    if not parts:
        return None
    counts = [int(match[1]) for part in parts if (match := _COUNT.match(part))]
    excluded, steps = (
        [item for part in parts if part[0] == mark for item in _items(part[1:])] for mark in "¬→"
    )
    return Report(_STATUSES[text[0]], _items(head), excluded, steps, counts[-1] if counts else None)


def problem(body: str) -> str | None:
    return report.problem if (report := parse(body)) else None


def _items(text: str) -> list[str]:
    return [item.strip() for item in _ITEM.findall(text) if item.strip()]
