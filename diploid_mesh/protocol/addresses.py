"""Which URLs and addresses may be dialled."""

import ipaddress
from enum import IntEnum
from urllib.parse import urlsplit

from diploid_mesh.errors import AddressBlockedError

MAX_URL_LENGTH = 2048

_NAT64 = ipaddress.ip_network("64:ff9b::/96")
# Cloud metadata services that live outside the link-local ranges.
_METADATA = {ipaddress.ip_address("fd00:ec2::254"), ipaddress.ip_address("100.100.100.200")}


class Scope(IntEnum):
    """How far inside an address is. A caller's reach is the highest scope that it may dial."""

    PUBLIC = 0
    PRIVATE = 1
    NEVER = 2


def scope(address: str) -> Scope:
    """Raises ValueError if `address` is no IP address."""
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):
        ip = _unwrapped(ip)
    if ip.is_loopback:
        return Scope.PRIVATE
    if ip.is_link_local or ip.is_multicast or ip.is_unspecified or ip.is_reserved or ip in _METADATA:
        return Scope.NEVER
    if isinstance(ip, ipaddress.IPv6Address) and ip.is_site_local:
        return Scope.PRIVATE
    if ip.is_global:
        return Scope.PUBLIC
    return Scope.PRIVATE


def _unwrapped(ip: ipaddress.IPv6Address) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    """An IPv6 address that stands for an IPv4 address is judged as that one."""
    if ip in _NAT64:
        return ipaddress.IPv4Address(int(ip) & 0xFFFFFFFF)
    return ip.ipv4_mapped or ip.sixtofour or ip


def permitted(host: str, addresses: list[str], reach: Scope) -> list[str]:
    """Those of the host's addresses that are within reach. Raises AddressBlockedError if none is."""
    allowed = [address for address in addresses if scope(address) <= reach]
    if allowed:
        return allowed
    if any(scope(address) is Scope.PRIVATE for address in addresses):
        raise AddressBlockedError(
            f"{host} is a loopback or private address that the operator did not write",
            cure="set allow_loopback: true to permit it",
        )
    raise AddressBlockedError(f"{host} is link-local, multicast or unspecified, and is never dialled")


def is_address(host: str) -> bool:
    """False for a name."""
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def is_private(host: str) -> bool:
    """As far as can be told without resolving a name."""
    try:
        return scope(host) is Scope.PRIVATE
    except ValueError:
        return is_loopback(host)


def are_private(addresses: list[str]) -> bool:
    """Whether a host with these addresses is on our own network, and so may name others on it."""
    return bool(addresses) and all(scope(address) is Scope.PRIVATE for address in addresses)


def can_be_named_by(url: str, source_url: str) -> bool:
    """A loopback URL means something only from a peer on this machine. From any other, it would aim us at
    our own services."""
    return not is_loopback(host_of(url)) or is_loopback(host_of(source_url))


def host_of(url: str) -> str:
    return urlsplit(url).hostname or ""


def authority_of(url: str) -> str:
    """The host and port, which is all of a URL that is safe to show."""
    return urlsplit(url).netloc.rpartition("@")[2]


def base_of(url: str) -> str:
    """A peer's URL without our mesh route. Any prefix that a proxy needs stays."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc}{parts.path.rpartition('/mesh/')[0]}"


def checked_url(url: str, *, example: str = "http://127.0.0.1:8123/mesh/receive") -> str:
    """`url`, if it can be dialled as written. Raises ValueError."""
    url = url.strip()
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or len(url) > MAX_URL_LENGTH or not all("!" <= character <= "~" for character in url):
        raise ValueError(f"must be an ASCII http:// or https:// URL, such as {example}")
    if parts.username is not None:
        raise ValueError("must hold no user name or password")
    return url


def url_for(scheme: str, host: str, port: int, path: str) -> str:
    if ":" in host:
        host = f"[{host}]"
    return f"{scheme}://{host}:{port}{path}"
