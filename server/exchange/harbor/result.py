"""A Harbor trial's `result.json`: who ran which task, the rewards, and who is to blame for an exception."""

import hashlib
import json
import re
from datetime import datetime
from typing import Annotated

from pydantic import Field, FiniteFloat

from pawbench_mcp.server.exchange.external import ExternalModel, Tokens
from pawbench_mcp.store.records import NO_MODEL
from pawbench_mcp.store.redaction import redact_parameters
from pawbench_mcp.store.submissions import Name
from pawbench_mcp.tasks.common.json_values import Json, mapping
from pawbench_mcp.tasks.common.text import shorten
from pawbench_mcp.tasks.model.episode import Ending
from pawbench_mcp.tasks.model.failure import FailureKind
from pawbench_mcp.tasks.model.usage import Usage

_AGENTS_WITHOUT_A_MODEL = ("oracle", "nop")

AGENTS_FAULTS: dict[str, Ending] = {
    "AgentTimeoutError": "timeout",
    "NonZeroAgentExitCodeError": "harness_crash",
    "ContextLengthExceededError": "context_limit",
    "ContextWindowExceededError": "context_limit",
    "OutputLengthExceededError": "harness_crash",
    "OutputTokenExceededError": "harness_crash",
    "AgentSafetyRefusalError": "finished",
    "ContentPolicyViolationError": "finished",
}
"""The exceptions that leave a trial its score, and how each one ended the agent's work."""

_OTHERS_FAULTS: dict[FailureKind, re.Pattern[str]] = {
    "provider": re.compile(
        r"(Unknown)?A(pi|PI)\w*Error|Timeout|(Agent)?AuthenticationError|(Model)?NotFoundError|MissingModel\w+"
        r"|Unsupported\w*Param\w+|(RateLimit|InternalServer|ServiceUnavailable|NetworkConnection)Error"
        r"|(BadRequest|UnprocessableEntity|PermissionDenied|BudgetExceeded)Error"
    ),
    "grader": re.compile(r"(Verifier|RewardFile)\w+|RegradeError"),
    "task": re.compile(r"SandboxBuildFailedError|HealthcheckError"),
    "sandbox": re.compile(
        r"(Environment|Sandbox|GKE|SSH|Vercel)\w+|(AgentSetupTimeout|MemoryLimitExceeded|RuntimeRequest)Error"
        r"|(AddTestsDir|DownloadVerifierDir|ServiceOperationsUnsupported|DspyImport|MissingExtra|Cancelled)Error"
    ),
}


class Raised(ExternalModel):
    exception_type: Name
    exception_message: str = ""

    @property
    def failure_kind(self) -> FailureKind | None:
        """Who is to blame, if it is known not to be the agent."""
        for kind, names in _OTHERS_FAULTS.items():
            if names.fullmatch(self.exception_type):
                return kind
        return None

    def __str__(self) -> str:
        return f"Harbor recorded {self.exception_type}: {shorten(self.exception_message.strip(), 1000)}"


class _Timing(ExternalModel):
    started_at: datetime | None = None
    finished_at: datetime | None = None

    @property
    def seconds(self) -> float:
        if not (self.started_at and self.finished_at):
            return 0
        return max(0, self.finished_at.timestamp() - self.started_at.timestamp())


class _AgentResult(ExternalModel):
    n_input_tokens: Tokens | None = None
    n_cache_tokens: Tokens | None = None
    n_output_tokens: Tokens | None = None
    cost_usd: Annotated[FiniteFloat, Field(ge=0)] | None = None


class _VerifierResult(ExternalModel):
    rewards: Json | None = None


class _Phases(ExternalModel):
    """What a trial and each of its steps both record."""

    agent_result: _AgentResult | None = None
    verifier_result: _VerifierResult | None = None
    exception_info: Raised | None = None
    agent_execution: _Timing | None = None
    verifier: _Timing | None = None


class _StepResult(_Phases):
    step_name: Name


class _ModelInfo(ExternalModel):
    name: Name
    provider: str | None = None


class _AgentInfo(ExternalModel):
    name: Name
    version: str = "unknown"
    model_info: _ModelInfo | None = None


class TrialResult(_Phases):
    id: str = ""
    trial_name: Name
    task_name: Name
    task_checksum: str = ""
    source: str | None = None
    """The data set."""
    started_at: datetime | None = None
    finished_at: object = Field(default=None, exclude=True)
    agent_info: _AgentInfo
    step_results: list[_StepResult] | None = None
    config: Json = Field(default={}, exclude=True, repr=False)
    """It may hold keys, so it is never written out."""

    @property
    def identity(self) -> str:
        """Identify this trial, wherever its folder lies and however it is graded."""
        return self._digest(
            {"id", "trial_name", "task_name", "started_at", "id" if self.id else "agent_info"}
        )

    @property
    def outcome_digest(self) -> str:
        """A hash of the rewards, the exceptions, the tokens, the cost and the agent's time."""
        return self._digest(
            {"verifier_result", "exception_info", "agent_result", "agent_execution", "step_results"}
        )

    def rewards_digest(self, suite: str) -> str:
        """The `import_digest` that release 0.2.0 stored. It finds a cell whose logs can no longer be read."""
        identity = self.model_dump(mode="json", include={"id", "trial_name", "task_name", "started_at"})
        return hashlib.sha256(
            json.dumps([suite, identity, self.rewards], sort_keys=True).encode()
        ).hexdigest()

    @property
    def task_id(self) -> str:
        """A packaged task is named `organisation/task`. A suite calls it by its folder, which is the last part."""
        return re.sub(r"[^\w.+-]+", "-", self.task_name.rstrip("/").rpartition("/")[2]) or "task"

    @property
    def harness(self) -> str:
        return re.sub(r"[\s,=]+", "-", self.agent_info.name.lower())

    @property
    def harness_version(self) -> str:
        """Harbor sets an agent up in its own way, so its results are never repeats of ours."""
        return f"{self.agent_info.version[:100]} (Harbor)"

    @property
    def model(self) -> str:
        """It is empty if the file names none."""
        if self.harness in _AGENTS_WITHOUT_A_MODEL:
            return NO_MODEL
        if info := self.agent_info.model_info:
            return f"{info.provider[:100]}/{info.name}" if info.provider else info.name
        return str(mapping(self.config.get("agent")).get("model_name") or "")[:200]

    @property
    def options(self) -> tuple[str, ...]:
        """The agent's settings that can change its results, each as `name=value`, without credentials."""
        agent = mapping(self.config.get("agent"))
        settings = dict(mapping(agent.get("kwargs")))
        settings.pop("version", None)
        for name in ("override_timeout_sec", "max_timeout_sec", "base_url", "skills"):
            settings[name] = agent.get(name) or None
        multiplier = self.config.get("agent_timeout_multiplier") or self.config.get("timeout_multiplier")
        if multiplier != 1:
            settings["timeout_multiplier"] = multiplier

        options: list[str] = []
        for name, value in sorted(redact_parameters(settings).items()):
            if value is not None:
                options.append(
                    f"{name}={value if isinstance(value, str) else json.dumps(value, sort_keys=True)}"
                )
        return tuple(options)

    @property
    def prefixes(self) -> list[str]:
        """What precedes `agent/`, `verifier/` and `artifacts/` in a path: nothing, or a step's folder."""
        prefixes = [""]
        for step in self.step_results or []:
            if "/" not in step.step_name and "\0" not in step.step_name and step.step_name != "..":
                prefixes.append(f"steps/{step.step_name}/")
        return prefixes

    @property
    def rewards(self) -> Json:
        return (self.verifier_result.rewards or {}) if self.verifier_result else {}

    @property
    def exceptions(self) -> list[Raised]:
        return [phases.exception_info for phases in self._all_phases if phases.exception_info]

    @property
    def has_reached_verifier(self) -> bool:
        return any(phases.verifier for phases in self._all_phases)

    @property
    def seconds(self) -> float:
        timings = [phases.agent_execution for phases in self._counted_phases if phases.agent_execution]
        return round(sum(timing.seconds for timing in timings), 2)

    @property
    def usage(self) -> Usage:
        """The agent's tokens and cost. A cost that Harbor did not record is one unpriced call."""
        total = Usage()
        for phases in self._counted_phases:
            spent = phases.agent_result or _AgentResult()
            total += Usage(
                input_tokens=spent.n_input_tokens or 0,
                output_tokens=spent.n_output_tokens or 0,
                cached_tokens=spent.n_cache_tokens,
                priced_usd=spent.cost_usd or 0,
                unpriced_calls=int(spent.cost_usd is None and self.model != NO_MODEL),
            )
        return total

    @property
    def _all_phases(self) -> list[_Phases]:
        return [self, *(self.step_results or [])]

    @property
    def _counted_phases(self) -> list[_Phases]:
        """The trial's own figures, or its steps' if it has none."""
        if self.step_results and not self.agent_result:
            return list(self.step_results)
        return [self]

    def _digest(self, fields: set[str]) -> str:
        values = json.loads(self.model_dump_json(include=fields, exclude_none=True))
        return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def identify_trial(result_file: bytes) -> tuple[str, str]:
    """Return a trial's identity, and the digest of its outcome. Raises ValidationError."""
    result = TrialResult.model_validate_json(result_file)
    return result.identity, result.outcome_digest
