"""A cell logs each step as it starts, so that the last line shows where a stuck one is."""

import logging

import pytest

from tests.support.model import Say, in_order, shell


@pytest.fixture(autouse=True)
def at_the_workers_level(caplog):
    caplog.set_level(logging.INFO, logger="pawbench_mcp")


async def test_a_cell_logs_its_steps_in_order_and_none_of_the_agents_text(cell_runner, model, caplog):
    model.agent = in_order(shell("echo private-command"), Say("private-reply"))
    await cell_runner.play(cell_runner.task(), "builtin+no-verify")

    steps = [
        "Running builtin+no-verify on",
        "Opening the",
        "The sandbox is ready",
        "Turn 1 begins",
        "Turn 1 ended: finished",
        "2 model calls: finished",
        "Stopping the agent's processes",
        "Taking a snapshot",
        "The snapshot holds",
        "Closing the sandbox",
    ]
    positions = [caplog.text.index(step) for step in steps]
    assert positions == sorted(positions)
    assert "private" not in caplog.text


async def test_a_timeout_is_logged_before_the_agent_has_ended(cell_runner, caplog):
    await cell_runner.do(cell_runner.task(timeout_seconds=0.2), "sleep 600")

    assert caplog.text.count("The time is up") == 1
    assert caplog.text.index("The time is up") < caplog.text.index("model calls: timeout")
