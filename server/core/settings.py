"""Settings. The environment comes first, then `.env`, then `config.toml`; both files are in the home folder."""

import hashlib
import io
import platform
import re
import tomllib
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal

import platformdirs
from dotenv.parser import parse_stream
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
)

from pawbench_mcp.sandbox.runtime.backends.base import SandboxSettings
from pawbench_mcp.sandbox.runtime.environment import download_settings
from pawbench_mcp.sandbox.runtime.retries import Retries
from pawbench_mcp.server.core.variants import VariantSettings
from pawbench_mcp.store.redaction import keys_in
from pawbench_mcp.tasks.common.errors import InputError, describe_invalid, unknown
from pawbench_mcp.tasks.common.paths import user_path
from pawbench_mcp.tasks.common.text import unquoted
from pawbench_mcp.tasks.git import is_git_url
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.episode import Limits
from pawbench_mcp.tasks.model.harness import HarnessSettings
from pawbench_mcp.tasks.model.hosts import as_exception
from pawbench_mcp.tasks.model.llm import Model
from pawbench_mcp.tasks.model.masking import could_be_secret, is_random_token
from pawbench_mcp.tasks.sources import BUNDLED

# Variables, other than PAWBENCH_<SETTING>, that give a setting.
_OTHER_VARIABLES = {
    "ca_bundle": "SSL_CERT_FILE",
    "judge_model": "JUDGE_MODEL",
    "judge_base_url": "JUDGE_BASE_URL",
}
_PROVIDER_VARIABLE = re.compile(r"(?!judge_base)\w+_(api_key|api_base|base_url)")
_SECRET_VARIABLE = re.compile(
    r"(key|token|secret|passw(or)?d|_pass|_pwd|_pat|_auth|credentials?|cookie)(_?\d+)?$", re.I
)
_TABLES = ("models", "harnesses", "variants", "sources", "suites", "images", "limits", "retries")

TOKEN_VARIABLE = "PAWBENCH_TOKEN"

HostPath = Annotated[Path, AfterValidator(lambda path: user_path(str(path)).resolve())]


def _listed(names: object) -> object:
    return [name.strip() for name in names.split(",") if name.strip()] if isinstance(names, str) else names


Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
"""A list in `config.toml`, or one value with commas."""


class SuiteSettings(Frozen):
    """A `[suites.NAME]` table."""

    reward_key: str = ""
    """Which key of a Harbor task's reward.json is the score."""


class Settings(Frozen):
    home: HostPath
    cache: HostPath = Field(default_factory=lambda: platformdirs.user_cache_path("pawbench-mcp"))
    sandbox: Annotated[
        Literal["auto", "docker", "bubblewrap", "local"], BeforeValidator(lambda name: str(name).lower())
    ] = "auto"
    image: str = ""
    base_image: str = "python:3.11-slim-bookworm"
    build_network: str = ""
    task_network: str = ""
    private_hosts: Annotated[Names, AfterValidator(lambda names: tuple(map(as_exception, names)))] = ()
    ca_bundle: HostPath | None = None
    task_variables: Names = ()
    allowed_plugins: Names = ()
    workbuddy_python: str = ""
    model: str = ""
    judge_model: str = ""
    judge_base_url: str = ""
    user_model: str = ""
    max_concurrency: PositiveInt = 32
    lease_seconds: PositiveFloat = 20
    ray_address: str = ""

    token: SecretStr = SecretStr("")
    allowed_hosts: Names = ()
    allowed_origins: Names = ()
    allowed_folders: Names = ()
    allowed_urls: Names = ()

    models: dict[str, Model] = {}
    harnesses: dict[str, HarnessSettings] = {}
    variants: dict[str, VariantSettings] = {}
    sources: dict[str, str] = {}
    suites: dict[Annotated[str, AfterValidator(str.lower)], SuiteSettings] = {}
    images: dict[str, str] = {}
    limits: Limits = Limits()
    retries: Retries = Retries()

    environment: dict[str, str] = Field(default={}, repr=False)
    """What a worker is started with. It holds the keys, but not the token."""

    @property
    def env_file(self) -> Path:
        return self.home / ".env"

    def log_of(self, run_id: str) -> Path:
        return self.home / "logs" / f"{run_id}.log"

    @property
    def passed_variables(self) -> set[str]:
        """The names of the variables that a task or a harness may be given."""
        names = set(self.task_variables)
        for harness in self.harnesses.values():
            names.update(harness.pass_env)
        return names

    @property
    def secrets(self) -> dict[str, str]:
        """The keys and passwords in the environment, `.env` and `config.toml`, each with the name of its setting."""
        passed = self.passed_variables
        for_models = {model.key_variable for model in self.models.values()}

        names: dict[str, str] = {}
        for alias, model in self.models.items():
            names |= dict.fromkeys(
                keys_in([model.base_url, model.parameters]), f"a credential in [models.{alias}]"
            )
        for name, value in self.environment.items():
            names |= dict.fromkeys(keys_in(value), f"the password in {name}")
            is_key = (
                _SECRET_VARIABLE.search(name)
                or name in for_models
                or (name in passed and is_random_token(value))
            )
            if is_key and could_be_secret(value, is_password="PASS" in name.upper()):
                names[value] = name
        if could_be_secret(token := self.token.get_secret_value()):
            names[token] = TOKEN_VARIABLE
        return {secret: name for secret, name in names.items() if could_be_secret(secret, is_password=True)}

    def for_sandboxes(self, lease: str = "") -> SandboxSettings:
        return SandboxSettings(
            cache=self.cache,
            image=self.image,
            base_image=self.base_image,
            images=self.images,
            build_network=self.build_network,
            downloads=download_settings(self.environment),
            task_network=self.task_network,
            private_hosts=self.private_hosts,
            task_variables={
                name: self.environment[name] for name in self.task_variables if name in self.environment
            },
            secrets=self.secrets,
            allowed_plugins=self.allowed_plugins,
            workbuddy_python=self.workbuddy_python,
            ca_bundle=self.ca_bundle,
            limits=self.limits,
            hidden=(self.home, self.cache, *BUNDLED.values()),
            owner=hashlib.sha256(f"{platform.node()} {self.home}".encode()).hexdigest()[:16],
            lease=lease,
        )


def find_home(environment: Mapping[str, str]) -> Path:
    named = unquoted(environment.get("PAWBENCH_HOME", ""))
    return user_path(named).resolve() if named else platformdirs.user_data_path("pawbench-mcp")


def load_settings(environment: Mapping[str, str]) -> Settings:
    """Raises InputError, naming the file or the setting at fault."""
    home = find_home(environment)
    config = _read_config(home / "config.toml")
    variables = _take_provider_variables(config)
    in_dotenv = _read_dotenv(home / ".env")
    named_home = in_dotenv.get("PAWBENCH_HOME") or config.get("home")
    if named_home and user_path(str(named_home)).resolve() != home.resolve():
        raise InputError(
            f"A file in {home} names another home folder, and only the environment can. "
            "Remove that line from .env or config.toml, and set the variable PAWBENCH_HOME."
        )
    variables |= in_dotenv
    variables |= {name: value for name, value in environment.items() if value}
    variables["PAWBENCH_HOME"] = str(home)

    names = [name for name in Settings.model_fields if name != "environment"]
    if unexpected := sorted(config.keys() - set(names)):
        raise unknown(f"setting in {home / 'config.toml'}:", unexpected[0], names)
    for name in set(names) - set(_TABLES):
        other = variables.get(_OTHER_VARIABLES.get(name, ""))
        if name == "ca_bundle" and name in config:
            other = None
        if value := variables.get(f"PAWBENCH_{name.upper()}") or other:
            config[name] = value

    # A worker does not get the token, so no harness or task can read it there.
    for_workers = {name: value for name, value in variables.items() if name.upper() != TOKEN_VARIABLE}
    try:
        settings = Settings(**config, environment=for_workers)
    except ValidationError as error:
        raise InputError(
            f"A setting is wrong: {describe_invalid(error)}. "
            f"Correct it in the environment, .env or {home / 'config.toml'}."
        ) from None
    _require_known_variables(settings, in_dotenv, environment)
    harnesses = {name: _anchored(own, home) for name, own in settings.harnesses.items()}
    variants = {name: _with_anchored_skills(table, home) for name, table in settings.variants.items()}
    return settings.model_copy(update={"harnesses": harnesses, "variants": variants})


def _require_known_variables(
    settings: Settings, in_dotenv: Iterable[str], in_environment: Iterable[str]
) -> None:
    """Refuse a misspelt setting. The environment has other programs' variables too, so there it must be a near miss."""
    known = [
        f"PAWBENCH_{name.upper()}" for name in Settings.model_fields if name not in (*_TABLES, "environment")
    ]
    used = {*known, *settings.passed_variables, *(model.key_variable for model in settings.models.values())}

    for name in in_dotenv:
        if name.startswith("PAWBENCH_") and name not in used:
            raise unknown(f"setting in {settings.env_file}:", name, known)
    endings = [name.removeprefix("PAWBENCH_") for name in known]
    for name in in_environment:
        is_unknown = name.startswith("PAWBENCH_") and name not in used
        if is_unknown and get_close_matches(name.removeprefix("PAWBENCH_"), endings, cutoff=0.85):
            raise unknown("setting in the environment:", name, known)


def _take_provider_variables(config: dict[str, Any]) -> dict[str, str]:
    """Remove providers' keys and addresses from the contents of `config.toml`, and return them as variables."""
    variables: dict[str, str] = {}
    for name in list(config):
        if _PROVIDER_VARIABLE.fullmatch(name):
            variables[name.upper()] = str(config.pop(name))
    return variables


def _anchored(harness: HarnessSettings, home: Path) -> HarnessSettings:
    """A relative path in `config.toml` starts at that file's folder."""
    paths = {"files": harness.files, "source": harness.source}
    return harness.model_copy(update={name: home / path.expanduser() for name, path in paths.items() if path})


def _with_anchored_skills(variant: VariantSettings, home: Path) -> VariantSettings:
    skills = [
        skill if is_git_url(skill) else str(home / Path(skill).expanduser()) for skill in variant.skills
    ]
    return variant.model_copy(update={"skills": tuple(skills)})


def _read_config(file: Path) -> dict[str, Any]:
    try:
        config = tomllib.loads(_read_text(file))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{file} is not valid TOML: {error}.") from None
    return {name.lower().removeprefix("pawbench_"): value for name, value in config.items()}


def _read_dotenv(file: Path) -> dict[str, str]:
    """Each name is set in capitals too, as providers read it."""
    values: dict[str, str] = {}
    for entry in parse_stream(io.StringIO(_read_text(file))):
        if entry.error:  # The line is not quoted, since it may hold a key.
            text = entry.original.string
            line = entry.original.line + text.removesuffix(text.lstrip()).count("\n")
            raise InputError(f"{file}, line {line}, cannot be read. Write it as NAME=value.")
        if entry.key and entry.value:
            values |= dict.fromkeys([entry.key, entry.key.upper()], entry.value)
    return values


def _read_text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except (FileNotFoundError, NotADirectoryError):
        for other in file.parent.glob("*"):
            if other.name != file.name and other.name.lower().removesuffix(".txt") == file.name:
                raise InputError(f"{other} is not read under that name. Rename it to {file.name}.") from None
        return ""
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
