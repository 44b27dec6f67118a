"""A blob whose file is changed or lost is never served, and is repaired when its content comes again."""

import pickle

import pytest

from pawbench_mcp.store.blobs import DamagedBlobError
from pawbench_mcp.tasks.model.failure import SandboxError
from pawbench_mcp.tasks.model.files import put_bytes, read_bytes

DAMAGE = {
    "changed": lambda path: path.write_bytes(b"7" + path.read_bytes()[1:]),
    "emptied": lambda path: path.write_bytes(b""),
    "removed": lambda path: path.unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("size", [1, 600_000])
def test_damage_is_detected_and_repaired(blobs, damage, size):
    content = b"42" * size
    digest = put_bytes(blobs, content)
    assert read_bytes(blobs, digest) == content

    DAMAGE[damage](blobs.path(digest))
    with pytest.raises(DamagedBlobError, match="add_suite") as raised:
        read_bytes(blobs, digest, 1)
    assert str(blobs.path(digest)) in str(raised.value)

    assert put_bytes(blobs, content) == digest
    assert read_bytes(blobs, digest) == content


def test_the_error_is_the_sandboxs_and_survives_the_trip_from_another_process(blobs):
    with pytest.raises(SandboxError) as raised:
        blobs.open("0" * 64)

    failure = pickle.loads(pickle.dumps(raised.value)).failure
    assert (failure.kind, failure.stops_run) == ("sandbox", False)
    assert "is missing" in failure.message
