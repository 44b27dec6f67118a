"""Finding result files under a path, and reading each as a submission or a run file."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pawbench_mcp.store.exchange.run_file import RunFile
from pawbench_mcp.store.exchange.submission import Submission
from pawbench_mcp.tasks.common.errors import InputError, describe_invalid
from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.common.text import shorten

MAX_FILE_BYTES = 64 * MEGABYTE
MAX_FOLDERS = 5000

_AGENTS_FOLDERS = ("workspaces", "transcripts")
"""PawBench's runner keeps the agents' own files in these folders, so they are not searched for results."""


@dataclass
class ResultFiles:
    results: list[tuple[Path, Submission | RunFile]]
    others: list[Path]
    """JSON files that hold something else."""


def read_results(path: Path) -> ResultFiles:
    """Read a result file, or all the result files under a folder. Does blocking I/O.

    Raises InputError at the first malformed file, or if there are no results.
    """
    if not path.exists():
        raise InputError(
            f"{path} does not exist. Give a file or a folder of results on the server's machine."
        )

    found = ResultFiles(results=[], others=[])
    for file in _json_files(path) if path.is_dir() else [path]:
        try:
            results = _read(file)
        except InputError as error:
            raise refusal(file, str(error)) from None
        found.results += [(file, result) for result in results]
        if not results:
            found.others.append(file)

    if not found.results:
        raise InputError(
            f"{path} holds no PawBench results. A submission is a JSON file with model, harness and overall, "
            "and a run file is one with model and results. It is no Harbor job either, whose trials each have a "
            "folder with a result.json. To import a bundle, give its file."
        )
    return found


def refusal(file: Path, fault: str) -> InputError:
    """Build the error that rejects a whole import because of one file."""
    return InputError(f"{file}: {shorten(fault, 1500).rstrip('.')}. Nothing was imported.")


def is_searched(folder_name: str) -> bool:
    return folder_name not in _AGENTS_FOLDERS and not folder_name.startswith(".")


def _json_files(folder: Path) -> list[Path]:
    if (folder / "submissions").is_dir():  # A checkout of PawBench.
        folder /= "submissions"

    files: list[Path] = []
    for count, (parent, folders, names) in enumerate(os.walk(folder)):
        if count > MAX_FOLDERS:
            raise InputError(f"{folder} has over {MAX_FOLDERS} folders. Give the one that holds the results.")
        folders[:] = [name for name in folders if is_searched(name)]
        files += [Path(parent, name) for name in names if name.lower().endswith(".json") and name[0] != "."]
    return sorted(files)


def _read(file: Path) -> list[Submission | RunFile]:
    if not file.is_file() or file.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"It is not a plain file of at most {MAX_FILE_BYTES // MEGABYTE} MB.")
    try:
        content: Any = json.loads(file.read_bytes())
        json.dumps(content, ensure_ascii=False).encode()  # Rejects an escaped lone surrogate.
    except UnicodeError:
        raise InputError("It is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"It is not valid JSON: {error}.") from None

    is_list = isinstance(content, list)
    documents: list[Any] = content if is_list else [content]  # pyright: ignore[reportUnknownVariableType]
    if not any(map(_looks_like_results, documents)):
        return []
    if not is_list:
        return [_parse(content, "")]
    return [_parse(document, f"item {index}: ") for index, document in enumerate(documents)]


def _looks_like_results(document: Any) -> bool:
    """Tell whether a document has any of the main fields of a result file.

    The test is loose, so that a result file with a missing field is reported as an error instead of being skipped.
    """
    return isinstance(document, dict) and any(
        name in document for name in ("harness", "overall", "results", "benchmark")
    )


def _parse(document: Any, place: str) -> Submission | RunFile:
    is_run_file = isinstance(document, dict) and ("results" in document or "summary" in document)
    model = RunFile if is_run_file else Submission
    try:
        return model.model_validate(document)
    except ValidationError as error:
        raise InputError(place + describe_invalid(error)) from None
