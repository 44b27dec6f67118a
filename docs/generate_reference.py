"""Write reference.md from the server's schemas and the commands' help.

.venv/bin/python docs/generate_reference.py
"""

import json
from pathlib import Path

import anyio
import typer

from pawbench_mcp.server.client import Client
from pawbench_mcp.server.commands import app
from pawbench_mcp.server.mcp.app import create_server

PAGE = Path(__file__).with_name("reference.md")
INTRODUCTION = """\
# Reference

This page lists every tool and command. `docs/generate_reference.py` writes it from the server's schemas, so do not
edit it. [Getting started](getting-started.md#call-it-from-python) gives the rules that all tools follow.
"""
BOUNDS = {
    "minimum": "at least",
    "exclusiveMinimum": "above",
    "maximum": "at most",
    "maxLength": "length at most",
}


def table(columns, rows):
    lines = [columns, ["---"] * len(columns), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def in_code(names):
    return ", ".join(f"`{name}`" for name in names)


def type_of(schema):
    if "enum" in schema:
        return f"one of {in_code(schema['enum'])}"
    if schema["type"] == "array":
        items = schema["items"]
        return (
            f"list of ({in_code(items['properties'])})"
            if "properties" in items
            else f"list of {items['type']}s"
        )
    bounds = [f"{words} {schema[key]:g}" for key, words in BOUNDS.items() if key in schema]
    return ", ".join([schema["type"], *bounds])


def argument_rows(schema):
    rows = []
    for name, argument in schema["properties"].items():
        default = ""
        if name in schema.get("required", ()):
            default = "required"
        elif argument.get("default") not in (None, ""):
            default = f"`{json.dumps(argument['default'])}`"
        rows.append([f"`{name}`", type_of(argument), default, argument.get("description", "")])
    return rows


def objects_in(schema, definitions):
    """The object schemas that a schema stands for, through references, lists and alternatives."""
    if "$ref" in schema:
        return objects_in(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    if "items" in schema:
        return objects_in(schema["items"], definitions)
    if "anyOf" in schema:
        return [found for option in schema["anyOf"] for found in objects_in(option, definitions)]
    return [schema] if "properties" in schema else []


def result_forms(tool):
    """The fields of each form that the result can take, with the fields of nested objects in brackets."""
    schema = getattr(Client, tool).result.json_schema()
    definitions = schema.get("$defs", {})
    forms = []
    for form in objects_in(schema, definitions):
        fields = []
        for name, field in form["properties"].items():
            nested = objects_in(field, definitions)
            fields.append(f"`{name}` ({', '.join(nested[0]['properties'])})" if nested else f"`{name}`")
        forms.append(", ".join(fields))
    return forms


def tool_section(tool):
    parts = [f"### {tool.name}", tool.description]
    if rows := argument_rows(tool.input_schema):
        parts.append(table(["Argument", "Type", "Default", "Notes"], rows))
    parts.append("Returns " + ".\n\nOr it returns ".join(result_forms(tool.name)) + ".")
    return "\n\n".join(parts)


def command_rows(group, prefix=""):
    rows = []
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            rows += command_rows(command, f"{name} ")
            continue
        words, flags = [prefix + name], []
        for parameter in command.params:
            if parameter.param_type_name == "option":
                flags.append(parameter.opts[0])
            else:
                words.append(parameter.name.upper() if parameter.required else f"[{parameter.name.upper()}]")
        rows.append([f"`{' '.join(words)}`", " ".join(command.help.split()), in_code(flags)])
    return rows


async def reference():
    tools = await create_server().list_tools()
    index = [[f"[`{tool.name}`](#{tool.name})", in_code(tool.input_schema["properties"])] for tool in tools]
    parts = [
        INTRODUCTION + "\n## Tools",
        table(["Tool", "Arguments"], index),
        *map(tool_section, tools),
        "## Commands",
        "Each takes `--help`. `pawbench-mcp --version` prints the version, and with no command serves MCP on stdio.",
        table(["Command", "What it does", "Flags"], command_rows(typer.main.get_command(app))),
    ]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(anyio.run(reference), encoding="utf-8")
