"""An import hook that keeps the names in `old_names.py` working. This project's own code uses only the new ones."""

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from operator import attrgetter
from types import ModuleType
from typing import Any

from .old_names import MEMBERS, MODULES, NAMES, NAMES_IN_MODULES, PARAMETERS

PREFIX = "pawbench_mcp."


def install() -> None:
    """Each of the five top-level packages calls this, since a program may import any of them first."""
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


class _Finder:
    @staticmethod
    def find_spec(fullname: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if not fullname.startswith(PREFIX):
            return None
        if moved_to := _moved_to(fullname.removeprefix(PREFIX)):
            return ModuleSpec(fullname, _AliasLoader(PREFIX + moved_to))

        spec = PathFinder.find_spec(fullname, path)
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _SourceLoader(fullname, spec.loader.path)
        return spec


def _moved_to(module: str) -> str | None:
    for old, new in MODULES.items():
        if module == old or module.startswith(f"{old}."):
            return new + module.removeprefix(old)
    return None


class _AliasLoader(Loader):
    """Makes an old module path give the current module itself."""

    def __init__(self, current: str) -> None:
        self._current = current

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(self._current)


class _SourceLoader(SourceFileLoader):
    """Loads a module as usual, and then adds its old names."""

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        for name, value in list(vars(module).items()):
            if name.startswith("_") or getattr(value, "__module__", None) != module.__name__:
                continue
            if inspect.isfunction(value):
                setattr(module, name, _with_old_keywords(value))
            elif inspect.isclass(value):
                _add_old_members(value)
        vars(module)["__getattr__"] = functools.partial(_find_old_name, module)


def _find_old_name(module: ModuleType, name: str) -> object:
    if place := NAMES_IN_MODULES.get(f"{module.__name__.removeprefix(PREFIX)}:{name}"):
        other_module, _, attribute = place.partition(":")
        return attrgetter(attribute)(import_module(PREFIX + other_module))

    current = NAMES.get(name) or name.replace("MOST_", "MAX_")
    if current not in vars(module):
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
    return vars(module)[current]


def _add_old_members(cls: type) -> None:
    for name, member in list(vars(cls).items()):
        if inspect.isfunction(member) and (name == "__init__" or not name.startswith("_")):
            setattr(cls, name, _with_old_keywords(member))

    for old, new in MEMBERS.get(cls.__name__, {}).items():
        member = vars(cls).get(new)
        setattr(cls, old, member if inspect.isfunction(member) else _forwarding_property(new))


def _forwarding_property(name: str) -> property:
    return property(attrgetter(name), lambda instance, value: setattr(instance, name, value))


def _with_old_keywords(function: Callable[..., Any]) -> Callable[..., Any]:
    declared = function.__annotations__
    renamed = {old: new for old, new in PARAMETERS.items() if new in declared and old not in declared}
    if not renamed:
        return function

    @functools.wraps(function)
    def call(*arguments: object, **keywords: object) -> Any:
        return function(*arguments, **{renamed.get(name, name): value for name, value in keywords.items()})

    return call
