"""Finds the blocks in which memory differs from its snapshot."""

from collections.abc import Iterator

from domicile.shim import ffi
lazy from domicile.bridge.dirty_pages import PageMonitor

Patch = tuple[int, bytes]  # An offset, and the new content there.
Snapshot = bytes | bytearray

MIN_MONITORED_BYTES = 1 << 18
_BLOCK_BYTES = 1 << 12
_COMPARISONS_BEFORE_MONITORING = 16


class PatchFinder:
    """Compares one buffer with its snapshot repeatedly.

    For a large buffer only the dirty pages are compared, if the kernel reports dirty pages.
    """

    def __init__(self, *, is_private_memory: bool) -> None:
        """Create a finder for one buffer.

        `is_private_memory` is false if another process or another mapping may write to the buffer.
        """
        self._is_private_memory = is_private_memory
        self._monitor: PageMonitor | None = None
        self._comparison_count, self._is_comparing = 0, False

    def find_patches(self, content: memoryview, snapshot: Snapshot) -> list[Patch]:
        """Return patches for the blocks of the bytes `content` that differ from `snapshot`.

        The caller must apply the patches to `snapshot`.
        """
        patches: dict[int, bytes] = {}
        was_interrupted, self._is_comparing = self._is_comparing, True  # A signal may discard the dirty ranges.
        for start, end in [(0, len(content))] if was_interrupted else self._take_dirty_ranges(content):
            if not snapshot.startswith(content[start:end], start):
                patches.update(_bisect_blocks(content, snapshot, start // _BLOCK_BYTES, -(-end // _BLOCK_BYTES)))
        self._is_comparing = False
        return list(patches.items())

    def _take_dirty_ranges(self, content: memoryview) -> list[tuple[int, int]]:
        if len(content) >= MIN_MONITORED_BYTES and self._is_private_memory:
            address = ffi.get_buffer_address(content)
            if self._monitor and self._monitor.is_active and self._monitor.address == address:
                return self._monitor.take_dirty_ranges()
            self._monitor, self._comparison_count = None, self._comparison_count + 1
            if self._comparison_count % _COMPARISONS_BEFORE_MONITORING == 0:
                self._monitor = PageMonitor(address, len(content))
        return [(0, len(content))]


def _bisect_blocks(content: memoryview, snapshot: Snapshot, start_block: int, end_block: int) -> Iterator[Patch]:
    blocks = content[(offset := start_block * _BLOCK_BYTES) : end_block * _BLOCK_BYTES]
    if snapshot.startswith(blocks, offset):
        return
    if end_block - start_block == 1:
        yield offset, bytes(blocks)
    else:
        yield from _bisect_blocks(content, snapshot, start_block, middle := (start_block + end_block) // 2)
        yield from _bisect_blocks(content, snapshot, middle, end_block)


def apply_patches(snapshot: Snapshot, patches: list[Patch]) -> bytearray:
    """Return `snapshot` with `patches` applied, in place if it is mutable."""
    patched = snapshot if isinstance(snapshot, bytearray) else bytearray(snapshot)
    for offset, content in patches:
        patched[offset : offset + len(content)] = content
    return patched
