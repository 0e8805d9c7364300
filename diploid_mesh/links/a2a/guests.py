"""Guests: A2A clients that the operator has given a bearer token.

A guest is an entry in the vault with no key, so lists, policies and removal treat it as any peer. The entry
holds the token's hash and the one identity for which the token is good. It also holds a random id, which
owns the guest's tasks, so that a later guest of the same name cannot read them.
"""

import hashlib
import hmac
import secrets

from diploid_mesh.directory.identity import Guest, Identity
from diploid_mesh.directory.own import Own
from diploid_mesh.errors import ConfigError


def issue_token(own: Own, name: str, *, replace: bool = False) -> str:
    """With `replace`, a guest that we have gets a new token, and keeps its tasks."""
    name = name.lower()
    known = own.vault.get(name)
    is_our_guest = known and known.guest and known.guest.of == own.name
    if name == own.name or (known and not is_our_guest):
        raise ConfigError(f"the vault has a peer called {name} already", cure="choose another name")
    if known and not replace:
        raise ConfigError(f"{name} is a guest already", cure="give it a new token with --replace")
    token = f"{name}.{secrets.token_urlsafe(32)}"
    fields = {"token_sha256": _hashed(token)}
    if known is None:
        fields |= {"role": "guest", "guest_of": own.name, "guest_id": secrets.token_hex(8)}
    own.vault.save_keyless(name, **fields)
    return token


def holder(own: Own, authorization: str) -> tuple[Identity, Guest] | None:
    """The guest whose token is in this header. Raises ConfigError if its file is broken."""
    scheme, _, token = authorization.partition(" ")
    token = token.strip()
    known = own.vault.get(token.rpartition(".")[0])
    if scheme.lower() != "bearer" or known is None or known.guest is None or known.guest.of != own.name:
        return None
    if not hmac.compare_digest(_hashed(token).encode(), known.guest.token_sha256.encode()):
        return None
    return known, known.guest


def _hashed(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
