"""The direct link's way out: one signed request to a peer, now."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from diploid_mesh.dialer import NOT_CONNECTED, Dialer, Response
from diploid_mesh.directory.identity import Identity
from diploid_mesh.directory.own import Own
from diploid_mesh.directory.trust import Directory
from diploid_mesh.errors import AddressBlockedError, ConfigError, UnreachableError
from diploid_mesh.mail import progress, stopping
from diploid_mesh.mail.parcels import NOT_TAKEN, Parcel
from diploid_mesh.protocol import addresses, answers, attachments, dsn, frames, signing, wire
from diploid_mesh.protocol.addresses import Scope
from diploid_mesh.protocol.answers import Outcome
from diploid_mesh.protocol.envelope import Envelope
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

    @property
    def turns_us_away(self) -> bool:
        """Whether it refuses us, and not just the frame. It has then said nothing of what it takes."""
        return self.outcome.result == "unknown-sender" or self.outcome.name == "blocked"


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
            return await self._deliver_message(parcel, identity, identity.url, reach)
        except AddressBlockedError as error:
            if addresses.is_address(addresses.host_of(identity.url)):
                return Outcome("failed", "loopback-blocked", str(error))
            # A captive portal or a DNS filter gives a name such an address for a while.
            return Outcome("retry", "loopback-blocked", str(error))
        except ConfigError as error:
            return Outcome("retry", "internal-error", str(error))
        except UnreachableError as error:
            await self._directory.follow_move(identity)
            return Outcome("retry", "unreachable", str(error), may_have_arrived=error.code != NOT_CONNECTED)

    async def _deliver_message(self, message: Envelope, peer: Identity, url: str, reach: Scope) -> Outcome:
        if message.expires_in is not None:
            deadline = time.monotonic() + message.expires_in
            probe = await self._probe(peer, url, reach)
            if probe.result == "retry":
                return probe
            left = deadline - time.monotonic()
            if stopping.KIND in probe.takes:
                # Its clock read `now` before this moment, so the deadline that we name is never late.
                now = wire.seconds_in(probe.answer or {}, "now")
                message = replace(message, expires_in=left, expires_at=now and now + left)
            elif left <= 0:
                return Outcome("failed", "unreachable", "it expired before it could be delivered")
        body, is_dsn = wire.message_body(message), dsn.is_dsn(message.body)
        reply = await self.post(url, reach, body, dsn=is_dsn, timed=self._settings.sign_timestamp)
        return reply.outcome

    async def _probe(self, peer: Identity, url: str, reach: Scope) -> Outcome:
        """Ask what the peer takes. That is all that other implementations ever get of a frame."""
        try:
            reply = await self.exchange(peer.name, url, reach, peer.key, "probe", {})
        except UnreachableError as error:
            # Whatever became of the probe, the parcel behind it has not left.
            raise UnreachableError(error, code=NOT_CONNECTED) from error
        if reply.answer is None and (reply.is_busy or reply.turns_us_away):
            return replace(reply.outcome, may_have_arrived=False)
        return Outcome("accepted", answer=reply.answer)

    async def _deliver_frame(self, frame: Frame, peer: Identity, url: str, reach: Scope) -> Outcome:
        """A peer logs a warning for a kind that it does not take, and a restart can change which those are.
        So a probe asks each time, unless the peer has itself asked for the frame."""
        if frame.kind not in (progress.KIND, attachments.PIECE):
            probe = await self._probe(peer, url, reach)
            if not probe.has_arrived:
                return probe
            if frame.kind not in probe.takes:
                cause = f"it takes no {frame.kind} frames from us"
                return Outcome("failed", "bad-request", cause, name=NOT_TAKEN)
        reply = await self.exchange(peer.name, url, reach, peer.key, frame.kind, frame.data)
        return replace(reply.outcome, answer=reply.answer)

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
