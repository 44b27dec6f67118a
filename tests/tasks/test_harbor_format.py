"""Reading tasks in Harbor's format."""

import os
import shutil

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pawbench_mcp.tasks.formats import read_tasks
from pawbench_mcp.tasks.model.container import Healthcheck, McpServer
from pawbench_mcp.tasks.model.files import read_bytes
from pawbench_mcp.tasks.model.hosts import ANY_HOST, HostRules
from pawbench_mcp.tasks.model.variables import fill, from_task_toml
from pawbench_mcp.tasks.slices import count_slices, read_slice
from pawbench_mcp.tasks.sources import fetched
from tests.support.harbor import (
    COMPOSITE,
    STOCK,
    compose,
    load_harbor_task,
    task_files,
    write_dataset,
    write_files,
)
from tests.support.suites import PROMPT

FULL = """
schema_version = "1.4"

[task]
name = "team/sums"

[metadata]
difficulty = "Hard"
category = "arithmetic"
domain = "Office"
subset = "office"
tags = ["sums", "digits"]
author_name = "anyone"

[agent]
timeout_sec = 90
user = 1234

[verifier]
timeout_sec = 30
env = { MODE = "strict" }

[environment]
cpus = 1.5
memory = "2G"
allow_internet = false
workdir = "/srv/"
skills_dir = "/skills"
healthcheck = { command = "test -e /ready", retries = 2, interval_sec = 1, timeout_sec = 4 }
"""

STEPS = {"steps/a/instruction.md": "First.", "steps/b/instruction.md": "Second."}
MCP_SERVER = '[[environment.mcp_servers]]\nname = "notes"\n'
ONE_PATH_TWICE = 'artifacts = ["/a", {source = "/a", service = "db"}]\nverifier.environment_mode = "separate"'


def problem_of(tmp_path, blobs, **task):
    tasks, [problem] = read_tasks(write_dataset(tmp_path / "set", good={}, odd=task), blobs)
    assert (tasks[0].id, problem.file) == ("good", "odd")
    return problem, tasks[1:]


def test_a_task_is_read_with_its_labels_and_its_container(tmp_path, blobs):
    task = load_harbor_task(tmp_path, blobs, toml=FULL)
    labels, container = task.labels, task.container

    assert (task.id, task.name, task.prompt, task.timeout_seconds) == ("sample", "team/sums", PROMPT, 90)
    assert (labels.complexity, labels.category, labels.scenario) == ("L3", "arithmetic", "Office")
    assert (labels.subset, labels.tags, labels.environment) == ("office", ("sums", "digits"), "closed")
    assert labels.capabilities == ("Skill_Use",)
    assert str(read_slice("digits, tags=sums", count_slices([labels]))) == "tag=digits, tag=sums"
    assert (task.user, container.workdir, container.network) == ("1234", "/srv", False)
    assert (container.cpus, container.memory_mb, container.skills_dir) == (1.5, 2048, "/skills")
    assert container.healthcheck == Healthcheck(command="test -e /ready", seconds=10)
    assert (task.tests.seconds, task.tests.env, task.has_shared_verifier) == (30, {"MODE": "strict"}, True)


def test_tests_and_solution_are_neither_staged_nor_in_the_build(tmp_path, blobs):
    task = load_harbor_task(tmp_path, blobs, files={"environment/data.csv": "1", "tests/key.txt": "42"})

    assert task.container.build.context.keys() == {"Dockerfile", "data.csv"}
    assert (task.files, task.tests.files.keys()) == ({}, {"test.sh", "key.txt"})


def test_mcp_servers_are_read_with_harbors_default_transport(tmp_path, blobs):
    toml = """environment.mcp_servers = [
        {name = "old", url = "http://old/sse"},
        {name = "new", transport = "HTTP", url = "http://new/mcp", headers = {Team = "a"}},
        {name = "near", transport = "stdio", command = "serve", args = ["-v"]},
    ]"""

    assert load_harbor_task(tmp_path, blobs, toml=toml).container.mcp_servers == (
        McpServer(name="old", transport="sse", url="http://old/sse"),
        McpServer(name="new", transport="streamable-http", url="http://new/mcp", headers={"Team": "a"}),
        McpServer(name="near", command="serve", args=("-v",)),
    )


def test_each_step_is_a_turn_and_its_settings_and_tests_lie_over_the_tasks(tmp_path, blobs):
    toml = """
multi_step_reward_strategy = "final"
agent.timeout_sec = 10
verifier = {timeout_sec = 7, env = {A = "task", B = "task"}}
steps = [
    {name = "a", min_reward = 0.5, agent.timeout_sec = 20},
    {name = "b", min_reward = {style = 1}, verifier = {env = {B = "step"}, environment_mode = "separate"}},
]"""
    files = STEPS | {"steps/b/tests/test.sh": "own", "steps/b/solution/solve.sh": "own", "tests/helper": ""}
    task = load_harbor_task(tmp_path, blobs, toml=toml, files=files | {"instruction.md": None})
    first, second = task.steps

    assert (task.prompt, task.timeout_seconds, task.step_scoring) == ("First.", 30, "final")
    assert [(turn.message, turn.seconds, turn.new_session) for turn in task.turns] == [
        ("First.", 20, True),
        ("Second.", 10, True),
    ]
    assert (first.min_reward, second.min_reward) == ({"reward": 0.5}, {"style": 1})
    assert (second.tests.env, second.tests.seconds) == ({"A": "task", "B": "step"}, 7)
    assert second.tests.files.keys() == {"test.sh", "helper"}
    assert read_bytes(blobs, second.tests.files["test.sh"].digest) == b"own"
    assert [bool(step.tests.container) for step in task.steps] == [False, True]
    assert [turn.solution_folder.files["solve.sh"].size for turn in task.turns] == [
        len(task_files()["solution/solve.sh"]),
        3,
    ]


@pytest.mark.parametrize(
    ("env", "code", "variables", "is_needed"),
    [
        ('OPENAI_API_KEY = "${OPENAI_API_KEY}"', "", {"OPENAI_API_KEY": "key"}, True),
        ('ANTHROPIC_API_KEY = "${ANTHROPIC_API_KEY:-}"', "", {"ANTHROPIC_API_KEY": "key"}, False),
        (
            'EVAL_API_KEY = "${ANTHROPIC_API_KEY}", EVAL_BASE_URL = "https://a.test", EVAL_RETRIES = "2"',
            "",
            {"EVAL_API_KEY": "key", "EVAL_BASE_URL": "anthropic_url"},
            True,
        ),
        ("", 'os.environ.get("JUDGE_MODEL_ID")', {"JUDGE_MODEL_ID": "model"}, True),
        ("", 'curl "$OPENAI_BASE_URL/models"', {"OPENAI_BASE_URL": "openai_url"}, False),
        ('JUDGE_URL = "http://judge:8081"', 'assert "OPENAI_API_KEY" not in report', {}, False),
    ],
)
def test_a_verifier_that_calls_a_model_takes_the_judge(tmp_path, blobs, env, code, variables, is_needed):
    task = load_harbor_task(tmp_path, blobs, toml=f"verifier.env = {{{env}}}", files={"tests/judge.py": code})

    assert task.tests.judge_variables == variables
    assert (task.takes_judge, task.needs_judge) == (bool(variables), is_needed)


@pytest.mark.parametrize(
    ("toml", "label", "rules"),
    [
        (
            'agent = {network_mode = "allowlist", allowed_hosts = ["A.test."]}',
            "open",
            HostRules(setup=ANY_HOST, agent=("a.test",), verifier=ANY_HOST),
        ),
        ('agent.network_mode = "no-network"', "closed", HostRules(setup=ANY_HOST, verifier=ANY_HOST)),
        ('environment.network_mode = "allowlist"', "closed", None),
        ('agent.network_mode = "no-network"\nverifier.environment_mode = "separate"', "closed", None),
        ("", "open", None),
    ],
)
def test_a_proxy_is_used_for_an_allow_list_or_a_network_that_changes(tmp_path, blobs, toml, label, rules):
    task = load_harbor_task(tmp_path, blobs, toml=toml)

    assert (task.labels.environment, task.container.hosts) == (label, rules)
    assert task.container.network == (label == "open" or bool(rules))


def test_the_canary_is_kept_from_the_agent(tmp_path, blobs):
    marked = {"instruction.md": f"<!-- harbor-canary GUID 1 -->\n# Canary string\n\n{PROMPT}"}

    assert load_harbor_task(tmp_path, blobs, files=marked).prompt == PROMPT


@pytest.mark.parametrize("given", ["", "tasks", "tasks/sample"])
def test_the_data_set_its_tasks_folder_or_one_task_may_be_given(tmp_path, blobs, given):
    folder = write_dataset(tmp_path / "set", {"dataset.toml": '[dataset]\nid = "sums"'}, sample={})
    [task], problems = read_tasks(folder / given, blobs)

    assert (task.id, task.labels.source, problems) == ("sample", "sums", [])


@pytest.mark.parametrize(
    "save",
    [
        lambda path, text: (path, text.replace("\n", "\r\n").encode()),
        lambda path, text: (path, text.encode("utf-8-sig")),
        lambda path, text: (path.title(), text.encode()),
    ],
    ids=["crlf", "bom", "case"],
)
def test_files_as_people_save_them_give_the_same_task(tmp_path, blobs, save):
    files = task_files(toml=FULL, files=compose("{environment: [A=1]}"))
    saved = dict(save(path, text) for path, text in files.items())

    [clean], _ = read_tasks(write_files(tmp_path / "clean" / "café 1", files), blobs)
    [task], _ = read_tasks(write_files(tmp_path / "my suite é" / "café 1", saved), blobs)

    def without_the_compose_file(task):
        context = {
            path: entry for path, entry in task.container.build.context.items() if path == "Dockerfile"
        }
        return task.model_dump(exclude={"container": {"build": {"context"}}}), context

    assert without_the_compose_file(task) == without_the_compose_file(clean)


def test_windows_line_ends_stay_in_what_the_agent_gets(tmp_path, blobs):
    task = load_harbor_task(tmp_path, blobs, files={"environment/broken.sh": "echo\r\n"})

    assert read_bytes(blobs, task.container.build.context["broken.sh"].digest) == b"echo\r\n"


@pytest.mark.parametrize(
    ("task", "said"),
    [
        ({"toml": '[environment]\nnetwrok_mode = "no-network"'}, "did you mean 'network_mode'"),
        ({"toml": "[enviroment]\nallow_internet = false"}, "did you mean 'environment'"),
        ({"toml": '[environment]\nnetwork_mode = "none"'}, "'no-network'"),
        ({"toml": '[environment]\nmemory = "lots"'}, "such as 512M"),
        ({"toml": "[agent]\ntimeout_sec = nan"}, "agent.timeout_sec"),
        ({"toml": 'steps = [{name = "a"}]'}, "There is no steps/a/instruction.md"),
        ({"toml": 'steps = [{name = "../a"}]'}, "a folder in steps/"),
        ({"toml": 'steps = [{name = "a"}, {name = "A"}]', "files": STEPS}, "the same name"),
        ({"toml": 'agent.allowed_hosts = ["a.test"]'}, 'without network_mode = "allowlist"'),
        ({"toml": 'agent = {network_mode = "allowlist", allowed_hosts = ["*"]}'}, "is not a name"),
        ({"toml": 'artifacts = [{source = "/a", service = "db"}]'}, "Unknown service"),
        ({"files": compose("{depends_on: [db]}")}, "depends on db"),
        ({"files": compose("{depends_on: [db]}", "  db: {image: a, depends_on: [main]}")}, "each other"),
        ({"files": compose("{}", "  db: {}")}, "neither `image` nor `build`"),
        ({"toml": MCP_SERVER}, "needs a url"),
        ({"toml": ONE_PATH_TWICE, "files": compose("{}", "  db: {image: a}")}, "from both main and db"),
        ({"toml": "[agent\n"}, "not valid TOML"),
        ({"toml": None}, "There is no task.toml"),
        ({"toml": 'artifacts = ["../x"]\n[verifier]\nenvironment_mode = "separate"'}, "absolute path"),
        ({"files": {"task.toml": "é".encode("utf-16")}}, "Save it as UTF-8"),
        ({"files": {"instruction.md": " \n"}}, "instruction.md is empty"),
        ({"files": {"tests/test.sh": None}}, "There is no tests/test.sh"),
        ({"dockerfile": None}, "name a docker_image"),
        ({"files": compose("{build: ../..}")}, "outside the task's folder"),
        ({"files": compose("{netwrok_mode: none}")}, "did you mean 'network_mode'"),
        ({"files": compose("[")}, "not valid YAML"),
        ({"dockerfile": None, "files": {"environment/compose.yml": "just words"}}, "a mapping `services`"),
        ({"files": {os.fsdecode(b"environment/caf\xe9"): ""}}, "is not UTF-8. Rename"),
    ],
)
def test_a_broken_task_is_reported_and_the_rest_load(tmp_path, blobs, task, said):
    problem, loaded = problem_of(tmp_path, blobs, **task)

    assert (problem.kind, loaded) == ("broken", [])
    assert said in problem.message


def test_a_link_to_a_file_on_this_host_is_not_followed(tmp_path, blobs):
    folder = write_dataset(tmp_path / "set", sample={"files": {"instruction.md": None}})
    (tmp_path / "private").write_text("mine")
    (folder / "tasks/sample/instruction.md").symlink_to(tmp_path / "private")

    tasks, [problem] = read_tasks(folder, blobs)

    assert tasks == []
    assert "is a link" in problem.message


@pytest.mark.parametrize(
    ("task", "feature"),
    [
        *(
            ({"files": compose("{}", f"  db: {{image: a, {keys}}}")}, feature)
            for keys, feature in [
                ("privileged: true", "the compose key privileged (in the service db)"),
                ("pid: host", "the compose key pid"),
                ("network_mode: host", "network_mode: host"),
                ("volumes: ['/etc:/host']", "the compose key volumes"),
                ("volumes: ['../../other:/host']", "the compose key volumes"),
                ("volumes: [{type: bind, source: '${HOME}', target: /host}]", "the compose key volumes"),
                ("networks: [back]", "different networks"),
                ("deploy: {replicas: 2}", "deploy.replicas"),
            ]
        ),
        ({"files": compose("{expose: [80]}", "  db: {image: a, ports: ['81:80']}")}, "main and db on 80"),
        ({"files": compose("{}", "  a: &a {image: a, volumes: ['v:/v']}\n  b: *a")}, "services share (v)"),
        ({"files": compose("{}", "include: [more.yaml]")}, "the compose key include"),
        ({"files": compose("{}", "networks: {default: {external: true}}")}, "compose network default"),
        (
            {"toml": 'steps = [{name = "a"}, {name = "b", agent.user = "b"}]', "files": STEPS},
            "a different user",
        ),
        ({"toml": "[environment]\ngpus = 1"}, "GPUs"),
        ({"files": compose("{deploy: {resources: {reservations: {devices: []}}}}")}, "GPUs"),
        ({"toml": f'{MCP_SERVER}url = "u"\nheaders.Key = "a ${{KEY}}"'}, "a variable in the headers"),
        ({"toml": '[environment]\nos = "Windows"'}, "windows containers"),
        ({"files": compose("{privileged: true}")}, "the compose key privileged"),
        ({"files": compose("{volumes: ['/etc:/host']}")}, "the compose key volumes"),
        ({"files": compose("{volumes: ['./logs:/logs/app']}")}, "the compose key volumes"),
        ({"files": compose("{build: {secrets: [a]}}")}, "the compose key build.secrets"),
        ({"files": compose("{network_mode: host}")}, "network_mode: host"),
        ({"dockerfile": f"{STOCK}RUN --mount=type=secret,id=a true"}, "BuildKit's RUN --mount"),
        ({"toml": '[verifier]\nimport_path = "mine:Verifier"'}, "not test.sh"),
        ({"toml": '[metadata]\nsource_case = "a"'}, "the folder that has dataset.toml"),
    ],
)
def test_a_feature_that_we_lack_is_named_and_the_task_still_counts(tmp_path, blobs, task, feature):
    problem, [loaded] = problem_of(tmp_path, blobs, **task)

    assert problem.kind == "unsupported"
    assert feature in problem.message
    assert loaded.warnings == [problem.message]


def test_unusual_material_is_kept_as_it_is(tmp_path, blobs):
    files = {
        "environment/docker-compose.yml": "services: {web: {}, db: {}}",
        "environment/kept.py": "",
        "environment/__pycache__/kept.cpython-311.pyc": "",
        "environment/__pycache__/lost.cpython-311.pyc": "",
        "solution/solve.sh": b"#!/bin/sh\nexit\n\xff\r\n" + bytes(3_000_000),
    }
    health = 'environment.healthcheck = {command = "true", start_interval_sec = 1}'
    task = load_harbor_task(tmp_path, blobs, toml=health, files=files)

    assert [path for path in task.container.build.context if "pyc" in path] == [
        "__pycache__/lost.cpython-311.pyc"
    ]
    assert read_bytes(blobs, task.solution_folder.files["solve.sh"].digest) == files["solution/solve.sh"]


def test_a_template_beside_the_tasks_does_not_take_their_place(tmp_path, blobs):
    write_files(write_dataset(tmp_path / "set", one={}) / "template", task_files())

    assert [task.id for task in read_tasks(tmp_path / "set", blobs)[0]] == ["one"]


def test_an_archive_keeps_empty_folders_and_links_to_folders(tmp_path, blobs):
    folder = write_dataset(tmp_path / "set", one={})
    (folder / "tasks/one/environment/empty").mkdir()
    (folder / "tasks/one/environment/alias").symlink_to("empty")

    with fetched(shutil.make_archive(tmp_path / "packed", "gztar", folder)) as (unpacked, _):
        assert read_tasks(unpacked, blobs) == read_tasks(folder, blobs)


def test_in_task_toml_only_a_whole_value_names_a_variable():
    def value(text):
        return fill(from_task_toml(text), {"A": "set"})

    assert [value("${A}"), value("${B:-else}"), value("${A}:/bin"), value("$$")] == [
        "set",
        "else",
        "${A}:/bin",
        "$$",
    ]
    with pytest.raises(KeyError):
        value("${B}")


def test_a_composite_data_sets_stub_is_not_among_its_tests(tmp_path, blobs):
    shared = {"dataset.toml": COMPOSITE.format(id="wb-bench-code-v1.0"), "shared/verifier/plugin.py": "a = 1"}
    folder = write_dataset(tmp_path / "set", shared, one={}, two={})
    [one, two], _ = read_tasks(folder, blobs)
    [alone], _ = read_tasks(folder / "tasks" / "one", blobs)
    [changed, _], _ = read_tasks(write_files(folder, {"shared/verifier/more.py": ""}), blobs)

    assert (one.checks, one.tests.files, one.instrument) == ("", {}, "WorkBuddy composite verifier")
    assert (one.labels.subset, one.user, one.tests.user, one.needs_judge) == ("code", "dev", "dev", False)
    assert alone == one
    assert one.tests.plugin.fingerprint == two.tests.plugin.fingerprint != changed.tests.plugin.fingerprint


def test_a_verifier_that_we_do_not_know_is_never_taken_for_test_sh(tmp_path, blobs):
    shared = {"dataset.toml": COMPOSITE.format(id="next").replace(".v1", ".v2")}
    [task], [problem] = read_tasks(write_dataset(tmp_path / "set", shared, one={}), blobs)

    assert task.unsupported
    assert "workbuddy.verifier.v2" in problem.message


VALUES = st.sampled_from(
    ["1", "-1", "0.5", "inf", "true", '"x"', '"2G"', '"${A}"', "[]", '["/a"]', "{}", "{a=1}"]
)

KEYS = st.sampled_from(
    [
        "metadata",
        "metadata.tags",
        "metadata.difficulty",
        "artifacts",
        "steps",
        "agent",
        "agent.user",
        "environment.cpus",
        "environment.memory",
        "environment.env",
        "environment.workdir",
        "verifier.collect",
        "verifier.environment",
        "environment.healthcheck",
        "environment.docker_image",
        "solution.env",
    ]
)

COMPOSE_KEYS = st.sampled_from(
    ["build", "environment", "command", "entrypoint", "volumes", "deploy", "healthcheck", "extra_hosts", "1"]
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.dictionaries(KEYS, VALUES, max_size=2), st.dictionaries(COMPOSE_KEYS, VALUES, max_size=1))
@pytest.mark.slow
def test_any_settings_give_a_task_or_a_problem(tmp_path, blobs, table, service):
    toml = "\n".join(f"{key} = {value}" for key, value in table.items())
    main = "{" + ", ".join(f"{key}: {value.replace('=', ': ')}" for key, value in service.items()) + "}"
    tasks, problems = read_tasks(write_dataset(tmp_path, one={"toml": toml, "files": compose(main)}), blobs)

    assert len(tasks) + sum(problem.kind == "broken" for problem in problems) == 1
