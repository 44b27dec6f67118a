"""Finding the blobs that stored models refer to. A reference is a field of type FileRef, TreeRef or TraceRef."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import cast

from pydantic import BaseModel, ValidationError

from pawbench_mcp.store.blobs import BlobFolder
from pawbench_mcp.tasks.model.files import Blobs, Entry, References, Tree, load_tree, read_bytes
from pawbench_mcp.tasks.model.trace import Trace

Document = tuple[type[BaseModel], str]
"""A model's class, and the JSON of one instance."""

_DIGEST = re.compile(r'"([0-9a-f]{64})"')


def referenced_blobs(documents: Iterable[Document], blobs: BlobFolder) -> set[str]:
    """The blobs that these documents name, directly or through a tree or a trace. Does blocking I/O."""
    references = References()
    unreadable: list[str] = []
    for model, text in documents:
        try:
            model.model_validate_json(text, context=references)
        except ValidationError:
            unreadable.append(text)

    for kind, digest in list(references.found):
        try:
            if kind == "tree":
                load_tree(blobs, digest, references)
            elif kind == "trace":
                Trace.model_validate_json(read_bytes(blobs, digest), context=references)
        except (FileNotFoundError, ValidationError):
            unreadable.append(f'"{digest}"')

    named = {digest for _, digest in references.found}
    return _existing(named, blobs) | _blobs_named_in(unreadable, blobs)


def required_blobs(
    documents: Iterable[Document], blobs: Blobs, check_tree: Callable[[Tree], None] = lambda _: None
) -> set[str]:
    """Like `referenced_blobs`, but it raises if a document, a tree or a trace cannot be read. Does blocking I/O.

    `check_tree` is called with each tree, whether that is a blob or a part of a document.
    """
    references = References()
    for model, text in documents:
        for tree in _trees_in(model.model_validate_json(text, context=references)):
            check_tree(tree)

    for kind, digest in list(references.found):
        if kind == "tree":
            check_tree(load_tree(blobs, digest, references))
        elif kind == "trace":
            Trace.model_validate_json(read_bytes(blobs, digest), context=references)
    return {digest for _, digest in references.found}


def _trees_in(value: object) -> Iterator[Tree]:
    parts: list[object] = []
    if isinstance(value, BaseModel):
        parts = [part for _, part in value]
    elif isinstance(value, tuple | list):
        parts = list(cast(Iterable[object], value))
    elif isinstance(value, dict):
        parts = list(cast(dict[str, object], value).values())
        if parts and isinstance(parts[0], Entry):
            yield cast(Tree, value)
            return
    for part in parts:
        yield from _trees_in(part)


def _blobs_named_in(documents: Iterable[str], blobs: BlobFolder) -> set[str]:
    """Every blob that these texts might name, for JSON that no longer fits its model. Does blocking I/O."""
    named: set[str] = set()
    for document in documents:
        named.update(_DIGEST.findall(document))

    for digest in list(named):
        with suppress(FileNotFoundError):
            content = blobs.path(digest).read_bytes()  # Not `read_bytes`, which refuses a damaged blob.
            named.update(_DIGEST.findall(content.decode(errors="replace")))
    return _existing(named, blobs)


def _existing(digests: set[str], blobs: BlobFolder) -> set[str]:
    return {digest for digest in digests if blobs.path(digest).exists()}
