"""Helpers that code compiled at the debug tier calls."""

from typing import cast

from domicile.native.declarations import helper
from domicile.native.objects import MAX_STUBS, STUB_BYTES, Entry
from domicile.native.primitives import I32, Ptr, is_below
from domicile.runtime.domain import region
from domicile.runtime.queries import compile_entry

_DISPLACEMENT_OFFSET = 1  # Within a stub's jump. The displacement is 0 until the method is compiled.


@helper
def prepare_call(target: int) -> None:
    """Compile `target` if it is an unresolved stub, because a debugger cannot step into a call through the JIT."""
    if is_below(target - region.stubs, MAX_STUBS * STUB_BYTES) and not cast(Ptr[I32], target + _DISPLACEMENT_OFFSET)[0]:
        compile_entry(cast(Entry, target))
