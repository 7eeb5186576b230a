"""The options of one run. All except `gc` and `deny` are diagnostic, and do not change results."""

from dataclasses import dataclass

GC_MODES = ("workstation", "server")
NAME_HASH_RANGE = range(1 << 16)


@dataclass(frozen=True)
class RunOptions:
    gc: str | None = None
    """The GC mode, which overrides runtimeconfig.json."""
    deny: frozenset[str] = frozenset()
    """The deny list, as `parse_deny_list` returns it."""
    tier: int | None = None
    """Compile every method at this tier."""
    dump: str | None = None
    """Print the IL, IR, LLVM text and machine code of the methods that match this pattern."""
    log: bool = False
    """Log each compilation and query."""
    perf_map: bool = False
    """Name methods for perf."""
    explain_unloads: str | None = None
    """At exit, print as `text` or `json` what retains each load context that failed to unload."""
    gdb: bool = False
    """Name methods for gdb."""
    debug: bool = False
    """Compile everything outside the framework without optimisation, and register its lines and variables with gdb."""
    optimize_only: tuple[int, int] | None = None
    """Optimise only the methods whose name hashes are in this inclusive subrange of `NAME_HASH_RANGE`."""
