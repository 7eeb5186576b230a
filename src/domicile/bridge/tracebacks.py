"""Managed frames as entries of a Python traceback."""

from itertools import count
from types import FunctionType, TracebackType
lazy from collections.abc import Iterable, Iterator, Sequence

lazy from domicile.bridge.protocols import FunctionSource

_MAX_FRAMES = 200
_BRIDGE = __name__.rpartition(".")[0]  # The package has another name in a wheel.


def _yield_placeholder() -> Iterator[None]:
    yield


def create_traceback_entry(name: str, file: str, line: int) -> TracebackType:
    """Return a traceback entry for `name` at `file` and `line`.

    It uses the frame of an unstarted generator, which has no caller and so keeps no real frame alive.
    """
    code = _yield_placeholder.__code__.replace(co_name=name, co_qualname=name, co_filename=file, co_firstlineno=line)
    return TracebackType(None, FunctionType(code, {})().gi_frame, -1, line)


def strip_internal_frames(traceback: TracebackType | None, package: str = _BRIDGE) -> TracebackType | None:
    """Return `traceback` without its outermost frames that belong to `package`."""
    while traceback and str(traceback.tb_frame.f_globals.get("__name__")).startswith(f"{package}."):
        traceback = traceback.tb_next
    return traceback


def extend_traceback(traceback: TracebackType | None, entries: Iterable[TracebackType]) -> TracebackType | None:
    """Return `traceback` with copies of `entries` prepended as caller frames. `entries` is ordered innermost first."""
    for entry in entries:
        traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return traceback


def get_source_locations(bridge: FunctionSource, addresses: Sequence[int]) -> Iterator[tuple[str, str, int]]:
    """Yield the name, file and line of each method that is active at the return `addresses`."""
    for address in addresses[:_MAX_FRAMES]:
        for depth in count():
            location = bridge.native_types.find_frame((address, depth))
            if not location:
                break
            if frame := bridge.queries.find_frame(location[0] - bridge.provider.base, location[1]):
                yield frame


def build_traceback_entries(bridge: FunctionSource, trace: bytes) -> list[TracebackType]:
    """Return the entries, innermost first, for the return addresses in an exception's `trace`."""
    return [create_traceback_entry(*location) for location in get_source_locations(bridge, memoryview(trace).cast("q"))]
