"""Each way in which real providers fail has one outcome, whether or not the call is streamed."""

import logging

import anyio
import pytest

from pawbench_mcp.sandbox.episode.cell import CellResources
from pawbench_mcp.sandbox.gateway.failures import CallError
from pawbench_mcp.sandbox.gateway.litellm_loader import load_litellm
from pawbench_mcp.sandbox.gateway.spending import BudgetSpentError, FreeLedger
from pawbench_mcp.sandbox.runtime.retries import Retries
from pawbench_mcp.tasks.model.failure import CellError, ProviderError
from pawbench_mcp.tasks.model.usage import Budget
from tests.support.gateways import ASK, RETRIES, ask, gateway_to
from tests.support.model import Fail, Say, in_order
from tests.support.providers import FAILURES, Anthropic, DashScope, Gemini, OpenAIChat
from tests.support.providers.replies import Raw

pytestmark = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


def each(*kinds):
    return pytest.mark.parametrize(
        "name", [name for name, failure in FAILURES.items() if failure.kind in kinds]
    )


def failing(simulate, name, *later):
    simulator = simulate(FAILURES[name].simulator)
    simulator.agent = in_order(FAILURES[name].reply, *later)
    return simulator


@each("transient", "body_too_large", "rate_limit")
async def test_a_temporary_failure_is_retried_and_then_is_the_providers_error(simulate, name, stream):
    simulator = failing(simulate, name)
    simulator.parameters = {}
    with pytest.raises(ProviderError, match="times in a row") as raised:
        await ask(gateway_to(simulator), stream=stream)

    retries = RETRIES.count * (3 if FAILURES[name].kind == "rate_limit" else 1)
    assert len(simulator.requests) == 1 + retries
    assert not raised.value.failure.stops_run


@each("content_filter")
async def test_a_content_filter_ends_the_cell_at_once(simulate, name, stream):
    simulator = failing(simulate, name)
    with pytest.raises(ProviderError, match="content filter") as raised:
        await ask(gateway_to(simulator), stream=stream)

    assert len(simulator.requests) == 1
    assert (raised.value.failure.cause, raised.value.failure.stops_run) == ("content_filter", False)


@each("no_credit", "no_access")
async def test_no_credit_or_access_stops_the_run_and_names_the_host(simulate, name, stream):
    simulator = failing(simulate, name)
    with pytest.raises(ProviderError, match=f"went to 127.0.0.1:{simulator.server_port}") as raised:
        await ask(gateway_to(simulator), stream=stream)

    assert len(simulator.requests) == 1
    assert raised.value.failure.stops_run
    assert raised.value.failure.cause == {"no_credit": "no_credit", "no_access": "setup"}[FAILURES[name].kind]


@each("too_long")
async def test_a_request_that_is_too_long_goes_back_to_the_harness(simulate, name, stream):
    simulator = failing(simulate, name)
    gateway = gateway_to(simulator)
    with pytest.raises(CallError) as raised:
        await ask(gateway, stream=stream)

    assert (raised.value.fault, len(simulator.requests)) == ("too_long", 1)
    gateway.check_provider()


async def test_a_413_after_a_reply_means_that_the_conversation_has_grown_too_long(simulate, stream):
    simulator = simulate(OpenAIChat)
    simulator.agent = in_order(Say("Hi"), FAILURES["proxy_413"].reply)
    gateway = gateway_to(simulator)
    await ask(gateway, stream=stream)

    with pytest.raises(CallError) as raised:
        await ask(gateway, stream=stream)
    assert raised.value.fault == "too_long"


@pytest.mark.parametrize(("name", "cause"), [("proxy_413", "passing"), ("openai_region", "setup")])
async def test_a_reply_to_a_side_call_does_not_change_what_a_failure_means(simulate, name, cause, stream):
    simulator = simulate(OpenAIChat)
    simulator.agent = in_order(Say("A title"), FAILURES[name].reply)
    gateway = gateway_to(simulator)
    await ask(gateway, {"messages": ASK["messages"]}, stream)

    with pytest.raises(ProviderError) as raised:
        await ask(gateway, stream=stream)
    assert raised.value.failure.cause == cause


@each("bad_usage")
async def test_missing_token_counts_are_estimated_marked_and_held_against_the_budget(simulate, name, stream):
    gateway = gateway_to(failing(simulate, name))
    gateway.budget = Budget(tokens=20)
    usage = (await ask(gateway, stream=stream)).usage

    assert usage.estimated_calls == 1
    assert usage.input_tokens > 20
    assert usage.cost_usd > 0
    assert "estimates" in gateway.notes[0]
    with pytest.raises(BudgetSpentError):
        await ask(gateway, stream=stream)


async def test_the_log_follows_a_call_and_quotes_nobody(simulate, stream, caplog):
    caplog.set_level(logging.INFO, "pawbench_mcp")
    simulator = simulate(OpenAIChat)
    simulator.agent = in_order(Fail(503, "Could not serve 'Hello'."), Say("Goodbye"))
    await ask(gateway_to(simulator), stream=stream)

    lines = [record.getMessage() for record in caplog.records if record.name.startswith("pawbench_mcp")]
    expected = ["starts", "status 503", "(passing)", "Retry 1 of 2", "starts", "tokens in"]
    for words, line in zip(expected, lines, strict=True):
        assert words in line
        assert "Hello" not in line and "Goodbye" not in line


async def test_geminis_retry_delay_is_kept(simulate, stream):
    gateway = gateway_to(failing(simulate, "gemini_retry_delay", Say("Hi")))
    gateway.retries = Retries(first_seconds=0.001, most_seconds=0.05)
    delays = []
    gateway.on_delay = delays.append
    await ask(gateway, stream=stream)

    assert 0.05 in delays


async def test_a_model_with_no_key_stops_the_run(simulate, stream, monkeypatch):
    simulator = simulate(FAILURES["gemini_no_key"].simulator)
    for variable in ("GEMINI_API_KEY", "GOOGLE_API_KEY"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("GEMINI_API_BASE", simulator.url)

    with pytest.raises(ProviderError) as raised:
        await ask(gateway_to(simulator, base_url="", key_variable=""), stream=stream)
    assert raised.value.failure.stops_run, raised.value


async def test_cells_that_share_a_rate_limit_slow_down_and_all_finish(simulate, stream):
    """Only every fourth request is let through, so some call fails more often than its retries alone allow."""
    simulator = simulate(DashScope)
    simulator.agent = lambda _: Fail(429) if len(simulator.requests) % 4 else Say("Hi")
    resources = CellResources(None, FreeLedger(), Retries(count=2, first_seconds=0.001, most_seconds=0.002))
    gateways = [resources.gateway(simulator.model()) for _ in range(6)]

    async with anyio.create_task_group() as cells:
        for gateway in gateways:
            cells.start_soon(ask, gateway, {"messages": [{"role": "user", "content": "Hello"}]}, stream)

    assert [gateway.throttle.successes for gateway in gateways] == [6] * 6


@pytest.mark.parametrize("words", ["Arrearage", "API key not valid", "model_not_found"])
async def test_an_error_that_quotes_the_request_does_not_stop_the_run(simulate, stream, words):
    simulator = simulate(OpenAIChat)
    simulator.agent = in_order(Fail(400, f"Invalid value: '{words}'"))

    with pytest.raises(CallError) as raised:
        await ask(gateway_to(simulator), {"messages": [{"role": "user", "content": words}]}, stream)
    assert raised.value.fault == "refused"


async def test_a_call_that_exceeds_the_limit_for_a_minute_does_not_slow_other_cells(simulate, stream):
    simulator = simulate(OpenAIChat)
    simulator.agent = in_order(Fail(429, "Request too large for gpt-5 on tokens per min (TPM): Limit 30000"))

    with pytest.raises(CallError) as raised:
        await ask(gateway_to(simulator), ASK, stream)
    assert (raised.value.fault, len(simulator.requests)) == ("refused", 1)


async def test_parallel_calls_that_wait_together_get_that_time_back_once(simulate, stream):
    simulator = simulate(OpenAIChat)
    simulator.agent = in_order(*[Fail(503, headers={"retry-after": "0.2"})] * 4, Say("Hi"))
    gateway = gateway_to(simulator)
    gateway.retries = Retries()
    delays = []
    gateway.on_delay = delays.append

    started = anyio.current_time()
    async with anyio.create_task_group() as calls:
        for _ in range(4):
            calls.start_soon(ask, gateway, ASK, stream)
    assert 0.2 <= sum(delays) <= anyio.current_time() - started


@pytest.mark.parametrize(
    ("methods", "request_count"),
    [(["transform_request"], 0), (["transform_parsed_response", "stream_chunk_builder"], 1)],
    ids=["before_sending", "on_a_good_reply"],
)
async def test_a_crash_in_litellm_is_our_error_and_is_not_retried(
    simulate, stream, monkeypatch, methods, request_count
):
    def crash(*_arguments, **_options):
        raise KeyError("a field")

    litellm = load_litellm()
    for name in methods:
        monkeypatch.setattr(litellm if hasattr(litellm, name) else litellm.AnthropicConfig, name, crash)
    simulator = simulate(Anthropic)
    simulator.agent = in_order(Say("Hi"))

    with pytest.raises(CellError, match=r"crashed .* KeyError: 'a field'") as raised:
        await ask(gateway_to(simulator), stream=stream)
    assert raised.value.failure.kind == "internal"
    assert len(simulator.requests) == request_count


@pytest.mark.parametrize("kind", [Anthropic, Gemini])
async def test_a_body_that_is_no_reply_is_the_providers_error_even_if_it_crashes_litellm(
    simulate, stream, kind
):
    simulator = simulate(kind)
    simulator.agent = in_order(Raw(200, "[]"))

    with pytest.raises(ProviderError, match="times in a row"):
        await ask(gateway_to(simulator), stream=stream)
