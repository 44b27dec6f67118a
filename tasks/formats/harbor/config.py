"""`task.toml`, with the keys of older schemas too."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from pawbench_mcp.tasks.common.json_values import as_list
from pawbench_mcp.tasks.formats.reading import AnyCase, Block, OneOrMore, OpenBlock, short_for
from pawbench_mcp.tasks.model.hosts import ANY_HOST, HostRules, Hosts, as_entry
from pawbench_mcp.tasks.model.variables import from_task_toml

_MEGABYTES = {"b": 1 / 1024**2, "k": 1 / 1024, "m": 1, "g": 1024}

# Keys that only describe a task, or that matter only beside a feature which is refused or to Harbor's job folder.
_WITHOUT_EFFECT = {
    "version",
    "schema_version",
    "source",
    "id",
    "name",
    "description",
    "author",
    "authors",
    "tags",
    "difficulty",
    "category",
    "gpu_types",
    "destination",
}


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


class Table(OpenBlock):
    def unknown_keys(self) -> list[str]:
        """List the keys that nothing reads, in this table and those inside it. Harbor ignores them too."""
        unknown = [key for key in self.model_extra or {} if key not in _WITHOUT_EFFECT]
        for name in type(self).model_fields:
            for inner in as_list(getattr(self, name)):
                if isinstance(inner, Table):
                    unknown += [f"{name}.{key}" for key in inner.unknown_keys()]
        return list(dict.fromkeys(unknown))


class NetworkTable(Table):
    network_mode: NetworkMode | None = None
    allowed_hosts: Annotated[tuple[Annotated[str, AfterValidator(as_entry)], ...], OneOrMore] = ()

    @model_validator(mode="after")
    def _hosts_need_their_mode(self) -> Self:
        if self.allowed_hosts and self.network_mode != "allowlist":
            raise ValueError('allowed_hosts has no effect without network_mode = "allowlist"; add that')
        return self

    def hosts_or(self, inherited: Hosts) -> Hosts:
        """Return what this table lets a container reach, or `inherited` if it does not say."""
        if not self.network_mode:
            return inherited
        return ANY_HOST if self.network_mode == "public" else self.allowed_hosts


class HealthcheckTable(Table):
    command: str
    interval_sec: Seconds = 5
    timeout_sec: Seconds = 30
    start_period_sec: float = 0
    start_interval_sec: float = 5
    retries: int = 3


class McpServerTable(Table):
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


class EnvironmentTable(NetworkTable):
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
    allow_internet: bool = True
    skills_dir: InnerPath = ""
    mcp_servers: list[McpServerTable] = []
    healthcheck: HealthcheckTable | None = None

    @property
    def hosts(self) -> Hosts:
        return self.hosts_or(ANY_HOST if self.allow_internet else ())


class AgentTable(NetworkTable):
    timeout_sec: Seconds = 3600
    user: str = ""


class CollectTable(Table):
    command: str
    service: str = "main"
    timeout_sec: Seconds = 60
    user: str = ""


class VerifierTable(NetworkTable):
    timeout_sec: Seconds = 600
    env: Env = {}
    user: str = ""
    environment_mode: Annotated[Literal["shared", "separate"], AnyCase] | None = None
    environment: EnvironmentTable | None = None
    collect: list[CollectTable] = []
    import_path: str = ""

    @property
    def is_separate(self) -> bool:
        return self.environment_mode == "separate" or self.environment is not None


class SolutionTable(Table):
    env: Env = {}


class ArtifactTable(Table):
    source: str
    exclude: Annotated[tuple[str, ...], OneOrMore] = ()
    service: str = "main"


class PackageTable(Block):
    name: str = ""
    keywords: Annotated[tuple[str, ...], OneOrMore] = ()


Artifacts = list[Annotated[ArtifactTable, short_for("source")]]
MinReward = Annotated[
    dict[str, Annotated[float, Field(allow_inf_nan=False)]],
    BeforeValidator(lambda value: {"reward": value} if isinstance(value, int | float) else value),
]


class StepTable(Table):
    name: Annotated[str, AfterValidator(_folder_name)]
    agent: AgentTable = Field(default_factory=AgentTable)
    verifier: VerifierTable = Field(default_factory=VerifierTable)
    min_reward: MinReward = {}
    inherit_prior_session: bool = False
    healthcheck: HealthcheckTable | None = None
    artifacts: Artifacts = []


class TaskToml(Table):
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
    def agents_host_rules(self) -> HostRules:
        """What the agent's container may reach."""
        setup = self.environment.hosts
        agent = self.agent.hosts_or(setup)
        if self.verifier.is_separate:  # The tests run elsewhere, so this container's list does not change.
            return HostRules(setup=setup, agent=agent, verifier=agent)
        return HostRules(setup=setup, agent=agent, verifier=self.verifier.hosts_or(setup))

    @property
    def verifiers_host_rules(self) -> HostRules:
        """What a separate verifier's container may reach."""
        setup = (self.verifier.environment or self.environment).hosts
        verifier = self.verifier.hosts_or(setup)
        return HostRules(setup=setup, agent=verifier, verifier=verifier)


def _stated(table: NetworkTable) -> dict[str, Any]:
    """Return the known keys that the table itself sets, with their values."""
    names = table.model_fields_set & type(table).model_fields.keys()
    stated = {name: getattr(table, name) for name in names}
    if table.network_mode:  # A step's list replaces the task's, even if it is empty.
        stated["allowed_hosts"] = table.allowed_hosts
    return stated
