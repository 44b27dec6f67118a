"""Allow-lists, public addresses and the exceptions to them. Nothing here opens a connection."""

import pytest

from pawbench_mcp.tasks.model.hosts import (
    as_entry,
    as_exception,
    is_excepted,
    is_listed,
    is_public,
    may_look_up,
)

OUTSIDE = "192.0.2.7"


@pytest.mark.parametrize(
    ("allowed", "host", "address", "expected"),
    [
        ("a.test", "a.test", OUTSIDE, True),
        ("a.test", "b.a.test", OUTSIDE, False),
        ("*.a.test", "c.b.a.test", OUTSIDE, True),
        ("*.a.test", "a.test", OUTSIDE, False),
        ("*.a.test", "ba.test", OUTSIDE, False),
        ("a.test", OUTSIDE, OUTSIDE, False),
        ("192.0.2.0/24", "any.test", OUTSIDE, True),
        ("192.0.2.8", OUTSIDE, OUTSIDE, False),
        ("2001:db8::/32", "2001:db8::1", "2001:db8::1", True),
        ("127.0.0.2", "a.test", "127.0.0.2", True),
        ("127.0.0.2", "a.test", "127.0.0.3", False),
    ],
)
def test_names_patterns_addresses_and_ranges_are_matched(allowed, host, address, expected):
    assert is_listed(host, address, (allowed,)) == expected


@pytest.mark.parametrize(
    "addresses",
    [
        "127.0.0.2 0.0.0.0 :: ::1 ::ffff:127.0.0.2 ::127.0.0.1",
        "10.1.2.3 172.17.0.1 192.168.1.1 100.64.0.1 198.18.0.1 fd12::1 fec0::1",
        "169.254.7.7 fe80::7%lo 224.0.0.251 ff02::1 255.255.255.255",
        "169.254.169.254 100.100.100.200 168.63.129.16 192.0.0.192 fd00:ec2::254",
        "64:ff9b::a01:203 2002:a01:203::1",
    ],
    ids=["loopback", "LANs and VPNs", "link-local and multicast", "metadata services", "IPv4 inside IPv6"],
)
def test_these_are_not_public(addresses):
    assert not any(map(is_public, addresses.split()))


def test_ordinary_addresses_are_public():
    assert all(map(is_public, ["11.22.33.44", "172.32.0.1", "2a00:1450::1", "64:ff9b::b16:212c"]))


@pytest.mark.parametrize(
    ("written", "port", "expected"),
    [
        ("Wiki.Corp", 80, True),
        ("*.corp:8000", 8000, True),
        ("*.corp:8000", 22, False),
        ("10.1.0.0/16", 22, True),
        ("10.1.2.3:80", 80, True),
        ("10.2.0.0/16", 80, False),
        ("[fd12::1]:80", 80, False),
    ],
)
def test_an_exception_opens_a_name_or_a_range_on_any_port_or_one(written, port, expected):
    assert is_excepted("wiki.corp", "10.1.2.3", port, (as_exception(written),)) == expected


def test_localhost_as_an_exception_is_refused_with_the_name_to_use():
    with pytest.raises(ValueError, match=r"host\.docker\.internal"):
        as_exception("localhost:8000")


def test_a_name_that_cannot_be_allowed_is_not_looked_up():
    assert may_look_up("a.test", ("a.test",))
    assert not may_look_up("secret.b.test", ("a.test",))


@pytest.mark.parametrize("entry", ["", "*", "a.*", "https://a.test", "a.test:443", "10.0.0.1/8", "127.1"])
def test_anything_else_is_not_an_entry(entry):
    with pytest.raises(ValueError, match="is not a name"):
        as_entry(entry)
