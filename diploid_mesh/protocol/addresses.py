"""Which URLs and addresses may be dialled."""

import ipaddress
from enum import IntEnum
from urllib.parse import urlsplit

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
        wrapped = ipaddress.IPv4Address(int(ip) & 0xFFFFFFFF) if ip in _NAT64 else None
        ip = ip.ipv4_mapped or ip.sixtofour or wrapped or ip
    if ip.is_loopback:
        return Scope.PRIVATE
    if ip.is_link_local or ip.is_multicast or ip.is_unspecified or ip.is_reserved or ip in _METADATA:
        return Scope.NEVER
    site_local = isinstance(ip, ipaddress.IPv6Address) and ip.is_site_local
    return Scope.PUBLIC if ip.is_global and not site_local else Scope.PRIVATE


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


def host_of(url: str) -> str:
    return urlsplit(url).hostname or ""


def checked_url(url: str) -> str:
    """`url`, if it can be dialled as written. Raises ValueError."""
    url = url.strip()
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or len(url) > MAX_URL_LENGTH or not all("!" <= character <= "~" for character in url):
        raise ValueError(
            "must be an ASCII http:// or https:// URL, such as http://127.0.0.1:8123/mesh/receive"
        )
    if parts.username is not None:
        raise ValueError("must hold no user name or password")
    return url


def url_for(scheme: str, host: str, port: int, path: str) -> str:
    return f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}{path}"
