"""What the Telegram bot has yet to post, what its posts and buttons stand for, and which updates it took.

A `chat` is a bot's id and a chat's id, since Telegram numbers the messages of each such pair apart.
"""

import json
from typing import Any, NamedTuple

from diploid_mesh.errors import MeshError
from diploid_mesh.store import keyvalue
from diploid_mesh.store.database import Tx, is_same_process

QUEUED = "telegram posts"


class Place(NamedTuple):
    """A message of an operator's, under which we reply."""

    telegram_id: int
    topic: int | None


class Post(NamedTuple):
    seq: int
    #: The message that a reply to this post goes on from, if a reply may.
    message_seq: int | None
    #: The arguments of `sendMessage` for each piece, and how many pieces have been posted.
    pieces: list[dict[str, Any]]
    progress: int


class Offer(NamedTuple):
    """What the buttons under one post may do."""

    actions: list[str]
    message_seq: int
    #: The state that the post shows. In any other, its buttons do nothing.
    shown: str
    approval_seq: int | None = None
    #: For releasing several: the newest that was counted.
    last_seq: int | None = None


def queue(tx: Tx, pieces: list[dict[str, Any]], *, urgency: int, message_seq: int | None = None) -> None:
    tx.run(
        "INSERT INTO telegram_posts (urgency, message_seq, pieces, created_at) "
        "VALUES (:urgency, :message_seq, :pieces, :now)",
        urgency=urgency,
        message_seq=message_seq,
        pieces=json.dumps(pieces),
        now=tx.now,
    )
    tx.announce(QUEUED)


def most_urgent(tx: Tx) -> Post | None:
    row = tx.one(
        "SELECT seq, message_seq, pieces, progress FROM telegram_posts ORDER BY urgency, seq LIMIT 1"
    )
    if row is None:
        return None
    return Post(row[0], row[1], json.loads(row[2]), row[3])


def note_piece_posted(tx: Tx, post: Post) -> None:
    done = post.progress + 1
    if done == len(post.pieces):
        drop(tx, post)
    else:
        tx.run("UPDATE telegram_posts SET progress = :done WHERE seq = :seq", seq=post.seq, done=done)


def drop(tx: Tx, post: Post) -> None:
    tx.run("DELETE FROM telegram_posts WHERE seq = :seq", seq=post.seq)


def link(tx: Tx, chat: str, place: Place, message_seq: int, *, is_ours: bool) -> None:
    """A post of ours shows this message, or an operator's text became it."""
    tx.run(
        "INSERT INTO telegram_links VALUES (:chat, :telegram_id, :topic, :message_seq, :is_ours) "
        "ON CONFLICT DO NOTHING",
        chat=chat,
        message_seq=message_seq,
        is_ours=int(is_ours),
        **place._asdict(),
    )


def shown_in(tx: Tx, chat: str, telegram_id: int) -> int | None:
    """The message that a post of ours shows."""
    seq: int | None = tx.value(
        "SELECT message_seq FROM telegram_links WHERE chat = :chat AND telegram_id = :id AND is_ours = 1",
        chat=chat,
        id=telegram_id,
    )
    return seq


def typed_at(tx: Tx, message_seq: int) -> Place | None:
    """Where an operator typed this message."""
    row = tx.one(
        "SELECT telegram_id, topic FROM telegram_links WHERE message_seq = :seq AND is_ours = 0",
        seq=message_seq,
    )
    if row is None:
        return None
    return Place(*row)


def add_offer(tx: Tx, key: str, offer: Offer) -> None:
    tx.run(
        "INSERT INTO telegram_offers VALUES (:key, :actions, :message_seq, :shown, :approval_seq, :last_seq)",
        key=key,
        **offer._asdict() | {"actions": " ".join(offer.actions)},
    )


def take_offer(tx: Tx, key: str, action: str) -> Offer | None:
    """An offer can be taken once, for one of its own actions."""
    row = tx.one(
        "SELECT actions, message_seq, shown, approval_seq, last_seq FROM telegram_offers WHERE key = :key",
        key=key,
    )
    if row is None or action not in row[0].split():
        return None
    tx.run("DELETE FROM telegram_offers WHERE key = :key", key=key)
    return Offer(row[0].split(), *row[1:])


def note_update(tx: Tx, bot: str, update_id: int) -> bool:
    """False if it has been taken before."""
    query = "INSERT INTO telegram_updates VALUES (:bot, :id, :now) ON CONFLICT DO NOTHING"
    return tx.run(query, bot=bot, id=update_id, now=tx.now) > 0


def note_polling(tx: Tx, problem: MeshError | None) -> None:
    """For `doctor`, which runs in another process."""
    state = {"owner": tx.owner, "cause": problem and problem.cause, "cure": problem and problem.cure}
    keyvalue.put(tx, "telegram", "polling", json.dumps(state))


def polling(tx: Tx) -> tuple[bool, MeshError | None]:
    """Whether a living process polls, and what keeps the updates from it."""
    state = json.loads(keyvalue.get(tx, "telegram", "polling") or "null")
    if state is None or not any(is_same_process(state["owner"], owner) for owner in tx.living()):
        return False, None
    if state["cause"] is None:
        return True, None
    return True, MeshError(state["cause"], cure=state["cure"])


def forget_before(tx: Tx, cutoff: float) -> None:
    tx.run("DELETE FROM telegram_posts WHERE created_at < :cutoff", cutoff=cutoff)
    tx.run("DELETE FROM telegram_updates WHERE taken_at < :cutoff", cutoff=cutoff)


def forget_pruned(tx: Tx) -> None:
    for table in ("telegram_links", "telegram_offers"):
        tx.run(
            f"DELETE FROM {table} WHERE NOT EXISTS "
            f"(SELECT 1 FROM messages WHERE messages.seq = {table}.message_seq AND status != 'pruned')"
        )
