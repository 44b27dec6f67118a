"""Warn about things that a task expects and the task environment lacks. PawBench's own images lack them too."""

import re
import sys
from collections.abc import Collection
from pathlib import PurePosixPath

from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.model.files import Blobs, Tree, read_bytes

# The scripts with which the common skills for Office documents start LibreOffice.
_LIBREOFFICE_SCRIPTS = ("/soffice.py", "/recalc.py")

_PYTHON_BLOCK = re.compile(r"^ *```(?:python3?|py)\s*$(.*?)^ *```", re.MULTILINE | re.DOTALL)
# Examples are often fragments, which Python's parser would refuse.
_IMPORT = re.compile(
    r"^[ \t]*(?:from +(\w+)[\w.]* +import\b|import +([\w.]+(?: +as +\w+)?(?: *, *[\w.]+(?: +as +\w+)?)*)\s*(?:[#;]|$))",
    re.MULTILINE,
)


def unmet_needs(prompt: str, files: Tree) -> list[str]:
    """Return a warning for each thing that the prompt or the skills among `files` rely on in vain."""
    warnings: list[str] = []
    if re.search(r"\bplaywright\b", prompt, re.IGNORECASE):
        warnings.append(
            "The task uses Playwright, whose own browsers are not installed, so a plain chromium.launch() fails. "
            "Under Docker, launch(executable_path='/usr/bin/chromium') works."
        )

    has_script = any(path.startswith("skills/") and path.endswith(_LIBREOFFICE_SCRIPTS) for path in files)
    if has_script or re.search(r"\b(soffice|libreoffice)\b", prompt, re.IGNORECASE):
        warnings.append(
            "The task or one of its skills uses LibreOffice (soffice), which the task environment lacks."
        )

    if re.search(r"JUDGE_(BASE_URL|API_KEY)", prompt):
        warnings.append(
            "The prompt offers a model through JUDGE_* variables, which only the checks are given."
        )
    return warnings


def absent_imports(files: Tree, blobs: Blobs, installed: Collection[str]) -> list[str]:
    """List the modules that the skills' scripts and examples import in vain. Does blocking I/O."""
    imported: set[str] = set()
    for path, entry in files.items():
        if entry.kind != "file" or not path.startswith("skills/") or not path.endswith((".py", ".md")):
            continue
        code = read_bytes(blobs, entry.digest, MEGABYTE).decode(errors="replace")
        if path.endswith(".md"):
            code = "\n".join(_PYTHON_BLOCK.findall(code))
        for source, names in _IMPORT.findall(code):
            imported.update(re.findall(r"(?:^|, *)(\w+)", source or names))
    if not imported:
        return []

    own: set[str] = set()
    for path in files:
        if path.endswith(".py"):
            own.update(PurePosixPath(path).with_suffix("").parts)
    return sorted(imported - own - sys.stdlib_module_names - set(installed))
