"""The rules of an allow-list. Nothing here opens a connection."""

import pytest

from pawbench_mcp.tasks.hosts import ANY_HOST, as_entry, may_connect, may_look_up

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
    assert may_connect(host, address, (allowed,)) == expected


@pytest.mark.parametrize(
    "address", ["127.0.0.2", "0.0.0.0", "::", "::1", "::ffff:127.0.0.2", "169.254.7.7", "fe80::7%lo"]
)
def test_neither_a_name_nor_a_wide_range_opens_the_workers_machine(address):
    assert not may_connect("a.test", address, ("a.test", "*.test", "0.0.0.0/0", "::/0"))
    assert not may_connect("a.test", address, ANY_HOST)


def test_a_name_that_cannot_be_allowed_is_not_looked_up():
    assert may_look_up("a.test", ("a.test",))
    assert not may_look_up("secret.b.test", ("a.test",))


@pytest.mark.parametrize("entry", ["", "*", "a.*", "https://a.test", "a.test:443", "10.0.0.1/8", "127.1"])
def test_anything_else_is_not_an_entry(entry):
    with pytest.raises(ValueError, match="is not a name"):
        as_entry(entry)
