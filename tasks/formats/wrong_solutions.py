"""The wrong solutions of a task that is a folder: one bash script each, in `wrong-solutions/`."""

from pathlib import Path

from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.limits import TASK_FILE_BYTES, check_size
from pawbench_mcp.tasks.formats.spelling import as_saved, as_typed
from pawbench_mcp.tasks.model.task import WrongSolution

FOLDER_NAME = "wrong-solutions"


def read_wrong_solutions(task_folder: Path) -> tuple[WrongSolution, ...]:
    """Read the scripts in the order of their names. Raises InputError for anything else in the folder."""
    folder = as_saved(task_folder, FOLDER_NAME)
    solutions: list[WrongSolution] = []
    for file in sorted(folder.glob("*")):
        if file.name.startswith("."):
            continue
        shown = f"{FOLDER_NAME}/{as_typed(file.name)}"
        if folder.is_symlink() or file.is_symlink():
            raise InputError(
                f"{shown} is behind a link, and links are not followed. Put a copy in its place."
            )
        if not file.is_file() or file.suffix.lower() != ".sh":
            raise InputError(f"{shown} is not a .sh file. Keep only bash scripts in that folder.")

        check_size(file, TASK_FILE_BYTES)
        try:
            script = file.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise InputError(f"{shown} is not UTF-8 text. Save it as UTF-8.") from None
        solutions.append(WrongSolution(name=as_typed(file.stem), script=script))
    return tuple(solutions)
