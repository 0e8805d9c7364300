"""The peers that the operator has removed or revoked, so that the network cannot bring them back.

Each is a file `mesh/removed/<name>` in the vault. Each line of it is a key that the name had, followed by
"removed" or "revoked". Deleting the file forgets that.
"""

from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from diploid_mesh import files
from diploid_mesh.errors import ConfigError
from diploid_mesh.protocol import envelope, signing

#: Who says that a name has a key: the registry or discovery, our team's leader, or a code of ours.
Voucher = Literal["network", "leader", "invitation"]


class Line(NamedTuple):
    name: str
    key: signing.PublicKey
    is_revoked: bool


class Removed:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def note(self, name: str, key: signing.PublicKey | None, *, is_revoked: bool) -> None:
        lines = [line for line in self.lines(name) if line.key != key or line.is_revoked]
        if key and Line(name, key, True) not in lines:
            lines.append(Line(name, key, is_revoked))
        self._write(name, lines)

    def lift(self, name: str, key: signing.PublicKey) -> None:
        """The name is in the vault again, with this key. Its other revoked keys stay revoked."""
        if not (self.folder / name).exists():
            return
        lines = [line for line in self.lines(name) if line.is_revoked and line.key != key]
        if lines:
            self._write(name, lines)
        else:
            (self.folder / name).unlink(missing_ok=True)

    def names(self) -> list[str]:
        found = [path.name for path in self.folder.glob("*") if path.is_file()]
        return sorted(name for name in found if envelope.is_name(name) and name == name.lower())

    def keys(self) -> list[signing.PublicKey]:
        return [line.key for name in self.names() for line in self.lines(name)]

    def key_of(self, name: str) -> signing.PublicKey | None:
        lines = self.lines(name)
        return lines[-1].key if lines else None

    def require_welcome(self, name: str, key: signing.PublicKey, vouched_by: Voucher) -> None:
        """A revoked key is never welcome. A removed key needs an invitation, and a name more than rumour."""
        is_barred = vouched_by == "network" and (self.folder / name).exists()
        for path in self.folder.glob("*"):
            for line in self.lines(path.name):
                if line.key == key and (line.is_revoked or vouched_by != "invitation"):
                    is_barred = True
        if is_barred:
            raise ConfigError(
                f"{name}, or its key, was removed from this vault",
                cure=f"`diploid-mesh peers add {name} --key KEY` lets it back in",
                code="removed",
            )

    def lines(self, name: str) -> list[Line]:
        path = self.folder / name
        if not envelope.is_name(name) or name.startswith(".") or not path.is_file():
            return []
        lines = []
        for text in files.read_bytes(path).decode("utf-8-sig", errors="replace").splitlines():
            key, _, word = text.strip().partition(" ")
            with suppress(ValueError):
                lines.append(Line(name, signing.parse_public_key(key), word.strip().lower() == "revoked"))
        return lines

    def _write(self, name: str, lines: list[Line]) -> None:
        words = {True: "revoked", False: "removed"}
        text = "".join(f"{signing.public_base64(line.key)} {words[line.is_revoked]}\n" for line in lines)
        files.write_atomic(self.folder / name, text.encode(), mode=0o644)
