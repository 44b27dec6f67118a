"""A task's `setup`."""

import pytest

from pawbench_mcp.sandbox.episode.environment import obstacles, open_agent_sandbox
from pawbench_mcp.sandbox.runtime.backends.system_copies import find_copies
from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from pawbench_mcp.tasks.model.episode import Limits
from pawbench_mcp.tasks.model.files import file_entry
from tests.support.internet import LAN, PUBLIC
from tests.support.marks import isolated, on_both_isolating
from tests.support.suites import load_task, returning

FETCH = "curl --silent --fail --max-time 20"


@pytest.mark.slow
@pytest.mark.offline
@on_both_isolating
async def test_a_setup_runs_once_with_the_public_network_and_its_mirror_and_the_cell_has_none(
    sandboxes, internet, tmp_path
):
    mirror = "http://localhost:8080/simple"
    changes = {"build_network": "", "cache": tmp_path / "cache", "downloads": {"PIP_INDEX_URL": mirror}}
    settings = sandboxes.settings.model_copy(update=changes)
    setup = (
        f"for url in {PUBLIC} {LAN} $PIP_INDEX_URL; do {FETCH} $url || echo -n refused; echo; done > got.txt"
    )
    task = load_task(tmp_path / "suite", sandboxes.blobs, setup=setup)

    for _ in range(2):  # As two workers would.
        own = Sandboxes(sandboxes.name, settings, sandboxes.blobs)
        async with open_agent_sandbox(task, own, 60, []) as agent:
            seen = await agent.sandbox.run(f"cat got.txt; {FETCH} {PUBLIC} || echo closed")
        assert seen.text.split() == ["reached", "refused", "reached", "closed"]

    assert (len(internet.site.visits), internet.lan.visits, internet.own.visits) == (1, [], ["/simple"])
    await own.backend.clean_up(None)
    await own.backend.discard_toolkit((await own.environment_for(task)).setup.key)


@pytest.mark.slow
@isolated
async def test_checks_get_the_installed_packages_and_generated_files_whatever_the_agent_did(mcp):
    package = '"$(python -c "import site; print(site.getsitepackages()[0])")"'
    setup = [
        f"echo 'ANSWER = 42' > {package}/installed.py; mkdir {package}/installed-1.dist-info",
        "mkdir -p node_modules/runner; echo real > node_modules/runner/main.js",
        "echo made | tee kept.txt > removed.txt",
    ]
    found = {
        "package": "__import__('installed').ANSWER == 42",
        "runner": "(here / 'node_modules/runner/main.js').read_text() == 'real\\n'",
        "kept": "(here / 'kept.txt').exists()",
        "removed": "not (here / 'removed.txt').exists()",
    }
    checks = returning("{" + ", ".join(f"{name!r}: {test}" for name, test in found.items()) + "}")
    tamper = "python -c 'import installed' && rm removed.txt node_modules/runner && mkdir node_modules/runner"
    await mcp.add(
        built={"setup": setup, "checks": checks, "solution": tamper}, broken={"setup": "echo No luck; false"}
    )

    run = await mcp.run(suite="small", harnesses=["oracle"])
    cells = {cell["task"]: cell for cell in await mcp.cells(run)}
    submitted = await mcp.call("grade_output", suite="small", task="built", answer="Done.")
    dry = await mcp.call("start_run", suite="small", harnesses=["oracle"], dry_run=True)

    assert (cells["built"]["score"], cells["broken"]["score"]) == (1, None)
    assert "No luck" in cells["broken"]["error"]["message"]
    assert submitted["checks"] == {"package": 1, "runner": 1, "kept": 1, "removed": 0}
    assert dry["to_install"] == ["the setup of broken"]


def test_only_other_versions_of_a_projects_files_are_hidden(tmp_path, blobs):
    licence = "".join(f"# Line {number} of a common licence.\n" for number in range(40))
    code = [f"value_{number} = compute({number})\n" for number in range(12)]
    system = {
        "later/keys.py": "".join(code[3:]) + "the_fix = True\n",
        "later/__pycache__/keys.pyc": "",
        "unrelated/keys.py": licence + "something = 'else entirely'\n",
    }
    for path, text in system.items():
        (tmp_path / "usr" / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "usr" / path).write_text(text)
    files = {"src/keys.py": file_entry(blobs, (licence + "".join(code)).encode())}

    hidden = find_copies(files, blobs, [f"{tmp_path}/usr"])

    assert hidden == (f"{tmp_path}/usr/later/keys.py", f"{tmp_path}/usr/later/__pycache__")


def test_a_task_whose_own_files_fill_a_snapshot_is_not_run(sandboxes, tmp_path):
    task = load_task(tmp_path / "suite", sandboxes.blobs, files={"a": "1", "b": "2"})
    settings = sandboxes.settings.model_copy(update={"limits": Limits(snapshot_files=3)})

    assert obstacles(task, sandboxes.settings) == []
    assert "snapshot_files" in obstacles(task, settings)[0]
