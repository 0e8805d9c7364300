"""Tells the sender of a request how far it has come, and takes in such reports.

Beside its status, a request has a `progress`, which the lifecycle table sets:

    held ─▶ waiting ─▶ running ─▶ answered | finished (with no answer) | cancelled | expired

The recipient also keeps what it last `reported`. Its first word rides on the receipt for the request, and an
answer speaks for itself. Only where the two have differed for a while does a frame go out, with all the news
for that peer. So a request that is answered quickly costs no traffic.

A report wakes no one. But when a request ends with no answer, an agent that would otherwise wait for ever is
told, in our own words.
"""

from collections import defaultdict
from typing import Any, get_args

from diploid_mesh.errors import RejectedError
from diploid_mesh.mail import gate, lifecycle, owed
from diploid_mesh.protocol.envelope import Envelope, is_value
from diploid_mesh.protocol.frames import Frame
from diploid_mesh.settings import Settings
from diploid_mesh.store import conversations, frames, messages, notices, peers, requests, waiters
from diploid_mesh.store.database import Tx
from diploid_mesh.store.messages import Message, Progress

KIND = "progress"
#: How long a change must stand before it is worth a frame.
SETTLE_SECONDS = 2.0
MAX_REPORTS = 1000

#: The ends other than an answer, and how each is told.
ENDS = {
    "finished": "{peer} finished with request {id} and gave no answer.",
    "cancelled": "Request {id} to {peer} was cancelled.",
    "expired": "Request {id} to {peer} expired before it was started.",
}


# At the recipient.


def turn_ended(tx: Tx, message: Message) -> None:
    """The requests that this turn worked on are finished, unless another turn for them is still to come."""
    if message.reply != "yes" and message.serves is None:
        return
    for request in [messages.get(tx, message.seq), *owed.served(tx, message)]:
        if request.progress == "running" and not is_worked_on(tx, request):
            messages.amend(tx, request, progress="finished", updated_at=tx.now)


def is_worked_on(tx: Tx, request: Message) -> bool:
    has_a_turn = any(other.status == "running" for other in conversations.serving(tx, request))
    return has_a_turn or owed.is_delegated(tx, request)


def has_news(tx: Tx) -> bool:
    return bool(_news(tx))


def queue_reports(tx: Tx) -> None:
    for peer, changed in _news(tx).items():
        frames.queue(tx, peer, KIND, {"reports": {news.wire_id: news.progress for news in changed}})
        for news in changed:
            requests.note_reported(tx, news)


def _news(tx: Tx) -> dict[str, list[requests.News]]:
    """At most one frame waits for a peer, however long it is away. Later news waits here, and merges."""
    by_peer = defaultdict(list)
    for news in requests.unreported(tx, unless_waiting=KIND, settled_for=SETTLE_SECONDS, limit=MAX_REPORTS):
        by_peer[news.peer].append(news)
    return by_peer


# At the sender.


def reports_in(frame: Frame) -> dict[str, Progress]:
    reports: Any = frame.data.get("reports")
    if not isinstance(reports, dict) or len(reports) > MAX_REPORTS:
        raise RejectedError(400, f'"reports" must map at most {MAX_REPORTS} ids to their progress')
    # A later release may know more words.
    return {id: word for id, word in reports.items() if is_value(id) and word in get_args(Progress)}


def word_in(fields: dict[str, Any] | None) -> str | None:
    """The progress that a receipt or the answer to a frame names."""
    word = (fields or {}).get("progress")
    if word in get_args(Progress):
        return str(word)
    return None


def take_report(tx: Tx, request: Message, word: str | None, settings: Settings) -> None:
    """Reports and answers travel apart and can cross, so an end is never undone by an older word."""
    if word in (None, "answered", request.progress):
        return  # A request is answered when the answer is here.
    if request.progress in ("answered", "cancelled", "expired"):
        return
    if word not in ENDS and (request.progress in ENDS or request.status == "failed"):
        return
    # A cancel that had to ask the recipient has told no one yet.
    awaits_word = request.status == "cancelled" and request.stopping not in (None, "unsupported")
    has_been_told = request.progress in ENDS or (request.has_ended and not awaits_word)
    request = messages.amend(tx, request, progress=word)
    if word in ENDS and not has_been_told:
        text = ENDS[word].format(peer=request.peer, id=request.id)
        tell_asker(tx, request, text, settings)
        if gate.is_for_operator(tx, request):
            notices.post(tx, "unanswered", request, text)


def tell_asker(tx: Tx, request: Message, text: str, settings: Settings) -> None:
    """A request has ended with no answer. An agent that sent it and went on gets this in its place."""
    if not request.by_agent or request.reply != "yes" or waiters.wants(tx, request):
        return
    purpose = messages.find(tx, request.serves)
    if purpose and (purpose.status == "cancelled" or purpose.stopping):
        return
    # The gate and the count of hops apply, or an agent that asks again after each notice would never stop.
    event, reason = gate.verdict(tx, request.peer, peers.totals(tx, request.peer), settings, is_notice=False)
    body = f"Notice from diploid-mesh: {text}"
    notice = Envelope(request.peer, "", messages.new_id(), reply="end", ref=request.id, body=body)
    stored = lifecycle.create(
        tx,
        "in",
        event,
        notice,
        chat_id=request.chat_id,
        parent=request,
        kind="notice",
        error=reason,
        known_by="us",
    )
    gate.alert_if_held(tx, stored)
