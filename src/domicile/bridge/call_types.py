"""The types that describe one call from Python: its mode, its argument conversions and their pending write-backs."""

from collections import Counter
from collections.abc import Callable
from enum import Enum, auto
from typing import Any, Protocol

from domicile.bridge.type_metadata import Overload


class CallMode(Enum):
    BOUND = auto()  # The first argument is the object through which the member was reached.
    UNBOUND = auto()
    NEW = auto()  # The first argument is a wrapper that has no managed object yet.


class ArgumentCopy(Protocol):
    """The .NET copy of a buffer or collection argument."""

    def has_changed(self) -> bool:
        """Return whether the copy has changed since its creation or its last write-back."""

    def write_back(self) -> None: ...


class CallScope:
    """The keep-alive references and pending write-backs of one call's conversions."""

    def __init__(self, overload: Overload | None = None) -> None:
        self.overload = overload
        self.keep_alive: list[object] = []  # The objects that span arguments point into.
        self.copies: dict[int, ArgumentCopy] = {}  # By the identity of a buffer's exporter, or of the collection made.
        self.cancellation_source: Any = None  # The source of a `CancellationToken` that the caller has left out.
        self.buffers: list[tuple[int, Any]] = []  # For each buffer: the ID of its memory's owner, and its copy or None.

    def save_snapshots(self, *, is_exposed: bool) -> None:
        """Snapshot each copied buffer that other code may modify during the call.

        All buffers are snapshotted if `is_exposed` is true, and otherwise only aliased buffers.
        """
        owners = [owner for owner, _ in self.buffers]
        shared = {owner for owner, count in Counter(owners).items() if count > 1} if len(owners) > 1 else ()
        for owner, copy in self.buffers:
            if copy and (is_exposed or owner in shared):
                copy.save_snapshot()

    def write_back_copies(self) -> None:
        """Write back every changed copy.

        All copies are compared before any copy is written back, since buffers may overlap.
        """
        for copy in [candidate for candidate in self.copies.values() if candidate.has_changed()]:
            copy.write_back()


Converter = Callable[[Any, CallScope | None], Any]
# Without a converter, native code marshals the value directly, as it does any value that passes the same guards.
Conversion = tuple[int, Converter | None] | Exception
