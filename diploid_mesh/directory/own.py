"""This peer's own name, key and identity."""

from dataclasses import dataclass
from pathlib import Path

import ifaddr

from diploid_mesh.directory import keys
from diploid_mesh.directory.identity import Identity
from diploid_mesh.directory.vault import Vault
from diploid_mesh.errors import ConfigError
from diploid_mesh.protocol import addresses, signing
from diploid_mesh.settings import Settings


@dataclass
class Own:
    name: str
    key: signing.PrivateKey
    key_path: Path
    vault: Vault

    @property
    def identity(self) -> Identity | None:
        return self.vault.get(self.name)

    @property
    def url(self) -> str | None:
        return known.url if (known := self.identity) else None

    def register(self, **fields: str | None) -> Identity:
        """Put our identity in the vault, with those of `fields` that are given. Writes only on a change."""
        given = {field: value for field, value in fields.items() if value is not None}
        known = self.identity
        if known and known.key_text and all(getattr(known, field) == value for field, value in given.items()):
            return known
        if addresses.is_private(addresses.host_of(given.get("url", ""))):
            given["allow_loopback"] = "true"  # diploid-mesh 0.1 on this vault would not dial us without it.
        return self.vault.save(self.name, self.key.public_key(), replace_key=False, **given)


def load(settings: Settings, vault: Vault, *, create: bool) -> Own:
    name = settings.agent_name or _only_local_name(settings, vault)
    path = keys.key_path(settings, name)
    known = vault.get(name)
    if not path.exists():
        if known and known.key_text:
            raise ConfigError(
                f"{path}: no private key here, but {known.path} gives {name} a public key; "
                "set private_key_path to its key, or choose another --name"
            )
        if not create:
            raise ConfigError(
                f"{path}: {name} has no key; check --vault, or run `diploid-mesh init --name {name}`"
            )
        keys.create(path)
    key = keys.load(path)
    if known and known.key_text and known.key != key.public_key():
        raise ConfigError(
            f"{known.path}: public_key: does not belong to {path}; "
            "correct private_key_path, or delete the public_key lines to have them written again"
        )
    return Own(name, key, path, vault)


def local_names(settings: Settings, vault: Vault) -> list[str]:
    """The names whose private key is here."""
    if settings.private_key_path:
        public = keys.load(settings.private_key_path).public_key()
        return [known.name for known in vault.survey()[0] if _has_key(known, public)]
    in_vault, at_home = (keys.named_in(folder) for folder in keys.folders(settings))
    return sorted({*in_vault, *(name for name in vault.names() if name in at_home)})


def _only_local_name(settings: Settings, vault: Vault) -> str:
    local = local_names(settings, vault)
    if len(local) == 1:
        return local[0]
    if local:
        raise ConfigError(
            f"{vault.root} has several local identities ({', '.join(local)}); choose one with --name"
        )
    raise ConfigError(
        f"{vault.root} has no local identity; pass --name NAME to `diploid-mesh init` or `serve`"
    )


def _has_key(known: Identity, key: signing.PublicKey) -> bool:
    try:
        return known.key == key
    except ConfigError:
        return False


def machine_addresses() -> list[str]:
    """This machine's IPv4 addresses that another machine might reach."""
    found = [ip.ip for adapter in ifaddr.get_adapters() for ip in adapter.ips if isinstance(ip.ip, str)]
    return [
        ip for ip in found if not addresses.is_loopback(ip) and addresses.scope(ip) < addresses.Scope.NEVER
    ]
