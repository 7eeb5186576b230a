"""Rewrites the tables between the markers in docs/performance.md, and leaves the prose unchanged."""

import re
from collections.abc import Iterator, Sequence
from statistics import geometric_mean, median

from measurement import ROOT, Row, Table
from results import Result

PAGE = ROOT / "docs/performance.md"
_LARGER_UNITS = {"ns": "µs", "µs": "ms", "ms": "s"}


def format_number(value: float) -> str:
    """Format `value` with three significant digits."""
    return f"{float(f'{value:.3g}'):,.10f}".rstrip("0").rstrip(".")


def _format_ratio(ratio: float | None) -> str:
    if ratio is None:
        return ""
    return (
        f"{ratio:.2f}" if 0.1 <= ratio < 10 else format_number(ratio) if ratio > 1 else f"1/{format_number(1 / ratio)}"
    )


def _format_quantity(value: float | None, unit: str) -> str:
    if value is None:
        return ""
    if value >= 1000 and unit in _LARGER_UNITS:
        return _format_quantity(value / 1000, _LARGER_UNITS[unit])
    return f"{format_number(value)} {unit}"


def _format_cells(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _format_row(row: Row, *, has_ratios: bool) -> str:
    cells = [f"`{row.label}`" if "_" in row.label and " " not in row.label else row.label]
    cells += [_format_quantity(row.theirs, row.unit)] * has_ratios
    for column, value in enumerate(row.ours):
        cells += [_format_quantity(value, row.unit), *[_format_ratio(row.compute_ratio(column))] * has_ratios]
    return _format_cells(cells)


def _format_summary_rows(table: Table) -> Iterator[str]:
    groups: dict[str, list[Row]] = {}
    for row in table.rows:
        groups.setdefault(row.label.partition("_")[0], []).append(row)
    summaries = [(f"Geometric mean, {name}", geometric_mean, rows) for name, rows in groups.items()]
    summaries += [("Geometric mean, all", geometric_mean, table.rows), ("Median, all", median, table.rows)]
    for label, summarize, rows in summaries:
        cells = [f"**{label}**", ""]
        for column in range(len(table.columns)):
            cells += [
                "",
                f"**{_format_ratio(summarize([ratio for row in rows if (ratio := row.compute_ratio(column))]))}**",
            ]
        yield _format_cells(cells)


def format_table(table: Table) -> str:
    has_ratios = bool(table.peer)
    titles = [table.peer] * has_ratios + [title for name in table.columns for title in [name, *["Ratio"] * has_ratios]]
    lines = [_format_cells(["", *titles]), "|---|" + "--:|" * len(titles)]
    lines += [_format_row(row, has_ratios=has_ratios) for row in table.rows]
    return "\n".join([*lines, *(_format_summary_rows(table) if table.has_means else ())])


def _format_section(result: Result | None) -> str:
    if not result:
        return "This section has not been measured."
    state = "otherwise idle" if result.is_quiet else "**under other load, so these results are approximate**"
    return "\n\n".join([*map(format_table, result.tables), f"Measured on {result.day}: {result.machine}, {state}."])


def write_page(results: dict[str, Result]) -> None:
    text = re.sub(
        r"(?s)<!-- (\w+) -->\n.*?<!-- /\1 -->",
        lambda match: f"<!-- {match[1]} -->\n{_format_section(results.get(match[1]))}\n<!-- /{match[1]} -->",
        PAGE.read_text(encoding="utf-8"),
    )
    PAGE.write_text(text, encoding="utf-8")
