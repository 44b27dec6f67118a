"""Engines that are remote, or that refuse this user."""

import errno
import os
import socket
import time
from contextlib import ExitStack

import anyio
import pytest
from docker.transport.unixconn import UnixHTTPConnection

from pawbench_mcp.sandbox.runtime.backends.base import SandboxSettings
from pawbench_mcp.sandbox.runtime.backends.docker.engine import connect as connect_to_engine
from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from pawbench_mcp.tasks.model.failure import SandboxError
from tests.support.client import connect
from tests.support.harbor import STOCK, load_harbor_task
from tests.support.marks import on
from tests.support.model import shell, turns
from tests.support.remote_engines import behind_ssh, behind_tls, engine_socket, make_certificates
from tests.support.suites import SOLVE


@pytest.fixture
def use(monkeypatch):
    def set_variables(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return variables

    return set_variables


@pytest.fixture(params=["tls", "ssh"])
def remote(request, backend, tmp_path, use):
    with ExitStack() as stack:
        if request.param == "tls":
            yield use(stack.enter_context(behind_tls(make_certificates(tmp_path / "tls"), engine_socket())))
        else:
            yield use(behind_ssh(tmp_path / "ssh", engine_socket()))


@pytest.fixture
def refusal(tmp_path, blobs):
    async def probe():
        with pytest.raises(SandboxError) as raised:
            await Sandboxes("docker", SandboxSettings(cache=tmp_path), blobs).probe()
        return str(raised.value)

    return probe


@on("docker")
async def test_a_whole_cell_runs_on_a_remote_engine(remote, environment, model):
    model.agent = turns(shell(f"head -c 3000000 /dev/urandom > large; {SOLVE}"))
    async with connect(environment | remote) as mcp:
        await mcp.add(sum={"files": {"input.txt": "many words " * 50_000}})
        cell = await mcp.only_cell(await mcp.run(suite="small", models=["openai/a"]))

    assert (cell["score"], cell["environment"]["sandbox"]) == (1, "docker")


@on("docker")
async def test_a_remote_sandbox_carries_both_ways_at_once_and_ends_with_its_connection(remote, sandboxes):
    content = os.urandom(5_000_000)
    async with sandboxes.open(await sandboxes.environment("stock"), seconds=120) as sandbox:
        copied = await sandbox.run("cat", stdin=content, most_bytes=len(content))

    assert copied.stdout == content
    with connect_to_engine() as api, anyio.fail_after(60):
        while api.containers(all=True, filters={"id": sandbox.container_id}):
            await anyio.sleep(0.1)


@on("docker")
async def test_a_remote_build_is_stopped_at_its_time_limit(remote, cell_runner, tmp_path):
    toml, dockerfile = "environment.build_timeout_sec = 3", f"{STOCK}RUN sleep 300\n"
    task = load_harbor_task(tmp_path / "task", cell_runner.resources.blobs, toml=toml, dockerfile=dockerfile)
    started = time.monotonic()
    episode = await cell_runner.play(task, "oracle")

    assert "longer than its build_timeout_sec" in episode.failure.message
    assert time.monotonic() - started < 100


async def test_a_socket_that_this_user_may_not_open_is_told_from_an_engine_that_is_down(
    tmp_path, monkeypatch, use, refusal
):
    def refuse(_):  # Root, as whom the tests may run, can open any socket.
        raise PermissionError(errno.EACCES, "Permission denied")

    use({"DOCKER_HOST": f"unix://{tmp_path}/absent"})
    down = await refusal()
    monkeypatch.setattr(UnixHTTPConnection, "connect", refuse)
    forbidden = await refusal()

    assert "Start Docker" in down
    assert "may not use Docker's socket" in forbidden
    assert "usermod -aG docker" in forbidden
    assert "Start Docker" not in forbidden


async def test_wrong_or_missing_certificates_are_named(tmp_path, use, refusal):
    others = make_certificates(tmp_path / "others")
    with behind_tls(make_certificates(tmp_path / "tls"), tmp_path / "absent") as variables:
        use(variables | {"DOCKER_CERT_PATH": str(others)})
        untrusted = await refusal()
        (others / "key.pem").write_text("damaged")
        damaged = await refusal()
        (others / "key.pem").unlink()
        missing = await refusal()

    assert "certificate verify failed" in untrusted
    assert "cannot be read" in damaged
    assert "are missing" in missing
    assert all("DOCKER_CERT_PATH" in message for message in (untrusted, damaged, missing))


async def test_a_closed_tls_port_is_named(tmp_path, use, refusal):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        use({"DOCKER_HOST": address, "DOCKER_CERT_PATH": str(make_certificates(tmp_path / "tls"))})

        assert f"The engine at {address} cannot be reached" in await refusal()


async def test_what_ssh_says_is_passed_on(tmp_path, use, refusal):
    use(behind_ssh(tmp_path / "ssh", "", "echo Host key verification failed. >&2; exit 255"))
    message = await refusal()

    assert "cannot be reached: Host key verification failed." in message
    assert "`ssh -p 2222 -- ada@engine.test docker version` must work" in message
    assert (tmp_path / "ssh" / "arguments").read_text().endswith("ada@engine.test docker system dial-stdio\n")

    use({"PATH": str(tmp_path)})
    assert "needs the program ssh" in await refusal()


@pytest.mark.slow
async def test_a_login_shell_that_prints_something_is_named(tmp_path, use, refusal):
    use(behind_ssh(tmp_path / "ssh", "", "echo Welcome; cat > /dev/null"))

    assert "It says 'Welcome'. Check DOCKER_HOST. Over SSH, the login shell" in await refusal()
