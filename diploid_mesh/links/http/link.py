"""One signed request to a peer, now."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from diploid_mesh.dialer import Dialer, Response
from diploid_mesh.directory.own import Own
from diploid_mesh.protocol import answers, frames, signing, wire
from diploid_mesh.protocol.addresses import Scope
from diploid_mesh.protocol.answers import Outcome
from diploid_mesh.settings import Settings
from diploid_mesh.store.messages import new_id


@dataclass(frozen=True)
class Reply:
    response: Response
    outcome: Outcome
    #: The peer refused our present key, and this is its reply to the one before.
    by_previous_key: bool = False


@dataclass(frozen=True)
class FrameReply(Reply):
    #: What the holder of the expected key answered. None if anything else came back.
    answer: dict[str, Any] | None = None

    @property
    def is_busy(self) -> bool:
        """Whether asking later may help. diploid-mesh 0.1 answers every frame with 500."""
        return self.outcome.result == "retry" and self.response.status != 500


class Poster:
    """Its calls raise UnreachableError and AddressBlockedError."""

    def __init__(self, own: Own, settings: Settings, dialer: Dialer) -> None:
        self._own, self._settings, self._dialer = own, settings, dialer

    async def post(
        self, url: str, reach: Scope, body: bytes, *, dsn: bool = False, timed: bool = True
    ) -> Reply:
        """While a rotation's overlap lasts, a peer that does not know the new key yet gets the old one."""
        keys = self._own.keys()
        for key in keys:
            headers = wire.signed_headers(key, body, now=time.time(), sign_timestamp=timed, dsn=dsn)
            response = await self._dialer.request(
                "POST", url, reach=reach, timeout=self._settings.delivery_timeout, headers=headers, body=body
            )
            retry_after = response.headers.get("retry-after")
            outcome = answers.read(response.status, response.body, retry_after, now=time.time())
            if outcome.code != "unauthorized":
                break
        return Reply(response, outcome, key is not keys[0])

    async def exchange(
        self, name: str, url: str, reach: Scope, key: signing.PublicKey, kind: str, data: Mapping[str, Any]
    ) -> FrameReply:
        """Send a frame to the peer `name`, which is expected to hold `key`."""
        frame = frames.Frame(self._own.name, name, new_id(), kind, data)
        reply = await self.post(url, reach, frame.body())
        text = frames.proven_answer(frame, wire.json_object(reply.response.body) or {}, key)
        return FrameReply(reply.response, reply.outcome, reply.by_previous_key, wire.json_object(text or ""))
