"""Run a task's tests: clear what the agent could have planted, run test.sh or the plug-in, and keep the results."""

import json
import logging
import re
import time

from anyio import to_thread

from pawbench_mcp.sandbox.episode.verification.artifacts import lay_out_artifacts
from pawbench_mcp.sandbox.episode.verification.composite import run_plugin
from pawbench_mcp.sandbox.episode.verification.judge_route import (
    judge_warnings,
    verifier_variables,
    why_a_judge_is_needed,
)
from pawbench_mcp.sandbox.gateway.gateway import Gateway
from pawbench_mcp.sandbox.gateway.trace.atif import Author, atif_document, atif_images
from pawbench_mcp.sandbox.runtime.containers import OpenContainer, open_container
from pawbench_mcp.sandbox.runtime.sandbox import Sandbox, TamperedError
from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from pawbench_mcp.tasks.common.errors import some_of
from pawbench_mcp.tasks.model.container import TESTS_FOLDER, Tests
from pawbench_mcp.tasks.model.episode import OUTPUT_FILE, RESULTS_FOLDER, Verification
from pawbench_mcp.tasks.model.failure import SandboxError
from pawbench_mcp.tasks.model.files import Blobs, Tree, file_entry, overlay, read_bytes
from pawbench_mcp.tasks.model.trace import Trace

AGENT_FOLDER = "/logs/agent"
TRAJECTORY_FILE = "trajectory.json"


# A verifier that knew the harness or the model could favour one, so it is told neither.
_ANONYMOUS = Author(session_id="cell", harness="pawbench-mcp")

# The folder's other files stay, since a task may ask the agent to leave its answer there.
_CLEAR_TRAJECTORY = f"""
set -e
if [ ! -d {AGENT_FOLDER} ]; then rm -f {AGENT_FOLDER}; mkdir -m 777 {AGENT_FOLDER}; fi
cd {AGENT_FOLDER}
if [ -L images ] || [ ! -d images ]; then rm -f images; fi
rm -rf -- "$@"
"""

# All old results are removed, since tests may read a forged report. The folders may be volumes, so they are emptied.
_CLEAR_RESULTS = f"""
set -e
shopt -s dotglob nullglob
for folder in /logs {RESULTS_FOLDER} "$@"; do
    if [ -L "$folder" ] || [ ! -d "$folder" ]; then rm -f "$folder"; mkdir "$folder"; fi
    if [ "$folder" != /logs ]; then rm -rf "$folder"/*; chown 0:0 "$folder"; chmod 755 "$folder"; fi
done
chmod 777 {RESULTS_FOLDER}
"""

_TAMPERING = (
    f"A process that the agent left running took away {RESULTS_FOLDER} or {TESTS_FOLDER}. "
    "All the agent's processes were stopped before the tests."
)

logger = logging.getLogger(__name__)


async def verify(
    tests: Tests,
    container: OpenContainer,
    sandboxes: Sandboxes,
    judge: Gateway | None,
    tests_in_the_image: Tree | None,
    trace: Trace,
    *,
    is_last: bool = True,
) -> Verification:
    """Run the tests in a container, and return their results. Raises ProviderError if the judge fails.

    `tests_in_the_image` is what /tests held before the agent started. It is None if no agent has been in the container.
    Unless this `is_last`, the container's processes keep running for the next step.
    If the agent has left processes, the tests and their results are in folders that those cannot see.
    """
    logger.info("Running the task's tests, with a limit of %g s", tests.seconds)
    if tests_in_the_image is not None:
        fakes = await _find_faked_programs(tests, container, sandboxes.blobs)
        if fakes:
            logger.info("The tests were not run, since the agent replaced programs that they use")
            return Verification(fault=f"The agent replaced programs that the tests use: {some_of(fakes, 5)}.")

    async def verify_in(view: OpenContainer) -> Verification:
        return await _verify(tests, view, sandboxes, judge, tests_in_the_image, trace, is_last)

    if not container.has_agents_processes:
        return await verify_in(container)

    try:
        # The image's own servers may have to read a file of the tests. Changing this copy changes no test.
        for_servers = tests.files if container.entry_point else {}
        if await reset_tests(container.root, tests.folders, tests_in_the_image, for_servers):
            raise TamperedError
        private = (RESULTS_FOLDER, *tests.folders)
        async with container.with_private_folders(private, sandboxes, tests.seconds + 600) as view:
            try:
                return await verify_in(view)
            except SandboxError:
                if view.root.is_running:
                    raise
                await container.root.limits_reached()  # This raises if the agent's container has died too.
                return Verification(fault="The tests were killed by another process in the container.")
    except TamperedError:
        logger.info("The tests' folders were tampered with, so all the agent's processes are being stopped")
        await container.stop_the_agent(unless_serving=False)
        verification = await verify_in(container)
        return verification.model_copy(update={"warnings": (_TAMPERING, *verification.warnings)})


async def verify_separately(
    tests: Tests,
    task_files: Tree,
    artifacts: Tree,
    trace: Trace,
    sandboxes: Sandboxes,
    judge: Gateway | None,
) -> Verification:
    """Run tests that have a container of their own, on the artifacts from the agent's."""
    assert tests.container
    logger.info("Opening the verifier's own container")
    async with open_container(tests.container, sandboxes, tests.seconds + 600) as container:
        if task_files and tests.files:
            await container.root.put(task_files)
        await lay_out_artifacts(artifacts, tests, container)
        return await verify(tests, container, sandboxes, judge, tests_in_the_image=None, trace=trace)


async def reset_tests(root: Sandbox, folders: list[str], tests_in_the_image: Tree | None, files: Tree) -> str:
    """Remove old results, and put `files` and the image's own in `folders`. Returns why that failed, or ""."""
    stale = [] if tests_in_the_image is None else folders
    cleared = await root.run(
        ["bash", "-c", _CLEAR_RESULTS, "clear", *stale], cwd="/", merge=True, seconds=120
    )
    if cleared.exit_code:
        return f"Old rewards and tests could not be cleared: {cleared.text[-500:]}"

    for folder in folders:
        await root.put(overlay(tests_in_the_image or {}, files), folder)
    await root.run(["mkdir", "-p", "--", root.workspace], cwd="/")  # The agent may have removed it.
    return ""


async def _find_faked_programs(tests: Tests, container: OpenContainer, blobs: Blobs) -> list[str]:
    """List the programs that the agent has replaced, among the usual ones and any that test.sh may name."""
    script = b""
    if "test.sh" in tests.files:
        script = await to_thread.run_sync(read_bytes, blobs, tests.files["test.sh"].digest, 100_000)
    words = set(re.findall(r"[\w.+-]+", script.decode(errors="replace")))
    return await container.root.find_fakes(sorted(words), RESULTS_FOLDER)


async def _verify(
    tests: Tests,
    container: OpenContainer,
    sandboxes: Sandboxes,
    judge: Gateway | None,
    tests_in_the_image: Tree | None,
    trace: Trace,
    is_last: bool,
) -> Verification:
    started = time.monotonic()
    fault = await reset_tests(container.root, tests.folders, tests_in_the_image, tests.files)
    if not fault:
        fault = await _put_trajectory(trace, container.root, sandboxes.blobs)
    if not judge and not fault:
        fault = why_a_judge_is_needed(tests, set(container.variables))

    from_earlier_steps = judge_warnings(judge)
    container.enter_phase("verifier")
    if fault:
        verification = Verification(fault=fault)
    elif tests.plugin:
        verification = await run_plugin(tests.plugin, tests, container, sandboxes, judge)
    else:
        verification = await _run_script(tests, container, judge, is_last)
    ending = "gave no usable result" if verification.fault else "ended"
    logger.info("The tests %s after %.1f s", ending, time.monotonic() - started)

    warnings = [*verification.warnings, *container.take_warnings()]
    warnings += [warning for warning in judge_warnings(judge) if warning not in from_earlier_steps]
    return verification.model_copy(update={"warnings": tuple(warnings)})


async def _put_trajectory(trace: Trace, root: Sandbox, blobs: Blobs) -> str:
    """Write the trajectory in ATIF, in place of any that the agent planted. Returns why that failed, or ""."""

    def store_files() -> Tree:
        document = json.dumps(atif_document(trace, _ANONYMOUS, blobs), indent=1)
        files = {TRAJECTORY_FILE: file_entry(blobs, document.encode())}
        for path, digest in atif_images(trace).items():
            files[path] = file_entry(blobs, read_bytes(blobs, digest))
        return files

    files = await to_thread.run_sync(store_files)
    command = ["bash", "-c", _CLEAR_TRAJECTORY, "clear", *files]
    cleared = await root.run(command, cwd="/", merge=True, seconds=120)
    if cleared.exit_code:
        return f"The trajectory could not be put in {AGENT_FOLDER}: {cleared.text[-500:]}"
    await root.put(files, AGENT_FOLDER)
    return ""


async def _run_script(
    tests: Tests, container: OpenContainer, judge: Gateway | None, is_last: bool
) -> Verification:
    root = container.root
    script = f"{tests.folder}/test.sh"
    await root.run(["chmod", "+x", script])
    verifier = await container.as_user(tests.user)

    before = await root.limits_reached()
    command = f"(cd {tests.folder} && {tests.command.strip()})" if tests.command else script
    command += f" > {RESULTS_FOLDER}/{OUTPUT_FILE} 2>&1"
    async with verifier_variables(tests, container, judge) as env:
        ran = await verifier.run(command, env=env, seconds=tests.seconds)
    if is_last:
        await root.stop_processes()
    after = await root.limits_reached()

    fault = ""
    if ran.timed_out:
        fault = (
            f"The tests did not end within {tests.seconds:g} s. Raise timeout_multiplier if they need longer."
        )
    calls_a_model = bool(tests.judge_variables)
    all_variables = {**container.env, **env}
    keys = [name for name, purpose in tests.judge_variables.items() if purpose == "key"]
    has_a_key = any(all_variables.get(name) for name in keys)

    results = await root.snapshot(RESULTS_FOLDER)
    verification = Verification(
        results=results.tree,
        fault=fault,
        is_out_of_memory=after["memory_mb"] > before["memory_mb"],
        lacked_judge=calls_a_model and not judge and not has_a_key,
        warnings=tuple(results.warnings),
    )
    if calls_a_model and judge:
        return verification.model_copy(update={"judge_model": judge.model.model, "usage": judge.usage})
    return verification
