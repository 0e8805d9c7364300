"""Tells "the agent is down" from "this message breaks it", by what the agent said.

Agents agree on no code for an outage. Most name the cause, in a code or in words. OpenCode passes on the
model's words without their status, so a 429 can read like a prompt that the model refuses. Where the fault
is unclear, the host tries a harmless prompt.
"""

import re
from typing import Literal

from acp import RequestError

from diploid_mesh.hosts.acp.agents import dig
from diploid_mesh.text import one_line

_AUTHENTICATION_REQUIRED = -32000
_INVALID_PARAMS = -32602
_OUTAGE_STATUS = r"(?:40[1238]|429|5\d\d)\b"
_OUTAGE = re.compile(
    rf"(?:status|code|error|http)\W{{1,4}}{_OUTAGE_STATUS}"
    r"|too many requests|rate.?limit|usage.?limit|quota|overloaded|credit balance|billing"
    r"|unauthori[sz]ed|authenticat|api.key|not logged in|/login"
    r"|server.error|service unavailable|bad gateway|connection error|(?:unable to|cannot) connect"
    r"|fetch failed|ECONNREFUSED|ECONNRESET|ENOTFOUND",
    re.IGNORECASE,
)


Fault = Literal["agent", "message", "unclear"]


class PromptError(Exception):
    """A prompt ended in an error. The message is the agent's own words."""

    def __init__(self, words: str, fault: Fault) -> None:
        super().__init__(one_line(words))
        self.fault = fault


def words_of(error: RequestError) -> str:
    """Often the message is only "Internal error", and the cause is in the data."""
    detail = dig(error.data, "message") or dig(error.data, "details")
    if isinstance(error.data, str):
        detail = error.data
    if detail:
        return f"{error}: {detail}"
    return str(error)


def from_error(error: RequestError, last_text: str) -> PromptError:
    words = words_of(error)
    if error.code == _AUTHENTICATION_REQUIRED:
        return PromptError(f"{words} {last_text}", "agent")  # Claude Code gives the cause as text.
    if error.code == _INVALID_PARAMS:
        return PromptError(words, "message")
    # Gemini CLI gives the model's HTTP status as the code.
    return PromptError(words, _fault(f"code {error.code} {words} {error.data}"))


def from_text(words: str) -> PromptError:
    """Codex ends such a prompt as if it had succeeded, with the error as its text."""
    return PromptError(words, _fault(words))


def _fault(words: str) -> Fault:
    if _OUTAGE.search(words):
        return "agent"
    return "unclear"
