"""Where an accepted message waits, and the ways out of the inbox other than a turn."""

from diploid_mesh.settings import Settings
from diploid_mesh.store import keyvalue, messages, notices, peers, rates
from diploid_mesh.store.database import Tx
from diploid_mesh.store.messages import Message

# A look at the inbox loads no more text than this, though always one message.
_FETCH_BYTES = 200_000


def hold_reason(tx: Tx, peer: str, totals: peers.Totals, settings: Settings) -> str | None:
    """Why a message from `peer` may not wake the agent. If it may, that is counted."""
    if totals.policy != "allow":
        return f"the policy for {peer} is {totals.policy}"
    if totals.held:
        return "behind other held messages"
    if rates.wait_for(tx, f"wakes:{peer}", settings.max_wakes_per_hour, 3600):
        return f"{peer} has sent {settings.max_wakes_per_hour} messages within an hour (max_wakes_per_hour)"
    rates.use(tx, f"wakes:{peer}", settings.max_wakes_per_hour)
    return None


def note_held(tx: Tx, message: Message, reason: str) -> None:
    messages.move(tx, message, "held", error=reason)
    if peers.totals(tx, message.peer).held == 1:
        advice = f"its messages are held until `diploid-mesh release --peer {message.peer}`"
        notices.post(tx, "alert", message, f"{reason}; {advice}")


def hold_some(tx: Tx, peer: str, limit: int) -> int:
    waiting = messages.select(tx, "status = 'pending' AND peer = :peer LIMIT :limit", peer=peer, limit=limit)
    for message in waiting:
        messages.move(tx, message, "held", error="held by the operator")
    return len(waiting)


def release(tx: Tx, message: Message) -> None:
    messages.move(tx, message, "pending", error=None, queued_at=tx.now)
    if not peers.totals(tx, message.peer).held:
        rates.reset(tx, f"wakes:{message.peer}")


def release_some(tx: Tx, peer: str | None, limit: int) -> int:
    condition = "status = 'held'" + (" AND peer = :peer" if peer else "")
    held = messages.select(tx, f"{condition} ORDER BY seq LIMIT :limit", peer=peer, limit=limit)
    for message in held:
        release(tx, message)
    return len(held)


def note_hosted(tx: Tx) -> None:
    keyvalue.put(tx, "host", "owner", tx.owner)


def host(tx: Tx, living: set[str]) -> str | None:
    """The running process that gives messages their turns, if there is one."""
    owner = keyvalue.get(tx, "host", "owner")
    return owner if owner in living else None


def unread(
    tx: Tx, chat_id: str | None, *, limit: int, living: set[str], after: int = 0, reader: str | None = None
) -> list[Message]:
    """The messages and DSNs that wait for the process `reader`, oldest first.

    An answer is kept for the window that asked, for as long as that window is among the `living`.
    """
    conditions = ["status = :status", "seq > :after"]
    if chat_id:
        conditions.append("chat_id = :chat_id")
    others = {f"other{number}": owner for number, owner in enumerate(living - {reader})}
    if others:
        marks = ", ".join(f":{name}" for name in others)
        conditions.append(f"(reader IS NULL OR reader NOT IN ({marks}))")
    query = f"SELECT seq, size FROM messages WHERE {' AND '.join(conditions)} ORDER BY seq LIMIT :n"
    rows = [
        (seq, size)
        for status in ("pending", "recorded")
        for seq, size in tx.all(query, status=status, after=after, chat_id=chat_id, n=limit, **others)
    ]
    found: list[Message] = []
    total = 0
    for seq, size in sorted(rows)[:limit]:
        total += size
        if found and total > _FETCH_BYTES:
            break
        found.append(messages.get(tx, seq))
    return found


def mark_read(tx: Tx, message: Message) -> Message:
    """A message that is being read in parts stays unread until its last part is given."""
    if message.read_up_to:
        return message
    return messages.move(tx, message, "done")


def given_so_far(tx: Tx, message: Message) -> int:
    """How many characters this process has been given. It never saw what another one was given."""
    if message.reader != tx.owner:
        return 0
    return message.read_up_to


def note_given(tx: Tx, message: Message, up_to: int) -> Message:
    """The body up to this character is on its way to our client. Any rest is kept for this process."""
    if up_to >= len(message.body):
        return messages.move(tx, message, "done", read_up_to=0)
    status = message.status
    if status == "reserved":
        status = "pending"
    return messages.move(tx, message, status, read_up_to=up_to, reader=tx.owner)


def put_back(tx: Tx, before: Message) -> Message:
    """Undo `note_given`, for a call that was cancelled before it could return."""
    now = messages.get(tx, before.seq)
    if now.status not in ("done", "pending", "recorded"):
        return now  # A turn or the operator has it.
    return messages.move(tx, now, before.status, read_up_to=before.read_up_to, reader=before.reader)


def note_fetched(tx: Tx, fetched: list[Message]) -> None:
    if found := [message for message in fetched if message.kind == "message"]:
        keyvalue.put(tx, "host", "fetched", str(max(found, key=lambda message: message.hops).seq))


def last_fetched(tx: Tx) -> Message | None:
    """Of the latest fetch, the message at the end of the longest chain."""
    seq = keyvalue.get(tx, "host", "fetched")
    return messages.first(tx, "seq = :seq", seq=int(seq)) if seq else None
