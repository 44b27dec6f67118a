"""Build and check each tool's schemas once. Hundreds of tests each make a server, and the schemas never differ."""

from jsonschema import Draft202012Validator
from mcp.server.mcpserver.tools import Tool


def cache_schemas(patch):
    """Install the caches with this `pytest.MonkeyPatch`."""
    patch.setattr(Tool, "from_function", _cached(Tool.from_function))
    patch.setattr(Draft202012Validator, "check_schema", _cached(Draft202012Validator.check_schema))


def _cached(function):
    """Like `functools.cache`, for arguments that cannot be hashed."""
    calls = []

    def call(*arguments, **keywords):
        for earlier, result in calls:
            if earlier == (arguments, keywords):
                return result
        result = function(*arguments, **keywords)
        calls.append(((arguments, keywords), result))
        return result

    return staticmethod(call)
