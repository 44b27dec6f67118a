"""A task's simulated web: which file answers a URL, and what kind of file that is."""

import mimetypes
import re
import unicodedata
from functools import cache, cached_property
from urllib.parse import unquote

from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.files import Tree

SEARCH_HOST = "search.example"
TAVILY_HOST = "api.tavily.com"
"""The search engine answers at both names: as a page, and in the protocol that harnesses use."""

INDEX = re.compile(r"(?<=/)index\.html?$", re.IGNORECASE)

_PAGE_SUFFIXES = ("", ".php", ".asp", ".aspx", ".jsp", ".xhtml")
"""What a saved page's name may end in, besides `.html` and `.htm`."""


class Web(Frozen):
    """The sites that a task's agent can reach. No other name resolves."""

    files: Tree
    """Each path starts with its site's host."""
    fails_once: tuple[str, ...] = ()
    """The paths of the files whose first request gets a server's error."""

    @property
    def sites(self) -> list[str]:
        return sorted({path.partition("/")[0] for path in self.files})

    def file_at(self, host: str, url_path: str, query: str) -> str:
        """Return the path of the file that a URL leads to, or an empty string. No file system is asked.

        Letter case counts only between files that differ in nothing else. A file's name may hold a query, as wget
        saves it.
        """
        path = host + (unquote(url_path) or "/")
        folder = path.removesuffix("/")
        names = [f"{folder}/index.html", f"{folder}/index.htm"]
        if path == folder:
            names = [path, f"{path}.html", f"{path}.htm", *names]
        if query:
            asked = f"{path if path == folder else names[0]}?{unquote(query)}"
            names = [asked, f"{asked}.html", *names]

        for name in names:
            typed = unicodedata.normalize("NFC", name)
            if found := typed if typed in self.files else self._by_lower_case.get(typed.lower()):
                return found
        return ""

    @cached_property
    def _by_lower_case(self) -> dict[str, str]:
        return {path.lower(): path for path in sorted(self.files)}


def media_type(path: str) -> str:
    name = path.rpartition("/")[2].partition("?")[0].lower()
    suffix = name[name.rfind(".") :] if "." in name else ""
    return "text/html" if suffix in _PAGE_SUFFIXES else _media_types().get(suffix, "application/octet-stream")


def is_page(path: str) -> bool:
    """Whether a file is text that the search engine reads."""
    kinds = ("html", "plain", "markdown", "csv", "json", "xml")
    return media_type(path).partition("/")[2] in kinds


@cache
def _media_types() -> dict[str, str]:
    """Python's table and not the machine's, so that a task is the same everywhere."""
    own = {".md": "text/markdown", ".webp": "image/webp"}
    return mimetypes.MimeTypes().types_map[True] | own
