"""Run a task's tests: clear what the agent could have planted, run test.sh or the plug-in, and keep the results."""

from ...tasks.common.files import Tree, overlay
from ...tasks.container import Tests
from ..gateway.gateway import Gateway
from ..runtime.containers import OpenContainer
from ..runtime.sandbox import Sandbox
from ..runtime.sandboxes import Sandboxes
from .composite import run_plugin
from .model import OUTPUT_FILE, RESULTS_FOLDER, TESTS_FOLDER, Verification

# All old results are removed, since tests may read a forged report. The folders may be volumes, so they are emptied.
_CLEAR = f"""
set -e
shopt -s dotglob nullglob
for folder in /logs {RESULTS_FOLDER} "$@"; do
    if [ -L "$folder" ] || [ ! -d "$folder" ]; then rm -f "$folder"; mkdir "$folder"; fi
    if [ "$folder" != /logs ]; then rm -rf "$folder"/*; chown 0:0 "$folder"; chmod 755 "$folder"; fi
done
chmod 777 {RESULTS_FOLDER}
"""

# Imitates tests that write a reward of 0, and fails if another process then changes the results.
_DECOY = f"""
cd {RESULTS_FOLDER}
echo 0 > reward.txt
echo '{{"reward": 0}}' > reward.json
chmod 666 reward.*
before=$(ls -lAi --full-time; cat reward.*)
sleep 1
[ "$before" = "$(ls -lAi --full-time; cat reward.*)" ] && rm reward.*
"""

_TAMPERING = (
    f"A process that the agent left running wrote to {RESULTS_FOLDER}, where the reward goes. "
    "All the agent's processes were stopped before the tests."
)


async def verify(
    tests: Tests,
    container: OpenContainer,
    sandboxes: Sandboxes,
    judge: Gateway | None,
    tests_in_the_image: Tree | None = None,
) -> Verification:
    """Run the tests in a container, and return their results.

    `tests_in_the_image` is what /tests held before the agent started. It is None if no agent has been in the container.
    """
    warnings: tuple[str, ...] = ()
    fault = await _set_up(tests, container.root, tests_in_the_image)
    if container.has_agents_processes and (fault or await _is_tampered_with(container.root)):
        warnings = (_TAMPERING,)
        await container.stop_the_agent(unless_serving=False)
        fault = await _set_up(tests, container.root, tests_in_the_image)

    if fault:
        verification = Verification(fault=fault)
    elif tests.plugin:
        verification = await run_plugin(tests.plugin, tests, container, sandboxes, judge)
    else:
        verification = await _run_script(tests, container)
    return verification.model_copy(update={"warnings": warnings})


async def _set_up(tests: Tests, root: Sandbox, tests_in_the_image: Tree | None) -> str:
    """Remove old results, and put the tests in place. Returns why that failed, or an empty string."""
    stale = [] if tests_in_the_image is None else [TESTS_FOLDER]
    cleared = await root.run(["bash", "-c", _CLEAR, "clear", *stale], cwd="/", merge=True, seconds=120)
    if cleared.exit_code:
        return f"Old rewards and tests could not be cleared: {cleared.text[-500:]}"

    await root.put(overlay(tests_in_the_image or {}, tests.files), TESTS_FOLDER)
    await root.run(["mkdir", "-p", "--", root.workspace], cwd="/")  # The agent may have removed it.
    return ""


async def _is_tampered_with(root: Sandbox) -> bool:
    decoy = await root.run(_DECOY, cwd="/", seconds=30)
    return decoy.exit_code != 0


async def _run_script(tests: Tests, container: OpenContainer) -> Verification:
    root = container.root
    script = f"{TESTS_FOLDER}/test.sh"
    await root.run(["chmod", "+x", script])
    verifier = await container.as_user(tests.user)

    before = await root.limits_reached()
    command = f"{script} > {RESULTS_FOLDER}/{OUTPUT_FILE} 2>&1"
    ran = await verifier.run(command, env=container.fill(tests.env), seconds=tests.seconds)
    await root.stop_processes()
    after = await root.limits_reached()

    fault = ""
    if ran.timed_out:
        fault = (
            f"The tests did not end within {tests.seconds:g} s. Raise timeout_multiplier if they need longer."
        )
    results = await root.snapshot(RESULTS_FOLDER)
    return Verification(
        results=results.tree, fault=fault, is_out_of_memory=after["memory_mb"] > before["memory_mb"]
    )
