"""Queues a message under the turn rules. It is one transaction, so a refusal uses up nothing."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, get_args

from diploid_mesh.errors import SendRefusedError
from diploid_mesh.protocol import dsn, envelope, turn_rules, wire
from diploid_mesh.protocol.envelope import Action, Envelope, Reply
from diploid_mesh.settings import Settings
from diploid_mesh.store import chats, history, lanes, messages, rates, threads, turns
from diploid_mesh.store.database import Tx
from diploid_mesh.store.messages import Message
from diploid_mesh.store.turns import Turn
from diploid_mesh.text import encodable


@dataclass(frozen=True)
class Draft:
    to: str
    body: str
    action: Action = "do"
    reply: Reply = "yes"
    ref: str | None = None
    session: str | None = None
    from_session: str | None = None

    def __post_init__(self) -> None:
        for name in ("to", "ref", "session", "from_session"):
            value = getattr(self, name)
            if (value or name == "to") and not envelope.is_value(value):
                label = "the recipient's name" if name == "to" else name
                raise SendRefusedError(f"{label} must be {envelope.VALUE_RULE}")
        for name, choices in (("action", get_args(Action)), ("reply", get_args(Reply))):
            if getattr(self, name) not in choices:
                raise SendRefusedError(f"{name} must be one of {', '.join(choices)}")
        if not self.body.strip():
            raise SendRefusedError("the message is empty; give some text")
        if dsn.is_dsn(self.body.lstrip()):
            raise SendRefusedError(
                "a message that starts with [mesh-dsn] would wake no one; put a word before it"
            )

    @property
    def peer(self) -> str:
        return self.to.lower()


@dataclass(frozen=True)
class Caller:
    """Who sends, as far as the door knows. The default is a person, outside any turn."""

    turn: str | None = None
    chat_id: str | None = None
    #: A model's tool call: rate-limited outside a turn, and given a `ref` if it names none.
    is_model: bool = False
    #: One tool process serves all of a harness's chats, so the call belongs to whichever turn is running.
    any_chat: bool = False


class Queued(NamedTuple):
    message: Message
    advice: str | None


def limits(settings: Settings) -> turn_rules.Limits:
    return turn_rules.Limits(
        settings.max_sends_per_turn, settings.max_message_in_turn_suggestion, settings.after_end
    )


class Outgoing:
    def __init__(self, own_name: str, settings: Settings, living: Callable[[Tx], set[str]]) -> None:
        self._name, self._settings, self._living = own_name, settings, living

    def queue(self, tx: Tx, draft: Draft, caller: Caller) -> Queued:
        turn = self._turn(tx, caller, draft)
        self._charge(tx, turn, caller, draft.peer)
        if draft.ref:
            parent = self._named(tx, draft.peer, draft.ref)
        else:
            parent = self._inferred(tx, draft.peer, turn, caller)
        message = self._add(tx, draft, parent, turn.chat_id if turn else caller.chat_id)
        advice = turn_rules.advice(turn.limits, sends=turn.sends + 1, reply=draft.reply) if turn else None
        return Queued(message, advice)

    def answer(self, tx: Tx, question: Message, text: str) -> None:
        """A host's own answer. There is at most one and it ends the thread, so the cap does not apply."""
        self._add(tx, Draft(question.peer, text, "info", "end"), question, question.chat_id)

    def _turn(self, tx: Tx, caller: Caller, draft: Draft) -> Turn | None:
        if caller.turn:
            turn = turns.get(tx, caller.turn) if envelope.is_value(caller.turn) else None
            if turn is None:
                raise SendRefusedError(
                    f"{self._name} knows no turn {caller.turn[:40]!r}; pass this turn's token"
                )
            return turn
        if not (caller.chat_id or caller.any_chat):
            return None
        running = [
            turn for turn in turns.running(tx, self._living(tx)) if caller.chat_id in (None, turn.chat_id)
        ]
        if len({turn.chat_id for turn in running}) <= 1:
            return running[0] if running else None
        # Without its token, a reply still shows which turn it is from.
        woken = [turn for turn in running if turn.message and turn.message.peer == draft.peer]
        if len(woken) == 1:
            return woken[0]
        raise SendRefusedError(
            "Several turns are running. Call again with `turn`, the token in this turn's prompt."
        )

    def _charge(self, tx: Tx, turn: Turn | None, caller: Caller, recipient: str) -> None:
        if turn:
            ended_by = turn.message.peer if turn.message and turn.message.reply == "end" else None
            turn_rules.check(turn.limits, sends=turn.sends, recipient=recipient, ended_by=ended_by)
            turns.count_send(tx, turn)
        elif caller.is_model:
            limit = self._settings.max_sends_per_minute
            if wait := rates.wait_for(tx, "sends", limit, 60):
                raise SendRefusedError(
                    f"The limit of {limit} mesh messages a minute (max_sends_per_minute) is reached. "
                    f"The next may go in {math.ceil(wait)} s."
                )
            rates.use(tx, "sends", limit)

    def _named(self, tx: Tx, peer: str, ref: str) -> Message | None:
        named = messages.with_id(tx, peer, ref) or messages.with_id(tx, peer, history.whole_id(tx, ref))
        if threads.closes(tx, ref, named.values()):
            raise SendRefusedError(
                f"THREAD_CLOSED: {ref} ended its thread; send without ref to start a new one"
            )
        return named.get("in") or named.get("out")

    def _inferred(self, tx: Tx, peer: str, turn: Turn | None, caller: Caller) -> Message | None:
        if turn and turn.message and turn.message.peer == peer:
            return None if threads.is_closed(tx, turn.message) else turn.message
        if turn:
            # A question that still waits for its own turn is not what this turn is answering.
            return threads.open_question(tx, peer, turn.chat_id, unseen_too=False)
        return threads.open_question(tx, peer, caller.chat_id, unseen_too=True) if caller.is_model else None

    def _add(self, tx: Tx, draft: Draft, parent: Message | None, chat_id: str | None) -> Message:
        question = parent if parent and parent.direction == "in" else None
        outgoing = Envelope(
            sender=self._name,
            recipient=draft.peer,
            id=messages.new_id(),
            action=draft.action,
            reply=draft.reply,
            ref=parent.id if parent else draft.ref or None,
            session=draft.session or (question.from_session if question else None),
            from_session=draft.from_session or (question.session if question else None),
            body=encodable(draft.body),
        )
        if (size := len(wire.message_body(outgoing))) > wire.MAX_REQUEST_BYTES:
            raise SendRefusedError(
                f"the message takes {size} bytes, over the limit of 1 MiB; shorten or split it"
            )
        chat_id = chat_id or chats.route(
            tx,
            self._settings,
            draft.peer,
            session=draft.from_session,
            asking_chat=parent.chat_id if parent else None,
        )
        message = messages.add(tx, "out", outgoing, chat_id=chat_id, status="queued", parent=parent)
        lanes.hurry(tx, message.queue)
        return message
