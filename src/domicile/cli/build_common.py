"""Code that `build` and `missing` share: the compiler, progress and diagnostics of the reachability analysis."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager

from rich.console import Console
from rich.live import Live

from domicile.aot import cpu_targets, diagnostics
from domicile.aot.parallel_compiler import ParallelCompiler
from domicile.aot.reachability.dependency_graph import DependencyGraph
from domicile.cli.console import escape_control_characters, print_diagnostic
from domicile.shim.application import Application
from domicile.shim.directories import find_cache_directory

_PROGRESS_STEP = 100


def open_compiler(application: Application, cpu: str) -> closing[ParallelCompiler]:
    return closing(ParallelCompiler(application, cpu_targets.get_target_processor(cpu), find_cache_directory()))


@contextmanager
def show_progress() -> Iterator[Callable[[DependencyGraph], None]]:
    """Yield a callback that prints a progress line if stderr is a terminal. The line is cleared on exit."""
    live = Live(
        console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
    )

    def update_progress(graph: DependencyGraph) -> None:
        if not len(graph.units) % _PROGRESS_STEP:
            live.update(f"{len(graph.units)} units, {graph.compiler.compiled_count} to compile", refresh=True)

    with live:
        yield update_progress


def print_diagnostics(graph: DependencyGraph, explained_names: Iterable[str], *, is_recorded: bool = False) -> None:
    """Print the warnings for `graph`, and the dependency path to each of `explained_names`.

    If `is_recorded` is true, omit the warnings about code that a profile run would have added.
    """
    for warning in diagnostics.iterate_warnings(graph, is_recorded=is_recorded):
        print_diagnostic("warning", warning)
    for name in explained_names:
        print(*map(escape_control_characters, diagnostics.explain_reachability(graph, name)), sep="\n")
