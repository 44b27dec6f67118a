"""The queries that the page can make. The live viewer's endpoint and the MCP App's tool both end here."""

from collections.abc import Awaitable, Callable

from pydantic import ValidationError, validate_call

from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.viewer.cells import CellQueries
from pawbench_mcp.server.viewer.results import ResultQueries
from pawbench_mcp.server.viewer.runs import RunQueries
from pawbench_mcp.tasks.common.errors import InputError, describe_invalid, unknown
from pawbench_mcp.tasks.common.json_values import Json

Query = Callable[..., Awaitable[Json]]


class Queries:
    """Answers queries by name. None of them changes a result."""

    def __init__(self, context: ServerContext) -> None:
        self.context = context
        runs, results, cells = RunQueries(context), ResultQueries(context), CellQueries(context)
        queries: list[Query] = [
            *(runs.pulse, runs.runs, runs.reports, runs.activity),
            *(results.scope, results.overview, results.compare, results.findings, results.cells),
            *(cells.cell, cells.others, cells.trace, cells.tools, cells.files, cells.file),
        ]
        self._queries: dict[str, Query] = {query.__name__: validate_call(query) for query in queries}

    async def answer(self, name: str, arguments: Json) -> Json:
        """Raises InputError if the query or one of its arguments is wrong."""
        if name not in self._queries:
            raise unknown("query", name, self._queries)
        try:
            return await self._queries[name](**arguments)
        except ValidationError as error:
            raise InputError(f"An argument of the query {name} is wrong. {describe_invalid(error)}") from None
