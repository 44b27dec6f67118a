"""Warn about things that a task expects and the task environment lacks. PawBench's own images lack them too."""

import re

from .common.files import Tree

# The scripts with which the common skills for Office documents start LibreOffice.
_LIBREOFFICE_SCRIPTS = ("/soffice.py", "/recalc.py")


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
