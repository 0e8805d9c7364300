"""Queues messages under the turn rules. Each call is one transaction, so a refusal uses up nothing."""

import math
from collections.abc import Callable
from typing import NamedTuple

from diploid_mesh.errors import SendRefusedError
from diploid_mesh.protocol import envelope, turn_rules, wire
from diploid_mesh.protocol.envelope import Envelope, Reply
from diploid_mesh.settings import Settings
from diploid_mesh.store import chats, history, inbox, lanes, messages, rates, threads, turns
from diploid_mesh.store.database import Tx
from diploid_mesh.store.messages import Message
from diploid_mesh.store.turns import Turn
from diploid_mesh.text import encodable
from diploid_mesh.mail import owed
from diploid_mesh.mail.drafts import Caller, Draft

# With no turn to go by, a send this soon after a message continues the chain; a later one is a person's.
_CHAIN_SECONDS = 600.0


class Queued(NamedTuple):
    message: Message
    advice: str | None


class _Origin(NamedTuple):
    """Where a message comes from, and so where its answer goes."""

    chat_id: str | None
    hops: int
    serves: int | None = None
    reader: str | None = None


def _origin(tx: Tx, turn: Turn | None, caller: Caller, hops: int) -> _Origin:
    if turn is None:
        return _Origin(caller.chat_id, hops, reader=tx.owner if caller.is_window else None)
    if turn.message is None:
        return _Origin(turn.chat_id, hops)
    return _Origin(turn.chat_id, hops, serves=owed.purpose(turn.message))


def limits(settings: Settings) -> turn_rules.Limits:
    return turn_rules.Limits(
        settings.max_sends_per_turn,
        settings.max_message_in_turn_suggestion,
        settings.after_end,
        settings.max_hops,
    )


class Outbound:
    def __init__(self, own_name: str, settings: Settings, living: Callable[[Tx], set[str]]) -> None:
        self._name, self._settings, self._living = own_name, settings, living

    def queue(self, tx: Tx, draft: Draft, caller: Caller, *, new_thread: bool = False) -> Queued:
        turn = self._turn(tx, caller, draft)
        debt = None if new_thread else self._debt(tx, turn, draft)
        self._permit(turn, draft.peer, answers_request=debt is not None)
        if debt:
            parent: Message | None = debt
        elif draft.ref:
            parent = self._named(tx, draft.peer, draft.ref)
        elif new_thread:
            parent = None
        else:
            parent = self._inferred(tx, draft.peer, turn, caller)
        hops = self._hops(tx, turn, caller, parent)
        advice = self._charge(tx, turn, caller, draft)
        message = self._add(tx, draft, parent, _origin(tx, turn, caller, hops))
        if parent and parent.status == "pending" and not inbox.host(tx, self._living(tx)):
            if draft.ref:
                inbox.mark_read(tx, parent)
            else:  # It may never have been seen, so it must not vanish.
                advice = f"This went as the answer to {parent.id}, which is still unread: call mesh_inbox."
        return Queued(message, advice)

    def queue_each(self, tx: Tx, drafts: list[Draft], caller: Caller) -> list[Queued | SendRefusedError]:
        """Several recipients for the price of one send."""
        turn = self._turn(tx, caller, None)
        refusals = {}
        for draft in drafts:
            try:
                self._permit(turn, draft.peer)
            except SendRefusedError as refusal:
                refusals[draft.peer] = refusal
        if len(refusals) == len(drafts):
            raise refusals[drafts[0].peer]
        hops = self._hops(tx, turn, caller, None)
        advice = self._charge(tx, turn, caller, drafts[0])
        origin = _origin(tx, turn, caller, hops)
        return [
            refusals.get(draft.peer) or Queued(self._add(tx, draft, None, origin), advice) for draft in drafts
        ]

    def answer(self, tx: Tx, question: Message, text: str, *, cause: Message, reply: Reply = "end") -> None:
        """A host's own answer, from the turn for `cause`. There is at most one, so the cap does not apply."""
        hops = turn_rules.next_hop(cause.hops, self._settings.max_hops, cause.seq)
        self._add(tx, Draft(question.peer, text, "info", reply), question, _Origin(question.chat_id, hops))

    def _turn(self, tx: Tx, caller: Caller, draft: Draft | None) -> Turn | None:
        if caller.turn:
            turn = turns.get(tx, caller.turn) if envelope.is_value(caller.turn) else None
            if turn is None:
                raise SendRefusedError(
                    f"MESH_TURN names no turn of {self._name}; send as the peer whose turn it is"
                )
            return turn
        if not (caller.chat_id or caller.any_chat):
            return None
        running = turns.running(tx, self._living(tx))
        # Among running turns only: old tokens stay in a model's context, with their unused allowances.
        if named := [turn for turn in running if turn.token == caller.token]:
            return named[0]
        running = [turn for turn in running if caller.chat_id in (None, turn.chat_id)]
        if len({turn.chat_id for turn in running}) <= 1:
            return running[0] if running else None
        # Without its token, an answer still shows which turn it is from. A new question could be anyone's.
        woken = [
            turn
            for turn in running
            if draft and turn.message and turn.message.peer == draft.peer
            if (draft.ref == turn.message.id if draft.ref else draft.reply != "yes")
        ]
        if len(woken) == 1:
            return woken[0]
        raise SendRefusedError(
            "Several turns are running. Call again with `turn`, the token in this turn's prompt."
        )

    def _debt(self, tx: Tx, turn: Turn | None, draft: Draft) -> Message | None:
        """The earlier request that `draft` answers, if the turn's own message wants no answer."""
        if turn is None or turn.message is None or turn.message.reply == "yes":
            return None
        if turn.message.reply == "no" and turn.message.serves is None:
            return None  # Nothing stops this turn's sends, so the usual rules find their `ref`.
        for request in owed.requests(tx, turn.message):
            is_meant = not draft.ref or history.whole_id(tx, draft.ref) == request.id
            if request.peer == draft.peer and is_meant:
                return request
        return None

    def _permit(self, turn: Turn | None, recipient: str, *, answers_request: bool = False) -> None:
        if turn is None:
            return
        ended_by = None
        if turn.message and turn.message.reply == "end" and not answers_request:
            ended_by = turn.message.peer
        turn_rules.check(turn.limits, sends=turn.sends, recipient=recipient, ended_by=ended_by)

    def _hops(self, tx: Tx, turn: Turn | None, caller: Caller, parent: Message | None) -> int:
        cause = turn.message if turn else None
        if not turn and caller.is_model:
            seen = parent if parent and parent.direction == "in" else inbox.last_fetched(tx)
            cause = seen if seen and tx.now - seen.updated_at < _CHAIN_SECONDS else None
        limit = turn.limits.max_hops if turn else self._settings.max_hops
        return turn_rules.next_hop(cause.hops, limit, cause.seq) if cause else 1

    def _charge(self, tx: Tx, turn: Turn | None, caller: Caller, draft: Draft) -> str | None:
        if turn:
            turns.count_send(tx, turn)
            return turn_rules.advice(turn.limits, sends=turn.sends + 1, reply=draft.reply)
        if caller.is_model:
            limit = self._settings.max_sends_per_minute
            if wait := rates.wait_for(tx, "sends", limit, 60):
                raise SendRefusedError(
                    f"The limit of {limit} mesh messages a minute (max_sends_per_minute) is reached. "
                    f"The next may go in {math.ceil(wait)} s."
                )
            rates.use(tx, "sends", limit)
        return None

    def _named(self, tx: Tx, peer: str, ref: str) -> Message | None:
        named = messages.with_id(tx, peer, ref) or messages.with_id(tx, peer, history.whole_id(tx, ref))
        if threads.closes(tx, ref, named.values()):
            raise SendRefusedError(
                f"THREAD_CLOSED: {ref} ended its thread; send without ref to start a new one"
            )
        return named.get("in") or named.get("out")

    def _inferred(self, tx: Tx, peer: str, turn: Turn | None, caller: Caller) -> Message | None:
        if turn and turn.message and turn.message.peer == peer:
            if not threads.is_closed(tx, turn.message):
                return turn.message
            if turn.message.attempts > 1 and turn.message.answered and not turn.sends:
                raise SendRefusedError(
                    "An earlier run of this turn has answered already. Do not answer again."
                )
            return None
        if turn:
            # A question that still waits for its own turn is not what this turn is answering.
            return threads.open_question(tx, peer, turn.chat_id, unseen_too=False)
        return threads.open_question(tx, peer, caller.chat_id, unseen_too=True) if caller.is_model else None

    def _add(self, tx: Tx, draft: Draft, parent: Message | None, origin: _Origin) -> Message:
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
            hops=origin.hops,
        )
        if (size := len(wire.message_body(outgoing))) > wire.MAX_REQUEST_BYTES:
            raise SendRefusedError(
                f"the message takes {size} bytes, over the limit of 1 MiB; shorten or split it"
            )
        chat_id = origin.chat_id or chats.route(
            tx,
            self._settings,
            draft.peer,
            session=draft.from_session,
            asking_chat=parent.chat_id if parent else None,
        )
        message = messages.add(
            tx,
            "out",
            outgoing,
            chat_id=chat_id,
            status="queued",
            parent=parent,
            serves=origin.serves,
            reader=origin.reader,
        )
        lanes.hurry(tx, message.queue)
        return message
