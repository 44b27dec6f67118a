"""One verification: clear what the agent could have planted, run test.sh or the plug-in, and keep the results."""

from ...tasks.common.files import Tree, overlay
from ...tasks.container import Tests
from ..gateway.gateway import Gateway
from ..runtime.containers import OpenContainer
from ..runtime.sandboxes import Sandboxes
from .composite import run_plugin
from .model import OUTPUT_FILE, RESULTS_FOLDER, TESTS_FOLDER, Verification

# All results go, since a forged report would serve as well as a forged reward. The folders may be volumes.
_CLEAR = f"""
set -e
shopt -s dotglob nullglob
for folder in /logs {RESULTS_FOLDER} "$@"; do
    if [ -L "$folder" ] || [ ! -d "$folder" ]; then rm -f "$folder"; mkdir "$folder"; fi
    if [ "$folder" != /logs ]; then rm -rf "$folder"/*; chown 0:0 "$folder"; chmod 755 "$folder"; fi
done
chmod 777 {RESULTS_FOLDER}
"""


async def verify(
    tests: Tests,
    container: OpenContainer,
    sandboxes: Sandboxes,
    judge: Gateway | None,
    tests_in_the_image: Tree | None = None,
) -> Verification:
    """`tests_in_the_image` is what /tests held before an agent came. None if no agent has been here."""
    root = container.root
    stale = [] if tests_in_the_image is None else [TESTS_FOLDER]
    cleared = await root.run(["bash", "-c", _CLEAR, "clear", *stale], cwd="/", merge=True, seconds=120)
    if cleared.exit_code:
        return Verification(fault=f"Old rewards and tests could not be cleared: {cleared.text[-500:]}")

    await root.put(overlay(tests_in_the_image or {}, tests.files), TESTS_FOLDER)
    await root.run(["mkdir", "-p", "--", root.workspace], cwd="/")  # The agent may have removed it.
    if tests.plugin:
        return await run_plugin(tests.plugin, tests, container, sandboxes, judge)

    script = f"{TESTS_FOLDER}/test.sh"
    await root.run(["chmod", "+x", script])
    verifier = await container.as_user(tests.user)
    logged = f"{script} > {RESULTS_FOLDER}/{OUTPUT_FILE} 2>&1"
    ran = await verifier.run(logged, env=container.fill(tests.env), seconds=tests.seconds)
    await root.stop_processes()

    fault = f"The tests did not end within {tests.seconds:g} s. Raise timeout_multiplier if they need longer."
    return Verification(
        results=(await root.snapshot(RESULTS_FOLDER)).tree, fault=fault if ran.timed_out else ""
    )
