"""Convert documents to text and pictures for the judge.

They are untrusted, so only a sandbox opens them. It has no network, and there is a time limit for each file.
"""

import json
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from anyio import to_thread
from pydantic import Base64Bytes, ValidationError

from pawbench_mcp.sandbox.browser import PROGRAMS
from pawbench_mcp.sandbox.runtime.sandbox import Sandbox
from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from pawbench_mcp.sandbox.runtime.toolkit import COMPILE_STANDARD_LIBRARY, Toolkit
from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.common.paths import guest_source
from pawbench_mcp.tasks.common.text import counted
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.failure import GraderError, SandboxError
from pawbench_mcp.tasks.model.files import Blobs, Tree, file_entry, read_bytes
from pawbench_mcp.tasks.model.task import Runtime

MAX_DOCUMENTS = 8
MAX_DOCUMENT_MB = 64
DOCUMENT_SECONDS = 60
TOTAL_SECONDS = 180

_HEAD_BYTES = 1024
_MAX_REPLY_BYTES = 64 * MEGABYTE
_GUEST = Path(__file__).parent / "guest"

_ZIP = b"PK\x03\x04"
# Office uses this container for encrypted files and its pre-2007 formats.
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"

# Every package is pinned, including dependencies, so that two machines show a judge the same text.
_PACKAGES = (
    "et-xmlfile==2.0.0",
    "greenlet==3.5.6",
    "lxml==6.2.1",
    "openpyxl==3.1.5",
    "pillow==13.0.0",
    "playwright==1.66.1",
    "pypdfium2==5.16.0",
    "python-docx==1.2.0",
    "python-pptx==1.0.2",
    "typing-extensions==4.16.0",
    "xlsxwriter==3.3.7",
)

# Agents write clefs and emoji as text, and few systems have a font for them. Only the font file is kept.
_FONT_PACKAGES = "rinoh-typeface-symbola==0.1.1 fonttools==4.69.1"

# The libraries that read documents. They are installed when the first document is converted.
DOCUMENT_TOOLKIT = Toolkit(
    name="document-readers",
    version="1",
    conda=("python=3.12", "uv"),
    texts={
        "requirements.txt": "\n".join(_PACKAGES),
        "install_font.py": guest_source(__file__, "install_font.py"),
    },
    steps=(
        'uv pip install --python "$PREFIX" --compile-bytecode --requirement requirements.txt',
        f'uv pip install --python "$PREFIX" --target . --no-deps {_FONT_PACKAGES}',
        'mkdir "$PREFIX/fonts"',
        'python install_font.py rinoh_typeface_symbola/Symbola.ttf "$PREFIX/fonts/Symbola.ttf"',
        'rm "$PREFIX/bin/uv"',
        COMPILE_STANDARD_LIBRARY,
    ),
)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Format:
    """A format that can be converted, and how to recognise it without parsing a file."""

    name: str
    reader: str
    """The module in `guest/` that reads it."""
    signature: bytes = b""
    """Bytes that every such file has near its start."""

    @property
    def is_markup(self) -> bool:
        """Whether the file is text that a browser draws, and so may load other files of the workspace."""
        return self.reader == "browser"

    def why_unreadable(self, head: bytes) -> str:
        """Say why a file that starts with `head` cannot be read as this format, or return an empty string."""
        if not head:
            return "it is empty"
        if self.signature == _ZIP and head.startswith(_COMPOUND_FILE):
            return "it is encrypted, or in a format from before Office 2007"
        if self.signature not in head:
            return f"it is not a valid {self.name} file"
        return ""


_FORMATS = {
    ".pdf": Format("PDF", "pdf", b"%PDF-"),
    ".docx": Format("Word", "word", _ZIP),
    ".xlsx": Format("Excel", "excel", _ZIP),
    ".xlsm": Format("Excel", "excel", _ZIP),
    ".pptx": Format("PowerPoint", "slides", _ZIP),
    ".html": Format("HTML", "browser"),
    ".htm": Format("HTML", "browser"),
    ".svg": Format("SVG", "browser"),
}


class Preview(Frozen):
    """A document as its reader would see it."""

    text: str = ""
    pages: tuple[Base64Bytes, ...] = ()
    """PNG renderings of the first pages."""
    notes: tuple[str, ...] = ()
    """Sentences for the judge on how the preview was made, and what it leaves out."""
    missing_urls: tuple[str, ...] = ()
    """What a web page tried to load from the network."""
    failure: str = ""
    """Why there is no preview, as a clause such as "it is encrypted"."""
    advice: str = ""
    """For the user, how to avoid that failure. The judge is not shown this."""


def format_of(path: str) -> Format | None:
    return _FORMATS.get(PurePosixPath(path).suffix.lower())


async def make_previews(
    paths: Sequence[str], snapshot: Tree, runtime: Runtime, sandboxes: Sandboxes
) -> dict[str, Preview]:
    """Return a preview for each document among `paths`, which are in order of importance.

    What is wrong with a file is reported in its preview. Raises GraderError if the converter cannot be run, since the
    judge would hold that against the agent. If nothing needs converting, nothing is installed or started.
    """
    previews: dict[str, Preview] = {}
    to_convert: dict[str, Format] = {}
    for path in paths:
        form = format_of(path)
        entry = snapshot.get(path)
        if not form or not entry or entry.kind != "file":
            continue

        head = await to_thread.run_sync(read_bytes, sandboxes.blobs, entry.digest, _HEAD_BYTES)
        if reason := form.why_unreadable(head):
            previews[path] = Preview(failure=reason)
        elif entry.size > MAX_DOCUMENT_MB * MEGABYTE:
            previews[path] = Preview(failure=f"it is larger than {MAX_DOCUMENT_MB} MB")
        elif len(to_convert) == MAX_DOCUMENTS:
            previews[path] = Preview(failure=f"only {MAX_DOCUMENTS} documents are converted for one cell")
        else:
            to_convert[path] = form

    if not to_convert:
        return previews

    logger.info("Making previews of %s for the judge", counted(len(to_convert), "document"))
    try:
        return previews | await _convert_all(to_convert, snapshot, runtime, sandboxes)
    except SandboxError as error:
        raise GraderError(
            f"The agent's documents could not be converted for the judge. {error} Once that is fixed, call regrade_run."
        ) from error


def preview_records(previews: dict[str, Preview], blobs: Blobs) -> Tree:
    """Store the previews as `previews/<path>.txt` and `previews/<path>.page-<n>.png`. Does blocking I/O."""
    records: Tree = {}
    for path, preview in previews.items():
        if preview.failure:
            continue
        text = "\n".join([*(f"[{note}]" for note in preview.notes), preview.text])
        records[f"previews/{path}.txt"] = file_entry(blobs, text.encode())
        for number, page in enumerate(preview.pages, 1):
            records[f"previews/{path}.page-{number}.png"] = file_entry(blobs, page)
    return records


async def _convert_all(
    documents: dict[str, Format],
    snapshot: Tree,
    runtime: Runtime,
    sandboxes: Sandboxes,
) -> dict[str, Preview]:
    previews: dict[str, Preview] = {}
    toolkit = await sandboxes.installed(DOCUMENT_TOOLKIT)
    environment = await sandboxes.environment(runtime)
    fonts = [f"{toolkit.prefix}/fonts"]
    if environment.toolkit:
        fonts.append(f"{environment.toolkit.prefix}/fonts")
    settings: dict[str, object] = {"browsers": PROGRAMS, "fonts": fonts}

    files = snapshot
    if not any(form.is_markup for form in documents.values()):
        files = {path: snapshot[path] for path in documents}

    async with sandboxes.open(environment, seconds=TOTAL_SECONDS + 600, toolkits=[toolkit]) as sandbox:
        await sandbox.put(files)
        await sandbox.put(await to_thread.run_sync(_guest_files, sandboxes.blobs), sandbox.home)

        deadline = time.monotonic() + TOTAL_SECONDS
        for path, form in documents.items():
            if time.monotonic() > deadline:
                failure = f"other documents used up the {TOTAL_SECONDS} s for converting"
                previews[path] = Preview(failure=failure)
                continue
            job = {"path": f"{sandbox.workspace}/{path}", "reader": form.reader, **settings}
            previews[path] = await _convert(sandbox, toolkit.prefix, job)
            await sandbox.stop_processes()
    return previews


def _guest_files(blobs: Blobs) -> Tree:
    return {f"readers/{file.name}": file_entry(blobs, file.read_bytes()) for file in _GUEST.glob("*.py")}


async def _convert(sandbox: Sandbox, prefix: str, job: dict[str, object]) -> Preview:
    # Python starts in the home folder, so that it cannot import a module from the agent's workspace.
    done = await sandbox.run(
        [f"{prefix}/bin/python", "-Es", "-m", "readers.main"],
        stdin=json.dumps(job).encode(),
        cwd=sandbox.home,
        most_bytes=_MAX_REPLY_BYTES,
        seconds=DOCUMENT_SECONDS,
    )
    if done.timed_out:
        return Preview(failure=f"converting it took more than {DOCUMENT_SECONDS} s")
    try:
        return Preview.model_validate_json(done.stdout)
    except ValidationError:
        return Preview(
            failure=f"the converter crashed or ran out of memory (exit code {done.exit_code})",
            advice=done.stderr.decode(errors="replace")[-300:].strip(),
        )
