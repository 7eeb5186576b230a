"""Garbage collection control, memory statistics and stack traces, which need no manager."""

from collections.abc import Sequence

from domicile.native import host_abi
from domicile.native.host_abi import OLD_GENERATION
lazy from domicile.bridge.context import BridgeContext
lazy from domicile.bridge.tracebacks import get_source_locations
lazy from domicile.host.native_exports import NativeExports
lazy from domicile.managers.debugging import Frame, Stack
lazy from domicile.managers.gc import GcStatistics
lazy from domicile.managers.memory import MemoryUsage

_TICKS_PER_SECOND = 10_000_000


def resolve_frames(bridge: BridgeContext, addresses: Sequence[int]) -> tuple[Frame, ...]:
    return tuple([Frame(*location) for location in get_source_locations(bridge, addresses)])


class DiagnosticsMixin:
    """The diagnostic methods of `Domain`."""

    _exports: NativeExports

    @property
    def _bridge(self) -> BridgeContext:
        raise NotImplementedError

    def collect(self, *, full: bool = True) -> None:
        """Run a full garbage collection, or a young collection if `full` is false.

        Python objects that were referenced only by unreachable .NET objects are released.
        """
        self._bridge.retention.verify_retainers()
        self._bridge.peers.collect_garbage(OLD_GENERATION if full else 0)
        self._bridge.retention.prune_arrays()

    def gc_statistics(self) -> GcStatistics:
        gc = self._bridge.get_core_class("System.GC")
        return GcStatistics(
            collections=gc.CollectionCount(0),
            full_collections=gc.CollectionCount(OLD_GENERATION),
            pause=gc.GetTotalPauseDuration().Ticks / _TICKS_PER_SECOND,
            allocated=gc.GetTotalAllocatedBytes(True),
            in_use=gc.GetTotalMemory(False),
        )

    def memory_usage(self) -> MemoryUsage:
        """Return the memory that counts towards `memory_limit`."""
        _ = self._bridge
        accounting = self._exports.view_state(host_abi.MemoryAccounting)
        credit = self._exports.view_state(host_abi.NativeBlocks).credit
        return MemoryUsage(heap=accounting.committed, outside=accounting.native_bytes - credit)

    def signal_memory_pressure(self, load: float = 1.0) -> None:
        """Report a memory load of at least `load` (0 to 1) to the program, and release the memory that it frees."""
        if not 0 <= load <= 1:
            raise ValueError(f"load must be between 0 and 1, not {load}")
        self._bridge.peers.sweep_peers()
        self._exports.bind_function(host_abi.signal_memory_pressure)(round(100 * load))

    def stacks(self) -> list[Stack]:
        """Return a consistent snapshot of the stacks of all threads that are in managed code."""
        bridge = self._bridge
        snapshot = self._exports.bind_function(host_abi.list_stacks)()
        stack_data, start, stacks = memoryview(snapshot[0]).tolist(), 1, []
        while start < stack_data[0]:
            end = stack_data.index(0, start + 1)
            if frames := resolve_frames(bridge, stack_data[start + 1 : end]):
                stacks.append(Stack(stack_data[start], snapshot[start], frames))
            start = end + 1
        return sorted(stacks, key=lambda stack: stack.thread_id)
