"""Delivers the outbox: one lane for each recipient, so that a dead peer delays no other."""

import json
import logging
import random
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from diploid_mesh.directory.identity import Identity
from diploid_mesh.directory.own import Own
from diploid_mesh.directory.trust import Directory
from diploid_mesh.errors import AddressBlockedError, ConfigError, UnreachableError
from diploid_mesh.protocol import backoff, wire
from diploid_mesh.protocol.addresses import Scope
from diploid_mesh.protocol.answers import Outcome
from diploid_mesh.settings import Settings
from diploid_mesh.store import failures, lanes, messages, notices, frames, peers
from diploid_mesh.store.database import Tx
from diploid_mesh.store.messages import Message
from diploid_mesh.store.store import Store
from diploid_mesh.store.workers import Settle, Workers
from diploid_mesh.text import one_line
from diploid_mesh.links.http.link import Poster

log = logging.getLogger(__name__)

MAX_PARALLEL_PEERS = 256
_FIRST_LOOK = 0.02
_SHORTEST_REST = 0.05


class Courier(Workers[Message]):
    """A `resident` courier works on every lane. Any other works only while a sender in its process waits."""

    def __init__(
        self,
        own: Own,
        settings: Settings,
        directory: Directory,
        poster: Poster,
        store: Store,
        *,
        resident: bool,
    ) -> None:
        super().__init__(store, "out", MAX_PARALLEL_PEERS)
        self._own, self._settings, self._directory, self._poster = own, settings, directory, poster
        self.resident = resident
        self._started = time.time()
        self._attended: list[str] = []

    def among(self) -> Collection[str] | None:
        return None if self.resident else tuple({*self._attended.copy()})

    @contextmanager
    def attending(self, peer: str) -> Iterator[None]:
        self._attended.append(peer)
        try:
            yield
        finally:
            self._attended.remove(peer)

    async def outcome(self, message: Message) -> Message:
        """Wait until the message is settled or its lane has to rest, and return it as it then stands."""
        settings = self._settings
        tries = 1 if settings.outbox_enabled else max(1, settings.delivery_retries)
        deadline = time.monotonic() + tries * (settings.delivery_timeout + settings.delivery_backoff + 1)
        with self._store.watch(message.topic, f"resting:{message.queue}") as watch:
            await watch.wait(_FIRST_LOOK)  # A look at once would only compete with the first attempt.
            while True:
                message, resting = await self._store.read(_standing, message)
                left = deadline - time.monotonic()
                if message.status != "queued" or (resting and settings.outbox_enabled) or left <= 0:
                    return message
                await watch.wait(left)

    async def settled(self, frame: Message) -> None:
        """Wait until the frame has left the outbox, or its lane has to rest."""

        def is_under_way(tx: Tx) -> bool:
            return messages.first(tx, "seq = :seq", seq=frame.seq) is not None and not lanes.is_resting(
                tx, frame
            )

        deadline = time.monotonic() + 4 * self._settings.delivery_timeout
        with self._store.watch(frame.topic, f"resting:{frame.queue}") as watch:
            while (left := deadline - time.monotonic()) > 0 and await self._store.read(is_under_way):
                await watch.wait(left)

    def begin(self, tx: Tx, head: Message) -> Message:
        return head

    async def work(self, job: Message) -> Settle:
        started = time.time()
        try:
            outcome = await self._attempt(job)
        except Exception as error:
            # As a failed try it backs off and expires, and so cannot hold its lane for ever.
            log.exception("unexpected error with message %s", job.id)
            outcome = Outcome("retry", "internal-error", one_line(f"{type(error).__name__}: {error}"))
        return partial(self._settle, seq=job.seq, outcome=outcome, started=started)

    def interrupted(self, tx: Tx, head: Message, *, crashed: bool) -> None:
        lanes.release(tx, head)

    async def _attempt(self, message: Message) -> Outcome:
        settings = self._settings
        try:
            peer = self._directory.vault.get(message.peer)
        except ConfigError as error:
            return Outcome("retry", "not-found", str(error))  # Most likely it is being edited.
        if peer is None or peer.url is None:
            return Outcome("failed", "not-found", f"the vault has no URL for {message.peer}")
        try:
            reach = peer.reach(settings.allow_loopback)
            if message.kind == "frame":
                return await self._send_frame(message, peer, peer.url, reach)
            body = wire.message_body(message.envelope(self._own.name))
            is_dsn = message.kind == "dsn"
            return (
                await self._poster.post(peer.url, reach, body, dsn=is_dsn, timed=settings.sign_timestamp)
            ).outcome
        except AddressBlockedError as error:
            return Outcome("failed", "loopback-blocked", str(error))
        except ConfigError as error:
            return Outcome("retry", "internal-error", str(error))
        except UnreachableError as error:
            await self._directory.follow_move(peer)
            return Outcome("retry", "unreachable", str(error))

    async def _send_frame(self, frame: Message, peer: Identity, url: str, reach: Scope) -> Outcome:
        """A peer logs a warning for a kind that it does not take, and a restart can change which those are.
        So a probe asks each time. Other implementations get that probe at most."""
        kind = frames.kind_of(frame)
        probe = await self._poster.exchange(peer.name, url, reach, peer.key, "probe", {})
        if probe.answer is None and probe.is_busy:
            return probe.outcome
        kinds = (probe.answer or {}).get("kinds")
        if not isinstance(kinds, list) or kind not in kinds:
            return Outcome("failed", "bad-request", f"it takes no {kind} frames from us")
        reply = await self._poster.exchange(peer.name, url, reach, peer.key, kind, json.loads(frame.body))
        return reply.outcome

    def _settle(self, tx: Tx, seq: int, outcome: Outcome, started: float) -> None:
        message = messages.get(tx, seq)
        arrived = outcome.result in ("accepted", "duplicate")
        if message.kind != "frame":
            peers.note_attempt(tx, message.peer, None if arrived else outcome.cause)
        elif outcome.result != "retry" or self._out_of_tries(message, tx.now):
            frames.remove(tx, message)
            lanes.release(tx, message)
            return
        if message.status == "cancelled" and not arrived:
            lanes.release(tx, message)
            return
        if arrived:
            self._arrived(tx, message, fresh=outcome.result == "accepted", started=started)
            lanes.release(tx, message)
            return
        message = messages.move(
            tx,
            message,
            "queued",
            attempts=message.attempts + 1,
            failures=message.failures + 1,
            error=outcome.cause,
        )
        if outcome.result == "retry" and message.kind != "frame" and self._out_of_tries(message, tx.now):
            outcome = replace(
                outcome, result="failed", detail=f"{outcome.detail} (gave up after {message.attempts} tries)"
            )
        if outcome.result == "failed":
            failures.undeliverable(tx, message, self._own.name, outcome.code, outcome.detail)
            lanes.release(tx, message)
            return
        failing_for = lanes.failing_for(tx, message)
        first = max(self._settings.delivery_backoff, _SHORTEST_REST)
        rest = backoff.delay(failing_for, first=first, chance=random.random())
        lanes.release(tx, message, rest=rest, at_least=outcome.retry_after)
        if (peers.totals(tx, message.peer).last_contact or 0) > started:
            lanes.hurry(tx, message.queue)  # It wrote to us during this try, when there was no rest to cut.
        tx.announce(f"resting:{message.queue}")
        if not failing_for and message.kind != "frame":
            tx.then(
                lambda: log.info(
                    "%s to %s stays queued: %s", message.id, message.peer, outcome.cause, extra=message.logged
                )
            )

    def _arrived(self, tx: Tx, message: Message, *, fresh: bool, started: float) -> None:
        delivered = messages.move(
            tx, message, "delivered", attempts=message.attempts + 1, error=None, bounced_at=None
        )
        # A DSN can overtake the answer. Only an acceptance that began after it proves it outdated.
        if message.bounced_at and not (fresh and message.bounced_at < started):
            failures.bounced(tx, delivered, message.error or "the recipient gave it up")
        else:
            notices.post(tx, "delivered", delivered)
            tx.then(lambda: log.info("delivered %s to %s", message.id, message.peer, extra=message.logged))

    def _out_of_tries(self, message: Message, now: float) -> bool:
        if not self._settings.outbox_enabled:
            return message.failures >= self._settings.delivery_retries
        lifetime = self._settings.outbox_max_hours * 3600
        # After a long stop of our own, the recipient gets a moment to come up too.
        return now - message.queued_at >= lifetime and now - self._started >= min(lifetime, backoff.MAX_DELAY)


def _standing(tx: Tx, message: Message) -> tuple[Message, bool]:
    # The lane first: if it rests, the failure that made it rest is already on the message.
    resting = lanes.is_resting(tx, message)
    message = messages.get(tx, message.seq)
    if message.status == "queued" and message.error is None:
        cause = peers.totals(tx, message.peer).last_error
        message = message._replace(error="waits behind earlier messages" + (f" ({cause})" if cause else ""))
    return message, resting
