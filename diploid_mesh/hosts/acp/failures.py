"""Tells "the agent is down" from "this message breaks it", by what the agent said.

Agents agree on no code for an outage. Some name the cause, in a code or in words. Some say only that their
model failed, as they would for a prompt that it refuses, and then the host must try a harmless prompt.
"""

import re

from acp import RequestError

from diploid_mesh.hosts.acp.agents import dig
from diploid_mesh.text import one_line

_AUTHENTICATION_REQUIRED = -32000
_OUTAGE_STATUS = r"(?:40[1238]|429|5\d\d)\b"
_OUTAGE = re.compile(
    rf"(?:status|code|error|http)\W{{1,4}}{_OUTAGE_STATUS}"
    r"|too many requests|rate.?limit|usage.?limit|quota|overloaded|credit balance|billing"
    r"|unauthori[sz]ed|authenticat|api.key|not logged in|/login"
    r"|server.error|service unavailable|bad gateway|connection error|(?:unable to|cannot) connect"
    r"|fetch failed|ECONNREFUSED|ECONNRESET|ENOTFOUND",
    re.IGNORECASE,
)


class PromptError(Exception):
    """A prompt ended in an error. The message is the agent's own words."""

    def __init__(self, words: str, *, is_outage: bool, model_failed: bool) -> None:
        super().__init__(one_line(words))
        self.is_outage = is_outage
        self.model_failed = model_failed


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
    # The text may be the model's, so it is quoted but not judged.
    is_outage = bool(_OUTAGE.search(f"code {error.code} {words} {error.data}"))
    if error.code == _AUTHENTICATION_REQUIRED:
        is_outage = True
        words = f"{words} {last_text}"
    # OpenCode passes on the model's words without their status.
    model_failed = dig(error.data, "errorName") == "APIError"
    return PromptError(words, is_outage=is_outage, model_failed=model_failed)


def from_text(words: str) -> PromptError:
    """Codex ends such a prompt as if it had succeeded, with the error as its text."""
    return PromptError(words, is_outage=bool(_OUTAGE.search(words)), model_failed=True)
