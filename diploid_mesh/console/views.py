"""Messages, threads and memories as the page gets them."""

from dataclasses import asdict
from typing import Any

from diploid_mesh.mail import failures
from diploid_mesh.protocol import sigma
from diploid_mesh.store import history
from diploid_mesh.store.browsing import Thread
from diploid_mesh.store.memories import Entry
from diploid_mesh.store.messages import Message
from diploid_mesh.text import one_line, printable

Json = dict[str, Any]

#: The buttons, and the statuses that get each. The actions have the last word.
OFFERS = {
    "release": ("held",),
    "retry": failures.RETRYABLE,
    "cancel": failures.CANCELLABLE,
}

_EXCERPT = 2000


def message(stored: Message, *, whole: bool = False) -> Json:
    body = stored.body
    if not whole:
        body = body[:_EXCERPT]
    decoded = []
    report = sigma.parse(stored.body)
    if report:
        decoded = [(label, printable(text)) for label, text in report.labelled()]
    return history.describe(stored) | {
        "seq": stored.seq,
        "root": stored.root,
        "body": printable(body.replace("\r\n", "\n")),
        "decoded": decoded,
        "cut": len(body) < len(stored.body),
        "size": stored.size,
        "error": stored.error and printable(stored.error),
        "offers": [name for name, statuses in OFFERS.items() if stored.status in statuses],
    }


def thread(stored: Thread) -> Json:
    return {
        "root": stored.last.root,
        "peer": stored.last.peer,
        "subject": one_line(stored.first.body, 120),
        "at": stored.last.created_at,
        "statuses": stored.statuses,
    }


def memory(entry: Entry) -> Json:
    tags = [printable(tag) for tag in entry.tags]
    return asdict(entry) | {"content": printable(entry.content), "tags": tags}
