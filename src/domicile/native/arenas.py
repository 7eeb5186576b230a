"""Layouts of arenas: linked code and data that is outside the image and can be freed.

See `docs/internals/load-contexts.md`.
"""

from enum import IntEnum

from domicile.native.objects import ObjectHeader
from domicile.native.primitives import U32, Inline, Items, Ptr, Struct

OWNER_SHIFT = 6  # Region addresses are assigned to arenas in 64-byte chunks.


class ArenaState(IntEnum):
    """The lifecycle state of an arena. Only the collector sets DEAD, and only the engine sets FREE."""

    FREE = 0
    DEAD = 1
    NON_COLLECTIBLE = 2  # Lives as long as the domain.
    HELD = 3  # Collectible, but not released yet.
    RELEASED = 4  # Lives as long as it is reachable.


class RootChunk(Struct):
    """The header of a block of words that may be references, and are roots only while their arena is reachable."""

    next: RootChunk
    size: int


class Anchor(ObjectHeader):
    """An object inside an arena, through which a reference keeps the arena alive. Its fields are roots of the arena."""

    loader_allocator: object  # The arena's `LoaderAllocator`, created when CoreLib first requests it.


class Attachment(Struct):
    """The header of a native allocation that is freed with its arena. The words that follow are roots of the arena."""

    next: Attachment
    size: int
    destructor: int  # Bootstrap code that is called with the address of the words while the world is stopped, or 0.
    padding: int


class Arena(Struct):
    state: ArenaState
    members: Items[Arena]  # For a joint arena: the arenas that its contents reference. It dies with the first of them.
    binder: int  # Nonzero if the arena belongs to an `AssemblyLoadContext`.
    roots: RootChunk
    anchor: Anchor
    attachments: Attachment
    # Per-collection state.
    is_reached: bool
    is_scanned: bool
    last_deferred: int
    next_dead: Arena


class ArenaTables(Struct):
    """The domain's arena lookup tables. All fields are zero until the first arena is opened."""

    owners: Ptr[U32]  # For each chunk of the region, the number of its arena, or 0 for none.
    code_ranges: Ptr[U32]  # For each chunk of an arena's code, the offset of its unit's `CodeRange`.
    records: Ptr[Inline[Arena]]
    count: int
    # Collector entry points, which are linked only in a domain that has arenas.
    collect_roots: int
    mark_reached: int
    sweep_dead: int
    release_dead: int
    region_size: int  # Written last, which publishes the other fields.
