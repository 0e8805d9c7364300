"""Tells the operator when a chain of messages has been stopped."""

from diploid_mesh.errors import HopLimitError
from diploid_mesh.store import messages, notices, rates
from diploid_mesh.store.database import Tx

# One loop can end in many turns at once, and the operator needs to hear of it once.
_QUIET_SECONDS = 600.0


def note_stopped(tx: Tx, refusal: HopLimitError) -> None:
    message = messages.get(tx, refusal.message_seq)
    note = f"max_hops: a chain of {message.hops} messages was stopped here, as agents may be looping"
    messages.move(tx, message, message.status, error=note, updated_at=message.updated_at)
    if not rates.wait_for(tx, f"loop:{message.peer}", 1, _QUIET_SECONDS):
        rates.use(tx, f"loop:{message.peer}", 1)
        notices.post(tx, "alert", message, note)
