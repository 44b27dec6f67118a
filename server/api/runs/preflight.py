"""Checks that are made before a run starts. Those named `require_*` refuse it, and the others give warnings."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from importlib.util import find_spec

from pawbench_mcp.grading.statistics.paired import MIN_TASKS
from pawbench_mcp.sandbox.browser import find_chromium
from pawbench_mcp.sandbox.episode.environment import obstacles, obstacles_without_judge, withheld_variables
from pawbench_mcp.sandbox.episode.verification.composite import plugin_obstacles, why_package_fails
from pawbench_mcp.sandbox.harnesses.choice import adapter_of, lacks_room
from pawbench_mcp.sandbox.runtime.environment import MODULES
from pawbench_mcp.server.analysis.skills import skills_of
from pawbench_mcp.server.api.runs.request import Draft
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.isolation import services_memory_mb
from pawbench_mcp.server.core.models import describe_model, find_judge, find_model, require_served_window
from pawbench_mcp.server.core.settings import Settings
from pawbench_mcp.store.records import NO_MODEL, Plan, Run
from pawbench_mcp.store.runs import PlannedCell
from pawbench_mcp.tasks.common.errors import InputError, some_of
from pawbench_mcp.tasks.common.text import counted
from pawbench_mcp.tasks.folders import note_on_secret_files
from pawbench_mcp.tasks.model.files import Blobs
from pawbench_mcp.tasks.model.harness import BROWSER, HarnessChoice
from pawbench_mcp.tasks.model.llm import Model, likely_provider
from pawbench_mcp.tasks.model.skills import OUTPUTS
from pawbench_mcp.tasks.model.task import Task
from pawbench_mcp.tasks.model.unmet_needs import absent_imports, unmet_needs

MAX_OBSTACLES_SHOWN = 10


def require_ray(settings: Settings) -> None:
    if settings.ray_address and not find_spec("ray"):
        raise InputError(
            "PAWBENCH_RAY_ADDRESS is set, but Ray is not installed. Install this package's extra 'ray'."
        )


async def require_ready(tasks: Sequence[Task], judge: str, settings: Settings) -> None:
    """Raise InputError if no task can be run, or if the judge or a plug-in could not grade the agents' work."""
    if any(task.is_probe for task in tasks):
        raise InputError(
            "These are the probes of a harness check, and no tasks for a model. check_harness runs them."
        )
    if judge and any(task.takes_judge for task in tasks):
        await _require_window(find_judge(judge, settings), settings)

    fixes = await _plugin_fixes(tasks, judge, settings)
    if fixes:
        raise InputError(
            "\n".join([*fixes, f"config.toml and .env are in {settings.home}. Nothing was started."])
        )

    sandbox_settings = settings.for_sandboxes()
    if all(obstacles(task, sandbox_settings) for task in tasks):
        raise InputError("\n".join(["None of these tasks can be run.", *_by_obstacle(tasks, settings)]))

    # Their agents would be paid for, and their verifiers would then fail.
    unjudged = [] if judge else [task for task in tasks if obstacles_without_judge(task, sandbox_settings)]
    if unjudged:
        reason = obstacles_without_judge(unjudged[0], sandbox_settings)[0]
        raise InputError(f"{some_of((task.id for task in unjudged), 5)}: {reason} Nothing was started.")


async def require_models(cells: Sequence[PlannedCell], user_model: str, settings: Settings) -> None:
    """Raise InputError unless the agents' models, and the simulated user's if one is needed, can be called."""
    with_a_model = [cell for cell in cells if cell.model != NO_MODEL]
    for model in dict.fromkeys(cell.model for cell in with_a_model):
        await _require_window(find_model(model, settings), settings)

    with_a_persona = dict.fromkeys(cell.task.id for cell in with_a_model if cell.task.persona)
    if with_a_persona and not user_model:
        raise InputError(
            f"A model has to play the user in these tasks: {some_of(with_a_persona, 5)}. "
            "Give user_model or judge, or set JUDGE_MODEL."
        )
    if with_a_persona:
        await _require_window(find_judge(user_model, settings), settings)


async def _require_window(model: Model, settings: Settings) -> None:
    if not settings.ray_address:  # A cluster's nodes may reach another server at the same address.
        await require_served_window(model, settings.environment)


def require_able_harnesses(
    cells: Sequence[PlannedCell], choices: Iterable[HarnessChoice], blobs: Blobs
) -> None:
    """Raise InputError if a harness cannot take a task's further turns."""
    for choice in choices:
        harness = adapter_of(choice, blobs)
        tasks = {cell.task.id: cell.task for cell in cells if cell.harness == choice.label}

        conversations = [task.id for task in tasks.values() if task.continues_a_session]
        if conversations and not harness.can_continue:
            raise InputError(
                f"{choice.label} cannot take a further message, and these tasks have one: "
                f"{some_of(conversations, 5)}. Add a continue_command to [harnesses.{choice.name}] in config.toml, "
                "or leave them out."
            )


async def _plugin_fixes(tasks: Sequence[Task], judge: str, settings: Settings) -> list[str]:
    plugins = [task.plugin for task in tasks if task.plugin]
    if not plugins:
        return []

    fixes = plugin_obstacles(plugins, settings.for_sandboxes())
    if not fixes and (fault := await why_package_fails(plugins, settings.for_sandboxes())):
        fixes.append(fault)
    if not judge and any(plugin.needs_judge for plugin in plugins):
        fixes.append(
            "The verifier calls a judge while the agent's container lives. Set JUDGE_MODEL or give judge."
        )
    return fixes


async def require_toolsets(context: ServerContext, draft: Draft) -> None:
    """Raise InputError if a browser has nothing to open or no Chromium, or a search tool cannot search a task's web."""
    choices = draft.plan.harnesses
    searching = [cell for cell in draft.cells if choices[cell.harness].adds_search]
    if live := dict.fromkeys(cell.task.id for cell in searching if cell.task.labels.environment == "open"):
        raise InputError(
            f"{searching[0].harness} searches only a simulated web, and these tasks use the real one: "
            f"{some_of(live, 5)}. Leave them out, or use add_variant with an MCP server that searches the internet."
        )

    browsing = [cell for cell in draft.cells if BROWSER in choices[cell.harness].variants]
    if plain := dict.fromkeys(cell.task.id for cell in browsing if not (cell.task.apps or cell.task.web)):
        raise InputError(
            f"{browsing[0].harness} needs apps or a simulated web to open, and these tasks have none: "
            f"{some_of(plain, 5)}. Leave out +{BROWSER}, or choose a suite such as assistant or web."
        )
    if browsing and not context.settings.ray_address:  # With Ray, other machines run the browser.
        await find_chromium()


def warnings(context: ServerContext, draft: Draft) -> list[str]:
    """What the caller should know about a run that can start. Does blocking I/O."""
    settings = context.settings
    secret_files: list[str] = []
    for choice in draft.plan.harnesses.values():
        secret_files += choice.secret_files
    return [
        *draft.notes,
        *_spelling_warnings(draft, settings),
        *([note_on_secret_files(secret_files)] if secret_files else []),
        *_choice_warnings(draft),
        *_window_warnings(draft, settings),
        *readiness_warnings(draft.tasks, settings),
        *_task_warnings(draft, context.store.blobs),
        *_environment_warnings(draft, settings, context.store.blobs),
        *_machine_warnings(draft, settings),
    ]


def harness_changes(earlier: Run, choices: Iterable[HarnessChoice]) -> list[str]:
    """Name each harness and variant that has the name that it had in an earlier run, and other content."""
    versions: dict[str, str] = {}
    variants: dict[str, set[str]] = {}
    for before in earlier.plan.harnesses.values() if earlier.plan.traits.runs_harnesses else ():
        versions[before.label.partition("+")[0]] = before.version
        for variant in before.definitions:
            variants.setdefault(variant.name, set()).add(variant.version)

    found: list[str] = []
    for choice in choices:
        name = choice.label.partition("+")[0]
        if versions.get(name, choice.version) != choice.version:
            found.append(f"{earlier.id} ran {name} {versions[name]}, and this runs {choice.version}.")
        for variant in choice.definitions:
            had = variants.get(variant.name)
            if had and variant.version not in had:
                found.append(
                    f"The variant {variant.name} has changed since {earlier.id}, which had "
                    f"+{variant.name}@{min(had)}. This runs its version {variant.version}."
                )
    return list(dict.fromkeys(found))


def _choice_warnings(draft: Draft) -> list[str]:
    if not draft.plan.chosen_from:
        return []
    return [
        f"These tasks were chosen by the results of {draft.plan.chosen_from}. So this run joins no leaderboard, "
        "except where it replaces an error, and gets no verdict against earlier runs."
    ]


def _window_warnings(draft: Draft, settings: Settings) -> list[str]:
    found: list[str] = []
    for name, harness in dict.fromkeys((cell.model, cell.harness) for cell in draft.cells):
        if name != NO_MODEL and lacks_room(draft.plan.harnesses[harness], describe_model(name, settings)):
            found.append(
                f"The window of {name} has no room for the first request of {harness} and a reply, so its cells "
                "may end at once, with 0. `doctor --model` gives the sizes."
            )
    return found


def _spelling_warnings(draft: Draft, settings: Settings) -> list[str]:
    found: list[str] = []
    for name in draft.plan.models:
        provider = describe_model(name, settings).provider
        if likely := likely_provider(provider):
            found.append(f"The model {name} has an unknown provider, {provider!r}. Did you mean {likely!r}?")
    return found


def require_prices(
    plan: Plan, tasks: Collection[Task], settings: Settings, *, is_regrade: bool = False
) -> None:
    """Raise InputError if a run has a limit in dollars, and would call a model whose cost cannot be known."""
    if plan.budget.usd is None and plan.cell_budget.usd is None:
        return

    paid = [] if plan.is_replay or is_regrade else [find_model(name, settings) for name in plan.models]
    if paid and plan.user_model and any(task.persona for task in tasks):
        paid.append(find_judge(plan.user_model, settings))
    if plan.judge and plan.budget.usd is not None and any(task.takes_judge for task in tasks):
        paid.append(find_judge(plan.judge, settings))
    if unpriced := dict.fromkeys(model.model for model in paid if not model.is_priced):
        raise InputError(
            f"A limit in dollars cannot be kept, as no price is known for {some_of(unpriced)}. Give max_tokens as "
            "the limit, or set input_price and output_price under [models.NAME] in config.toml. They may be 0."
        )


def readiness_warnings(tasks: Iterable[Task], settings: Settings) -> list[str]:
    """Warnings for tasks that cannot be run, or that will not get variables that they name."""
    tasks = list(tasks)
    found = [f"These cells will be errors. {line}" for line in _by_obstacle(tasks, settings)]

    sandbox_settings = settings.for_sandboxes()
    optional: set[str] = set()
    for task in tasks:
        withheld = withheld_variables(task, sandbox_settings)
        optional.update(name for name, is_required in withheld.items() if not is_required)
    if optional:
        found.append(
            f"Some tasks would read {some_of(sorted(optional))}, and get their defaults or nothing. "
            "PAWBENCH_TASK_VARIABLES lists the variables that tasks may read."
        )
    return found


def _by_obstacle(tasks: Iterable[Task], settings: Settings) -> list[str]:
    """One line for each obstacle, with the tasks that it stops."""
    sandbox_settings = settings.for_sandboxes()
    stopped = defaultdict[str, list[str]](list)
    for task in tasks:
        for obstacle in obstacles(task, sandbox_settings):
            stopped[obstacle].append(task.id)
    return [f"{some_of(ids, 5)}: {obstacle}" for obstacle, ids in stopped.items()][:MAX_OBSTACLES_SHOWN]


def _task_warnings(draft: Draft, blobs: Blobs) -> list[str]:
    found = skill_warnings(draft)
    judged = [task.id for task in draft.tasks if task.can_wait_for_judge]
    if judged and not draft.plan.judge:
        found.append(
            f"No judge is set, and {len(judged)} of the {len(draft.tasks)} tasks need one. Their cells will be "
            "needs_judge and the run will have no score. Set JUDGE_MODEL or give judge; regrade_run can do so "
            "afterwards."
        )

    incomplete = [task.id for task in draft.tasks if task.missing_files]
    if incomplete:
        found.append(f"The suite lacks files that these tasks declare: {some_of(incomplete)}.")

    runs_solutions = any(adapter_of(choice, blobs).uses_solution for choice in draft.plan.harnesses.values())
    unsolved = [task.id for task in draft.tasks if not task.solution]
    if runs_solutions and unsolved:
        found.append(
            f"These tasks have no reference solution, so oracle's cells will be errors: {some_of(unsolved, 5)}."
        )
    return found


def _environment_warnings(draft: Draft, settings: Settings, blobs: Blobs) -> list[str]:
    """Name what the tasks expect of the task environment in vain. What the user's own one has is not known."""
    if draft.plan.sandbox == "local" or (draft.plan.sandbox == "docker" and settings.for_sandboxes().image):
        return []

    needing = defaultdict[str, list[str]](list)
    for task in draft.tasks:
        if task.kind.has_own_image:
            continue
        needs = unmet_needs(task.written_messages, task.files)
        try:
            absent = absent_imports(task.files, blobs, MODULES if task.runtime == "full" else ())
        except FileNotFoundError:  # A damaged blob, which the task's cells report.
            absent = []
        if absent:
            needs.append(
                f"The task's skills import Python packages that its sandbox lacks: {some_of(absent, 10)}."
            )
        for need in needs:
            needing[need].append(task.id)

    lines = [f"{some_of(ids, 5)}: {need}" for need, ids in needing.items()]
    if rest := list(needing.values())[MAX_OBSTACLES_SHOWN:]:
        others = dict.fromkeys(task for ids in rest for task in ids)
        lines[MAX_OBSTACLES_SHOWN:] = [
            f"These tasks lack something too, which a dry run of each names: {some_of(others)}."
        ]
    return lines


def _machine_warnings(draft: Draft, settings: Settings) -> list[str]:
    found: list[str] = []
    short_of_memory: dict[str, None] = {}
    for cell in draft.cells:
        allowed_mb = cell.task.container.memory_mb if cell.task.container else None
        harness_mb = cell.memory_mb - services_memory_mb(cell.task)
        if allowed_mb and harness_mb > allowed_mb:
            short_of_memory[cell.task.id] = None
    if short_of_memory:
        found.append(
            f"These tasks allow less memory than the harness itself tends to need: {some_of(short_of_memory, 5)}."
        )

    if draft.plan.concurrency > settings.max_concurrency and not settings.ray_address:
        found.append(
            f"PAWBENCH_MAX_CONCURRENCY holds this machine to {counted(settings.max_concurrency, 'cell')} at a time."
        )
    if draft.plan.sandbox == "local" and draft.plan.models:
        found.append(
            "The local sandbox isolates nothing: the agent can read your files and keys, and has the network."
        )
    return found


def without_trigger_controls(cells: list[PlannedCell], choices: Iterable[HarnessChoice]) -> list[PlannedCell]:
    """Plan a trigger case only where its skill is installed, since elsewhere it could only be a miss.

    Raises InputError if that leaves a case with no cell.
    """
    installed = {choice.label: skills_of(choice) for choice in choices}
    anywhere = set[str]().union(*installed.values())
    kept: list[PlannedCell] = []
    absent: set[str] = set()
    for cell in cells:
        case = cell.task.skill_case
        if not case or not cell.task.is_trigger or installed[cell.harness].intersection(case.skills):
            kept.append(cell)
        elif anywhere.isdisjoint(case.skills):
            absent.update(case.skills)
    if absent:
        raise InputError(
            f"The trigger cases need these skills, and no harness of this run has them: {some_of(sorted(absent), 5)}. "
            "Call add_variant(name='NAME', skills=[FOLDER]), and run harnesses=['HARNESS', 'HARNESS+NAME']. "
            f"Or leave those cases out, as with slice='subset={OUTPUTS}'."
        )
    return kept


def skill_warnings(draft: Draft) -> list[str]:
    outputs = [task for task in draft.tasks if task.skill_case and not task.is_trigger]
    if not outputs:
        return []
    if not any(map(skills_of, draft.plan.harnesses.values())):
        return ["No harness of this run has a skill, so it gives only a baseline. add_variant installs one."]
    return [too_few_cases(len(outputs))] if len(outputs) < MIN_TASKS else []


def too_few_cases(count: int) -> str:
    return (
        f"{counted(count, 'output case')} {'is' if count == 1 else 'are'} too few to show whether a skill helps. "
        f"With fewer than {MIN_TASKS}, even winning them all can be chance, and a modest gain needs dozens. "
        "More cases help more than repeats do."
    )
