"""Cached and reasoning tokens, from a provider's replies to every place that shows them."""

import csv
import json
from pathlib import Path

import pytest

from tests.support.model import KEY, shell, turns
from tests.support.providers import KEY_VARIABLE, DeepSeek
from tests.support.suites import SOLVE


@pytest.mark.slow
async def test_they_reach_the_cell_the_run_the_leaderboard_and_the_exports(mcp, home):
    await mcp.add(a={})
    with DeepSeek(min_cached_tokens=1) as provider:
        provider.agent = turns(shell(SOLVE))
        (home / ".env").write_text(f"{KEY_VARIABLE}={KEY}\n")
        (home / "config.toml").write_text(
            f'[models.mine]\nmodel = "{provider.model().model}"\n'
            f'base_url = "{provider.url}"\nkey_variable = "{KEY_VARIABLE}"\n'
        )
        run = await mcp.run(suite="small", models=["mine"])
    cached = sum(reply.cache_read_tokens for reply in provider.replies)
    reasoning = sum(reply.reasoning_tokens for reply in provider.replies)
    hit_rate = cached / sum(reply.input_tokens for reply in provider.replies)

    cell = await mcp.only_cell(run)
    [row] = (await mcp.call("get_leaderboard", suite="small"))["rows"]
    [table] = (await mcp.call("export_results", run_id="run-1", format="csv"))["paths"]
    [line] = csv.DictReader(Path(table).read_text(encoding="utf-8-sig").splitlines())
    [trace] = (await mcp.call("export_results", run_id="run-1", format="atif"))["paths"]
    trajectory = json.loads(Path(trace).read_text())
    metrics = [step["metrics"] for step in trajectory["steps"] if "metrics" in step]

    assert min(cached, reasoning) > 0
    for shown in (cell, run, row, line):
        assert (int(shown["cached_tokens"]), int(shown["reasoning_tokens"])) == (cached, reasoning)
    assert [run["cache_hit_rate"], row["cache_hit_rate"]] == pytest.approx([hit_rate] * 2, abs=1e-4)
    assert sum(step["cached_tokens"] for step in metrics) == cached
    assert sum(step["extra"]["reasoning_tokens"] for step in metrics) == reasoning
    assert trajectory["final_metrics"]["total_cached_tokens"] == cached
    assert trajectory["extra"]["configuration"] == cell["configuration"]
