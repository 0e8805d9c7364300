"""What a chat still owes, and which of it a model's final text answers.

An agent often cannot answer in the turn that a request starts: it asks another peer and ends the turn.
So each message that a turn sends notes the request that it `serves`, and the answer to it inherits the
note. The turn that this answer starts then knows who is still waiting.

    boss ── request ──▶ lead ── question, serves request ──▶ reviewer
    boss ◀── answer ─── lead ◀─ answer, serves request ───── reviewer
"""

from diploid_mesh.mail import threads
from diploid_mesh.store import conversations, messages
from diploid_mesh.store.database import Tx
from diploid_mesh.store.messages import Message

# A prompt names each of them, so a chat with many old questions must not fill it.
MAX_OWED = 10


def purpose(message: Message) -> int | None:
    """The request that a turn for `message` works on."""
    if message.reply == "yes":
        return message.seq
    return message.serves


def requests(tx: Tx, message: Message) -> list[Message]:
    """The earlier requests that a turn for `message` may answer, those that it serves first."""
    if message.reply != "end" and message.serves is None:
        return []  # Nothing stops this turn's sends, so the usual rules find their `ref`.
    found = {request.seq: request for request in served(tx, message)}
    for request in threads.left_unanswered(tx, message.chat_id, limit=MAX_OWED):
        found.setdefault(request.seq, request)
    found.pop(message.seq, None)
    return list(found.values())[:MAX_OWED]


def text_goes_to(tx: Tx, message: Message) -> Message | None:
    """The request that the final text of a turn for `message` would answer."""
    if message.reply == "yes":
        return message
    waiting = served(tx, message)
    for request in waiting:
        if not request.answered:
            return request
    # A word such as "on it" counts as an answer, yet leaves the thread open for the real one.
    return waiting[-1] if waiting else None


def wants_text(tx: Tx, message: Message, request: Message) -> bool:
    """Whether `request` still waits, now that the turn for `message` is over, with nothing more to come."""
    if threads.is_closed(tx, request) or is_delegated(tx, request):
        return False
    sent = conversations.serving(tx, request)
    return not any(other.seq > message.seq and _tells(other, request) for other in sent)


def is_delegated(tx: Tx, request: Message) -> bool:
    """Whether another turn for `request` is still to come."""
    return any(_brings_another_turn(other) for other in conversations.serving(tx, request))


def served(tx: Tx, message: Message) -> list[Message]:
    """The open requests that led to `message`, nearest first."""
    found = []
    seq = message.serves
    for _ in range(MAX_OWED):
        request = messages.find(tx, seq)
        if request is None:
            break
        if request.status == "done" and not threads.is_closed(tx, request):
            found.append(request)
        seq = request.serves
    return found


def _brings_another_turn(message: Message) -> bool:
    if message.direction == "in":
        return message.status in ("pending", "held")
    return message.reply == "yes" and not message.has_ended


def _tells(sent: Message, request: Message) -> bool:
    """Whether `sent` went to the asker. A side question that the asker has settled does not count."""
    if sent.direction != "out" or sent.peer != request.peer or sent.is_void:
        return False
    return sent.root == request.root or not sent.answered
