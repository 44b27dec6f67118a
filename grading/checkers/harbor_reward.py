"""Score a Harbor task by the reward that its tests wrote, in the agent's container or in a separate one."""

import logging
import math
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from statistics import fmean

from anyio import to_thread

from pawbench_mcp.grading.checkers.checked import (
    MAX_CHECKS,
    Checked,
    attach,
    describe_tests,
    failed_tests_in,
    fraction,
    zero_unless_broken,
)
from pawbench_mcp.sandbox.episode.environment import open_agent_sandbox
from pawbench_mcp.sandbox.episode.verification.rewards import (
    RewardError,
    named_score,
    read_rewards,
    result_text,
    reward_file,
)
from pawbench_mcp.sandbox.episode.verification.steps import set_up_step
from pawbench_mcp.sandbox.episode.verification.verify import verify_separately
from pawbench_mcp.sandbox.gateway.gateway import Gateway
from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from pawbench_mcp.tasks.common.errors import some_of
from pawbench_mcp.tasks.common.json_values import objects, read_object
from pawbench_mcp.tasks.common.text import shorten
from pawbench_mcp.tasks.model.container import TaskStep
from pawbench_mcp.tasks.model.episode import OUTPUT_FILE, Episode, Verification
from pawbench_mcp.tasks.model.failure import GraderError, TaskError
from pawbench_mcp.tasks.model.files import Blobs, Tree
from pawbench_mcp.tasks.model.task import Task
from pawbench_mcp.tasks.model.trace import Step, Trace

MAX_LOGS_READ = 8

_NO_JUDGE = "The tests read the variables for a model, and no judge was set."

_NOT_SERVED = "The gateway serves POST on"

# What curl, wget, apt, pip, uv, npm and git print when they cannot reach a server.
_DOWNLOAD_FAILED = re.compile(
    r"Could not resolve (?:host|proxy|')|unable to resolve host|Temporary failure (?:in name resolution|resolving)"
    r"|Failed to (?:fetch|download)|Unable to locate package|No matching distribution found"
    r"|Could not fetch URL|error sending request for url|curl: \((?:6|7|28|35|56|60)\)"
    r"|npm (?:ERR!|error) (?:network|code (?:ENOTFOUND|EAI_AGAIN|ETIMEDOUT|ECONN\w+))"
)
_TESTS_STARTED = re.compile(r"test session starts|\b\d+ (?:passed|failed)\b|^Ran \d+ tests?\b", re.MULTILINE)
_TOOL_MISSING = re.compile(r": ([\w.+-]+): (?:command )?not found|No module named '?(\w+)")
_UV_FAILED = re.compile(
    r"^\s*(?:error:|\N{MULTIPLICATION SIGN}) (?:Failed to (?:fetch|download)|Request failed)", re.MULTILINE
)

# An agent is never asked to write one of these, so the lack of one is not its unfinished work.
_RUNNERS = frozenset({"pytest", "uv", "uvx", "tox", "nose2", "jest", "vitest", "mocha", "bats"})
_RUNNER_FAILED = re.compile(
    r"error: unrecognized arguments:.* --(?:ctrf|json-report)|No solution found when resolving tool dependencies"
)
_OWN_REQUIREMENTS = re.compile(r"-r\s+\W?/(?:tests|verifier)/")

logger = logging.getLogger(__name__)


async def check(
    task: Task, episode: Episode, sandboxes: Sandboxes, judge: Gateway | None, records: Tree
) -> Checked:
    """Read the tests' reward. Raises GraderError if the tests fail to work on the untouched task too."""
    seconds = episode.setting.task_seconds or episode.setting.timeout_seconds or task.timeout_seconds
    grader = _Grader(task, seconds, sandboxes, judge)
    verification = episode.verification
    if not verification:
        logger.info("Running the tests in a container of their own")
        trace = await to_thread.run_sync(Trace.load, sandboxes.blobs, episode.trace)
        verification = await grader.verify_separately(episode.artifacts, trace)

    if verification.steps:
        return await _check_steps(grader, verification, records)
    records |= verification.results
    return await grader.check(verification)


def read(results: Tree, blobs: Blobs, is_composite: bool = False, reward_key: str = "") -> Checked:
    """Read the score from a verifier's results. The reward file's other numbers from 0 to 1 become checks.

    Raises GraderError unless there is a reward from 0 to 1. Does blocking I/O.
    """
    try:
        rewards = read_rewards(results, blobs, reward_key)
    except RewardError as error:
        raise GraderError(str(error), summary=error.summary) from None

    values: dict[str, float] = {}
    for name, value in rewards.items():
        if 0 <= value <= 1 and not name.startswith("tests_"):
            values[name] = value

    # The key whose number is the score. It is empty if nothing shows which that is.
    key = named_score(rewards, reward_key) or ""
    if len(rewards) == 1:
        [key] = rewards
    if key:
        score, rule = fraction(reward_file(results), rewards[key]), f"its key {key!r}"
    else:
        score, rule = _score_without_a_key(values, results, blobs)

    warnings: list[str] = []
    is_a_guess = key != reward_key if reward_key else key in ("", "score")
    if len(rewards) > 1 and is_a_guess:
        warnings.append(
            f"reward.json has no key {reward_key or 'reward'!r}, so the score is {rule}. "
            "To choose a key, set reward_key under [suites.NAME] in config.toml."
        )
    if key and key != reward_key and "reward.json" in results:
        warnings += _disagreement(score, results, blobs)

    reasons: dict[str, str] = {}
    if is_composite:
        verdicts, reasons = _verdicts(result_text(results, "score.json", blobs))
        values |= verdicts
    failed_tests = describe_tests(failed_tests_in(result_text(results, OUTPUT_FILE, blobs)), prompt="")
    reasons = attach(failed_tests, {key: score} if key else values, OUTPUT_FILE) | reasons
    return replace(_checked(score, values, reasons, warnings), rule="" if key else rule)


def with_unreached_steps(by_harbor: Checked, task: Task, reached: int) -> Checked:
    """Count the steps that were never reached as 0. Harbor leaves them out, which rewards failing early."""
    if task.step_scoring == "final":
        rule = "the last step's reward, or 0 if that step was not reached"
        share = int(reached >= len(task.steps))
    else:
        rule = "the mean of the steps' rewards, with 0 for a step not reached"
        share = min(1, reached / len(task.steps))
    harbor_score = None if share == 1 else by_harbor.score
    return replace(by_harbor, score=by_harbor.score * share, rule=rule, harbor_score=harbor_score)


@dataclass(frozen=True)
class MachineFault:
    """How the machine caused a low reward: test.sh could not install its tools, ran out of memory, or had no model.

    Many scripts install pytest when they run, and write 0 whenever their last command fails.
    """

    message: str
    fix: str
    is_fatal: bool
    """Whether it kept the tests from reaching a result."""


def find_machine_fault(
    output: str, script: str, *, is_out_of_memory: bool, lacked_judge: bool
) -> MachineFault | None:
    """Look for a fault in one run of test.sh. `script` is its source, and `output` is what it printed."""
    if is_out_of_memory:
        return MachineFault(
            "A process was killed for lack of memory while the tests ran.",
            "Raise memory_mb in task.toml, or under [limits] if the task states none.",
            is_fatal=True,
        )

    has_started = bool(_TESTS_STARTED.search(output))
    installed = _installed_by(script)
    missing = {command or module for command, module in _TOOL_MISSING.findall(output)}
    lacks_runner = bool(missing & installed & _RUNNERS or _RUNNER_FAILED.search(output))

    if failure := _DOWNLOAD_FAILED.search(output):
        lacks_a_tool = bool(missing & (installed | {"uv", "uvx"}) or _UV_FAILED.search(output))
        return MachineFault(
            f"A download failed while the tests ran ({failure[0]}).",
            "Give the task the network, list a private mirror in PAWBENCH_PRIVATE_HOSTS, "
            "or put the tools in its image.",
            is_fatal=not has_started and (lacks_a_tool or lacks_runner),
        )
    if lacks_runner and not has_started:
        return MachineFault(
            "The tests did not start, because test.sh could not install what runs them.",
            "Its output, under @grading, says why. Correct test.sh, or put the tools in the task's image.",
            is_fatal=True,
        )

    if lacked_judge:
        return MachineFault(
            _NO_JUDGE, "Set JUDGE_MODEL or give judge, and run the task again.", is_fatal=False
        )
    if _NOT_SERVED in output:
        return MachineFault(
            "The tests asked the judge for something other than a chat reply, such as an embedding.",
            "Run the task with no judge, and list its key in PAWBENCH_TASK_VARIABLES.",
            is_fatal=False,
        )
    return None


@dataclass(frozen=True)
class _Grader:
    """Scores one run of a task's tests, and runs them again as a control where the blame is in doubt."""

    task: Task
    seconds: float
    sandboxes: Sandboxes
    judge: Gateway | None
    steps_to_set_up: tuple[TaskStep, ...] = ()
    """For the tests of one step, that step and those before it. A control needs their files."""

    def for_step(self, number: int) -> "_Grader":
        """Return a grader that treats one step, counted from 1, as a task of its own."""
        steps, container = self.task.steps[:number], self.task.container
        rules = steps[-1].hosts
        if container and container.hosts and rules:
            # A control has no agent. It sets the steps up where the agent would work.
            rules = rules.model_copy(update={"agent": rules.setup})
            container = container.model_copy(update={"hosts": rules})
        alone = self.task.model_copy(update={"steps": (), "tests": steps[-1].tests, "container": container})
        return replace(self, task=alone, steps_to_set_up=steps)

    async def check(self, verification: Verification) -> Checked:
        # A plug-in reports its own failures, and a control run would pay its judges again.
        if self.task.plugin:
            return await self._score(verification)

        try:
            checked = await self._score(verification)
        except GraderError as failure:
            if verification.lacked_judge and self.task.checks_call_a_model:
                raise GraderError(f"{_NO_JUDGE} {failure}") from None
            checked = await zero_unless_broken(failure, self._control)
            return replace(checked, warnings=(*verification.warnings, *checked.warnings))

        if checked.score == 1:
            return checked
        fault = await self._machine_fault(verification)
        if not fault:
            return checked
        if fault.is_fatal and await self._recurs_untouched(fault):
            raise GraderError(f"{fault.message} The same happens on the untouched task. {fault.fix}")
        warning = f"{fault.message} The score may be too low because of that. {fault.fix}"
        return replace(checked, warnings=(*checked.warnings, warning))

    async def verify_separately(self, artifacts: Tree, trace: Trace) -> Verification:
        tests = self.task.scaled_tests(self.seconds)
        if not (tests and tests.container):
            raise GraderError(
                "The tests inspect the agent's own container, and this cell has none. Run the task again."
            )
        return await verify_separately(tests, self.task.files, artifacts, trace, self.sandboxes, self.judge)

    async def _score(self, verification: Verification) -> Checked:
        if verification.fault:
            raise GraderError(verification.fault)
        key = self.task.tests.reward_key if self.task.tests else ""
        is_composite = bool(self.task.plugin)
        checked = await to_thread.run_sync(
            read, verification.results, self.sandboxes.blobs, is_composite, key
        )
        return replace(checked, warnings=(*verification.warnings, *checked.warnings))

    async def _control(self) -> Checked:
        return await self._score(await self._verify_untouched())

    async def _machine_fault(self, verification: Verification) -> MachineFault | None:
        output = await to_thread.run_sync(_all_output, verification.results, self.sandboxes.blobs)
        find = partial(
            find_machine_fault,
            is_out_of_memory=verification.is_out_of_memory,
            lacked_judge=verification.lacked_judge,
        )
        return await to_thread.run_sync(find, output, self.task.checks)

    async def _recurs_untouched(self, fault: MachineFault) -> bool:
        """Whether the fault is there without the agent, whose code could have caused it or printed its signs."""
        logger.info("%s Running the tests on the untouched task, as a control", fault.message)
        again = await self._machine_fault(await self._verify_untouched())
        return again is not None and again.is_fatal and again.fix == fault.fix

    async def _verify_untouched(self) -> Verification:
        """Run the tests in a new container, in which no agent has worked."""
        task = self.task
        trace = Trace(steps=(Step(role="user", text=task.prompt), Step(role="assistant", text="Done.")))
        try:
            async with open_agent_sandbox(task, self.sandboxes, self.seconds, toolkits=()) as untouched:
                for step in self.steps_to_set_up:
                    # A set-up may fail for lack of an agent's work, and the tests may run even so.
                    with suppress(TaskError):
                        await set_up_step(step, untouched.sandbox)
                inputs = await untouched.collect_for_grading(self.judge, trace)
            return inputs.verification or await self.verify_separately(inputs.artifacts or {}, trace)
        except TaskError as error:
            return Verification(fault=str(error))


def _all_output(results: Tree, blobs: Blobs) -> str:
    """Return what the tests printed, and the logs to which test.sh may have sent a command's output."""
    logs = [name for name in sorted(results) if name.endswith((".txt", ".log")) and name != OUTPUT_FILE]
    return "\n".join(result_text(results, name, blobs) for name in [OUTPUT_FILE, *logs[:MAX_LOGS_READ]])


async def _check_steps(grader: _Grader, verification: Verification, records: Tree) -> Checked:
    """Score each step that was reached like a task of its own, and combine the scores. Each becomes a check."""
    task = grader.task
    reached = list(zip(task.steps, verification.steps, strict=False))
    for step, verified in reached:
        for path, entry in verified.results.items():
            records[f"steps/{step.name}/{path}"] = entry

    scores: dict[str, float] = {}
    details: dict[str, float] = {}
    reasons: dict[str, str] = {}
    warnings = list(verification.warnings)
    crash = ""
    for number, (step, verified) in enumerate(reached, start=1):
        try:
            checked = await grader.for_step(number).check(verified)
        except GraderError as error:
            raise GraderError(f"In the step {step.name}: {error}") from None

        scores[step.name] = checked.score
        for key, value in checked.values.items():
            name = step.name
            if key != "reward":
                name += f"/{key}"
                details[name] = value
            if key in checked.reasons:
                reasons[name] = checked.reasons[key]
        warnings += [f"In the step {step.name}: {warning}" for warning in checked.warnings]
        if checked.crash and not crash:
            crash = f"In the step {step.name}: {checked.crash}"

    harbor_score = list(scores.values())[-1] if task.step_scoring == "final" else fmean(scores.values())
    scores |= {step.name: 0.0 for step in task.steps[len(reached) :]}
    checked = replace(_checked(harbor_score, scores | details, reasons, warnings), crash=crash)
    return with_unreached_steps(checked, task, len(reached))


def _checked(score: float, values: dict[str, float], reasons: dict[str, str], warnings: list[str]) -> Checked:
    """Keep the first MAX_CHECKS values, and the reasons for those."""
    values = dict(islice(values.items(), MAX_CHECKS))
    reasons = {name: reason for name, reason in reasons.items() if name in values}
    return Checked(score, values, reasons, tuple(warnings))


def _score_without_a_key(values: dict[str, float], results: Tree, blobs: Blobs) -> tuple[float, str]:
    """Return the score for a reward.json of several metrics, and the rule that gave it, in words."""
    with suppress(ValueError):
        number = float(result_text(results, "reward.txt", blobs))
        return fraction("reward.txt", number), "the number in reward.txt"
    if not values:
        raise GraderError(
            "reward.json has no key 'reward' to say which is the score, and no number from 0 to 1."
        )
    return fmean(values.values()), f"the mean of {some_of(values, 8)}"


def _disagreement(score: float, results: Tree, blobs: Blobs) -> tuple[str, ...]:
    """Return a warning if there is a reward.txt that does not hold the score from reward.json."""
    if "reward.txt" not in results:
        return ()
    text = result_text(results, "reward.txt", blobs).strip()
    with suppress(ValueError):
        if math.isclose(float(text), score, abs_tol=0.005):  # One of the two may be rounded.
            return ()
    warning = (
        f"reward.json gives {score:g}, but reward.txt holds {text[:40]!r}. The score is from reward.json, as in "
        "Harbor. If the tests write only reward.txt, the agent's code forged the other file."
    )
    return (warning,)


def _verdicts(score_json: str) -> tuple[dict[str, float], dict[str, str]]:
    """Read the items' scores and reasons from WorkBuddy's score.json.

    Raises GraderError if one of its judges failed, although WorkBuddy scores that as 0.
    """
    report = read_object(score_json)
    verdicts = objects(report.get("verdicts"))[: MAX_CHECKS // 2]
    if report.get("test_status") == "judge_error":
        failed = [verdict for verdict in verdicts if verdict.get("status") == "judge_error"]
        messages = dict.fromkeys(str(verdict.get("reason")) for verdict in failed)
        raise GraderError(f"A judge of the verifier failed: {shorten(' '.join(messages), 1000)}")

    scores: dict[str, float] = {}
    reasons: dict[str, str] = {}
    for verdict in verdicts:
        if not isinstance(verdict.get("score"), int | float):
            continue
        item = str(verdict.get("item_id"))
        scores[item] = fraction(f"The item {item[:100]!r}", float(verdict["score"]))
        if verdict.get("reason"):
            reasons[item] = shorten(str(verdict["reason"]), 1000)
    return scores, reasons


def _installed_by(script: str) -> set[str]:
    """Return the words of the script's commands that install something. They include the tools' names."""
    installed: set[str] = set()
    for line in script.replace("\\\n", " ").splitlines():
        command = re.sub(r"(^|\s)#.*", "", line)
        if "install" in command or re.search(r"\b(uv|apk|yarn|pnpm) add\b", command):
            installed.update(re.findall(r"[\w.+-]+", command))
            if _OWN_REQUIREMENTS.search(command):
                installed.add("pytest")
    if "uv" in installed:
        installed.add("uvx")
    return installed
