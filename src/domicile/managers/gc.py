"""The `gc` manager, which is notified of collections, sets the nursery size, and may refuse `GC.Collect`."""

from typing import NamedTuple, Protocol


class Collection(NamedTuple):
    """The statistics of one garbage collection. Sizes are in bytes."""

    number: int  # The collection's sequence number, starting at 1.
    is_full: bool
    cause: str  # "budget" if the nursery was full, "request" if explicit, or "shortage" under memory pressure.
    pause: float  # The seconds for which every thread was stopped.
    allocated: int  # The bytes allocated since the previous collection.
    live: int  # After a minor collection, this includes dead old objects.
    committed: int


class GcStatistics(NamedTuple):
    """Collector totals since the domain started. Sizes are in bytes."""

    collections: int
    full_collections: int
    pause: float  # In seconds.
    allocated: int
    in_use: int  # The bytes that objects occupy, including dead ones that have not been collected yet.


class GcManager(Protocol):
    """The protocol of the `gc` manager. Every method is optional."""

    def permit(self, generation: int) -> bool:
        """Return whether the program's `GC.Collect` call for `generation` may run a collection."""
        return True

    def nursery_size(self) -> int | None:
        """Return the number of bytes to allocate before the next collection, or None for the collector's default.

        This is called at startup and after each collection.
        """
        return None

    def collected(self, collection: Collection) -> None:
        """Handle the completed garbage `collection`.

        This method is called on the thread that ran the collection, after the other threads have resumed.
        """
        return
