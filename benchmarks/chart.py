"""Plots the times in docs/performance.md as ratios to the peer, on a logarithmic scale."""

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from measurement import ROOT, Table
from page import format_number
from results import Result

CHART = ROOT / "docs/performance.svg"
_WIN, _LOSS = "#0072b2", "#d55e00"
_SERIES = (("o", "#0072b2"), ("x", "#000000"), ("s", "#009e73"))
_SPEED_SECTIONS = ("steady", "aot")
_OTHER_SECTIONS = ("start", "roslyn", "calls", "reload")
_INCHES_PER_ROW = 0.22


def _plot_speed_ratios(axes: Axes, tables: list[Table], labels: list[str]) -> None:
    columns = [(table, column) for table in tables for column in range(len(table.columns))]
    for (table, column), (marker, colour) in zip(columns, _SERIES, strict=False):
        ratios, row_indexes = (
            [row.compute_ratio(column) for row in table.rows],
            [labels.index(row.label) for row in table.rows],
        )
        name = table.columns[column].replace("`", "")
        axes.plot(ratios, row_indexes, marker, color=colour, fillstyle="none", label=name)
    if columns:
        axes.legend(fontsize="small")


def _configure_axes(axes: Axes, title: str, labels: list[str], ticks: list[float]) -> None:
    axes.set(title=title, xscale="log", ylim=(len(labels) - 0.4, -0.6))
    limits = axes.get_xlim()
    axes.set_xticks(ticks, [format_number(tick) if tick >= 1 else f"1/{format_number(1 / tick)}" for tick in ticks])
    axes.set_xlim(min(limits[0], 0.5), limits[1])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_yticks(range(len(labels)), [label.replace("`", "") for label in labels])
    axes.axvline(1, color="black", linewidth=0.8)
    axes.grid(color="#e5e5e5")
    axes.set_axisbelow(True)


def write_chart(results: dict[str, Result]) -> None:
    speeds = [results[name].tables[0] for name in _SPEED_SECTIONS if name in results]
    programs = list(dict.fromkeys(row.label for table in speeds for row in table.rows))
    other_ratios = {
        row.label: ratio
        for name in _OTHER_SECTIONS
        if name in results
        for row in results[name].tables[0].rows
        if row.unit != "MB" and (ratio := row.compute_ratio(0))
    }
    heights = [len(programs) + 1, len(other_ratios) + 1]
    # Keep text as SVG text, and make the output deterministic.
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": CHART.name, "font.size": 9}):
        figure = Figure(figsize=(9, 1.4 + _INCHES_PER_ROW * sum(heights)), layout="constrained")
        upper, lower = figure.subplots(2, height_ratios=heights)
        _plot_speed_ratios(upper, speeds, programs)
        _configure_axes(upper, "Steady state, relative to dotnet", programs, [2.0**power for power in range(-3, 7)])
        colours = [_WIN if ratio >= 1 else _LOSS for ratio in other_ratios.values()]
        lower.barh(range(len(other_ratios)), [ratio - 1 for ratio in other_ratios.values()], 0.6, left=1, color=colours)
        _configure_axes(
            lower,
            "Startup, calls and reloading, relative to dotnet or pythonnet",
            [*other_ratios],
            [10.0**n for n in range(-4, 4)],
        )
        lower.set_xlabel("Speed ratio (above 1: Domicile is faster)")
        if busy_sections := [
            name for name in (*_SPEED_SECTIONS, *_OTHER_SECTIONS) if name in results and not results[name].is_quiet
        ]:
            figure.suptitle(f"Approximate, measured under other load: {', '.join(busy_sections)}", color=_LOSS)
        figure.savefig(CHART, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
