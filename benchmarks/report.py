"""Rows, and the table that they make."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    measure: str
    unit: str
    ours: float
    against: str = ""
    theirs: float | None = None
    #: Bounds on ours / theirs, or on ours itself if there is no comparison.
    at_least: float | None = None
    at_most: float | None = None


def percentile(values: Sequence[float], percent: int) -> float:
    """Nearest rank, so it is always a value that was measured."""
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]


def table(rows: Iterable[Row], *, judged: bool) -> str:
    head = ["Measure", "Ours", "Compared with", "Its figure", "Ratio", "Target", "Result"]
    lines = [head, ["---"] * len(head), *(_cells(row, judged) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _cells(row: Row, judged: bool) -> list[str]:
    value, show = row.ours, lambda number: f"{_figure(number)} {row.unit}"
    ours, theirs, ratio, target, result = show(row.ours), "", "", "", ""
    if row.theirs is not None:
        theirs = show(row.theirs)
        value, show = row.ours / row.theirs, _ratio
        ratio = show(value)
    if row.at_least is not None:
        target, result = f"≥ {show(row.at_least)}", "met" if value >= row.at_least else "missed"
    elif row.at_most is not None:
        target, result = f"≤ {show(row.at_most)}", "met" if value <= row.at_most else "missed"
    if result and not judged:
        result = "not judged (--quick)"
    return [row.measure, ours, row.against, theirs, ratio, target, result]


def _figure(number: float) -> str:
    return f"{number:,.0f}" if abs(number) >= 100 else f"{number:.3g}"


def _ratio(number: float) -> str:
    return f"1/{_figure(1 / number)}" if 0 < number < 0.1 else _figure(number)
