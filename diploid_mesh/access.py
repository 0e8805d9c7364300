"""The bearer token that guards our HTTP doors other than the mesh routes."""

import hmac
import secrets
from pathlib import Path

from diploid_mesh import files
from diploid_mesh.errors import ConfigError
from diploid_mesh.settings import MIN_TOKEN_LENGTH, Settings

REFUSAL = {"error": "send Authorization: Bearer TOKEN"}
CHALLENGE = {"WWW-Authenticate": "Bearer"}


def token_path(state_path: Path) -> Path:
    return state_path / "token"


def token(settings: Settings, state_path: Path) -> str:
    """The configured token, or one that is made on first use and kept."""
    if settings.token:
        return settings.token
    path = token_path(state_path)
    files.write_atomic(path, secrets.token_urlsafe(32).encode(), replace=False)
    found = files.read_bytes(path).decode("utf-8-sig", "replace").strip()
    if len(found) < MIN_TOKEN_LENGTH:
        raise ConfigError(f"{path}: too short for a token", cure="delete it to have a new one made")
    return found


def grants(expected: str, authorization: str | None) -> bool:
    scheme, _, given = (authorization or "").partition(" ")
    return scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(), expected.encode())
