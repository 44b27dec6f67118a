"""Network allow-lists: which hosts a task's containers may reach."""

import re
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from .common.frozen import Frozen

Hosts = tuple[str, ...]
"""Names, patterns such as `*.example.com`, addresses and CIDR ranges."""

ANY_HOST: Hosts = ("*",)

Address = IPv4Address | IPv6Address
Range = IPv4Network | IPv6Network

_NAME = re.compile(r"[a-z0-9_]([a-z0-9_-]{0,62})(\.[a-z0-9_][a-z0-9_-]{0,62})*")

# These lead to the worker's own machine, or to what a cloud provider offers only to it, such as its credentials.
_GUARDED = (
    ip_network("0.0.0.0/8"),
    ip_network("127.0.0.0/8"),
    ip_network("169.254.0.0/16"),
    ip_network("100.100.100.200/32"),
    ip_network("::/127"),
    ip_network("fe80::/10"),
    ip_network("fd00:ec2::/32"),
)


class HostRules(Frozen):
    """What may be reached in each phase."""

    setup: Hosts = ()
    """While the container starts, and while a step is set up."""
    agent: Hosts = ()
    verifier: Hosts = ()


def as_entry(written: str) -> str:
    """Return an allow-list's entry in its standard spelling. Raises ValueError if it is not one."""
    entry = written.strip().lower().rstrip(".")
    if _as_range(entry) or is_name(entry.removeprefix("*.")):
        return entry
    raise ValueError(
        f"{written!r} is not a name, *.suffix, address or CIDR range; leave out any scheme, port or path"
    )


def is_name(host: str) -> bool:
    """Whether this is a host's name. Resolvers take one that ends in a number, such as `127.1`, for an address."""
    return len(host) < 254 and bool(_NAME.fullmatch(host)) and not host.rpartition(".")[2].isdigit()


def may_look_up(host: str, allowed: Hosts) -> bool:
    """Whether `host` could turn out to be allowed. No other name is resolved, since a lookup carries data out."""
    return _is_named(host, allowed) or any(map(_as_range, allowed))


def may_connect(host: str, address: str, allowed: Hosts) -> bool:
    """Whether a connection may go to `address`, which `host` resolved to.

    A guarded address, such as loopback, must be listed itself. Neither a name nor a wider range opens it.
    """
    resolved = _as_address(address)
    ranges = filter(None, map(_as_range, allowed))
    listed = [addresses for addresses in ranges if resolved in addresses]
    if any(resolved in guarded for guarded in _GUARDED):
        return any(map(_is_guarded, listed))
    return bool(listed) or _is_named(host, allowed)


def guarded_entries(allowed: Iterable[str]) -> list[str]:
    """Return the entries that open the worker's own machine."""
    entries: list[str] = []
    for entry in allowed:
        addresses = _as_range(entry)
        if addresses and _is_guarded(addresses):
            entries.append(entry)
    return entries


def _is_named(host: str, allowed: Hosts) -> bool:
    if allowed == ANY_HOST:
        return True
    if not is_name(host):
        return False
    suffixes = tuple(entry.removeprefix("*") for entry in allowed if entry.startswith("*."))
    return host in allowed or host.endswith(suffixes)


def _is_guarded(listed: Range) -> bool:
    return any(listed[0] in guarded and listed[-1] in guarded for guarded in _GUARDED)


def _as_address(text: str) -> Address:
    address = ip_address(text.partition("%")[0])
    if isinstance(address, IPv6Address) and address.ipv4_mapped:
        return address.ipv4_mapped
    return address


def _as_range(entry: str) -> Range | None:
    try:
        return ip_network(entry)
    except ValueError:
        return None
