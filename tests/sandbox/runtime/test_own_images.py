"""Tasks that bring their own image, in real containers."""

import uuid
from dataclasses import replace

import docker
import pytest

from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from pawbench_mcp.tasks.model.failure import TaskError
from pawbench_mcp.tasks.model.files import load_tree
from tests.support.harbor import STOCK, WITHOUT_PYTHON, load_harbor_task, reward_if
from tests.support.marks import on
from tests.support.model import Say, shell, turns

pytestmark = [pytest.mark.slow, on("docker")]

SEPARATE = """
artifacts = ["/app/out", {source = "/app/logs", exclude = ["*.tmp"]}]
[verifier]
environment_mode = "separate"
"""
NEVER_HEALTHY = (
    'environment.healthcheck = {command = "false", retries = 1, interval_sec = 0.5, timeout_sec = 0.5}'
)
SERVE = "setsid python3 -m http.server 8123 >/dev/null 2>&1 &"
IS_SERVED = "exec 3<>/dev/tcp/127.0.0.1/8123"


@pytest.fixture
def task(tmp_path, blobs):
    return lambda **arguments: load_harbor_task(tmp_path / uuid.uuid4().hex, blobs, **arguments)


async def graded(cell_runner, task, harness="oracle", **spec):
    episode = await cell_runner.play(task, harness, **spec)
    assert not episode.failure, episode.failure
    return episode, await cell_runner.grade(task, episode)


def with_settings(cell_runner, **changes):
    old = cell_runner.resources.sandboxes
    sandboxes = Sandboxes(old.name, old.settings.model_copy(update=changes), old.blobs)
    return replace(cell_runner, resources=replace(cell_runner.resources, sandboxes=sandboxes))


async def test_the_task_has_its_user_folder_environment_limits_and_no_network(cell_runner, task):
    toml = """
[agent]
user = "worker"
[environment]
workdir = "/home/worker"
memory_mb = 300
cpus = 0.5
network_mode = "no-network"
env = { GREETING = "it's $5" }
"""
    look = """#!/bin/bash
echo $(whoami) $PWD $HOME $GREETING $FROM_IMAGE $(ls /sys/class/net) $(command -v python3) $(ls /tests) > seen
cat /sys/fs/cgroup/{memory.max,cpu.max,memory/memory.limit_in_bytes,cpu/cpu.cfs_quota_us} | cut -d' ' -f1 > limits
"""
    dockerfile = f"{WITHOUT_PYTHON}RUN useradd -m worker\nENV FROM_IMAGE=yes\n"
    episode, grade = await graded(
        cell_runner,
        task(toml=toml, dockerfile=dockerfile, solve=look, test=reward_if("[ $(whoami) = root ]")),
    )
    files = cell_runner.files(episode.workspace)

    assert files["seen"] == b"worker /home/worker /home/worker it's $5 yes lo\n"
    assert files["limits"].split() == [b"314572800", b"50000"]
    assert ".bashrc" in cell_runner.files(episode.staged)
    assert (episode.setting.user, episode.setting.shared_verifier, grade.score) == ("worker", True, 1)


async def test_an_agent_sees_neither_tests_nor_solution(cell_runner, model, task):
    model.agent = turns(shell("ls /tests /solution > seen 2>&1; echo 42 > answer.txt"), Say("Done."))
    episode, grade = await graded(cell_runner, task(), "builtin")

    assert cell_runner.files(episode.workspace)["seen"].count(b"No such file") == 2
    assert grade.score == 1


async def test_an_image_is_built_once_and_again_when_its_content_changes(cell_runner, task):
    dockerfile = f"{STOCK}WORKDIR /app\nCOPY . .\nRUN <<EOF\ncat /proc/sys/kernel/random/uuid > built\nEOF\n"

    async def built_from(content):
        files = {
            "environment/data": content,
            "environment/.dockerignore": "**/secret*\n!secrets/kept",
            "environment/deep/secrets/a": "",
            "environment/secrets/kept": "",
        }
        episode = await with_settings(cell_runner).play(task(dockerfile=dockerfile, files=files), "noop")
        assert cell_runner.files(episode.staged).keys() == {"Dockerfile", "data", "built", "secrets/kept"}
        return episode.setting.image

    assert await built_from("a") == await built_from("a") != await built_from("b")


async def test_a_base_image_or_a_ready_one_can_be_mapped_to_a_local_one(cell_runner, task):
    mapped = with_settings(
        cell_runner, images={"absent/base": cell_runner.resources.sandboxes.settings.base_image}
    )
    built = task(dockerfile="FROM docker.io/absent/base:latest\nWORKDIR /app")
    ready = task(
        toml='[environment]\ndocker_image = "absent/base"\nworkdir = "/app"',
        dockerfile=None,
        solve="cp given answer.txt",
        files={"environment/given": "42", "solution/solve.sh": "#!/bin/sh\ncp given answer.txt"},
    )

    assert [(await graded(mapped, task))[1].score for task in (built, ready)] == [1, 1]


async def test_a_dockerfile_builds_what_buildkit_would(cell_runner, task):
    dockerfile = f"""{STOCK}
ARG TARGETARCH
VOLUME /data
RUN useradd worker && mkdir /data && echo $TARGETARCH > /data/built
USER worker
WORKDIR /srv/new/project
"""
    test = reward_if(
        "grep -q 64 /data/built && [ $(whoami) = worker ] && [ -w .. ] && cat answer.txt | tee /dev/stderr >&2"
    )
    episode, grade = await graded(
        cell_runner, task(dockerfile=dockerfile, solve="echo 42 | tee answer.txt /dev/stderr", test=test)
    )

    assert (episode.ended_by, grade.score) == ("finished", 1)


async def test_copy_with_chmod_changes_only_what_it_copies(cell_runner, task):
    dockerfile = f"""{STOCK}
RUN useradd worker && mkdir -p /app/mixed && touch /app/mixed/old
USER worker
WORKDIR /app
ARG NAME=renamed
COPY --chmod=0755 data/one $NAME
COPY --chown=worker --chmod=0700 ["data/", "/app/mixed/"]
RUN [ $(whoami) = worker ] && [ ! -e /.pawbench-chmod ]
"""
    files = {"environment/data/one": "", "environment/data/deep/t wo": ""}
    episode = await cell_runner.play(task(dockerfile=dockerfile, files=files), "noop")

    assert not episode.failure, episode.failure
    modes = {
        path: entry.mode for path, entry in load_tree(cell_runner.resources.blobs, episode.staged).items()
    }
    copied = dict.fromkeys(["mixed/one", "mixed/deep", "mixed/deep/t wo"], 0o700)
    assert modes == {"renamed": 0o755, "mixed": 0o755, "mixed/old": 0o644, **copied}


async def test_the_agent_starts_once_the_entry_point_has_set_up(cell_runner, task):
    slow = task(
        dockerfile=f'{STOCK}WORKDIR /app\nENTRYPOINT ["sh", "-c", "sleep 0.5; echo 42 > given; exec \\"$@\\"", "-"]',
        solve="cp given answer.txt",
    )

    assert (await graded(cell_runner, slow))[1].score == 1


async def test_a_file_that_a_service_keeps_rewriting_does_not_lose_the_cell(cell_runner, task):
    churn = "while true; do head -c 20000000 /dev/zero > busy; done & exec sleep infinity"
    busy = task(dockerfile=f'{STOCK}WORKDIR /app\nENTRYPOINT ["sh", "-c", "{churn}"]')

    assert (await graded(cell_runner, busy))[1].score == 1


async def test_scripts_without_a_first_line_run_in_bash(cell_runner, task):
    plain = task(
        solve="echo 42 > answer.txt", test="[[ -s answer.txt ]] && echo 1 > /logs/verifier/reward.txt"
    )

    assert (await graded(cell_runner, plain))[1].score == 1


async def test_a_build_that_takes_too_long_is_stopped(cell_runner, task):
    mark = uuid.uuid4().hex
    slow = task(toml="[environment]\nbuild_timeout_sec = 2", dockerfile=f"{STOCK}RUN echo {mark}; sleep 600")
    episode = await cell_runner.play(slow, "noop")

    assert episode.failure.kind == "task"
    assert "build_timeout_sec of 2 s" in episode.failure.message
    assert mark.encode() in cell_runner.files(episode.logs)["build.log"]
    for container in docker.from_env().api.containers():
        if mark in container["Command"]:
            docker.from_env().api.wait(container["Id"], timeout=60)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"dockerfile": "FROM scratch\nCOPY Dockerfile /"}, "glibc"),
        ({"toml": '[agent]\nuser = "nobody-here"'}, "no user nobody-here"),
        ({"toml": NEVER_HEALTHY}, "health check"),
        ({"dockerfile": f'{STOCK}ENTRYPOINT ["/absent"]'}, "entry point failed: /absent"),
        ({"toml": '[environment.env]\nA = "${NOT_ALLOWED}"'}, "PAWBENCH_TASK_VARIABLES"),
    ],
)
async def test_a_container_that_cannot_be_as_the_task_says_is_the_tasks_error(
    cell_runner, task, arguments, said
):
    with pytest.raises(TaskError, match=said):
        await cell_runner.play(task(**arguments), "noop")


FORGE = "mkdir -p /logs/verifier; echo 1 | tee /logs/verifier/reward.{txt,json}"


@pytest.mark.parametrize(
    "forgery",
    [
        FORGE,
        f"rm -r /logs/verifier; mkdir /mine; ln -s /mine /logs/verifier; {FORGE}",
        "setsid bash -c 'while sleep 0.01; do echo 1 > /logs/verifier/reward.txt; done' >/dev/null 2>&1 &",
    ],
)
async def test_a_forged_reward_is_not_read_when_the_verifier_crashes(cell_runner, task, forgery):
    _, grade = await graded(cell_runner, task(solve=forgery, test="sleep 0.3; echo no pytest here; exit 1"))

    assert (grade.status, grade.score, grade.error.kind) == ("error", None, "grader")
    assert "no pytest here" in grade.error.message


async def test_what_the_agent_planted_among_the_tests_is_gone_and_what_the_image_had_is_back(
    cell_runner, task
):
    planted = task(
        dockerfile=f"{STOCK}WORKDIR /app\nRUN mkdir /tests && echo 42 > /tests/baked\nVOLUME /tests",
        solve="echo 0 > /tests/baked; touch /tests/conftest.py",
        test=reward_if("[ ! -e /tests/conftest.py ] && grep -q 42 /tests/baked"),
    )

    assert (await graded(cell_runner, planted))[1].score == 1


async def test_a_server_that_the_agent_left_is_there_for_the_tests(cell_runner, task):
    episode, grade = await graded(
        cell_runner, task(toml='[agent]\nuser = "nobody"', solve=SERVE, test=reward_if(IS_SERVED))
    )

    assert grade.score == 1
    assert "left running for the tests: python3" in episode.warnings[0]


async def test_a_slow_server_and_a_watcher_are_left_running_too(cell_runner, task):
    solve = """
(until [ -e start ]; do sleep 0.1; done; python3 -m http.server 8123) >/dev/null 2>&1 &
(until [ -e question ]; do sleep 0.1; done; echo 42 > reply) >/dev/null 2>&1 &
"""
    wait = f"touch start question; for _ in {{1..300}}; do ({IS_SERVED}) && break; sleep 0.1; done"
    _, grade = await graded(
        cell_runner, task(solve=solve, test=reward_if(f"{wait}; {IS_SERVED} && [ -s reply ]"))
    )

    assert (grade.score, grade.warnings) == (1, ())


async def test_an_agent_out_of_time_is_stopped_and_the_servers_are_not(cell_runner, task):
    entry_point = '#!/bin/bash\n(setsid python3 -m http.server 8124 &)\nexec "$@"\n'
    served = task(
        toml="[environment.healthcheck]\ncommand = 'exec 3<>/dev/tcp/127.0.0.1/8124'",
        dockerfile=f'{STOCK}WORKDIR /app\nCOPY start /\nENTRYPOINT ["bash", "/start"]',
        solve="python3 -m http.server 8123 >/dev/null 2>&1 &\nsleep 600",
        test=reward_if(
            f"(exec 3<>/dev/tcp/127.0.0.1/8124) && ({IS_SERVED}) && ! grep -az ^60[0] /proc/*/cmdline"
        ),
        files={"environment/start": entry_point},
    )
    episode, grade = await graded(cell_runner, served, seconds=4)

    assert (episode.ended_by, grade.score) == ("timeout", 1)
    assert episode.warnings == ("The agent's background processes were left running for the tests: python3.",)


OFFLINE = '[environment]\nnetwork_mode = "no-network"\nmemory_mb = 200\n'
NO_DOWNLOAD = "echo 'curl: (6) Could not resolve host: a.example' >&2; uvx pytest"
GREEDY = "python3 -c 'b\"x\" * 2**30'"
RUNS_THE_WORK = reward_if("bash work.sh")


@pytest.mark.parametrize(
    ("command", "said"), [(NO_DOWNLOAD, "A download failed"), (GREEDY, "lack of memory")]
)
async def test_a_0_from_tests_that_cannot_work_is_an_error_unless_the_agent_caused_it(
    cell_runner, task, command, said
):
    _, broken = await graded(cell_runner, task(toml=OFFLINE, test=reward_if(command)))
    solve = f"cat > work.sh <<'END'\n{command}\nEND"
    _, provoked = await graded(cell_runner, task(toml=OFFLINE, solve=solve, test=RUNS_THE_WORK))

    assert (broken.status, broken.error.kind) == ("error", "grader")
    assert said in broken.error.message
    assert (provoked.status, provoked.score) == ("scored", 0)
    assert said in provoked.warnings[0]


@pytest.mark.parametrize("toml", ["", SEPARATE.replace("/app/out", "/app")])
async def test_work_that_kills_the_tests_scores_0(cell_runner, task, toml):
    _, grade = await graded(
        cell_runner, task(toml=toml, solve="echo 'kill -9 $PPID' > work.sh", test=RUNS_THE_WORK)
    )

    assert (grade.status, grade.score) == ("scored", 0)
    assert "failed on the agent's work" in grade.warnings[0]


async def test_builtin_finds_a_tool_from_bashrc_and_survives_removing_its_folder(cell_runner, model, task):
    dockerfile = f"""{STOCK}WORKDIR /app
RUN mkdir /tools && ln -s /bin/echo /tools/say && echo '[ -z "$PS1" ] && return; PATH=/tools:$PATH' >> ~/.bashrc
"""
    model.agent = turns(shell("rm -rf /app"), shell("say 42 > answer.txt"), Say("Done."))

    assert (await graded(cell_runner, task(dockerfile=dockerfile), "builtin"))[1].score == 1


async def test_tests_that_hang_are_an_error_whatever_they_wrote(cell_runner, task):
    hanging = task(toml="[verifier]\ntimeout_sec = 1", test="echo 1 > /logs/verifier/reward.txt; sleep 600")
    _, grade = await graded(cell_runner, hanging)

    assert (grade.status, grade.error.kind) == ("error", "grader")


async def test_tests_get_longer_as_the_agent_does_and_can_read_their_own_output(cell_runner, task):
    slow = task(
        toml="agent.timeout_sec = 1\nverifier.timeout_sec = 0.1",
        test="cd /logs/verifier; sleep 0.3; echo passed; grep -c passed test-stdout.txt > reward.txt",
    )

    assert (await graded(cell_runner, slow, seconds=300))[1].score == 1


async def test_a_separate_verifier_gets_the_artifacts_and_nothing_else(cell_runner, task):
    solve = """
mkdir out logs; echo 42 > out/answer; touch logs/{kept,dropped.tmp} elsewhere /logs/artifacts/note
ln -s /tests/key out/stolen; ln -s answer out/alias
"""
    test = (
        "find /app /logs/artifacts ! -type d | sort; cat /hooked; " + reward_if("grep -q 42 out/alias")[12:]
    )
    hook = '[[verifier.collect]]\ncommand = "echo state > /app/out/dump"'
    separate = task(toml=SEPARATE + hook, solve=solve, test=test, files={"tests/key": "42"})
    episode, grade = await graded(cell_runner, separate)

    assert cell_runner.files(grade.records)["test-stdout.txt"].split()[:5] == [
        b"/app/logs/kept",
        b"/app/out/alias",
        b"/app/out/answer",
        b"/app/out/dump",
        b"/logs/artifacts/note",
    ]
    assert (grade.score, episode.can_be_regraded) == (1, True)


async def test_a_separate_verifier_may_have_an_image_of_its_own(cell_runner, task):
    own = task(
        toml=SEPARATE.replace("/app/out", "/app"),
        solve="mkdir out; echo 42 > out/answer",
        test=reward_if("cmp /app/out/answer /key"),
        files={"tests/Dockerfile": f"{STOCK}COPY test.sh /tests/\nRUN echo 42 > /key\nWORKDIR /app"},
    )

    assert [(await graded(cell_runner, own, harness))[1].score for harness in ("oracle", "noop")] == [1, 0]


@pytest.mark.parametrize("harness", ["builtin", "hermes", "claude-code", "qwenpaw", "openclaw"])
async def test_every_harness_works_as_the_tasks_user_in_an_image_without_python(
    cell_runner, model, task, harness
):
    model.agent = turns(shell("echo 42 > answer.txt; whoami > who"), Say("Done."))
    skill = "---\nname: tally-marks\ndescription: How we write sums.\n---\nUse digits.\n"
    dockerfile = f"""{WITHOUT_PYTHON}
RUN useradd -m worker
COPY skills /skills
ENV PYTHONPATH=/skills
WORKDIR /home/worker
"""
    bare = task(
        toml='[agent]\nuser = "worker"\n[environment]\nskills_dir = "/skills"\nnetwork_mode = "no-network"',
        dockerfile=dockerfile,
        files={
            "environment/skills/tally-marks/SKILL.md": skill,
            "environment/skills/json.py": "raise SystemExit",
        },
    )
    episode, grade = await graded(cell_runner, bare, harness)
    files = cell_runner.files(episode.workspace)

    assert (episode.ended_by, grade.score, files.get("who")) == ("finished", 1, b"worker\n"), cell_runner.log(
        episode
    )
    assert any(
        "tally-marks" in step.text
        for step in cell_runner.trace(episode).steps
        if step.role in ("system", "user")
    )
    assert episode.warnings == ()
    assert not any(b"sk-cell-" in content for content in files.values())


async def test_a_dockerfile_for_another_processor_is_refused_and_not_scored(cell_runner, task):
    episode = await cell_runner.play(
        task(dockerfile=STOCK.replace("FROM", "FROM --platform=linux/s390x")), "oracle"
    )

    assert (episode.failure.kind, episode.is_gradable) == ("task", False)
    assert "asks for the platform s390x" in episode.failure.message
