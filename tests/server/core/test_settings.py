import pytest

from pawbench_mcp.server.core.models import find_judge, find_model
from pawbench_mcp.server.core.settings import load_settings
from pawbench_mcp.tasks.common.errors import InputError


@pytest.fixture
def settings(home):
    def load(config="", dotenv="", **variables):
        for name, content in {"config.toml": config, ".env": dotenv}.items():
            (home / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load_settings({"PAWBENCH_HOME": str(home), **variables})

    return load


def test_the_environment_beats_dotenv_which_beats_config(settings):
    config = 'model = "c"\nimage = "c"\nPAWBENCH_SANDBOX = "Local"'
    loaded = settings(config, "PAWBENCH_MODEL=d\nPAWBENCH_IMAGE=d", PAWBENCH_MODEL="e", PAWBENCH_IMAGE="")

    assert (loaded.model, loaded.image, loaded.sandbox) == ("e", "d", "local")


def test_files_as_people_save_them_give_the_same_settings(settings):
    loaded = settings(
        '\ufeffModel = "openai/é"\r\n', '\ufeffexport openai_api_key = "a$b${c}"\r\nJUDGE_MODEL=j\r\n'
    )

    assert (loaded.model, loaded.judge_model, loaded.environment["OPENAI_API_KEY"]) == (
        "openai/é",
        "j",
        "a$b${c}",
    )
    assert "a$b" not in repr(loaded)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ('sandbx = "local"', "Did you mean 'sandbox'"),
        ('sandbox = "podman"', "sandbox: Input should be 'auto', 'docker'"),
        ("model = openai/x", "not valid TOML.*line 1"),
        ('[models.mine]\nmodel = "openai/x"\napi_key = "sk-secret"', "models.mine.api_key: Extra inputs"),
        ('model = "x"'.encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_wrong_setting_is_named_and_its_value_is_not(settings, config, message):
    with pytest.raises(InputError, match=message) as raised:
        settings(config)

    assert "sk-secret" not in str(raised.value)


def test_an_alias_with_its_own_endpoint_never_gets_the_providers_key(settings):
    loaded = settings(
        '[models.mine]\nmodel = "openai/x"\nbase_url = "http://127.0.0.1:9"', OPENAI_API_KEY="real"
    )

    assert find_model("mine", loaded).connection()["api_key"] == "none"


@pytest.mark.parametrize(
    ("name", "variables", "expected"),
    [
        ("dashscope/q", {"DASHSCOPE_API_KEY": "k"}, ("dashscope/q", "", "")),
        ("q", {"JUDGE_BASE_URL": "http://j", "OPENAI_API_KEY": "k"}, ("openai/q", "http://j", "")),
        (
            "q",
            {"JUDGE_BASE_URL": "http://j/v1/", "JUDGE_API_KEY": "k"},
            ("openai/q", "http://j/v1", "JUDGE_API_KEY"),
        ),
        (
            "Org/q",
            {"JUDGE_BASE_URL": "http://j", "JUDGE_API_KEY": "k"},
            ("openai/Org/q", "http://j", "JUDGE_API_KEY"),
        ),
        (
            "c",
            {"JUDGE_BASE_URL": "https://api.anthropic.com/v1", "JUDGE_API_KEY": "k"},
            ("anthropic/c", "https://api.anthropic.com", "JUDGE_API_KEY"),
        ),
        ("xai/g", {"JUDGE_MODEL": "openai/j", "JUDGE_API_KEY": "k", "XAI_API_KEY": "x"}, ("xai/g", "", "")),
    ],
)
def test_the_judge_is_set_as_in_pawbench_or_by_its_model_alone(settings, name, variables, expected):
    judge = find_judge(name, settings(**variables))

    assert (judge.model, judge.base_url, judge.key_variable) == expected


def test_a_proxy_in_dotenv_reaches_builds_and_installs(home):
    (home / ".env").write_text("PIP_INDEX_URL=http://127.0.0.1:9/simple\nOPENAI_API_KEY=made-up")

    downloads = load_settings({"PAWBENCH_HOME": str(home)}).for_sandboxes().downloads
    assert downloads == {"PIP_INDEX_URL": "http://127.0.0.1:9/simple"}


async def test_a_key_that_a_bundled_harness_would_ignore_is_refused(mcp, home):
    (home / "config.toml").write_text("[harnesses.noop]\nmemory_mb = 900")

    assert "memory_mb would do nothing" in await mcp.error("start_run", harnesses=["noop"])


@pytest.mark.parametrize(("file", "line"), [(".env", "PAWBENCH_HOME='{}'"), ("config.toml", "home = '{}'")])
def test_another_home_folder_cannot_be_named_inside_the_home_folder(tmp_path, file, line):
    (tmp_path / file).write_text(line.format(tmp_path))
    assert load_settings({"PAWBENCH_HOME": str(tmp_path)}).home == tmp_path

    (tmp_path / file).write_text(line.format(tmp_path / "other"))
    with pytest.raises(InputError, match="set the variable PAWBENCH_HOME"):
        load_settings({"PAWBENCH_HOME": str(tmp_path)})


def test_a_misspelt_setting_is_refused_with_the_right_name(tmp_path):
    home = {"PAWBENCH_HOME": str(tmp_path)}
    assert load_settings(home | {"PAWBENCH_SERVICE_PORT": "80"}).task_network == ""
    with pytest.raises(InputError, match="Did you mean 'PAWBENCH_TASK_NETWORK'"):
        load_settings(home | {"PAWBENCH_TASKS_NETWORK": "none"})

    (tmp_path / ".env").write_text("pawbench_sandbx=docker")
    with pytest.raises(InputError, match="Did you mean 'PAWBENCH_SANDBOX'"):
        load_settings(home)
