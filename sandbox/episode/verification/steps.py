"""Take a task through its steps in one container: set each one up, verify it, and decide whether the next begins."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field

from anyio import to_thread

from pawbench_mcp.sandbox.episode.verification.artifacts import collect_artifacts, run_hooks
from pawbench_mcp.sandbox.episode.verification.rewards import RewardError, read_rewards
from pawbench_mcp.sandbox.episode.verification.verify import reset_tests, verify, verify_separately
from pawbench_mcp.sandbox.gateway.gateway import Gateway
from pawbench_mcp.sandbox.runtime.containers import OpenContainer, wait_until_healthy
from pawbench_mcp.sandbox.runtime.sandbox import Sandbox
from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from pawbench_mcp.tasks.common.errors import some_of
from pawbench_mcp.tasks.model.container import TaskStep
from pawbench_mcp.tasks.model.episode import Verification
from pawbench_mcp.tasks.model.failure import TaskError
from pawbench_mcp.tasks.model.files import Tree
from pawbench_mcp.tasks.model.trace import Trace

SETUP_SCRIPT = "setup.sh"
SETUP_SECONDS = 600

# The agent may have left a folder or a link where a file goes, or a file where a folder goes.
_MAKE_ROOM = """
while IFS= read -r -d '' line; do
    path=${line#* }
    if [ "${line%% *}" != folder ] || [ ! -d "$path" ]; then rm -rf -- "$path"; fi
done
"""

logger = logging.getLogger(__name__)


async def set_up_step(step: TaskStep, sandbox: Sandbox) -> None:
    """Add the step's files, run its setup.sh and wait for its health check. Raises TaskError if one of those fails."""
    logger.info("Setting up the step %s", step.name)
    if step.files:
        paths = "".join(f"{entry.kind} {path}\0" for path, entry in sorted(step.files.items()))
        await sandbox.run(_MAKE_ROOM, stdin=paths.encode(), seconds=SETUP_SECONDS)
        await sandbox.put(step.files)

    if SETUP_SCRIPT in step.files:
        script = f"{sandbox.workspace.rstrip('/')}/{SETUP_SCRIPT}"
        ran = await sandbox.run(["bash", script], merge=True, seconds=SETUP_SECONDS)
        if ran.exit_code:
            how = f"ended with code {ran.exit_code}"
            if ran.timed_out:
                how = f"did not end within {SETUP_SECONDS} s"
            raise TaskError(f"The {SETUP_SCRIPT} of the step {step.name} {how}. {ran.text[-500:]}".strip())
    if step.healthcheck:
        await wait_until_healthy(sandbox, step.healthcheck, f"The health check of the step {step.name}")


@dataclass
class StepRunner:
    """Knows which step a task is in, and holds the results of those that have been verified."""

    steps: Sequence[TaskStep]
    container: OpenContainer
    agent: Sandbox
    sandboxes: Sandboxes
    task_files: Tree
    tests_in_the_image: Tree
    number: int = 1
    """The step that has begun most recently."""
    _verified: list[Verification] = field(default_factory=list[Verification])
    _why_stopped: str = "The agent could not go on."

    @property
    def current(self) -> TaskStep:
        return self.steps[self.number - 1]

    async def advance(self, judge: Gateway | None, trace: Trace) -> bool:
        """Verify the current step, and set up the next one. Returns whether that may begin."""
        warnings = await self.container.stop_the_agent(unless_serving=True)
        verification = await self._verify(judge, trace, warnings, is_last=False)
        if reason := await to_thread.run_sync(self._why_not_passed, verification):
            self._why_stopped = reason
            return False

        try:
            # The agent must not find this step's tests or their results in the next step.
            folders = self.current.tests.folders
            if fault := await reset_tests(self.container.root, folders, self.tests_in_the_image, {}):
                raise TaskError(fault)
            upcoming = self.steps[self.number]
            if self.container.host_rules:
                self.container.host_rules = upcoming.hosts
            self.container.enter_phase("setup")
            await set_up_step(upcoming, self.agent)
            self.container.enter_phase("agent")
        except TaskError as error:  # The agent's work may be the cause, so the steps so far still count.
            self._why_stopped = str(error)
            return False
        return True

    async def finish(self, judge: Gateway | None, trace: Trace) -> Verification:
        """Verify the current step unless that is done, and return the results of all the steps."""
        if len(self._verified) < self.number:
            await self._verify(judge, trace, [], is_last=True)

        warnings: list[str] = []
        if unreached := [step.name for step in self.steps[len(self._verified) :]]:
            warnings.append(
                f"{len(unreached)} of {len(self.steps)} steps were not reached: {some_of(unreached, 8)}. "
                f"They count as 0. {self._why_stopped}"
            )
        verification = Verification(steps=tuple(self._verified), warnings=tuple(warnings))
        if judge and any(step.judge_model for step in self._verified):
            return verification.model_copy(update={"judge_model": judge.model.model, "usage": judge.usage})
        return verification

    async def _verify(
        self, judge: Gateway | None, trace: Trace, warnings: Sequence[str], *, is_last: bool
    ) -> Verification:
        tests, container, sandboxes = self.current.tests, self.container, self.sandboxes
        # As in Harbor, a step's verifier sees that step's part of the trajectory.
        own_steps = tuple(step for step in trace.steps if step.turn >= self.number)
        trace = Trace(threads=trace.threads, steps=own_steps)

        if tests.container:
            artifacts = await collect_artifacts(tests, container, is_last=is_last)
            warnings = [*warnings, *artifacts.warnings]
            verification = await verify_separately(
                tests, self.task_files, artifacts.tree, trace, sandboxes, judge
            )
        else:
            warnings = [*warnings, *await run_hooks(tests, container)]
            verification = await verify(
                tests, container, sandboxes, judge, self.tests_in_the_image, trace, is_last=is_last
            )

        verification = verification.model_copy(update={"warnings": (*warnings, *verification.warnings)})
        self._verified.append(verification)
        return verification

    def _why_not_passed(self, verification: Verification) -> str:
        """Say why the task ends with the current step, or return an empty string. Does blocking I/O."""
        step = self.current
        no_reward = f"The tests of the step {step.name} gave no reward."
        if verification.fault:
            return no_reward
        try:
            rewards = read_rewards(verification.results, self.sandboxes.blobs, step.tests.reward_key)
        except RewardError:
            return no_reward

        for key, least in step.min_reward.items():
            if key not in rewards:
                return f"The step {step.name} has a min_reward for {key!r}, and its tests wrote no such key."
            if rewards[key] < least:
                return (
                    f"The step {step.name} got {key} = {rewards[key]:g}, below its min_reward of {least:g}."
                )
        return ""
