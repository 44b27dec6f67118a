"""List what a release offers to programs, for `tests/compatibility/releases/`.

python -m tests.support.describe_release > tests/compatibility/releases/VERSION.json
"""

import ast
import importlib
import inspect
import json
import sys
import tempfile
from pathlib import Path

import anyio
import typer
from mcp import Client, StdioServerParameters
from pydantic import BaseModel

PACKAGES = ("server", "store", "grading", "sandbox", "tasks")
# These files are programs or data. Importing one would run it.
NOT_MODULES = {"guest", "bundled", "__main__.py", "plugin_host.py"}


def module_files():
    """Each module's file, by its name without `pawbench_mcp.`."""
    files = {}
    for package in PACKAGES:
        folder = Path(importlib.import_module(f"pawbench_mcp.{package}").__file__).parent
        for file in sorted(folder.rglob("*.py")):
            path = file.relative_to(folder.parent)
            if NOT_MODULES.isdisjoint(path.parts):
                files[".".join(path.with_suffix("").parts).removesuffix(".__init__")] = file
    return files


def defined_names(statements):
    """The public names that these statements of a module or class define."""
    names = []
    for statement in statements:
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names.append(statement.name)
        elif isinstance(statement, ast.AnnAssign):
            names.append(statement.target.id)
        elif isinstance(statement, ast.Assign):
            for target in statement.targets:
                names += [node.id for node in ast.walk(target) if isinstance(node, ast.Name)]
    return [name for name in names if not name.startswith("_")]


def parameters(function):
    """As in `a b c= *d=`, where `=` marks a default and `*` a parameter that is keyword-only."""
    words = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        prefix = "*" if parameter.kind == parameter.KEYWORD_ONLY else ""
        suffix = "" if parameter.default is parameter.empty else "="
        words.append(prefix + parameter.name + suffix)
    return " ".join(words)


def python_names():
    """Each module's public names and their members. A callable has its parameters, and anything else null."""
    modules = {}
    for module_name, file in module_files().items():
        module = importlib.import_module(f"pawbench_mcp.{module_name}")
        statements = ast.parse(file.read_text()).body
        names = {}
        for name in defined_names(statements):
            value = getattr(module, name)
            names[name] = parameters(value) if inspect.isfunction(value) else None
        for statement in statements:
            if isinstance(statement, ast.ClassDef) and statement.name in names:
                names |= _members(getattr(module, statement.name), statement)
        modules[module_name] = names
    return modules


def _members(cls, statement):
    members = {}
    # A pydantic model takes its fields, which are listed below, and a protocol takes nothing.
    has_parameters = not issubclass(cls, BaseModel) and not getattr(cls, "_is_protocol", False)
    if has_parameters and inspect.isfunction(cls.__init__):
        members[statement.name] = parameters(cls)
    for name in defined_names(statement.body):
        value = getattr(cls, name, None)
        members[f"{statement.name}.{name}"] = parameters(value) if inspect.isfunction(value) else None
    return members


def field_paths(schema, definitions, seen=()):
    """The dotted path of every field in a JSON schema."""
    if reference := schema.get("$ref"):
        name = reference.rpartition("/")[2]
        return [] if name in seen else field_paths(definitions[name], definitions, (*seen, name))

    paths = []
    for name, field in schema.get("properties", {}).items():
        paths += [name, *(f"{name}.{inner}" for inner in field_paths(field, definitions, seen))]
    for inner in [*schema.get("anyOf", ()), *([schema["items"]] if "items" in schema else [])]:
        paths += field_paths(inner, definitions, seen)
    return paths


async def tools(client):
    described = {}
    for tool in (await client.list_tools()).tools:
        output = tool.output_schema or {}
        described[tool.name] = {
            "arguments": " ".join(tool.input_schema["properties"]),
            "required": " ".join(tool.input_schema.get("required", ())),
            "fields": " ".join(field_paths(output, output.get("$defs", {}))),
        }
    return described


def commands():
    """Each command's arguments, in order, and its flags."""
    app = importlib.import_module("pawbench_mcp.server.commands").app
    return dict(_commands_of(typer.main.get_command(app)))


def _commands_of(group, prefix=""):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from _commands_of(command, f"{name} ")
        else:
            words = [word for option in command.params for word in (*option.opts, *option.secondary_opts)]
            yield prefix + name, " ".join(words)


async def main():
    with tempfile.TemporaryDirectory() as home:
        arguments = ["-P", "-m", "pawbench_mcp.server"]
        server = StdioServerParameters(command=sys.executable, args=arguments, env={"PAWBENCH_HOME": home})
        async with Client(server) as client:
            release = {"tools": await tools(client), "commands": commands(), "python": python_names()}
    print(json.dumps(release, indent=1))


if __name__ == "__main__":
    anyio.run(main)
