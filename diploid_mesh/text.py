"""Keeps other people's text harmless."""

import re

# C0 and C1 controls, line separators and direction overrides: all can rewrite what a terminal shows.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_SURROGATES = re.compile("[\ud800-\udfff]")


def printable(text: str) -> str:
    """Show control codes as escapes. Newlines and tabs stay."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str, limit: int = 300) -> str:
    """A printable excerpt for a log line, an error or a table cell."""
    line = printable(" ".join(text[: limit * 4].split()))
    return line if len(line) <= limit and len(text) <= limit * 4 else line[: limit - 1] + "…"


def role_line(role: str) -> str:
    return one_line(role, 64)


def description_line(description: str) -> str:
    return one_line(description, 500)


def encodable(text: str) -> str:
    """Replace halves of surrogate pairs, which JSON can carry and UTF-8 cannot."""
    return text if text.isascii() else _SURROGATES.sub("\ufffd", text)


def duration_in_words(seconds: float) -> str:
    """Roughly, such as "3 days"."""
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds < length:
            continue
        count = round(seconds / length)
        if count == 1:
            return f"1 {unit}"
        return f"{count} {unit}s"
    return "under a minute"
