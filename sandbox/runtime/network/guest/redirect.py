"""Redirect a sandbox's TCP connections and DNS queries to two ports on its loopback interface.

    redirect.py TCP_PORT DNS_PORT [PID]

With a PID, this runs on the host and enters that process's network. Without one, it runs in a container that has
CAP_NET_ADMIN. It speaks netlink itself, since an image may have neither `ip` nor `nft`.
"""

from __future__ import annotations

import ctypes
import fcntl
import os
import socket
import struct
import sys

OWN_ADDRESS = socket.inet_aton("192.0.0.2")  # No real network uses 192.0.0.0/29.
RESOLV_CONF = "nameserver 192.0.0.1\n"
INTERFACE = "eth0"

NS_GET_USERNS = 0xB701
NETLINK_ROUTE, NETLINK_NETFILTER = 0, 12
REQUEST, ACK, CREATE, APPEND = 0x1, 0x4, 0x400, 0x800
NEW_LINK, NEW_ADDRESS, NEW_ROUTE = 16, 20, 24
BATCH_BEGIN, BATCH_END, NEW_TABLE, NEW_CHAIN, NEW_RULE = 0x10, 0x11, 0xA00, 0xA03, 0xA06
IP_HEADER, TRANSPORT_HEADER = 1, 2
EQUAL, NOT_EQUAL = 0, 1


def attribute(kind: int, value: bytes | str | int) -> bytes:
    if isinstance(value, str):
        value = value.encode() + b"\0"
    elif isinstance(value, int):
        value = struct.pack(">i", value)
    return struct.pack("HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def nested(kind: int, *attributes: bytes) -> bytes:
    return attribute(kind | 0x8000, b"".join(attributes))


def send(protocol: int, *messages: tuple[int, int, bytes]) -> None:
    """Send messages, each a type, flags and a body. Raises OSError if the kernel refuses one."""
    packed = [
        struct.pack("IHHII", 16 + len(body), kind, REQUEST | flags, 0, 0) + body
        for kind, flags, body in messages
    ]
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol) as kernel:
        kernel.settimeout(10)
        kernel.send(b"".join(packed))
        for _, flags, _ in messages:
            if flags & ACK:
                [result] = struct.unpack_from("i", kernel.recv(65536), 16)
                if result:
                    raise OSError(-result, os.strerror(-result))


def expression(name: str, *attributes: bytes) -> bytes:
    return nested(1, attribute(1, name), nested(2, *attributes))


def matching(header: int, offset: int, comparison: int, value: bytes) -> bytes:
    """Load some bytes of a packet into the first register, and compare them."""
    load = expression(
        "payload", attribute(1, 1), attribute(2, header), attribute(3, offset), attribute(4, len(value))
    )
    return load + expression("cmp", attribute(1, 1), attribute(2, comparison), nested(3, attribute(1, value)))


def redirect_to(port: int) -> bytes:
    load = expression("immediate", attribute(1, 1), nested(2, attribute(1, struct.pack(">H", port))))
    return load + expression("redir", attribute(1, 1))


def add_rules(tcp_port: int, dns_port: int) -> None:
    """Do what these lines would in nft, in a chain of type nat on the output hook.

    ip daddr != { 127.0.0.0/8, OWN_ADDRESS } ip protocol tcp redirect to :TCP_PORT
    ip daddr != { 127.0.0.0/8, OWN_ADDRESS } udp dport 53 redirect to :DNS_PORT
    """
    leaves = matching(IP_HEADER, 16, NOT_EQUAL, b"\x7f") + matching(IP_HEADER, 16, NOT_EQUAL, OWN_ADDRESS)
    is_tcp = matching(IP_HEADER, 9, EQUAL, bytes([socket.IPPROTO_TCP]))
    is_udp = matching(IP_HEADER, 9, EQUAL, bytes([socket.IPPROTO_UDP]))
    is_dns = matching(TRANSPORT_HEADER, 2, EQUAL, struct.pack(">H", 53))

    table = struct.pack("B3x", socket.AF_INET) + attribute(1, "pawbench")
    on_output = nested(4, attribute(1, 3), attribute(2, -100))
    rule = table + attribute(2, "output")
    nftables = struct.pack(">2xH", 10)
    send(
        NETLINK_NETFILTER,
        (BATCH_BEGIN, 0, nftables),
        (NEW_TABLE, CREATE | ACK, table),
        (NEW_CHAIN, CREATE | ACK, table + attribute(3, "output") + on_output + attribute(7, "nat")),
        (NEW_RULE, CREATE | APPEND | ACK, rule + nested(4, leaves, is_tcp, redirect_to(tcp_port))),
        (NEW_RULE, CREATE | APPEND | ACK, rule + nested(4, leaves, is_udp, is_dns, redirect_to(dns_port))),
        (BATCH_END, 0, nftables),
    )


def add_interface() -> None:
    """Add a veth pair with an address, which leads nowhere. Without one, Chromium says that it is offline."""
    down, up = bytes(16), struct.pack("8xII", 1, 1)
    veth = nested(18, attribute(1, "veth"), nested(2, attribute(1, down + attribute(3, "peer0"))))
    send(NETLINK_ROUTE, (NEW_LINK, CREATE | ACK, down + attribute(3, INTERFACE) + veth))
    for name in (INTERFACE, "peer0"):
        send(NETLINK_ROUTE, (NEW_LINK, ACK, up + attribute(3, name)))

    address = struct.pack("BB2xI", socket.AF_INET, 32, socket.if_nametoindex(INTERFACE))
    send(
        NETLINK_ROUTE,
        (NEW_ADDRESS, CREATE | ACK, address + attribute(1, OWN_ADDRESS) + attribute(2, OWN_ADDRESS)),
    )


def add_route() -> None:
    """Do what `ip route add local default dev lo table main src OWN_ADDRESS` would."""
    main_table, static, host_scope, local = 254, 4, 254, 2
    route = struct.pack("B3xBBBB4x", socket.AF_INET, main_table, static, host_scope, local)
    loopback = struct.pack("I", socket.if_nametoindex("lo"))
    send(NETLINK_ROUTE, (NEW_ROUTE, CREATE | ACK, route + attribute(4, loopback) + attribute(7, OWN_ADDRESS)))


def enter_network_of(pid: str) -> None:
    """Enter the user namespace that owns the network first. Its maker has every capability there."""
    libc = ctypes.CDLL(None, use_errno=True)
    network = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
    for namespace in (fcntl.ioctl(network, NS_GET_USERNS), network):
        if libc.setns(namespace, 0):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def main(tcp_port: str, dns_port: str, pid: str = "") -> None:
    step = "enter the sandbox's network"
    try:
        if pid:
            enter_network_of(pid)
        step = "add an nftables rule"
        add_rules(int(tcp_port), int(dns_port))
        step = "add a veth interface"
        add_interface()
        if not pid:
            step = "write /etc/resolv.conf"
            with open("/etc/resolv.conf", "w") as settings:
                settings.write(RESOLV_CONF)
        step = "add a route"
        add_route()
    except OSError as error:
        sys.exit(f"It could not {step}: {error.strerror or error}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
