"""The signed HTTP request that carries an envelope."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from diploid_mesh.errors import RejectedError
from diploid_mesh.protocol import envelope, frames, signing
from diploid_mesh.protocol.envelope import Envelope
from diploid_mesh.protocol.frames import Frame
from diploid_mesh.text import encodable

MAX_REQUEST_BYTES = 1024 * 1024
MAX_HOPS = 10**9
ROUTES = ("/mesh/receive", "/plugins/openclaw-mesh/webhook")


@dataclass(frozen=True, slots=True)
class Request:
    """A well-formed and timely request. Nothing in it is trusted before `verify`."""

    signer: str
    content: Envelope | Frame
    body: bytes
    timestamp: str
    signature: str

    @property
    def frame(self) -> Frame:
        assert isinstance(self.content, Frame)
        return self.content

    def verify(self, key: signing.PublicKey, *earlier: signing.PublicKey) -> signing.PublicKey:
        """Returns the key that signed it."""
        signed = _signed_bytes(self.timestamp, self.body)
        used = next((one for one in (key, *earlier) if signing.verifies(one, signed, self.signature)), None)
        if used is None:
            if signing.verifies(key, self.body, self.signature):
                raise RejectedError(
                    401,
                    "the signature covers the body alone, so it could be replayed",
                    cure="set sign_timestamp: true at the sender",
                )
            raise RejectedError(
                401,
                f"X-Mesh-Signature does not match the key that we hold for {self.signer} "
                f"({signing.fingerprint(key)})",
                cure="sign with that key, or have ours updated",
            )
        if self.content.sender != self.signer:
            raise RejectedError(
                401,
                f"the envelope is from {self.content.sender} but {self.signer} signed it",
                cure="use one name",
            )
        return used


def json_object(data: bytes | str) -> dict[str, Any] | None:
    """The JSON object in `data`, or None if it holds anything else."""
    try:
        value = json.loads(data)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def parse(body: bytes, headers: Mapping[str, str], *, now: float, window: float) -> Request:
    payload = json_object(body)
    if payload is None:
        raise RejectedError(400, 'the body must be a JSON object with "from" and "text"')
    signer = payload.get("from")
    if not isinstance(signer, str) or not envelope.is_value(signer):
        raise RejectedError(400, f'"from" must be the name of the sender: {envelope.VALUE_RULE}')
    content = frames.parse(payload) if "kind" in payload and "text" not in payload else _envelope(payload)
    timestamp = headers.get("x-mesh-timestamp", "")
    _check_timestamp(timestamp, now, window)
    return Request(signer.lower(), content, body, timestamp, headers.get("x-mesh-signature", ""))


def _envelope(payload: dict[str, Any]) -> Envelope:
    text, hops = payload.get("text"), payload.get("hops")
    if not isinstance(text, str):
        raise RejectedError(400, '"text" must be a string that holds a [mesh] envelope')
    parsed = envelope.parse(encodable(text))
    return replace(parsed, hops=min(hops, MAX_HOPS)) if type(hops) is int and hops >= 0 else parsed


def _check_timestamp(text: str, now: float, window: float) -> None:
    try:
        skew = float(text) - now
    except ValueError:
        skew = math.nan
    if not math.isfinite(skew):
        raise RejectedError(
            400,
            "X-Mesh-Timestamp is missing or no finite number",
            cure="send Unix seconds (sign_timestamp: true)",
        )
    if abs(skew) > window:
        raise RejectedError(
            400,
            f"X-Mesh-Timestamp is {abs(skew):.0f} s {'ahead of' if skew > 0 else 'behind'} our clock, and "
            f"the skew may be {window:.0f} s at most",
            cure="synchronise the clocks",
        )


def message_body(message: Envelope) -> bytes:
    extra = {} if message.hops is None else {"hops": message.hops}
    return signing.canonical_json({"from": message.sender, "text": message.text(), **extra})


def signed_headers(
    key: signing.PrivateKey, body: bytes, *, now: float, sign_timestamp: bool = True, dsn: bool = False
) -> dict[str, str]:
    timestamp = str(int(now))
    return {
        "Content-Type": "application/json",
        "X-Mesh-Timestamp": timestamp,
        "X-Mesh-Signature": signing.sign(key, _signed_bytes(timestamp, body) if sign_timestamp else body),
        **({"X-Mesh-DSN": "1"} if dsn else {}),
    }


def _signed_bytes(timestamp: str, body: bytes) -> bytes:
    return timestamp.encode() + b"\n" + body
