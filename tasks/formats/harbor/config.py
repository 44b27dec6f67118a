"""`task.toml`, with the keys of older schemas too."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from ...variables import from_task_toml
from ..blocks import AnyCase, Block, OneOrMore

_MEGABYTES = {"b": 1 / 1024**2, "k": 1 / 1024, "m": 1, "g": 1024}


def _in_megabytes(size: object) -> int:
    found = re.fullmatch(r"([\d.]+) *([bkmg]?)i?b?", str(size).strip().lower())
    if not found:
        raise ValueError("write a size such as 512M or 2G")
    return round(float(found[1]) * _MEGABYTES[found[2] or "b"])


def _absolute(path: str) -> str:
    if path and (not path.startswith("/") or ".." in path.split("/")):
        raise ValueError("give an absolute path without '..'")
    return path.rstrip("/") or path


def _folder_name(name: str) -> str:
    if not name.strip(". ") or "/" in name:
        raise ValueError("give the name of a folder in steps/")
    return name


Size = Annotated[int, BeforeValidator(_in_megabytes), Field(gt=0)]
Seconds = Annotated[float, Field(gt=0, le=7 * 86_400)]
Cpus = Annotated[float, Field(gt=0, allow_inf_nan=False)]
InnerPath = Annotated[str, AfterValidator(_absolute)]
NetworkMode = Annotated[Literal["public", "no-network", "allowlist"], AnyCase]
Env = dict[Annotated[str, Field(pattern=r"^[^=\x00]+$")], Annotated[str, AfterValidator(from_task_toml)]]


class HealthcheckTable(Block):
    command: str
    interval_sec: Seconds = 5
    timeout_sec: Seconds = 30
    start_period_sec: float = 0
    start_interval_sec: float = 5
    retries: int = 3


class McpServerTable(Block):
    name: str = Field(min_length=1)
    transport: Annotated[
        Literal["stdio", "streamable-http", "sse"],
        BeforeValidator(lambda name: "streamable-http" if name == "http" else name),
        AnyCase,
    ] = "sse"
    url: str = ""
    command: str = ""
    args: tuple[str, ...] = ()
    headers: dict[str, str] = {}

    @model_validator(mode="after")
    def _can_be_reached(self) -> Self:
        needed = "command" if self.transport == "stdio" else "url"
        if not getattr(self, needed):
            raise ValueError(f"a server with the transport {self.transport} needs a {needed}")
        return self


class EnvironmentTable(Block):
    docker_image: str = ""
    build_timeout_sec: Seconds = 600
    os: Annotated[str, AnyCase] = "linux"
    cpus: Cpus | None = None
    memory_mb: Annotated[int, Field(gt=0)] | None = None
    memory: Size | None = None
    storage_mb: Annotated[int, Field(gt=0)] | None = None
    storage: Size | None = None
    gpus: int = 0
    tpu: Any = None
    workdir: InnerPath = ""
    env: Env = {}
    network_mode: NetworkMode | None = None
    allow_internet: bool = True
    skills_dir: InnerPath = ""
    mcp_servers: list[McpServerTable] = []
    healthcheck: HealthcheckTable | None = None

    @property
    def network(self) -> str:
        return self.network_mode or ("public" if self.allow_internet else "no-network")


class AgentTable(Block):
    timeout_sec: Seconds = 3600
    user: str = ""
    network_mode: NetworkMode | None = None


class CollectTable(Block):
    command: str
    service: str = "main"
    timeout_sec: Seconds = 60
    user: str = ""


class VerifierTable(Block):
    timeout_sec: Seconds = 600
    env: Env = {}
    user: str = ""
    network_mode: NetworkMode | None = None
    environment_mode: Annotated[Literal["shared", "separate"], AnyCase] | None = None
    environment: EnvironmentTable | None = None
    collect: list[CollectTable] = []
    import_path: str = ""

    @property
    def is_separate(self) -> bool:
        return self.environment_mode == "separate" or self.environment is not None


class SolutionTable(Block):
    env: Env = {}


class ArtifactTable(Block):
    source: str
    exclude: Annotated[tuple[str, ...], OneOrMore] = ()
    service: str = "main"


class PackageTable(Block):
    name: str = ""
    keywords: Annotated[tuple[str, ...], OneOrMore] = ()


Artifacts = list[
    Annotated[
        ArtifactTable, BeforeValidator(lambda value: {"source": value} if isinstance(value, str) else value)
    ]
]
MinReward = Annotated[
    dict[str, Annotated[float, Field(allow_inf_nan=False)]],
    BeforeValidator(lambda value: value if isinstance(value, dict) else {"reward": value}),
]


class StepTable(Block):
    name: Annotated[str, AfterValidator(_folder_name)]
    agent: AgentTable = Field(default_factory=AgentTable)
    verifier: VerifierTable = Field(default_factory=VerifierTable)
    min_reward: MinReward = {}
    healthcheck: HealthcheckTable | None = None
    artifacts: Artifacts = []


class TaskToml(Block):
    task: PackageTable = Field(default_factory=PackageTable)
    metadata: dict[Annotated[str, AnyCase], Any] = {}
    agent: AgentTable = Field(default_factory=AgentTable)
    verifier: VerifierTable = Field(default_factory=VerifierTable)
    environment: EnvironmentTable = Field(default_factory=EnvironmentTable)
    solution: SolutionTable = Field(default_factory=SolutionTable)
    artifacts: Artifacts = []
    steps: list[StepTable] = []
    multi_step_reward_strategy: Annotated[Literal["mean", "final"], AnyCase] = "mean"

    def during(self, step: StepTable) -> "TaskToml":
        """Return the settings for one step: the task's, with what the step states laid over them."""
        stated = _stated(step.verifier)
        stated["env"] = self.verifier.env | step.verifier.env
        stated["collect"] = [*self.verifier.collect, *step.verifier.collect]
        if step.verifier.environment_mode == "shared":
            stated["environment"] = step.verifier.environment
        elif step.verifier.environment:
            stated["environment_mode"] = "separate"

        changes = {
            "agent": self.agent.model_copy(update=_stated(step.agent)),
            "verifier": self.verifier.model_copy(update=stated),
            "artifacts": [*self.artifacts, *step.artifacts],
        }
        return self.model_copy(update=changes)

    @property
    def agent_network(self) -> str:
        return self.agent.network_mode or self.environment.network


def _stated(table: Block) -> dict[str, Any]:
    return {name: getattr(table, name) for name in table.model_fields_set}
