"""What is ready to use, what is missing and how to fix it, and installing a harness."""

from collections.abc import Callable

from anyio import to_thread

from pawbench_mcp.sandbox.harnesses import HARNESSES
from pawbench_mcp.sandbox.harnesses.choice import choose_harness, described, toolkit_of
from pawbench_mcp.sandbox.runtime.backends import BACKENDS
from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from pawbench_mcp.server.api.variants import variant_names
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.isolation import ISOLATING, choose_sandboxes
from pawbench_mcp.server.core.models import find_judge, find_model
from pawbench_mcp.server.core.settings import Settings
from pawbench_mcp.server.core.suites import default_suite_name, find_suite
from pawbench_mcp.store.suites import suite_sizes
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.failure import SandboxError
from pawbench_mcp.tasks.model.harness import STOCK_SUMMARIES, HarnessSettings
from pawbench_mcp.tasks.model.llm import Model
from pawbench_mcp.tasks.sources import BUNDLED


class SuiteInfo(Frozen):
    name: str
    task_count: int


class SandboxInfo(Frozen):
    name: str
    available: bool
    problem: str = ""
    has_task_environment: bool = False
    lacks: tuple[str, ...] = ()
    network: str = ""
    """What an open task reaches, and by which path."""


class HarnessInfo(Frozen):
    name: str
    summary: str
    version: str = ""
    installed: bool | None = None
    """Null for one that is installed from the user's own files, or where no sandbox works."""
    variants: dict[str, str] = {}


class ModelInfo(Frozen):
    name: str
    ready: bool
    problem: str = ""


class SetupDescribed(Frozen):
    home: str
    default_suite: str
    suites: list[SuiteInfo]
    sandbox: str | None
    sandboxes: list[SandboxInfo]
    harnesses: list[HarnessInfo]
    default_model: str | None
    models: list[ModelInfo]
    judge: ModelInfo | None
    fixes: list[str]
    variants: dict[str, str] = {}
    """Those that work with any harness that calls a model."""
    next: str = "Tell the user of the fixes that bear on their request. list_runs shows earlier results."


async def describe_setup(context: ServerContext) -> SetupDescribed:
    """The suites, harnesses, sandboxes, models and judge that are ready, and how to fix what is missing."""
    settings = context.settings
    sizes = await suite_sizes(context.store) | {
        name: len((await find_suite(context, name)).tasks) for name in BUNDLED
    }

    backends = {name: Sandboxes(name, settings.for_sandboxes(), context.store.blobs) for name in BACKENDS}
    sandboxes = [await _sandbox_info(backend) for backend in backends.values()]
    allowed = ISOLATING if settings.sandbox == "auto" else [settings.sandbox]
    chosen = next((info.name for info in sandboxes if info.available and info.name in allowed), None)

    model_names = filter(None, dict.fromkeys([settings.model, *settings.models]))
    setup = SetupDescribed(
        home=str(settings.home),
        default_suite=await default_suite_name(context),
        suites=[SuiteInfo(name=name, task_count=size) for name, size in sizes.items()],
        sandbox=chosen,
        sandboxes=sandboxes,
        harnesses=[
            await _harness_info(context, name, backends.get(chosen or ""))
            for name in dict.fromkeys([*HARNESSES, *settings.harnesses])
        ],
        default_model=settings.model or None,
        models=[_model_info(name, find_model, settings) for name in model_names],
        judge=_model_info(settings.judge_model, find_judge, settings) if settings.judge_model else None,
        fixes=[],
        variants=STOCK_SUMMARIES | dict.fromkeys(await variant_names(context), "The user's own."),
    )
    return setup.model_copy(update={"fixes": _fixes(setup, settings)})


async def install_harness(context: ServerContext, name: str, report: Callable[[str], None]) -> str:
    """Install a harness now, and say what was done."""
    settings, blobs = context.settings, context.store.blobs
    choice = await to_thread.run_sync(choose_harness, name, settings.harnesses, blobs)
    toolkit = toolkit_of(choice, blobs)
    if not toolkit:
        return f"{choice.name} needs no installation."

    backend = (await choose_sandboxes(context)).name
    await Sandboxes(backend, settings.for_sandboxes(), blobs, report).installed(toolkit)
    return f"{toolkit} is installed for {backend}."


async def _sandbox_info(sandboxes: Sandboxes) -> SandboxInfo:
    try:
        machine = await sandboxes.probe()
        network = await sandboxes.describe_network()
    except SandboxError as error:
        return SandboxInfo(name=sandboxes.name, available=False, problem=str(error))

    is_built = sandboxes.name in ISOLATING and await sandboxes.has_environment("full")
    return SandboxInfo(
        name=sandboxes.name,
        available=True,
        has_task_environment=is_built,
        lacks=machine.lacks,
        network=network,
    )


async def _harness_info(context: ServerContext, name: str, sandboxes: Sandboxes | None) -> HarnessInfo:
    configured = context.settings.harnesses
    own = configured.get(name, HarnessSettings())
    try:
        harness = described(name, own)
        choice = None if own.source or own.files else choose_harness(name, configured, context.store.blobs)
    except InputError as error:
        return HarnessInfo(name=name, summary=f"Cannot be used. {error}")

    toolkit = choice and toolkit_of(choice, context.store.blobs)
    installed = await sandboxes.has_installed(toolkit) if toolkit and sandboxes else None
    return HarnessInfo(
        name=name,
        summary=harness.summary,
        version=choice.version if choice else "",
        installed=installed if harness.package else True,
        variants=harness.switches,
    )


def _model_info(name: str, find: Callable[[str, Settings], Model], settings: Settings) -> ModelInfo:
    try:
        find(name, settings)
    except InputError as error:
        return ModelInfo(name=name, ready=False, problem=str(error))
    return ModelInfo(name=name, ready=True)


def _fixes(setup: SetupDescribed, settings: Settings) -> list[str]:
    fixes = [model.problem for model in [*setup.models, setup.judge] if model and model.problem]
    if not setup.sandbox:
        fixes += [f"{info.name}: {info.problem}" for info in setup.sandboxes if info.problem]
    if setup.default_suite != "pawbench":
        fixes.append("PawBench has not been added. add_suite(source='pawbench') adds it.")
    if not setup.models:
        fixes.append(
            f"No default model is set. Put PAWBENCH_MODEL and its provider's key in {settings.env_file}."
        )
    if not setup.judge:
        fixes.append(f"No judge is set, and most tasks need one. Put JUDGE_MODEL in {settings.env_file}.")
    return fixes
