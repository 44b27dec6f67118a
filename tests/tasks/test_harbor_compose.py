"""Reading a Harbor task's compose file: its services, mounts, variables and build."""

import pytest

from pawbench_mcp.tasks.model.files import read_bytes
from pawbench_mcp.tasks.model.variables import fill_all
from tests.support.harbor import STOCK, compose, load_harbor_task


def test_services_are_read_in_their_starting_order(tmp_path, blobs):
    others = """\
  api:
    build: ./api
    depends_on: {db: {condition: service_healthy}}
    networks: {default: {aliases: [api.test]}}
  db:
    image: postgres
    environment: [PASSWORD]
    volumes: ['./seed:/seed:ro', 'data:/var/lib/data']
    healthcheck: {test: ready, interval: 500ms, timeout: 1m1s, retries: 2}
networks: {default: {internal: true}}
"""
    files = compose("{depends_on: [api]}", others) | {
        "environment/api/Dockerfile": STOCK,
        "environment/seed/a": "",
    }
    task = load_harbor_task(tmp_path, blobs, files=files)
    db, api = task.container.services

    assert (db.name, db.container.image, db.container.env) == (
        "db",
        "postgres",
        {"PASSWORD": "${PASSWORD:-}"},
    )
    assert (db.files.keys(), db.health_test, db.health_seconds) == (
        {"seed", "seed/a"},
        ("CMD-SHELL", "ready"),
        123,
    )
    assert (api.container.depends_on, api.container.aliases) == ({"db": "service_healthy"}, ("api.test",))
    assert task.container.depends_on == {"api": "service_started"}
    assert (task.container.network, task.labels.environment) == (False, "closed")


@pytest.mark.parametrize("true", ["true", "True", "TRUE", "yes"])
def test_a_compose_file_may_spell_true_in_any_way(tmp_path, blobs, true):
    others = f"""\
  a: &a {{image: a, volumes: [{{type: volume, source: v, target: /v, read_only: {true}}}]}}
  b: *a
networks: {{default: {{internal: {true}}}}}
"""
    task = load_harbor_task(tmp_path, blobs, files=compose("{}", others))

    assert not task.container.network


def test_a_mount_inside_another_wins_whichever_is_listed_first(tmp_path, blobs):
    files = compose("{}", "  db: {image: a, volumes: ['./special:/etc/db/conf', './usual:/etc/db']}")
    files |= {"environment/special": "special", "environment/usual/conf": "usual"}
    [db] = load_harbor_task(tmp_path, blobs, files=files).container.services

    assert read_bytes(blobs, db.files["etc/db/conf"].digest) == b"special"


def test_a_compose_file_for_main_alone_is_read(tmp_path, blobs):
    main = """
    build: {context: "${CONTEXT_DIR}", args: {FLAVOUR: mint}}
    image: ${MAIN_IMAGE_NAME}
    command: ["sh", "-c", "sleep infinity"]
    network_mode: ${NETWORK_MODE:-bridge}
    working_dir: /srv
    environment: {DEBUG: true, PORT: 010, TESTS: "${TEST_DIR}", TOKEN: "a-${TOKEN}", PRICE: $$5, BOTH: compose}
    volumes: ["${HOST_VERIFIER_LOGS_PATH}:${ENV_VERIFIER_LOGS_PATH}"]
    deploy: {resources: {limits: {cpus: "${CPUS}", memory: 512M}}}"""
    toml = '[environment.env]\nBOTH = "toml"'
    container = load_harbor_task(tmp_path, blobs, toml=toml, files=compose(main)).container

    assert (container.workdir, container.cpus, container.memory_mb) == ("/srv", None, 512)
    assert (container.command, container.build.arguments) == ((), {"FLAVOUR": "mint"})
    assert fill_all(container.env, {"TOKEN": "t"}) == {
        "DEBUG": "true",
        "PORT": "010",
        "TESTS": "/tests",
        "TOKEN": "a-t",
        "PRICE": "$5",
        "BOTH": "toml",
    }


def test_compose_sees_the_tasks_own_variables_and_its_image_is_only_a_tag(tmp_path, blobs):
    files = compose("{image: my-tag, environment: [PORT, 'BOTH=$LEVEL/$PORT']}") | {
        "environment/.env": "PORT=81"
    }
    container = load_harbor_task(tmp_path, blobs, toml="environment.env.LEVEL = 7", files=files).container

    assert container.env == {"PORT": "81", "BOTH": "7/81", "LEVEL": "7"}
    assert container.image == ""
    assert container.build


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("${UNSET:-${PORT}}", "81"),
        ("${UNSET:-a-${OTHER:-b}-c}", "a-b-c"),
        ("${PORT:-${OTHER}}", "81"),
        ("${GIVEN:-${PORT}}", "mine"),
        ("${PORT:+-p ${PORT}}", "-p 81"),
        ("${UNSET:+on}", ""),
        ("${EMPTY:+on}", ""),
        ("${EMPTY+on}", "on"),
        ("${EMPTY:-80}", "80"),
        ("${EMPTY-80}", ""),
    ],
)
def test_a_compose_variable_may_have_another_as_its_default_or_a_replacement(tmp_path, blobs, written, value):
    files = compose(f"{{environment: {{VALUE: '{written}'}}}}") | {"environment/.env": "PORT=81\nEMPTY="}
    container = load_harbor_task(tmp_path, blobs, files=files).container

    assert fill_all(container.env, {"GIVEN": "mine"}) == {"VALUE": value}


@pytest.mark.parametrize(
    ("context", "dockerfile", "copied"),
    [
        ("${CONTEXT_DIR}/..", "${CONTEXT_DIR}/Dockerfile", "instruction.md"),
        ("${CONTEXT_DIR}/..", "environment/Dockerfile", "instruction.md"),
        ("${CONTEXT_DIR}/app", "$CONTEXT_DIR/Dockerfile", "main.py"),
    ],
)
def test_a_dockerfile_under_context_dir_is_found_whatever_the_context(
    tmp_path, blobs, context, dockerfile, copied
):
    compose = f"services:\n  main:\n    build:\n      context: {context}\n      dockerfile: {dockerfile}\n"
    files = {"environment/docker-compose.yaml": compose, "environment/app/main.py": ""}
    build = load_harbor_task(tmp_path, blobs, files=files).container.build

    assert "WORKDIR /app" in build.dockerfile
    assert copied in build.context
