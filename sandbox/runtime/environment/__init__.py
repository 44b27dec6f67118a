"""The task environment that PawBench's agents and graders expect, and the proxies and mirrors for building it."""

import ipaddress
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from pawbench_mcp.sandbox.runtime.toolkit import COMPILE_STANDARD_LIBRARY, Toolkit

IMAGE_FILES = {
    name: (Path(__file__).parent / name).read_text()
    for name in ("Dockerfile", "build.sh", "install_node.py", "requirements.txt")
}
REQUIREMENTS = IMAGE_FILES["requirements.txt"]

MODULES = frozenset(
    """
    PIL anyio bs4 certifi cffi charset_normalizer cryptography cvxpy dateutil docx fitz fontTools highspy idna jinja2
    joblib lxml markupsafe matplotlib mpl_toolkits networkx numpy openai openpyxl packaging pandas pdfminer pdfplumber
    pip playwright pptx psutil pydantic pygments pylab pymupdf pyparsing pypdf pypdfium2 pyperplan pytest requests scipy
    setuptools sklearn tabulate tqdm typing_extensions tzdata unified_planning up_pyperplan urllib3 xlsxwriter yaml
    """.split()  # noqa: SIM905
)
"""What those packages, and the better known of their dependencies, are imported as."""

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

_PORTS = {"http": 80, "https": 443}
_DOWNLOAD_VARIABLES = (
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "http_proxy",
    "https_proxy",
    "no_proxy",
    "PIP_INDEX_URL",
    "UV_DEFAULT_INDEX",
    "NPM_CONFIG_REGISTRY",
)


def download_settings(environment: Mapping[str, str]) -> dict[str, str]:
    """Pick the variables that name the user's proxies and mirrors. Builds and installs get them; cells never do."""
    return {name: environment[name] for name in _DOWNLOAD_VARIABLES if name in environment}


def on_loopback(variables: Mapping[str, str]) -> dict[str, tuple[str, int]]:
    """Pick the variables whose URL is on this machine's loopback, each with its address."""
    found: dict[str, tuple[str, int]] = {}
    for name, value in variables.items():
        with suppress(ValueError):
            url = urlsplit(value if "://" in value else f"http://{value}")
            host = url.hostname or ""
            if name.lower() != "no_proxy" and (host == "localhost" or ipaddress.ip_address(host).is_loopback):
                found[name] = host, url.port or _PORTS.get(url.scheme, 1080)
    return found


def download_advice(variables: Mapping[str, str]) -> str:
    """Say what to try when a build or an install has failed, in case it could not download."""
    advice = "Behind a mirror or proxy, set PAWBENCH_BUILD_NETWORK and PAWBENCH_CA_BUNDLE."
    if local := on_loopback(variables):
        advice += (
            f" This machine's loopback ({', '.join(local)}) is out of reach for a remote or rootless Docker engine, "
            "which needs another address. If a firewall keeps containers from the host, the network host avoids it."
        )
    return advice
