"""The files that all the tasks of a composite data set share."""

from pawbench_mcp.tasks.formats import harbor, read_tasks
from tests.support.harbor import COMPOSITE, write_dataset, write_files

SHARED = {"dataset.toml": COMPOSITE.format(id="sums"), "shared/verifier/plugin.py": "# The plug-in"}


def test_they_are_read_once_and_each_task_is_as_if_read_alone(tmp_path, blobs, monkeypatch):
    folder = write_dataset(tmp_path / "sums", SHARED, a={}, b={}, c={})
    alone = [harbor.read(path, blobs).hash for path in harbor.find(folder)]
    stored = []
    put = blobs.put
    monkeypatch.setattr(blobs, "put", lambda content: stored.append(put(content)) or stored[-1])
    tasks, _ = read_tasks(folder, blobs)

    assert [task.hash for task in tasks] == alone
    assert stored.count(tasks[0].plugin.files["shared/verifier/plugin.py"].digest) == 1


def test_an_edit_shows_at_the_next_reading(tmp_path, blobs):
    folder = write_dataset(tmp_path / "sums", SHARED, a={})
    [before], _ = read_tasks(folder, blobs)
    write_files(folder, {"shared/verifier/plugin.py": "# Edited"})
    [after], _ = read_tasks(folder, blobs)

    assert before.plugin.fingerprint != after.plugin.fingerprint
