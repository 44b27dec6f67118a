"""Which blobs a stored model refers to, found from its JSON by the names of its fields."""

import re
from collections.abc import Iterable

from .blobs import BlobFolder

# A field that names a blob must have one of these names. Trees and traces are indexes: they name more blobs.
_INDEX = re.compile(rb'"(?:staged|workspace|trace|logs|records|source|files)":"([0-9a-f]{64})"')
_CONTENT = re.compile(rb'"(?:digest|tool_definitions)":"([0-9a-f]{64})"')


def blobs_named_in(documents: Iterable[str], blobs: BlobFolder) -> set[str]:
    """Blocks. An agent's text can look like a reference, so only blobs that exist are returned."""
    indexes: set[str] = set()
    contents: set[str] = set()
    for document in map(str.encode, documents):
        indexes.update(digest.decode() for digest in _INDEX.findall(document))
        contents.update(digest.decode() for digest in _CONTENT.findall(document))

    for index in indexes:
        if blobs.path(index).exists():
            contents.update(digest.decode() for digest in _CONTENT.findall(blobs.path(index).read_bytes()))
    return {digest for digest in indexes | contents if blobs.path(digest).exists()}
