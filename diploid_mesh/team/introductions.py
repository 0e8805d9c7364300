"""Who a context says is speaking, and on which team. Other names in it are only talk."""

import re
from contextlib import suppress

from diploid_mesh.errors import MeshError
from diploid_mesh.team import crew
from diploid_mesh.team.folders import Folder, Memory

_MARKUP = re.compile('[*`@"“”]')
_EDGE = r"(?![\w-]|'s)"
# "As mira" and "mira here" introduce only at the very start.
_OPENING = re.compile(
    r"\b(?P<plain>i\s+am|i'?m|this\s+is|my\s+name\s+is|you\s+are)[\s:]+(?:(?:the|agent)\s+)?"
    r"|^\W{0,9}(?:(?:as|agent)[\s:]+|(?=[\w-]+,?\s+(?:here|on|from)\b))",
    re.IGNORECASE,
)
_PLACE = re.compile(r"(?:\s+here)?,?\s+(?:on|from|in|of|with|at)\s+(?:the\s+)?(?:team\s+)?", re.IGNORECASE)
_WORD = re.compile(r"\w[\w-]{0,60}")
_NOT_A_NAME = re.compile(
    r"back|new|now|also|still|not|here|stuck|done|just|already|\w{4,}(?:ed|ing|ly)", re.IGNORECASE
)


def _at(text: str, position: int, names: list[str]) -> str | None:
    found = (
        name for name in names if re.match(re.escape(name) + _EDGE, text[position : position + 90], re.I)
    )
    return max(found, key=len, default=None)


def named_teams(context: str, teams: list[str]) -> list[str]:
    """In the order in which the context names them."""
    found = (
        (re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", context, re.IGNORECASE), name) for name in teams
    )
    return [name for _, name in sorted((match.start(), name) for match, name in found if match)]


def speaker(memory: Memory, context: str) -> tuple[Folder, str] | None:
    """The first introduction counts."""
    context, teams = _MARKUP.sub("", context), memory.team_names()
    openings = list(_OPENING.finditer(context))[:20]
    members: dict[str, list[str]] = {}
    for team in teams if openings else ():
        with suppress(MeshError):  # One team's broken roster must not stop the others.
            members[team] = crew.agents(memory.team(team))
    named = named_teams(context, teams)
    for opening in sorted(openings, key=lambda match: not match["plain"]):
        known = {
            team: name for team, names in members.items() if (name := _at(context, opening.end(), names))
        }
        word = _WORD.match(context, opening.end())
        name = max(known.values(), key=len, default=word[0] if word else "")
        place = _PLACE.match(context, opening.end() + len(name))
        if place and (own := _at(context, place.end(), teams)):
            # One that has no line or folder yet is believed only in the plainest words.
            if own in known or (opening["plain"] and name and not _NOT_A_NAME.fullmatch(name)):
                return memory.team(own), known.get(own, name)
        elif place and not named and re.match(r"\w+-\w", context[place.end() :]):
            continue  # It names a team that we do not have.
        elif choices := [team for team in named if team in known] or (list(known) if len(known) == 1 else []):
            return memory.team(choices[0]), known[choices[0]]
    return None
