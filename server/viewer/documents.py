"""Previews of the documents that no judge was shown. They are converted as for a judge, in a sandbox."""

import io
import re
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import PurePosixPath

from pawbench_mcp.grading.documents import MAX_DOCUMENT_MB, MAX_DOCUMENTS, Preview, format_of, make_previews
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.isolation import choose_sandboxes
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.model.failure import GraderError
from pawbench_mcp.tasks.model.files import Entry
from pawbench_mcp.tasks.model.masking import Secrets

_MASK = re.compile(r"\[\w+\**[\da-f]{4}\]")


def document_name(path: str, entry: Entry | None) -> str:
    """Name a document by its content, so that copies share a preview. Returns "" for any other file."""
    form = format_of(path)
    if not form or form.is_markup or not entry or entry.kind != "file":
        return ""
    return entry.digest + PurePosixPath(path).suffix.lower()


async def convert(
    context: ServerContext, documents: Mapping[str, Entry], secrets: Secrets
) -> dict[str, Preview]:
    """Make a preview for each document, by its name. One that cannot be made says why."""
    names = list(documents)
    previews: dict[str, Preview] = {}
    try:
        for start in range(0, len(names), MAX_DOCUMENTS):
            sandboxes = await choose_sandboxes(context)
            batch = names[start : start + MAX_DOCUMENTS]
            previews |= await make_previews(batch, dict(documents), "stock", sandboxes)
    except (InputError, GraderError) as error:
        failure = Preview(failure="the converter could not be started", advice=str(error.__cause__ or error))
        previews = dict.fromkeys(names, failure) | previews

    for name, preview in previews.items():
        if (masked := secrets.mask_text(preview.text)) != preview.text:  # Its pages would show the secret.
            previews[name] = preview.model_copy(update={"text": masked, "pages": ()})
    return previews


def may_hold_secret(content: bytes, preview: Preview, secrets: Secrets) -> bool:
    """Documents are compressed, so the masking of stored files and exports does not see into them."""
    if preview.failure or _MASK.search(preview.text) or secrets.names_in(io.BytesIO(content)):
        return True
    if not secrets or not content.startswith(b"PK"):
        return False
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            members = archive.infolist()
            if sum(member.file_size for member in members) > MAX_DOCUMENT_MB * MEGABYTE:
                return True
            return any(secrets.names_in(archive.open(member)) for member in members)
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError):
        return True
