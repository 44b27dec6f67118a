"""Run WorkBuddy's composite verifier on one task. This is a program for the Python that has that package.

The first line of standard input is the job. After it, each line that we print is a request to do something in the
task's container, and each line that we read answers one. The last line that we print has the key `fault`.
"""

import asyncio
import itertools
import json
import logging
import os
import sys
import traceback
from importlib import import_module
from pathlib import Path
from typing import Any

Message = dict[str, Any]

# Neither package is among ours, so the type checker cannot see them.
environments: Any = import_module("harbor.environments.base")


class Connection:
    """Sends requests to the worker, and matches its replies to them."""

    def __init__(self) -> None:
        # What a plug-in prints belongs in the log, and must not pass for a request.
        self._requests = os.fdopen(os.dup(1), "w")
        self._replies = os.fdopen(os.dup(0))
        os.dup2(2, 1)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

        self._numbers = itertools.count()
        self._waiting: dict[int, asyncio.Future[Message]] = {}

    def send(self, message: Message) -> None:
        print(json.dumps(message), file=self._requests, flush=True)

    def receive(self) -> Message:
        if not (line := self._replies.readline()):
            os._exit(1)  # The worker has died.
        return json.loads(line)

    async def ask(self, do: str, **arguments: object) -> Message:
        number = next(self._numbers)
        self._waiting[number] = asyncio.get_running_loop().create_future()
        self.send({"id": number, "do": do, "arguments": arguments})

        reply = await self._waiting[number]
        if "error" in reply:
            raise RuntimeError(reply["error"])
        return reply

    async def deliver_replies(self) -> None:
        while reply := await asyncio.to_thread(self.receive):
            waiting = self._waiting.pop(reply["id"])
            if not waiting.cancelled():
                waiting.set_result(reply)


class Container(environments.BaseEnvironment):
    """A Harbor environment backed by the worker's container. It skips the base's constructor, which would make one."""

    def __init__(self, connection: Connection, task: Any, trial_paths: Any) -> None:
        self._connection = connection
        self.task_env_config = task.config.environment
        self.environment_dir = task.paths.environment_dir
        self.trial_paths = trial_paths
        self.default_user: str | int | None = None
        self.logger = logging.getLogger(__name__)

    @staticmethod
    def type() -> str:
        return "docker"

    @property
    def capabilities(self) -> Any:
        return import_module("harbor.environments.capabilities").EnvironmentCapabilities()

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: float | None = None,
        user: str | int | None = None,
    ) -> Any:
        if user is None:
            user = self.default_user
        who = "" if user is None else str(user)
        ran = await self._connection.ask(
            "run", command=command, cwd=str(cwd or ""), env=env or {}, seconds=timeout_sec or None, user=who
        )
        if ran["timed_out"]:
            raise RuntimeError(f"Command timed out after {timeout_sec} seconds")
        return environments.ExecResult(
            stdout=ran["stdout"], stderr=ran["stderr"], return_code=ran["exit_code"]
        )

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        await self._connection.ask("upload_file", source=_absolute(source_path), target=str(target_path))

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        await self._connection.ask("upload_folder", source=_absolute(source_dir), target=str(target_dir))

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        await self._connection.ask("download_file", source=str(source_path), target=_absolute(target_path))

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        await self._connection.ask("download_folder", source=str(source_dir), target=_absolute(target_dir))

    def _refuse(self, *_arguments: object, **_options: object) -> None:
        raise NotImplementedError("A plug-in cannot start or stop the container.")

    start = stop = _validate_definition = _refuse


def _absolute(path: Path | str) -> str:
    return str(Path(path).absolute())


async def verify(connection: Connection, job: Message) -> None:
    for module in job["modules"]:
        import_module(module)
    task = import_module("harbor.models.task.task").Task(job["task"], disable_verification=True)
    trial_paths = import_module("harbor.models.trial.paths").TrialPaths(trial_dir=Path(job["trial"]))
    verifier = import_module("workbuddy_bench.judge").CompositeVerifier(
        task=task,
        trial_paths=trial_paths,
        environment=Container(connection, task, trial_paths),
        override_env=job["env"],
    )

    # What the verifier returns is what counts, whatever its commands have written to that file.
    result = await verifier.verify()
    trial_paths.reward_json_path.write_text(json.dumps(result.rewards))


async def main() -> None:
    connection = Connection()
    job = connection.receive()
    delivering = asyncio.create_task(connection.deliver_replies())

    fault = ""
    try:
        await verify(connection, job)
    except BaseException as error:  # noqa: BLE001 - a plug-in that exits has crashed too
        traceback.print_exc()
        fault = f"The composite verifier raised {type(error).__name__}: {str(error)[:1000]}"

    sys.stdout.flush()
    connection.send({"fault": fault})
    await delivering


if __name__ == "__main__":
    asyncio.run(main())
