"""The task environment: what PawBench's agents and graders expect to find."""

from collections.abc import Mapping
from pathlib import Path

from ..toolkit import COMPILE_STANDARD_LIBRARY, Toolkit

DOCKERFILE = (Path(__file__).parent / "Dockerfile").read_text()
BUILD_SCRIPT = (Path(__file__).parent / "build.sh").read_text()
REQUIREMENTS = (Path(__file__).parent / "requirements.txt").read_text()

# The same environment for a backend that has no images, without Chromium and Xvfb, which conda-forge lacks.
TASK_TOOLKIT = Toolkit(
    name="task-environment",
    version="1",
    conda=(
        "python=3.11",
        "pip",
        "uv",
        "nodejs=22",
        "git",
        "curl",
        "jq",
        "sqlite",
        "fontconfig",
        "font-ttf-noto-cjk",
    ),
    texts={"requirements.txt": REQUIREMENTS},
    steps=(
        COMPILE_STANDARD_LIBRARY,
        'uv pip install --python "$PREFIX" --compile-bytecode --requirement requirements.txt',
    ),
)

_DOWNLOAD_VARIABLES = (
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"),
    *("PIP_INDEX_URL", "UV_DEFAULT_INDEX", "NPM_CONFIG_REGISTRY"),
)


def download_settings(environment: Mapping[str, str]) -> dict[str, str]:
    """Pick the variables that name the user's proxies and mirrors. Builds and installs get them; cells never do."""
    return {name: environment[name] for name in _DOWNLOAD_VARIABLES if name in environment}
