"""Answers a peer's request, in the order of the admission table in docs/protocol.md."""

import logging
import math
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple

from diploid_mesh.directory.own import Own
from diploid_mesh.directory.trust import Directory
from diploid_mesh.errors import ConfigError, RegistryError, RejectedError, StoreError
from diploid_mesh.logs import about
from diploid_mesh.protocol import frames, wire
from diploid_mesh.protocol.envelope import Envelope
from diploid_mesh.protocol.frames import Frame
from diploid_mesh.settings import Settings
from diploid_mesh.store import lanes, peers
from diploid_mesh.store.store import Store
from diploid_mesh.links.http.admission import Duplicate, admit, blocked

log = logging.getLogger(__name__)

FrameHandler = Callable[[wire.Request], Awaitable[dict[str, Any]]]

_STORE_RETRY_AFTER = 2.0
# Strangers choose how often we refuse them, so they must not choose how fast the log grows.
_WARNINGS_PER_MINUTE = 30


class Answer(NamedTuple):
    status: int
    fields: dict[str, Any]
    headers: dict[str, str] | None = None


def refusal(error: RejectedError) -> Answer:
    headers = {"Retry-After": str(math.ceil(error.retry_after))} if error.retry_after else None
    return Answer(error.status, {"status": "rejected", "reason": str(error)}, headers)


class Receiver:
    def __init__(self, own: Own, settings: Settings, directory: Directory, store: Store) -> None:
        self._name, self._settings, self._directory, self._store = own.name, settings, directory, store
        self._own = own
        #: By kind. A handler returns the fields of its answer, or raises RejectedError.
        self.frames: dict[str, FrameHandler] = {"probe": self._probed}
        #: Kinds that anyone may send. Their handlers verify the request themselves.
        self.stranger_frames: dict[str, FrameHandler] = {}
        self._warnings = (0, 0)
        self.answers: Counter[int] = Counter()

    async def receive(self, body: bytes, headers: Mapping[str, str]) -> Answer:
        """`headers` has lower-case names."""
        answer = await self._judge(body, headers)
        self.answers[answer.status] += 1
        return answer

    async def _judge(self, body: bytes, headers: Mapping[str, str]) -> Answer:
        signer, id = "an unknown sender", None
        try:
            request = wire.parse(body, headers, now=time.time(), window=self._settings.replay_window_ttl)
            signer, id = request.signer, request.content.id
            content = request.content
            from_anyone = isinstance(content, Frame) and content.kind in self.stranger_frames
            if not from_anyone:
                await self._authenticate(request)
            if content.recipient != self._name:
                raise RejectedError(
                    404, f"this is {self._name}, not {content.recipient}; correct that peer's URL"
                )
            return await (self._answer(request) if isinstance(content, Frame) else self._admit(content))
        except ConfigError as error:
            self._warn("%s", error)
            return refusal(RejectedError(503, "our vault is unusable; send again later", retry_after=30))
        except StoreError as error:
            self._warn("cannot store %s from %s: %s", id, signer, error, extra=about(id, signer))
            reason = "the store is unwritable, so nothing was kept; send again after Retry-After"
            return refusal(RejectedError(503, reason, retry_after=_STORE_RETRY_AFTER))
        except RejectedError as error:
            self._warn(
                "refused %s from %s with %d: %s",
                id or "a request",
                signer,
                error.status,
                error,
                extra=about(id, signer),
            )
            return refusal(error)

    async def _authenticate(self, request: wire.Request) -> None:
        name = request.signer
        unknown = f"unknown sender {name}; {self._name}'s operator must add it with `diploid-mesh peers add`"
        try:
            if known := self._directory.vault.get(name):
                request.verify(known.key, *known.previous_keys(time.time()))
            elif record := await self._directory.look_up(name):
                request.verify(record.key)  # Before the pin, so that a forgery leaves no trace.
                await self._directory.pin(record)
            else:
                raise RejectedError(401, unknown)
        except RegistryError as error:
            self._warn("cannot look up %s: %s", name, error)
            raise RejectedError(401, f"{unknown} (the registry could not be asked)") from error
        except ConfigError as error:
            self._warn("%s", error)
            raise RejectedError(
                401, f"our identity file for {name} is unusable; our log names the cure"
            ) from error

    async def _answer(self, request: wire.Request) -> Answer:
        frame = request.frame
        handler = self.frames.get(frame.kind) or self.stranger_frames.get(frame.kind)
        totals = await self._store.read(peers.totals, frame.sender)
        if totals.policy == "block":
            raise blocked(frame.sender)
        if handler is None:
            # No warning: 0.2.0 with shared memory greets every peer, and nothing is wrong with us.
            log.debug("refused a %s frame from %s", frame.kind, frame.sender)
            reason = f"frames of the kind {frame.kind} are not taken here; send a probe to see which are"
            return refusal(RejectedError(400, reason))
        return Answer(200, frames.answer(frame, await handler(request), self._own.keys()))

    async def _probed(self, request: wire.Request) -> dict[str, Any]:
        await self._store.write(lanes.hurry, request.signer)
        return {"kinds": sorted([*self.frames, *self.stranger_frames])}

    async def _admit(self, envelope: Envelope) -> Answer:
        verdict = await self._store.write(admit, envelope, self._settings)
        if isinstance(verdict, RejectedError):
            raise verdict
        if isinstance(verdict, Duplicate):
            return Answer(202, {"status": "duplicate", "delivery_id": verdict.id})
        log.info(
            "accepted %s from %s for chat %s", verdict.id, verdict.peer, verdict.chat_id, extra=verdict.logged
        )
        return Answer(202, {"status": "accepted", "delivery_id": verdict.id, "chat_id": verdict.chat_id})

    def _warn(self, text: str, *values: object, extra: Mapping[str, object] | None = None) -> None:
        minute = int(time.monotonic() // 60)
        count = self._warnings[1] + 1 if self._warnings[0] == minute else 1
        self._warnings = minute, count
        if count <= _WARNINGS_PER_MINUTE:
            log.warning(
                text + (" (no more refusals are logged this minute)" * (count == _WARNINGS_PER_MINUTE)),
                *values,
                extra=extra,
            )
