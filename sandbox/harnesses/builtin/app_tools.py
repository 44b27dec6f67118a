"""The mail and calendar operations, as tools of the agent's own."""

from dataclasses import dataclass

from pawbench_mcp.sandbox.apps.running import RunningApps
from pawbench_mcp.sandbox.harnesses.base import HarnessContext
from pawbench_mcp.sandbox.harnesses.builtin.tools import Result, function_schema
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.json_values import Json


@dataclass(frozen=True)
class AppTool:
    name: str
    description: str
    arguments: Json

    @property
    def schema(self) -> Json:
        properties, required = self.arguments["properties"], self.arguments["required"]
        return function_schema(self.name, self.description, properties, required)

    async def use(self, context: HarnessContext, arguments: Json) -> Result:
        assert context.apps
        try:
            return Result(await context.apps.call(self.name, arguments))
        except InputError as error:
            return Result(str(error))


def app_tools(apps: RunningApps) -> list[AppTool]:
    return [AppTool(tool["name"], tool["description"], tool["inputSchema"]) for tool in apps.tools]
