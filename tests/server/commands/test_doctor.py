"""`doctor --model` finds a wrong key or a missing ability with one call."""

import os
import re

import pytest

from pawbench_mcp.server.api import model_check
from pawbench_mcp.server.core.context import open_context
from pawbench_mcp.tasks.common.errors import InputError
from tests.support.forks import run_command
from tests.support.model import KEY, Say, in_order, use
from tests.support.providers import DashScope


def doctor(environment, home, simulator, name, key=KEY):
    (home / ".env").write_text(f"DASHSCOPE_API_KEY={key}\nDASHSCOPE_BASE_URL={simulator.url}\n")
    return run_command(environment, "doctor", "--model", f"dashscope/{name}")


@pytest.mark.slow
def test_it_reports_the_host_the_abilities_the_price_and_the_window(environment, home, simulate):
    simulator = simulate(DashScope)
    simulator.agent = in_order(use("report_colour", colour="Green"))
    code, printed = doctor(environment, home, simulator, "qwen3.5-plus")

    assert printed.splitlines() == [
        "Model: dashscope/qwen3.5-plus",
        f"Host: 127.0.0.1:{simulator.server_port}",
        "Tool calling: works",
        "Vision: works",
        "Price: $0.4 for a million input tokens, and $2.4 for a million output tokens",
        "Window: 991,808 tokens",
    ]
    assert (code, len(simulator.requests), simulator.images) == (0, 1, 1)


@pytest.mark.slow
def test_it_says_what_an_unknown_model_lacks(environment, home, simulate):
    simulator = simulate(DashScope)
    simulator.agent = in_order(Say("I cannot tell."))
    code, printed = doctor(environment, home, simulator, "qwen3.6-plus")

    assert code == 1, printed
    for words in ("Tool calling: NO", "Vision: NO", "Price: unknown", "which is a guess"):
        assert words in printed


@pytest.mark.slow
def test_a_wrong_key_names_the_host_and_the_fix_and_is_not_shown(environment, home, simulate):
    simulator = simulate(DashScope)
    code, printed = doctor(environment, home, simulator, "qwen3.5-plus", key="sk-from-another-region")

    assert code == 1, printed
    assert f"went to 127.0.0.1:{simulator.server_port}" in printed
    assert "DASHSCOPE_BASE_URL" in printed
    assert "sk-from-another-region" not in printed


@pytest.mark.slow
def test_it_blames_the_server_for_a_correct_call_that_arrives_as_text(environment, model):
    call = '{"name": "report_colour", "arguments": {"colour": "green"}}'
    model.agent = in_order(Say(f"<tool_call>\n{call}\n</tool_call>"))
    code, printed = run_command(environment, "doctor", "--model", "openai/local")

    assert code == 1
    assert "its server did not parse it" in " ".join(printed.split())


@pytest.mark.slow
def test_it_and_a_dry_run_name_the_harnesses_for_which_the_window_is_too_small(environment, home, model):
    (home / "config.toml").write_text("[models.small]\nmodel = 'openai/small'\ncontext_tokens = 24_000\n")
    model.agent = in_order(use("report_colour", colour="green"))
    code, printed = run_command(environment, "doctor", "--model", "small")

    assert (code, re.findall(r"(\S+)\s\(needs", printed)) == (0, ["hermes", "qwen-code", "claude-code"])

    pair = ("--model", "small", "--harness", "pi", "--harness", "qwen-code")
    _, printed = run_command(environment, "run", "--suite", "starter", *pair, "--dry-run")
    assert re.findall(r"first\srequest\sof\s(\S+)", printed) == ["qwen-code"]


@pytest.mark.slow
async def test_a_slow_server_is_called_slow_and_its_address_is_not_blamed(environment, model, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(model_check, "SLOW_SECONDS", 0)
    model.agent = in_order(use("report_colour", colour="green"), Say("Late.", after_seconds=60))
    async with open_context(environment) as context:
        assert "--timeout-multiplier" in (await model_check.check_model(context, "openai/local")).notes[-1]

        monkeypatch.setattr(model_check, "ANSWER_SECONDS", 0.2)
        with pytest.raises(InputError, match="still loading the model") as raised:
            await model_check.check_model(context, "openai/local")
    assert "address" not in str(raised.value)
