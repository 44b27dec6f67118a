"""Leaderboards and comparisons as PNG images. Drawing is CPU-bound, so call these functions in a thread."""

# matplotlib types the keyword arguments of most methods as unknown.
# pyright: reportUnknownMemberType=false, reportUnknownVariableType=false

import io
import threading
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pawbench_mcp.server.analysis.compare import SideBySide
from pawbench_mcp.server.analysis.comparison import Comparison
from pawbench_mcp.server.analysis.leaderboard import Leaderboard, Row
from pawbench_mcp.server.analysis.pairing import Change
from pawbench_mcp.tasks.common.text import points

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_LINES = 30
MAX_COLUMNS = 14
BLUE, GREY, GREEN, RED = "#2563a8", "#7b8494", "#1a7f4b", "#c2372e"

_drawing = threading.Lock()
"""Only one thread may draw at a time, because matplotlib's settings are global."""


@dataclass(frozen=True)
class _Line:
    name: str
    value: float | None
    low: float | None
    high: float | None
    colour: str


def leaderboard_chart(board: Leaderboard) -> bytes:
    """Draw a heat map if the rows form a matrix, and otherwise each row's score and interval."""
    title = f"{_short(board.suite, 60)}: {_short(board.slice, 60)}"
    if board.split_by:
        cells = {(row.name, row.column): row for row in board.rows}
        return _heat_map(f"{title}, by {board.split_by}", cells)

    cells = {row.axes or (row.model or "", row.harness or ""): row for row in board.rows}
    models = {model for model, _ in cells}
    harnesses = {harness for _, harness in cells}
    if min(len(models), len(harnesses)) > 1 and len(cells) > max(len(models), len(harnesses)):
        return _heat_map(title, cells)

    lines = [
        _Line(row.name + _flag(row), row.score, row.ci_low, row.ci_high, BLUE if row.rank else GREY)
        for row in board.rows
    ]
    return _intervals(title, lines, "Points, with 95% interval. * has gaps, which are left out")


def comparison_chart(comparison: Comparison | SideBySide) -> bytes:
    """Draw the difference and its interval for each slice, or for each subset if there are several."""
    named: list[tuple[str, Change]]
    if isinstance(comparison, SideBySide):
        first = comparison.subsets[0]
        named = [(comparison.name_of(subset), subset) for subset in comparison.subsets]
    else:
        first = comparison
        named = [(change.slice, change) for change in [comparison, *comparison.by_slice]]

    colours = {"better": GREEN, "worse": RED}
    lines = [
        _Line(name, change.difference, change.ci_low, change.ci_high, colours.get(change.verdict, GREY))
        for name, change in named
    ]
    title = f"{_short(first.candidate, 60)}\nagainst {_short(first.baseline, 60)}"
    return _intervals(
        title,
        lines,
        "Difference in points, with 95% interval. Among this many slices, grey may be chance",
        around_zero=True,
    )


def _heat_map(title: str, cells: dict[tuple[str, str], Row]) -> bytes:
    if not cells:
        return _intervals(title, [], "Points")

    names = list(dict.fromkeys(name for name, _ in cells))
    columns = sorted({column for _, column in cells})
    if len(names) > MAX_LINES or len(columns) > MAX_COLUMNS:
        title += f"\n(cut from {len(names)} rows and {len(columns)} columns)"
    names, columns = names[:MAX_LINES], columns[:MAX_COLUMNS]
    grid: list[list[Row]] = []
    for name in names:
        grid.append([cells.get((name, column), Row()) for column in columns])

    def draw(axes: "Axes") -> None:
        shades = [list(map(_shade, line)) for line in grid]
        lowest, highest = axes.imshow(shades, cmap="Blues", aspect="auto").get_clim()
        for y, line in enumerate(grid):
            for x, row in enumerate(line):
                is_dark = shades[y][x] > lowest + 0.6 * (highest - lowest)
                text = "-" if row.score is None else points(row.score) + _flag(row)
                axes.text(x, y, text, ha="center", va="center", color="white" if is_dark else "black")

        axes.set_xticks(range(len(columns)), map(_short, columns), rotation=25, ha="right")
        axes.set_yticks(range(len(names)), map(_short, names))
        axes.set_xlabel("Points. * has gaps, which are left out")

    return _png(title, (4.5 + 0.75 * len(columns), 2 + 0.38 * len(names)), draw)


def _shade(row: Row) -> float:
    """Return the value that colours a row's square. An unranked row gets NaN, which matplotlib leaves blank."""
    if row.rank and row.score is not None:
        return row.score
    return float("nan")


def _intervals(title: str, lines: Sequence[_Line], legend: str, *, around_zero: bool = False) -> bytes:
    if len(lines) > MAX_LINES:
        title += f"\n(the first {MAX_LINES} of {len(lines)})"
    shown = lines[:MAX_LINES]

    def draw(axes: "Axes") -> None:
        for y, line in enumerate(shown):
            if line.low is not None and line.high is not None:
                axes.plot([100 * line.low, 100 * line.high], [y, y], color=line.colour, linewidth=2)
            if line.value is not None:
                axes.plot([100 * line.value], [y], "o", color=line.colour, clip_on=False)

        labels = [f"{_short(line.name)}   {points(line.value)}" for line in shown]
        axes.set_yticks(range(len(shown)), labels)
        axes.set_ylim(max(1, len(shown)) - 0.5, -0.5)
        axes.set_xlabel(legend)
        axes.grid(axis="x", color="#e3e6eb")
        if around_zero:
            axes.axvline(0, color="black", linewidth=0.8)
        else:
            axes.set_xlim(0, 100)

    return _png(title, (9.5, 1.8 + 0.3 * len(shown)), draw)


def _png(title: str, inches: tuple[float, float], draw: Callable[["Axes"], None]) -> bytes:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    content = io.BytesIO()
    style = rc_context({"text.parse_math": False})  # A `$` in a name is text.
    with _drawing, style, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = Figure(figsize=inches, dpi=100, layout="constrained")
        axes = figure.add_subplot(frame_on=False)
        axes.tick_params(length=0)
        figure.suptitle(title)
        draw(axes)
        figure.savefig(content, format="png")
    return content.getvalue()


def _flag(row: Row) -> str:
    """Return an asterisk if the row has errors, or missing or unfinished cells."""
    has_gaps = any(count for status, count in row.counts.items() if status != "scored")
    return "*" if has_gaps else ""


def _short(name: str, most: int = 40) -> str:
    """Shorten a long name by replacing its middle with an ellipsis."""
    return name if len(name) <= most else f"{name[: most // 2]}…{name[-most // 2 + 1 :]}"
