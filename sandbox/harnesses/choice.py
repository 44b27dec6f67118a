"""A harness as a run names it, `name@version+variant`, pinned down so that any worker gets the same one.

It also says what context window that harness needs before the model can begin.
"""

import hashlib
import re
from collections.abc import Mapping

from pawbench_mcp.sandbox.gateway.spending import estimate_tokens
from pawbench_mcp.sandbox.harnesses import HARNESSES
from pawbench_mcp.sandbox.harnesses.base import Harness
from pawbench_mcp.sandbox.harnesses.own import own_harness
from pawbench_mcp.sandbox.runtime.toolkit import Toolkit
from pawbench_mcp.tasks.common.errors import InputError, unknown
from pawbench_mcp.tasks.common.paths import repository_of
from pawbench_mcp.tasks.folders import read_checkout
from pawbench_mcp.tasks.model.files import Blobs, load_tree, save_tree
from pawbench_mcp.tasks.model.harness import (
    STOCK_VARIANTS,
    HarnessChoice,
    HarnessSettings,
    Variant,
    plain_variant_name,
    require_compatible,
)
from pawbench_mcp.tasks.model.llm import DEFAULT_OUTPUT_TOKENS, Model
from pawbench_mcp.tasks.revisions import read_revision

_EXACT_VERSION = re.compile(r"\d+\.\d+[\w.-]*", re.ASCII)
_WITHOUT_A_COMMAND = {"base", "version", "source", "pass_env", "startup_seconds"}
_RESERVED_NAMES = ("builtin", "qwenpaw", "openclaw", "hermes", "claude-code", "codebuddy", "oracle", "noop")
"""The names that `config.toml` cannot give to a harness of the user's.

It may use the name of any other bundled harness, since it may have done so before that harness was bundled.
"""

FIRST_REQUEST_TOKENS = {
    "builtin": 400,
    "pi": 1_300,
    "opencode": 7_700,
    "codex": 8_900,
    "openclaw": 11_500,
    "gemini-cli": 11_900,
    "hermes": 13_600,
    "qwenpaw": 14_100,
    "qwen-code": 18_900,
    "claude-code": 19_400,
}
"""The instructions and tools of each default version, by `estimate_tokens`. Tests compare them with the programs'."""

_LEAST_WINDOWS = {"hermes": 64_000}
"""For a harness that refuses to start with less, whatever its request needs."""


def adapter_of(choice: HarnessChoice, blobs: Blobs) -> Harness:
    if choice.settings.command:
        return own_harness(choice.settings, load_tree(blobs, choice.files) if choice.files else {})
    return HARNESSES[choice.settings.base or choice.name]


def toolkit_of(choice: HarnessChoice, blobs: Blobs) -> Toolkit | None:
    """What has to be installed for the harness, if anything."""
    package = adapter_of(choice, blobs).package
    if not package:
        return None
    source = load_tree(blobs, choice.source) if choice.source else {}
    return package.toolkit(choice.settings.base or choice.name, choice.version.partition(" ")[0], source)


def choose_harness(
    text: str,
    configured: Mapping[str, HarnessSettings],
    blobs: Blobs,
    user_variants: Mapping[str, Variant] | None = None,
) -> HarnessChoice:
    """Resolve `name@version+variant`. Raises InputError. Does blocking I/O, to store the user's own files.

    For a harness with a folder of the user's, the version may be a git revision.
    `user_variants` holds the user's variants, each under the name that `variants_named_in` gives for it.
    """
    named = text.partition("+")[0].strip()
    written_name, _, asked_version = named.partition("@")
    names = {_plain(name): name for name in [*HARNESSES, *configured]}
    if _plain(written_name) not in names:
        raise unknown("harness", written_name, names.values())

    name = names[_plain(written_name)]
    settings = configured.get(name, HarnessSettings())
    harness = described(name, settings)

    variants = variants_named_in(text)
    definitions = _definitions(name, harness, variants, STOCK_VARIANTS | dict(user_variants or {}))

    left_out: list[str] = []
    revision = asked_version if _is_revision(asked_version, settings, harness) else ""
    source, files, commit = _store_code(settings, revision, blobs, left_out)
    version = _version(name, harness, ("" if revision else asked_version) or settings.version, source)
    if settings.command:
        recipe = hashlib.sha256(settings.recipe(files).encode()).hexdigest()[:12]
        version = f"{version} own-{recipe}" if harness.package else f"own-{recipe}"
    if commit:
        version += f" git-{commit[:12]}"

    label = "+".join([f"{name}@{asked_version}" if asked_version else name, *variants])
    return HarnessChoice(
        label=label,
        name=name,
        version=version,
        variants=tuple(variant.partition("@")[0] for variant in variants),
        settings=settings,
        source=source,
        files=files,
        commit=commit,
        definitions=definitions,
        secret_files=tuple(left_out),
    )


def _is_revision(asked: str, settings: HarnessSettings, harness: Harness) -> bool:
    """Beside a package from a registry, a number such as 1.2.3 is that package's version."""
    if settings.source:
        return True
    return bool(settings.files) and not (harness.package and _EXACT_VERSION.fullmatch(asked))


def _store_code(
    settings: HarnessSettings, revision: str, blobs: Blobs, left_out: list[str]
) -> tuple[str, str, str]:
    """Store the harness's source and its files, and return both with the commit that they are from, if any.

    The revision is one of the source's repository. Files that lie outside that are taken as they are now.
    """
    main = settings.source or settings.files
    stored: list[str] = []
    commit = ""
    for path in (settings.source, settings.files):
        if not (path and main):
            stored.append("")
        elif revision and repository_of(path.resolve()) == repository_of(main.resolve()):
            tree, commit = read_revision(path, commit or revision, blobs, left_out)
            stored.append(save_tree(blobs, tree))
        else:
            stored.append(save_tree(blobs, read_checkout(path, blobs, left_out)))
    return stored[0], stored[1], commit


def variants_named_in(text: str) -> list[str]:
    """The variants in `name+variant+variant@version`, in the order of their names."""
    return sorted({plain_variant_name(written) for written in text.split("+")[1:]})


def described(name: str, settings: HarnessSettings) -> Harness:
    """The harness that a name and its table in `config.toml` stand for, without its files."""
    if settings.command and (name in _RESERVED_NAMES or settings.base):
        raise InputError(f"[harnesses.{name}] has a command, so it needs a name of its own and no base.")
    if settings.command:
        return own_harness(settings, {})

    if idle := sorted(settings.model_dump(exclude_defaults=True).keys() - _WITHOUT_A_COMMAND):
        raise InputError(
            f"In [harnesses.{name}], {', '.join(idle)} would do nothing without a command. Add one, or remove that."
        )
    if settings.base and name in _RESERVED_NAMES:
        raise InputError(
            f"[harnesses.{name}] is a bundled harness, so it takes no base. Give the table a new name."
        )
    if (settings.base or name) not in HARNESSES:
        raise InputError(
            f"[harnesses.{name}] needs a command, or as its base one of: {', '.join(HARNESSES)}."
        )
    return HARNESSES[settings.base or name]


def window_needed(name: str, prompt: str = "") -> int:
    """Room for the harness's first request and for a reply. It is 0 for a harness that has not been measured."""
    if name not in FIRST_REQUEST_TOKENS:
        return 0
    request = FIRST_REQUEST_TOKENS[name] + estimate_tokens([{"content": prompt}], None)
    reply = min(request // 3, DEFAULT_OUTPUT_TOKENS)  # A quarter of the window, as in `Model.output_tokens`.
    return max(request + reply, _LEAST_WINDOWS.get(name, 0))


def lacks_room(choice: HarnessChoice, model: Model, prompt: str = "") -> bool:
    """Whether the model's context window is too small for the harness's first request."""
    return window_needed(_bundled_name(choice), prompt) > model.context_window


def first_request_tokens(choice: HarnessChoice) -> tuple[int, int]:
    """The least and the most that a harness's instructions and tools may take. They are equal if it was measured."""
    if size := FIRST_REQUEST_TOKENS.get(_bundled_name(choice)):
        return size, size
    return min(FIRST_REQUEST_TOKENS.values()), max(FIRST_REQUEST_TOKENS.values())


def _bundled_name(choice: HarnessChoice) -> str:
    return "" if choice.settings.command else choice.settings.base or choice.name


def _definitions(
    name: str, harness: Harness, variants: list[str], known: Mapping[str, Variant]
) -> tuple[Variant, ...]:
    definitions: dict[str, Variant] = {}
    for written in variants:
        if written in harness.switches:
            continue
        if written not in known:
            raise unknown(f"variant of {name}", written, [*harness.switches, *known])
        if not harness.needs_model:
            raise InputError(f"{name} calls no model, so +{written} would change nothing. Leave it out.")
        variant = known[written]
        if definitions.setdefault(variant.name, variant) is not variant:
            raise InputError(f"+{variant.name} is named twice. Name {name} once with each version.")

    require_compatible(list(definitions.values()))
    return tuple(definitions.values())


def _version(name: str, harness: Harness, asked: str, source: str) -> str:
    if not harness.package:
        if asked or source:
            raise InputError(f"{name} is not installed from a package, so it takes no version and no source.")
        return harness.version

    if source and asked:
        raise InputError(f"{name} is installed from its source in config.toml, so it takes no version.")
    if source:
        return f"local-{source[:12]}"

    version = asked or harness.package.version
    if not _EXACT_VERSION.fullmatch(version):
        raise InputError(f"{name} needs an exact version, as in {name}@{harness.package.version or '1.2.3'}.")
    return version


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.casefold())
