"""The direct link's way out: one signed request to a peer, now."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from diploid_mesh.dialer import Dialer, Response
from diploid_mesh.directory.identity import Identity
from diploid_mesh.directory.own import Own
from diploid_mesh.directory.trust import Directory
from diploid_mesh.errors import AddressBlockedError, ConfigError, UnreachableError
from diploid_mesh.mail.parcels import Parcel
from diploid_mesh.protocol import addresses, answers, dsn, frames, signing, wire
from diploid_mesh.protocol.addresses import Scope
from diploid_mesh.protocol.answers import Outcome
from diploid_mesh.protocol.frames import Frame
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
        """Whether asking later may help. diploid-mesh 0.1 answers every frame with an error of its own."""
        return self.outcome.result == "retry" and self.outcome.name != "peer-error"


class HttpLink:
    """`deliver` is the seam. `post` and `exchange` serve pairing, probes and discovery, which need to see
    the HTTP answer, and they raise UnreachableError and AddressBlockedError."""

    def __init__(self, own: Own, settings: Settings, directory: Directory, dialer: Dialer) -> None:
        self._own, self._settings, self._directory, self._dialer = own, settings, directory, dialer

    async def deliver(self, peer: str, parcel: Parcel) -> Outcome:
        # People edit the vault by hand, so only a peer that is gone altogether fails its mail.
        vault = self._directory.vault
        try:
            identity = vault.get(peer)
        except ConfigError as error:
            return Outcome("retry", "not-found", str(error))
        if identity is None or identity.url is None:
            cause = f"the vault has no URL for {peer}"
            if vault.has_folder(peer):
                return Outcome("retry", "not-found", cause)
            return Outcome("failed", "not-found", cause)
        try:
            reach = identity.reach(self._settings.allow_loopback)
            if isinstance(parcel, Frame):
                return await self._deliver_frame(parcel, identity, identity.url, reach)
            body, is_dsn = wire.message_body(parcel), dsn.is_dsn(parcel.body)
            reply = await self.post(
                identity.url, reach, body, dsn=is_dsn, timed=self._settings.sign_timestamp
            )
            return reply.outcome
        except AddressBlockedError as error:
            if addresses.is_address(addresses.host_of(identity.url)):
                return Outcome("failed", "loopback-blocked", str(error))
            # A captive portal or a DNS filter gives a name such an address for a while.
            return Outcome("retry", "loopback-blocked", str(error))
        except ConfigError as error:
            return Outcome("retry", "internal-error", str(error))
        except UnreachableError as error:
            await self._directory.follow_move(identity)
            return Outcome("retry", "unreachable", str(error))

    async def _deliver_frame(self, frame: Frame, peer: Identity, url: str, reach: Scope) -> Outcome:
        """A peer logs a warning for a kind that it does not take, and a restart can change which those are.
        So a probe asks each time. Other implementations get that probe at most."""
        probe = await self.exchange(peer.name, url, reach, peer.key, "probe", {})
        if probe.answer is None and probe.is_busy:
            return probe.outcome
        kinds = (probe.answer or {}).get("kinds")
        if not isinstance(kinds, list) or frame.kind not in kinds:
            return Outcome("failed", "bad-request", f"it takes no {frame.kind} frames from us")
        reply = await self.exchange(peer.name, url, reach, peer.key, frame.kind, frame.data)
        return reply.outcome

    async def post(
        self, url: str, reach: Scope, body: bytes, *, dsn: bool = False, timed: bool = True
    ) -> Reply:
        """While a rotation's overlap lasts, a peer that does not know the new key yet gets the old one."""
        keys = self._own.keys()
        for key in keys:
            headers = wire.signed_headers(key, body, now=time.time(), sign_timestamp=timed, dsn=dsn)
            response = await self._dialer.request(
                "POST",
                url,
                reach=reach,
                timeout=self._settings.delivery_timeout,
                headers=headers,
                body=body,
                to_peer=True,
            )
            retry_after, date = response.headers.get("retry-after"), response.headers.get("date")
            outcome = answers.read(response.status, response.body, retry_after, now=time.time(), date=date)
            if outcome.result != "unknown-sender":
                break
        return Reply(response, outcome, key is not keys[0])

    async def exchange(
        self, name: str, url: str, reach: Scope, key: signing.PublicKey, kind: str, data: Mapping[str, Any]
    ) -> FrameReply:
        """Send a frame to the peer `name`, which is expected to hold `key`."""
        frame = Frame(self._own.name, name, new_id(), kind, data)
        reply = await self.post(url, reach, frame.body())
        text = frames.proven_answer(frame, wire.json_object(reply.response.body) or {}, key)
        return FrameReply(reply.response, reply.outcome, reply.by_previous_key, wire.json_object(text or ""))
