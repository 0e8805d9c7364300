"""What a receiver's HTTP answer means, in the dialect of each implementation."""

from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Literal

from diploid_mesh.protocol import dsn, wire
from diploid_mesh.text import one_line

MAX_RETRY_AFTER = 24 * 3600.0

_TRY_LATER: dict[int, dsn.Code] = {408: "busy", 425: "busy", 429: "rate-limited", 503: "busy"}
_FINAL: dict[int, dsn.Code] = {401: "unauthorized", 403: "unauthorized", 404: "not-found", 410: "not-found"}
# diploid-mesh 0.1 answers 400 for a key that it does not know; only the words tell.
_KEY_WORDS = ("unknown sender", "signature", "public key")


@dataclass(frozen=True, slots=True)
class Outcome:
    """What came of one try to deliver a parcel."""

    #: `id-seen` is OpenClaw's word for a duplicate, which says nothing of whether the first try worked.
    #: `unknown-sender` is worth retrying for a while only.
    result: Literal["accepted", "duplicate", "id-seen", "retry", "unknown-sender", "failed"]
    code: dsn.Code = "internal-error"
    detail: str = ""
    retry_after: float = 0.0
    #: The recipient itself says that it failed to act on this try.
    turn_failed: bool = False

    @property
    def has_arrived(self) -> bool:
        return self.result in ("accepted", "duplicate", "id-seen")

    @property
    def cause(self) -> str:
        return f"{self.code}: {self.detail}"


def read(status: int, body: bytes, retry_after: str | None, *, now: float) -> Outcome:
    fields = wire.json_object(body)
    said = [
        value for key in ("reason", "error", "detail", "note", "status") if (value := (fields or {}).get(key))
    ]
    words = [word for word in said if isinstance(word, str)]
    detail = f"HTTP {status} {one_line(words[0] if words else body.decode(errors='replace'))}".strip()

    if 200 <= status < 300:
        if "not-addressed-to-me" in words:
            return Outcome("failed", "not-found", f"{detail}; another agent lives at that URL")
        if "ignored-non-envelope" in words or "rejected" in words:
            return Outcome("failed", "bad-request", detail)
        if status == 200 and fields is None and body.strip():
            return Outcome("failed", "not-found", "HTTP 200, but not from a mesh peer; check its URL")
        return Outcome("duplicate" if "duplicate" in words else "accepted")
    if status == 409 and "replay-detected" in words:
        return Outcome("id-seen")
    if status == 400 and any(word.startswith("Replay") for word in words):
        return Outcome("duplicate")
    if status in _TRY_LATER or status >= 500:
        return Outcome(
            "retry",
            _TRY_LATER.get(status, "internal-error"),
            detail,
            _seconds(retry_after, now),
            status == 500,
        )
    if 300 <= status < 400:
        return Outcome(
            "failed", "not-found", f"HTTP {status}; redirects are not followed, so correct its URL"
        )
    if status == 400 and "THREAD_CLOSED" not in detail and any(word in detail.lower() for word in _KEY_WORDS):
        return Outcome("failed", "unauthorized", detail)
    if status == 401 and words == ["unauthorized"]:
        # All that Hermes says, for either cause.
        detail += "; it lacks our key, or its clock and our timestamp disagree"
    return Outcome("failed", _FINAL.get(status, "bad-request"), detail)


def _seconds(retry_after: str | None, now: float) -> float:
    """Retry-After is a number of seconds or an HTTP date."""
    if not retry_after:
        return 0.0
    try:
        seconds = float(retry_after)
    except ValueError:
        try:
            seconds = parsedate_to_datetime(retry_after).timestamp() - now
        except (ValueError, OverflowError):
            return 0.0
    return min(seconds, MAX_RETRY_AFTER) if seconds > 0 else 0.0
