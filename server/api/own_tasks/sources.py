"""What a new task takes from its source: the starting files, and a commit's fix and tests or a log's messages."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from anyio import to_thread

from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.exchange.logs import is_log, read_log
from pawbench_mcp.server.exchange.logs.session import Session
from pawbench_mcp.tasks.commits import Candidate, Commit, find_candidates, read_commit
from pawbench_mcp.tasks.common.errors import InputError, some_of
from pawbench_mcp.tasks.common.paths import exists, repository_of, user_path
from pawbench_mcp.tasks.common.text import unquoted
from pawbench_mcp.tasks.folders import is_secret_name, note_on_secret_files, read_checkout
from pawbench_mcp.tasks.git import Checkout, ignored_paths, is_git_url, open_repository, without_password
from pawbench_mcp.tasks.model.files import Blobs, Tree, file_entry, without

MAX_CANDIDATES_SHOWN = 40


@dataclass
class Source:
    files: Tree = field(default_factory=Tree)
    messages: list[str] = field(default_factory=list[str])
    is_repository: bool = False
    commit: Commit | None = None
    candidates: list[Candidate] | None = None
    """Set for a range of commits."""
    session: Session | None = None
    lacks_start: bool = False
    """It is a log, and the files that it began with were not found."""
    origin: str = ""
    notes: list[str] = field(default_factory=list[str])
    """What was left out, or could not be recovered."""


@dataclass(frozen=True)
class SourceReader:
    """Its methods raise InputError."""

    context: ServerContext
    blobs: Blobs
    suite_folder: Path
    """It holds other tasks' answers, so it is left out of a folder that contains it."""

    async def read(self, source: str, workspace: str) -> Source:
        location, revision = _split(source)
        if revision is None and location and not is_git_url(location):
            path = user_path(await self.context.admission.path(self.context, location))
            if await to_thread.run_sync(is_log, path):
                return await self._from_log(path, workspace)
        if workspace:
            raise InputError("workspace goes with a log. Give the folder or the commit as source.")
        if not location:
            return Source()
        if revision is None:
            return await self._starting_state(source)

        admitted = await self.context.admission.repository(self.context, location)
        return await to_thread.run_sync(self._from_history, admitted, revision, abandon_on_cancel=True)

    def _from_history(self, location: str, revision: str) -> Source:
        with open_repository(location) as repository:
            if ".." in revision:
                candidates, others = find_candidates(repository, *re.split(r"\.\.+", revision, maxsplit=1))
                notes = [f"{count} of the commits {reason}." for reason, count in others.most_common()]
                if len(candidates) > MAX_CANDIDATES_SHOWN:
                    last = candidates[MAX_CANDIDATES_SHOWN].commit
                    notes.append(
                        f"{len(candidates)} are suitable. End the range at {last} for the next ones."
                    )
                return Source(candidates=candidates[:MAX_CANDIDATES_SHOWN], notes=notes)
            commit = read_commit(repository, revision, self.blobs)

        source = _of_checkout(commit.before)
        source.commit = commit
        source.origin = f"Made from the commit {commit.hash} of {_shown(location)}."
        return source

    async def _starting_state(self, given: str) -> Source:
        """Read a folder as it is, or the files of `REPOSITORY#COMMIT`."""
        location, revision = _split(given)
        if revision is None and not is_git_url(location):
            folder = user_path(await self.context.admission.path(self.context, location))
            return await to_thread.run_sync(self._from_folder, folder)

        def check_out(admitted: str) -> Source:
            with open_repository(admitted) as repository:
                commit = repository.commit(revision or "HEAD")
                source = _of_checkout(repository.checkout(commit, self.blobs))
            source.origin = f"It starts from the commit {commit} of {_shown(location)}."
            return source

        admitted = await self.context.admission.repository(self.context, location)
        return await to_thread.run_sync(check_out, admitted, abandon_on_cancel=True)

    def _from_folder(self, folder: Path) -> Source:
        if not folder.is_dir():
            raise InputError(
                f"{folder} is not a folder. Give a folder, REPOSITORY#COMMIT, or a log's .jsonl file."
            )
        home = self.context.settings.home.resolve()
        if home.is_relative_to(folder.resolve()):
            raise InputError(
                f"{folder} contains the server's home folder, with its keys. Give a project's folder."
            )

        is_repository = exists(folder / ".git")
        ignored = ignored_paths(folder) if is_repository else []
        secret_files: list[str] = []
        files = read_checkout(folder, self.blobs, secret_files, {folder / path for path in ignored})
        source = Source(files, is_repository=is_repository)
        if ignored:  # They are often private, or large.
            source.notes.append(f"These were left out, as .gitignore names them: {some_of(ignored, 8)}.")
        if secret_files:
            source.notes.append(note_on_secret_files(secret_files))
        if self.suite_folder.resolve().is_relative_to(folder.resolve()):
            inside = self.suite_folder.resolve().relative_to(folder.resolve())
            own = [(inside / name).as_posix() for name in ("tasks", "assets")]
            source.files = without(source.files, own.__contains__)
            source.notes.append(
                f"The suite's own folders were left out, as they hold answers: {some_of(own)}."
            )
        return source

    async def _from_log(self, file: Path, workspace: str) -> Source:
        """Start from the log's commit if it can be found. The folder as it is now would hold the agent's work."""
        session = await to_thread.run_sync(read_log, file, self.context.settings.secrets)
        location, revision = _split(workspace)
        source, why_not = None, "The log names no commit."
        if revision is not None:
            source = await self._starting_state(workspace)
        elif session.commit:
            try:
                source = await self._starting_state(
                    f"{location or _top_folder(session.folder)}#{session.commit}"
                )
            except InputError as error:
                why_not = f"The log's commit {session.commit} was not found. {error}"

        is_at_commit = source is not None
        if not source:
            source = await self._starting_state(workspace) if workspace else Source(lacks_start=True)
            source.notes.append(why_not)
        source.session = session
        source.origin = f"Made from a log of {session.harness}. {source.origin}"
        await to_thread.run_sync(self._add_session, source, session, is_at_commit)
        return source

    def _add_session(self, source: Source, session: Session, is_at_commit: bool) -> None:
        """Take the user's messages, put back the first contents that the log has, and say what it lacks."""
        top = _top_folder(session.folder) if is_at_commit else session.folder
        in_folder = re.compile(rf"(?<![\w./]){re.escape(top.rstrip('/') or '/workspace')}(?![\w-]|\.\w)")
        source.messages = [in_folder.sub("/workspace", message) for message in session.messages]
        notes = source.notes
        if source.messages != session.messages:
            notes.append(f"In the messages, {top} became /workspace.")
        if top != session.folder:
            notes.append(
                f"The agent began in {session.folder}, and the task begins at the top of the repository."
            )
        notes += [f"Left out: {count} of the {what}." for what, count in session.left_out.items() if count]
        notes += session.builder.warnings
        if source.lacks_start:
            return

        changed = {
            path.removeprefix(f"{top}/"): path for path in session.originals if path.startswith(f"{top}/")
        }
        doubtful = list(session.uncommitted or ()) if is_at_commit else list(changed)
        restored: list[str] = []
        for name in doubtful:
            original = session.originals.get(changed.get(name, ""))
            if ".." in name.split("/") or is_secret_name(name):
                continue
            if changed.get(name) in session.created:
                source.files.pop(name, None)
                restored.append(name)
            elif original is not None:
                is_executable = name in source.files and bool(source.files[name].mode & 0o100)
                source.files[name] = file_entry(self.blobs, original.encode(), executable=is_executable)
                restored.append(name)

        if restored:
            notes.append(
                f"These files are as they were before the agent's first edit: {some_of(restored, 10)}."
            )
        if lost := [name for name in doubtful if name not in restored]:
            whose = "uncommitted changes to" if is_at_commit else "what the agent replaced in"
            notes.append(f"Not recovered: {whose} {some_of(lost, 10)}.")
        if is_at_commit and session.uncommitted is None:
            notes.append("Not recovered: any uncommitted changes, which this log does not list.")
        if not is_at_commit:
            notes.append("Not recovered: what shell commands changed in the folder.")
        notes.append("Not recovered: installed packages, and files that git ignores or that lay elsewhere.")


def _split(source: str) -> tuple[str, str | None]:
    """Split off what follows the last `#`, unless that belongs to a file's name."""
    source = unquoted(source)
    location, mark, revision = source.rpartition("#")
    if not mark or (
        not is_git_url(source) and ("/" in source or "\\" in source) and exists(user_path(source))
    ):
        return source, None
    return location, revision or "HEAD"


def _of_checkout(checkout: Checkout) -> Source:
    source = Source(without(checkout.files, is_secret_name), is_repository=True)
    if secret_files := checkout.files.keys() - source.files.keys():
        source.notes.append(note_on_secret_files(secret_files))
    if checkout.submodules:
        source.notes.append(f"These submodules were left out: {some_of(checkout.submodules, 8)}.")
    return source


def _top_folder(folder: str) -> str:
    """An agent may have been started below the top of its repository."""
    return str(repository_of(Path(folder)) or Path(folder))


def _shown(location: str) -> str:
    """Name a repository in a file that may be published."""
    return without_password(location) if is_git_url(location) else user_path(location).resolve().name
