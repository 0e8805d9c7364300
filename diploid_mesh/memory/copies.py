"""Tells when two entries say the same.

    repeat       the same text but for case, spacing and a final stop: `remember` refreshes the first
    near copy    the same words in the same order, with a few added: recall shows one for all
    close        half the words are shared: `remember` points it out, as it may be outdated

A copy is hidden behind another entry, so the rule is strict. One word in place of another, as with "staging"
and "production", makes another fact. So do a number, a sign and a negation.
"""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from diploid_mesh.memory import terms
from diploid_mesh.store.memories import Entry

_MOST_ADDED = 0.25
_LEAST_SHARED_IF_COPY = 0.7
_LEAST_SHARED_IF_CLOSE = 0.5
_FILLERS = frozenset(terms.of_text("a an the is are that s also just please note reminder remember fyi"))
# "t" is what is left of "n't".
_DECISIVE = frozenset(
    terms.of_text(
        "no not t cannot never none nor neither without only except unless if until or avoid stop "
        "false wrong was were previously formerly deprecated "
        "nicht kein keine nie ohne ne pas jamais sans non nao nunca sin niet geen"
    )
)
_OPERATOR = re.compile(r"[<>=+#%?]|!(?==)|(?<!\w)-(?=\d)")


def fingerprint(content: str) -> str:
    """Equal for repeats."""
    plain = " ".join(unicodedata.normalize("NFC", content).casefold().split())
    return hashlib.sha256(plain.removesuffix(".").encode()).hexdigest()[:32]


def are_close(one: set[str], other: set[str]) -> bool:
    """Of two texts' terms."""
    shared = len(one & other)
    return shared >= 2 and shared >= _LEAST_SHARED_IF_CLOSE * min(len(one), len(other))


def merged(ranked: Iterable[tuple[Entry, list[str]]], limit: int) -> list[Entry]:
    """The first `limit` of these entries, each standing for its copies. They come with their search terms."""
    groups: list[_Group] = []
    for entry, search_terms in ranked:
        having = set(search_terms)
        for group in groups:
            if group.takes(entry, having):
                group.members.append(entry)
                break
        else:
            if len(groups) < limit:
                groups.append(_Group(entry))
    return [group.as_one() for group in groups]


class _Group:
    def __init__(self, best: Entry) -> None:
        self.members = [best]
        self._content = best.content
        self._wording = _wording(best.content)
        self._distinct = set(self._wording)

    def takes(self, entry: Entry, search_terms: set[str]) -> bool:
        # Most entries fail here, and their text need not be split again.
        if len(self._distinct & search_terms) < _LEAST_SHARED_IF_COPY * len(self._distinct):
            return False
        if entry.content == self._content:
            return True
        shorter, longer = sorted([self._wording, _wording(entry.content)], key=len)
        return _only_adds_little(shorter, longer) and _signs(entry.content) == _signs(self._content)

    def as_one(self) -> Entry:
        """In the latest words of the author who ranks best."""
        author = self.members[0].source
        shown = max((each for each in self.members if each.source == author), key=lambda each: each.time)
        sources = list(dict.fromkeys(each.source for each in self.members))
        return replace(shown, sources=sources, copies=len(self.members))


def _wording(content: str) -> list[str]:
    words = terms.of_text(content)
    # A capital A may be a name, as in "plan A".
    if re.search(r"\w A\b", content):
        return words
    return [word for word in words if word not in _FILLERS]


def _only_adds_little(shorter: list[str], longer: list[str]) -> bool:
    if not shorter or len(longer) - len(shorter) > _MOST_ADDED * len(longer) or shorter[0] not in longer:
        return False
    # A phrase may have moved from one end to the other: "On Fridays, we deploy" is "We deploy on Fridays".
    start = longer.index(shorter[0])
    rest = iter(longer[start:] + longer[:start])
    if not all(word in rest for word in shorter):  # Each search goes on where the last one ended.
        return False
    added = Counter(longer) - Counter(shorter)
    # We do not know the negations of other scripts.
    return all(word.isascii() and word.isalpha() and word not in _DECISIVE for word in added)


def _signs(content: str) -> list[str]:
    """Such as < and ✅, but not the punctuation of a sentence."""
    symbols = [each for each in content if not each.isascii() and unicodedata.category(each).startswith("S")]
    return _OPERATOR.findall(content) + symbols
