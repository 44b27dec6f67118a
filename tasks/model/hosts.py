"""Which hosts a sandbox may reach: a task's allow-lists, and what counts as the public internet."""

import re
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from pawbench_mcp.tasks.model import Frozen

Hosts = tuple[str, ...]
"""Names, patterns such as `*.example.com`, addresses and CIDR ranges."""

ANY_HOST: Hosts = ("*",)

WORKER_NAME = "host.docker.internal"
"""What a sandbox calls the worker's own loopback interface."""


_NAME = re.compile(r"[a-z0-9_]([a-z0-9_-]{0,62})(\.[a-z0-9_][a-z0-9_-]{0,62})*")

# Python's `is_global` misses these, or did in some versions. Two of them hold a cloud's metadata service.
_ALSO_PRIVATE = (ip_network("168.63.129.16/32"), ip_network("192.0.0.0/24"), ip_network("fec0::/10"))
_NAT64 = ip_network("64:ff9b::/96")
_VPN_RANGE = ip_network("198.18.0.0/15")
_LOCAL_ENDINGS = ("localhost", "localdomain", "local", "internal", "intranet", "lan", "home", "corp", "arpa")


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


def as_exception(written: str) -> str:
    """Return an entry of the user's private hosts, which may end in a port. Raises ValueError if it is not one."""
    entry, port = _split_port(written.strip())
    entry = as_entry(entry)
    if entry == "localhost":
        raise ValueError(
            f"in a sandbox, localhost is the sandbox itself; list {WORKER_NAME} and use that name"
        )
    if port is None:
        return entry
    return f"[{entry}]:{port}" if ":" in entry else f"{entry}:{port}"


def is_name(host: str) -> bool:
    """Whether this is a host's name. Resolvers take one that ends in a number, such as `127.1`, for an address."""
    return len(host) < 254 and bool(_NAME.fullmatch(host)) and not host.rpartition(".")[2].isdigit()


def may_look_up(host: str, allowed: Hosts) -> bool:
    """Whether `host` could turn out to be allowed. No other name is resolved, since a lookup carries data out."""
    return _is_named(host, allowed) or any(map(_as_range, allowed))


def is_listed(host: str, address: str, allowed: Hosts) -> bool:
    """Whether a list has `host`, or `address`, which it resolved to. The address is empty if it is not known."""
    if _is_named(host, allowed):
        return True
    ranges = filter(None, map(_as_range, allowed)) if address else ()
    return any(_as_address(address) in listed for listed in ranges)


def is_excepted(host: str, address: str, port: int | None, exceptions: Hosts) -> bool:
    """Whether the user has opened a private host on this port, or on any if `port` is None."""
    for entry, only_port in map(_split_port, exceptions):
        if is_listed(host, address, (entry,)) and (only_port in (None, port) or port is None):
            return True
    return False


def is_public(address: str) -> bool:
    """Whether an address is on the public internet, and is not loopback, a LAN's, link-local or a metadata service."""
    parsed = _as_address(address)
    if parsed in _NAT64:
        parsed = IPv4Address(int(parsed) & 0xFFFF_FFFF)
    elif isinstance(parsed, IPv6Address) and parsed.sixtofour:
        parsed = parsed.sixtofour
    is_special = parsed.is_multicast or parsed.is_reserved or any(parsed in other for other in _ALSO_PRIVATE)
    return parsed.is_global and not is_special


def is_public_name(host: str) -> bool:
    """Whether a name could be in the public DNS."""
    return is_name(host) and "." in host and host.rpartition(".")[2] not in _LOCAL_ENDINGS


def is_vpn_address(address: str) -> bool:
    return _as_address(address) in _VPN_RANGE


def _split_port(entry: str) -> tuple[str, int | None]:
    found = re.fullmatch(r"(?:\[(.+)\]|([^:]+)):(\d{1,5})", entry)
    return (found[1] or found[2], int(found[3])) if found else (entry, None)


def _is_named(host: str, allowed: Hosts) -> bool:
    if allowed == ANY_HOST:
        return True
    if not is_name(host):
        return False
    suffixes = tuple(entry.removeprefix("*") for entry in allowed if entry.startswith("*."))
    return host in allowed or host.endswith(suffixes)


def _as_address(text: str) -> IPv4Address | IPv6Address:
    address = ip_address(text.partition("%")[0])
    if isinstance(address, IPv6Address) and address.ipv4_mapped:
        return address.ipv4_mapped
    return address


def _as_range(entry: str) -> IPv4Network | IPv6Network | None:
    try:
        return ip_network(entry)
    except ValueError:
        return None
