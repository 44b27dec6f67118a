"""Give a verifier the run's judge, in place of whichever model and key it asks for."""

from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

from pawbench_mcp.sandbox.gateway.endpoint import Endpoint, serve_gateway
from pawbench_mcp.sandbox.gateway.gateway import Gateway
from pawbench_mcp.sandbox.runtime.containers import OpenContainer
from pawbench_mcp.tasks.common.errors import some_of
from pawbench_mcp.tasks.model.container import Tests
from pawbench_mcp.tasks.model.failure import ProviderError
from pawbench_mcp.tasks.model.variables import USUAL_NAMES, Purpose, judge_variables, named_in, prefix_of


def why_a_judge_is_needed(tests: Tests, given: set[str]) -> str:
    """Say why the tests cannot start without a judge, or return "". `given` names the variables that they get."""
    missing = [name for name in tests.required_for_judge if name not in given]
    if not missing:
        return ""
    return f"The verifier calls a model with {some_of(missing)}, and no judge is set. Set JUDGE_MODEL or give judge."


@asynccontextmanager
async def verifier_variables(
    tests: Tests, container: OpenContainer, judge: Gateway | None
) -> AsyncGenerator[dict[str, str]]:
    """Yield the tests' variables, and meanwhile serve the judge in the container if they may call a model.

    Raises ProviderError if the judge fails, even if the tests survive that, since they then tend to give a 0.
    """
    if not (judge and tests.judge_variables):
        yield container.fill(tests.env)
        return

    purposes = _to_replace(tests, container)
    env = container.fill({name: template for name, template in tests.env.items() if name not in purposes})
    try:
        async with serve_gateway(judge, container.root) as endpoint:
            for name, purpose in purposes.items():
                env[name] = _value(purpose, endpoint, tests.env.get(name, ""))
            yield env
        judge.check_provider()
    except ProviderError as error:
        failure = error.failure
        raise _JudgeFailedError(failure.message, stops_run=failure.stops_run, cause=failure.cause) from None


def judge_warnings(judge: Gateway | None) -> list[str]:
    """Say what was dropped from the tests' calls to the judge so far, and which of them failed."""
    if not judge:
        return []
    warnings = [f"In the judge's call: {note}" for note in judge.notes]
    for message in judge.failed_calls:
        warnings.append(
            f"The tests got an error from the judge, so the score may be too low: {message[:300]}"
        )
    return warnings


class _JudgeFailedError(ProviderError):
    kind = "judge"


def _to_replace(tests: Tests, container: OpenContainer) -> dict[str, Purpose]:
    """Choose the variables to set. Those that the task points at a server of its own, such as a mock, are left."""
    purposes = judge_variables({}, USUAL_NAMES) | tests.judge_variables
    stated = {**container.env, **tests.env}
    own_servers = {prefix_of(name) for name in purposes if _is_own_url(stated.get(name, ""), container)}

    replaced: dict[str, Purpose] = {}
    for name, purpose in purposes.items():
        is_from_the_host = bool(named_in([tests.env.get(name, "")]))
        if is_from_the_host or prefix_of(name) not in own_servers:
            replaced[name] = purpose
    return replaced


def _is_own_url(text: str, container: OpenContainer) -> bool:
    """Whether a URL leads to the container itself or to one of its services."""
    try:
        host = urlsplit(text).hostname
    except ValueError:
        return False
    if not host:
        return False
    if container.services and host in map(str.lower, container.services.names):
        return True
    return host == "0.0.0.0" or host.startswith("127.") or "." not in host


def _value(purpose: Purpose, endpoint: Endpoint, declared: str) -> str:
    match purpose:
        case "key":
            return endpoint.token
        case "openai_url":
            return endpoint.url
        case "anthropic_url":  # Anthropic's clients add /v1 themselves.
            return endpoint.origin
        case "model":  # LiteLLM chooses its protocol, and so its variables, by what precedes the slash.
            return f"openai/{endpoint.model}" if "/" in declared else endpoint.model
