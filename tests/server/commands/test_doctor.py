"""`doctor --model` finds a wrong key or a missing ability with one call."""

import pytest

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


def test_a_wrong_key_names_the_host_and_the_fix_and_is_not_shown(environment, home, simulate):
    simulator = simulate(DashScope)
    code, printed = doctor(environment, home, simulator, "qwen3.5-plus", key="sk-from-another-region")

    assert code == 1, printed
    assert f"went to 127.0.0.1:{simulator.server_port}" in printed
    assert "DASHSCOPE_BASE_URL" in printed
    assert "sk-from-another-region" not in printed
