"""What every backend must do, and what those that isolate must do besides."""

import os
import socket
import sys
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import anyio
import pytest

from pawbench_mcp.sandbox.runtime.http import json_response, serve_http
from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from pawbench_mcp.tasks.common.concurrency import background
from pawbench_mcp.tasks.model.episode import Limits
from pawbench_mcp.tasks.model.failure import SandboxError
from pawbench_mcp.tasks.model.files import FOLDER, Entry, file_entry, read_bytes
from pawbench_mcp.tasks.sources import BUNDLED
from tests.support.marks import on, on_both_isolating, on_every_backend
from tests.support.model import shell, turns
from tests.support.suites import SOLVE


@pytest.fixture
def open_sandbox(sandboxes):
    @asynccontextmanager
    async def opened(seconds=120, **limits):
        settings = sandboxes.settings.model_copy(update={"limits": Limits(**limits)})
        limited = Sandboxes(sandboxes.name, settings, sandboxes.blobs)
        async with limited.open(await limited.environment("stock"), seconds=seconds) as sandbox:
            yield sandbox

    return opened


@pytest.fixture
async def sandbox(open_sandbox):
    async with open_sandbox() as opened:
        yield opened


def python(code):
    return ["python3", "-c", code]


@on_every_backend
class TestEveryBackend:
    async def test_a_command_has_its_input_variables_streams_and_exit_code(self, sandbox):
        result = await sandbox.run('cat; echo "$WORD" "$PWD" >&2; exit 3', stdin=b"\0\xff", env={"WORD": "é"})

        assert (result.exit_code, result.stdout) == (3, b"\0\xff")
        assert result.stderr.decode() == f"é {sandbox.workspace}\n"

    async def test_a_failed_command_is_not_a_failed_sandbox(self, sandbox):
        commands = [["no-such-program"], "kill -9 $$", "echo \0", ["echo", "x" * 3_000_000]]

        assert [(await sandbox.run(command)).exit_code for command in commands] == [127, 137, 127, 127]

    async def test_large_input_and_output_pass_whole(self, sandbox):
        content = os.urandom(20_000_000)

        assert (await sandbox.run("cat", stdin=content, most_bytes=40_000_000)).stdout == content
        assert (await sandbox.run("true", stdin=content)).exit_code == 0

    async def test_the_servers_variables_stay_outside(self, open_sandbox, monkeypatch):
        monkeypatch.setenv("OPENAI_API_KEY", "sk-made-up")
        async with open_sandbox() as sandbox:
            assert "sk-made-up" not in (await sandbox.run("env")).text

    async def test_a_tree_comes_back_with_its_contents_modes_and_links(self, sandbox, blobs):
        tree = {
            ".git": FOLDER,
            ".git/HEAD": file_entry(blobs, b"ref"),
            "empty": Entry(kind="folder", mode=0o700),
            "run me é.sh": file_entry(blobs, b"echo hi", executable=True),
            "link": Entry(kind="link", target="run me é.sh"),
        }
        await sandbox.put(tree)

        assert (await sandbox.run("./link")).text == "hi\n"
        assert (await sandbox.snapshot()).tree == tree

    async def test_odd_files_neither_break_the_snapshot_nor_lead_out_of_it(self, sandbox, blobs):
        await sandbox.run(
            "ln -s /etc host; ln -s nowhere dangling; mkfifo pipe; echo x > a; ln a b; touch $'caf\\xe9'"
        )
        snapshot = await sandbox.snapshot()

        assert snapshot.tree.keys() - {"caf\\xe9"} == {"host", "dangling", "a", "b"}
        assert ("caf\\xe9" in snapshot.tree) == (sys.platform == "linux")
        assert snapshot.tree["host"] == Entry(kind="link", target="/etc")
        assert read_bytes(blobs, snapshot.tree["b"].digest) == b"x\n"
        assert "pipe" in snapshot.warnings[0]

    @pytest.mark.slow
    async def test_a_command_past_its_time_is_killed_and_keeps_its_output(self, sandbox):
        result = await sandbox.run("echo $$ > pid; echo begun; sleep 600", seconds=1)

        assert (result.timed_out, result.stdout) == (True, b"begun\n")
        assert not (await sandbox.run("while kill -0 $(cat pid); do sleep 0.1; done", seconds=30)).timed_out

    async def test_a_background_process_runs_on_until_everything_is_stopped(self, sandbox):
        detach = "import os; os.setsid(); os.execvp('sleep', ['sleep', '600'])"
        await sandbox.run(f'python3 -c "{detach}" & echo $! > pid; sleep 0.2')
        assert (await sandbox.run("kill -0 $(cat pid)")).exit_code == 0

        await sandbox.stop_processes()
        assert (await sandbox.run("kill -0 $(cat pid)")).exit_code == 1

    @pytest.mark.slow
    async def test_a_flood_of_output_is_cut_and_marked(self, sandbox):
        result = await sandbox.run("echo first; head -c 500000000 /dev/zero; echo last")

        assert len(result.stdout) < 1024 * 1024 + 100
        assert result.text.startswith("first")
        assert result.text.endswith("last\n")
        assert "[cut: 498951435 bytes of output]" in result.text

    async def test_a_huge_file_is_stopped_at_the_limit_and_left_out_of_the_snapshot(self, open_sandbox):
        async with open_sandbox(file_mb=4, snapshot_mb=1) as sandbox:
            written = await sandbox.run("echo 42 > small; head -c 5000000000 /dev/zero > huge; wc -c < huge")
            snapshot = await sandbox.snapshot()

        assert int(written.stdout) == 4 * 1024 * 1024
        assert snapshot.tree.keys() == {"small"}
        assert "huge (past the snapshot's limit)" in snapshot.warnings[0]

    async def test_with_too_many_files_the_shallow_ones_are_kept(self, open_sandbox):
        async with open_sandbox(snapshot_files=10) as sandbox:
            await sandbox.run("mkdir a; touch a/{1..30} z-answer")
            snapshot = await sandbox.snapshot()

        assert len(snapshot.tree) == 10
        assert "z-answer" in snapshot.tree
        assert "leaves out 22" in snapshot.warnings[0]

    async def test_two_at_once_do_not_share_files(self, open_sandbox):
        async with open_sandbox() as first, open_sandbox() as second:
            await first.run("touch mine ~/mine $TMPDIR/mine")

            assert (await second.run("ls mine ~/mine $TMPDIR/mine")).stdout == b""

    async def test_the_relay_carries_http_to_the_host(self, sandbox):
        async def count(request):
            return json_response([request.path, len(request.body)])

        async with sandbox.listen(partial(serve_http, count)) as url:
            post = f"import urllib.request as u; print(u.urlopen('{url}/x', b'a' * 3000000).read().decode())"

            assert (await sandbox.run(python(post))).text == '["/x", 3000000]\n'

    @pytest.mark.slow
    async def test_it_ends_by_itself_and_that_is_an_error_of_the_sandbox(self, open_sandbox):
        with pytest.raises(SandboxError, match="ended unexpectedly"):
            async with open_sandbox(seconds=1) as sandbox:
                await sandbox.run("sleep 600")


@on_both_isolating
class TestIsolation:
    async def test_a_closed_one_has_no_network(self, sandbox):
        with socket.create_server(("127.0.0.1", 0)) as host:
            reach = await sandbox.run(
                python(f"import socket; socket.create_connection({host.getsockname()})")
            )
        interfaces = await sandbox.run(
            python("print([line.split(':')[0].strip() for line in open('/proc/net/dev')][2:])")
        )

        assert "ConnectionRefusedError" in reach.text
        assert "eth" not in interfaces.text

    async def test_a_closed_one_reaches_its_own_servers_as_localhost(self, sandbox):
        serve = "import socket; server = socket.create_server(('127.0.0.1', 8000))"
        reach = await sandbox.run(python(f"{serve}; socket.create_connection(('localhost', 8000))"))

        assert (reach.exit_code, reach.text) == (0, "")

    async def test_the_store_the_suites_and_the_project_are_out_of_sight(self, sandbox, home):
        for path in (home, BUNDLED["starter"] / "tasks", Path(__file__)):
            assert (await sandbox.run(["ls", str(path)])).exit_code

    async def test_the_kernels_settings_are_read_only(self, sandbox):
        assert (await sandbox.run("test -w /proc/sys/kernel/core_pattern")).exit_code == 1

    async def test_the_agent_can_neither_stop_the_supervisor_nor_speak_for_it(self, sandbox):
        await sandbox.run("for signal in INT TERM KILL STOP; do kill -$signal 1; done; kill -9 -1")

        assert (await sandbox.run("echo forged > /proc/1/fd/1")).exit_code == 1
        assert (await sandbox.run("echo alive")).text == "alive\n"

    async def test_a_process_cannot_take_more_memory_than_the_limit(self, open_sandbox):
        async with open_sandbox(memory_mb=256) as sandbox:
            assert (
                await sandbox.run(python("import time; held = b'x' * 600_000_000; time.sleep(20)"))
            ).exit_code == 137
            assert (await sandbox.run("echo alive")).text == "alive\n"
            assert await sandbox.limit_warnings() == ["The sandbox reached its limit of memory_mb = 256."]


@on_both_isolating
@pytest.mark.slow
async def test_forking_without_end_stops_at_the_limit(open_sandbox):
    fork = """
import os, time
for count in range(500):
    print(count, flush=True)
    os.fork() or time.sleep(600)
    time.sleep(0.01)
"""
    async with open_sandbox(processes=50) as sandbox:
        result = await sandbox.run(python(fork))
        await sandbox.stop_processes()

        assert int(result.stdout.split()[-1]) < 250
        assert (await sandbox.snapshot()).tree == {}


@on("bubblewrap")
async def test_bubblewrap_limits_the_sum_of_files_and_keeps_the_system_read_only(open_sandbox):
    async with open_sandbox(disk_mb=8) as sandbox:
        assert "No space left" in (await sandbox.run("head -c 20000000 /dev/zero > big")).text
        assert "Read-only" in (await sandbox.run("touch /usr/x")).text


@on("docker")
@pytest.mark.parametrize(
    "writer",
    [
        "for name in a b c; do head -c 12000000 /dev/zero > /usr/$name; done",
        "exec 3> gone; rm gone; head -c 36000000 /dev/zero >&3",
    ],
    ids=["several files", "a file that is deleted and still open"],
)
async def test_docker_stops_an_agent_that_writes_too_much_and_what_it_left_is_graded(
    cell_runner, model, writer
):
    sandboxes = cell_runner.resources.sandboxes
    sandboxes.settings = sandboxes.settings.model_copy(update={"limits": Limits(disk_mb=16)})
    model.agent = turns(
        shell(f"{SOLVE}; head -c 8000000 /dev/zero > /tmp/fine; sleep 0.5"), shell(f"{writer}; sleep 60")
    )
    task = cell_runner.task()
    episode = await cell_runner.play(task)

    assert (episode.ended_by, episode.steps) == ("disk_limit", 2)
    assert "The sandbox reached its limit of disk_mb = 16." in episode.warnings
    assert (await cell_runner.grade(task, episode)).score == 1


@on_every_backend
@pytest.mark.slow
async def test_a_channel_that_is_not_read_holds_up_no_other(sandbox):
    unread = anyio.Event()

    async def never_read(connection):
        await unread.wait()

    async with sandbox.listen(never_read) as url, sandbox.spawn("sleep 600") as deaf:
        upload = f"cat /dev/zero > /dev/tcp/127.0.0.1/{url.rpartition(':')[2]}"
        async with sandbox.spawn(upload), background() as tasks:
            tasks.start_soon(deaf.send, bytes(50_000_000))
            await anyio.sleep(0.5)
            with anyio.fail_after(30):
                echoed = await sandbox.run("wc -c", stdin=bytes(5_000_000))

    assert int(echoed.stdout) == 5_000_000


@on("local")
async def test_local_removes_its_folder(open_sandbox):
    async with open_sandbox() as sandbox:
        await sandbox.run("mkdir locked; touch locked/file; chmod 000 locked")

    assert not await anyio.Path(sandbox.workspace).parent.exists()
