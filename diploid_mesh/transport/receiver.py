"""Answers a peer's request, in the order of the admission table in docs/protocol.md."""

import logging
import math
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from diploid_mesh.directory.trust import Directory
from diploid_mesh.errors import ConfigError, RegistryError, RejectedError, StoreError
from diploid_mesh.protocol import wire
from diploid_mesh.settings import Settings
from diploid_mesh.store.store import Store
from diploid_mesh.transport.admission import Duplicate, admit

log = logging.getLogger(__name__)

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
    def __init__(self, name: str, settings: Settings, directory: Directory, store: Store) -> None:
        self._name, self._settings, self._directory, self._store = name, settings, directory, store
        self._warnings = (0, 0)

    async def receive(self, body: bytes, headers: Mapping[str, str]) -> Answer:
        """`headers` has lower-case names."""
        signer = "an unknown sender"
        try:
            request = wire.parse(body, headers, now=time.time(), window=self._settings.replay_window_ttl)
            signer = request.signer
            await self._authenticate(request)
            if request.envelope.recipient != self._name:
                raise RejectedError(
                    404, f"this is {self._name}, not {request.envelope.recipient}; correct that peer's URL"
                )
            return await self._admit(request)
        except StoreError as error:
            self._warn("cannot store a message from %s: %s", signer, error)
            reason = "the store is unwritable, so nothing was kept; send again after Retry-After"
            return refusal(RejectedError(503, reason, retry_after=_STORE_RETRY_AFTER))
        except RejectedError as error:
            self._warn("refused a request from %s with %d: %s", signer, error.status, error)
            return refusal(error)

    async def _authenticate(self, request: wire.Request) -> None:
        name = request.signer
        unknown = f"unknown sender {name}; {self._name}'s operator must add it with `diploid-mesh peers add`"
        try:
            if known := self._directory.vault.get(name):
                request.verify(known.key)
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

    async def _admit(self, request: wire.Request) -> Answer:
        verdict = await self._store.write(admit, request.envelope, self._settings)
        if isinstance(verdict, RejectedError):
            raise verdict
        if isinstance(verdict, Duplicate):
            return Answer(202, {"status": "duplicate", "delivery_id": verdict.id})
        log.info("accepted %s from %s for chat %s", verdict.id, verdict.peer, verdict.chat_id)
        return Answer(202, {"status": "accepted", "delivery_id": verdict.id, "chat_id": verdict.chat_id})

    def _warn(self, text: str, *values: object) -> None:
        minute = int(time.monotonic() // 60)
        count = self._warnings[1] + 1 if self._warnings[0] == minute else 1
        self._warnings = minute, count
        if count <= _WARNINGS_PER_MINUTE:
            log.warning(
                text + (" (no more refusals are logged this minute)" * (count == _WARNINGS_PER_MINUTE)),
                *values,
            )
