"""Finding the trials in Harbor job folders, and reading their result files."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pydantic import ValidationError

from pawbench_mcp.server.exchange.external import MAX_FOLDERS, TrialFolder, file_version, is_searched
from pawbench_mcp.server.exchange.harbor.result import TrialResult
from pawbench_mcp.store.redaction import keys_in
from pawbench_mcp.tasks.common.errors import InputError, describe_invalid
from pawbench_mcp.tasks.common.json_values import Json
from pawbench_mcp.tasks.common.text import shorten
from pawbench_mcp.tasks.model.files import FileVersion

RESULT_FILE = "result.json"
CONFIG_FILE = "config.json"


@dataclass(frozen=True, eq=False)
class Trial:
    folder: TrialFolder
    result: TrialResult

    @property
    def job(self) -> Path:
        return self.folder.path.parent

    @property
    def unknown_model(self) -> str:
        """A name for a model that nothing names. Each job has its own, since two jobs' models may differ."""
        job = f"{self.job.name[:100]}-{str(self.result.config.get('job_id') or '')[:8]}"
        return "unknown-" + re.sub(r"[^\w.-]+", "-", job).strip("-")

    @cached_property
    def version(self) -> FileVersion:
        """Does blocking I/O the first time."""
        return file_version(
            self.folder.path / RESULT_FILE, self.result.outcome_digest, self.result.finished_at
        )


@dataclass
class FoundTrials:
    trials: list[Trial] = field(default_factory=list[Trial])
    unreadable: list[str] = field(default_factory=list[str])
    """A sentence for each trial that cannot be imported."""
    others: list[Path] = field(default_factory=list[Path])
    """The JSON files outside any job."""

    @property
    def is_harbors(self) -> bool:
        return bool(self.trials or self.unreadable)


def find_trials(root: Path) -> FoundTrials:
    """Read every trial under a folder, which may be a trial, a job or a folder of jobs. Does blocking I/O.

    Links to folders are not followed. Raises InputError if there are too many folders to search.
    """
    found = FoundTrials()
    if root.is_file() and root.name == RESULT_FILE and (_is_trial(root.parent) or _is_job(root.parent)):
        raise InputError(f"{root} is a part of Harbor's results. Give its folder, {root.parent}.")
    if not root.is_dir():
        return found
    if _is_trial(root):
        _read_trial(root, root.name, found)
        return found

    links: list[str] = []
    for count, (parent, folders, files) in enumerate(os.walk(root)):
        if count > MAX_FOLDERS:
            raise InputError(f"{root} has over {MAX_FOLDERS} folders. Give the one that holds the results.")
        children = [Path(parent, name) for name in sorted(folders) if is_searched(name)]
        links += [str(child.relative_to(root)) for child in children if child.is_symlink()]
        children = [child for child in children if not child.is_symlink()]

        is_job = _is_job(Path(parent))
        trials = [child for child in children if _is_trial(child, is_in_job=is_job)]
        for trial in trials:
            _read_trial(trial, str(trial.relative_to(root)), found)
        if is_job:
            found.unreadable += _absent_trials(Path(parent), trials)
        elif not trials:
            found.others += [Path(parent, name) for name in files if name.lower().endswith(".json")]
        folders[:] = sorted({child.name for child in children} - {trial.name for trial in trials})

    if found.is_harbors:
        found.unreadable += [f"{link} is a link, and links are not followed." for link in links]
    return found


def _is_job(folder: Path) -> bool:
    return os.path.lexists(folder / "job.log") or "n_total_trials" in _json_or_nothing(folder, RESULT_FILE)


def _is_trial(folder: Path, *, is_in_job: bool = False) -> bool:
    """Tell a trial by its layout too, so that one with a damaged or missing result is reported."""
    present = {
        name
        for name in (RESULT_FILE, CONFIG_FILE, "trial.log", "agent", "verifier")
        if os.path.lexists(folder / name)
    }
    if "trial.log" in present or {"agent", "verifier"} < present or (is_in_job and present):
        return True
    return RESULT_FILE in present and "trial_name" in _json_or_nothing(folder, RESULT_FILE)


def _json_or_nothing(folder: Path, name: str) -> Json:
    with suppress(InputError):
        return TrialFolder(folder).read_json(name)
    return {}


def _absent_trials(job: Path, trials: Sequence[Path]) -> list[str]:
    planned = _json_or_nothing(job, RESULT_FILE).get("n_total_trials")
    if isinstance(planned, int) and planned > len(trials):
        return [f"The job {job.name} planned {planned} trials, and has folders for {len(trials)}."]
    return []


def _read_trial(path: Path, shown_name: str, found: FoundTrials) -> None:
    folder = TrialFolder(path)
    if not folder.has(RESULT_FILE):
        found.unreadable.append(f"{shown_name} has no {RESULT_FILE}, so it did not finish.")
        return

    try:
        configurations = [folder.read_json(RESULT_FILE).get("config"), _json_or_nothing(path, CONFIG_FILE)]
        folder.keys = sorted(keys_in(configurations), key=len, reverse=True)
        # It is read again because an exception's message may quote a key.
        result = TrialResult.model_validate(folder.read_json(RESULT_FILE))
        found.trials.append(Trial(folder, result))
    except InputError as error:
        found.unreadable.append(f"{shown_name}: {shorten(str(error), 300)}")
    except ValidationError as error:
        found.unreadable.append(f"{shown_name}: {RESULT_FILE}: {shorten(describe_invalid(error), 300)}.")
