"""Why a queued message waits. Only the oldest of an outbox is tried, so only that one has a cause stored."""

from diploid_mesh.store import lanes, peers
from diploid_mesh.store.database import Tx
from diploid_mesh.store.messages import Message

IN_TRANSFER = "its files are on their way"


def explained(tx: Tx, message: Message) -> Message:
    """The message as it is shown: if it is queued, `error` says why."""
    if message.status != "queued" or message.error is not None:
        return message
    if lanes.is_worked_on(tx, message):
        return message._replace(error=IN_TRANSFER if message.files else "it is still being sent")
    reason = "waits behind earlier messages"
    if lanes.is_first(tx, message):
        reason = "it has not been tried yet"
    cause = peers.totals(tx, message.peer).last_error
    if cause:
        reason += f" ({cause})"
    return message._replace(error=reason)
