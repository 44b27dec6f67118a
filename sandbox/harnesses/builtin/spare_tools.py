"""Tools for the `many-tools` variant. They all work and add no ability, so what differs is the length of the menu."""

from pawbench_mcp.sandbox.harnesses.base import HarnessContext
from pawbench_mcp.sandbox.harnesses.builtin.tools import Result, Tool, run


def _command(name: str, description: str, program: str, *parameters: str) -> Tool:
    async def use(context: HarnessContext, *values: str) -> Result:
        return await run(context, [*program.split(), *values])

    return Tool(name, description, parameters, use)


SPARE_TOOLS = (
    _command("list_folder", "List a folder's entries.", "ls -la --", "path"),
    _command("list_tree", "List everything below a folder.", "ls -R --", "path"),
    _command("find_files", "Find files whose names match a pattern.", "find . -name", "pattern"),
    _command("search_text", "Search files for a regular expression.", "grep -rnE --", "pattern", "path"),
    _command("read_start", "Read a file's first 20 lines.", "head -n 20 --", "path"),
    _command("read_end", "Read a file's last 20 lines.", "tail -n 20 --", "path"),
    _command("count_words", "Count a file's lines, words and bytes.", "wc --", "path"),
    _command("sort_lines", "Show a file's lines in order.", "sort --", "path"),
    _command("compare_files", "Show how two files differ.", "diff -u --", "first", "second"),
    _command("copy", "Copy a file or folder.", "cp -R --", "source", "destination"),
    _command("move", "Move or rename a file or folder.", "mv --", "source", "destination"),
    _command("delete", "Delete a file.", "rm --", "path"),
    _command("make_folder", "Make a folder.", "mkdir -p --", "path"),
    _command("set_mode", "Change a file's permissions.", "chmod --", "mode", "path"),
    _command("disk_usage", "Show how much room a path takes.", "du -sh --", "path"),
    _command("checksum", "Compute a file's checksum.", "cksum --", "path"),
    _command("list_archive", "List a tar archive's members.", "tar -tf", "path"),
    _command("format_json", "Show a JSON file, indented.", "python3 -m json.tool --", "path"),
    _command("run_python", "Run Python code.", "python3 -c", "code"),
    _command("current_time", "Tell the date and time.", "date"),
)
