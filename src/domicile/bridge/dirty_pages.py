"""Finds the pages of a memory range that have been written, without reading them and without a signal handler.

The kernel write-protects the range through an asynchronous userfaultfd, and resolves each fault itself. `PAGEMAP_SCAN`
lists the pages that have faulted and protects them again. It needs Linux 6.7, and a seccomp filter may deny it.
"""

import fcntl
import os
import resource
import struct
import threading
from array import array
from contextlib import suppress
from functools import cache

from domicile.shim import ffi

_PAGE_BYTES = 4096
_MAX_MONITORS = 64  # Each monitor splits a memory mapping of the process.
_MAX_REGIONS = 64

_USERFAULTFD, _USER_MODE_ONLY = 323, 1
_UFFDIO_API, _UFFDIO_REGISTER, _UFFDIO_UNREGISTER = 0xC018AA3F, 0xC020AA00, 0x8010AA01
_API_VERSION, _FEATURE_WP_UNPOPULATED, _FEATURE_WP_ASYNC, _MODE_WP = 0xAA, 1 << 13, 1 << 15, 2
_PAGEMAP_SCAN, _SCAN_WP_MATCHING, _SCAN_CHECK_WPASYNC, _PAGE_IS_WRITTEN = 0xC0606610, 1, 2, 2
_SCAN_ARGUMENTS = struct.Struct("12Q")  # struct pm_scan_arg

_lock = threading.RLock()
_monitors: list[PageMonitor] = []  # Oldest first. None overlap, since a scan consumes the state of its pages.


@cache
def open_descriptors() -> tuple[int, int] | None:
    """Return this process's userfaultfd and pagemap descriptors, or None if either cannot be opened."""
    if (userfault := ffi.call_function("syscall", _USERFAULTFD, os.O_CLOEXEC | _USER_MODE_ONLY)) < 0:
        return None
    try:
        features = _FEATURE_WP_UNPOPULATED | _FEATURE_WP_ASYNC
        fcntl.ioctl(userfault, _UFFDIO_API, struct.pack("3Q", _API_VERSION, features, 0))
        return userfault, os.open("/proc/self/pagemap", os.O_RDONLY)
    except OSError:
        os.close(userfault)
        return None


def _reset_after_fork() -> None:
    """Discard the monitors and descriptors, which refer to the parent's address space."""
    global _lock
    _lock = threading.RLock()
    for descriptor in (open_descriptors() or ()) if _monitors else ():
        os.close(descriptor)
    for monitor in _monitors:
        monitor.is_active = False
    _monitors.clear()
    open_descriptors.cache_clear()


os.register_at_fork(after_in_child=_reset_after_fork)


class PageMonitor:
    """Tracks writes to the `size` bytes at `address`, until a newer monitor replaces it or the range is unmapped."""

    def __init__(self, address: int, size: int) -> None:
        self.address, self._size, self.is_active = address, size, False
        self._start, self._end = address + -address % _PAGE_BYTES, (address + size) // _PAGE_BYTES * _PAGE_BYTES
        self._partial_pages = [(0, self._start - address), (self._end - address, size)]
        self._regions, self._fault_count = array("Q", [0] * 3 * _MAX_REGIONS), -1
        with _lock, suppress(OSError):
            if not (descriptors := open_descriptors()):
                return
            self._userfault, self._pagemap = descriptors
            overlapping = [other for other in _monitors if other._start < self._end and self._start < other._end]
            for other in overlapping or _monitors[: len(_monitors) >= _MAX_MONITORS]:
                other._deactivate_monitor()
            registration = struct.pack("4Q", self._start, self._end - self._start, _MODE_WP, 0)
            fcntl.ioctl(self._userfault, _UFFDIO_REGISTER, registration)
            _monitors.append(self)
            self.is_active = True

    def _deactivate_monitor(self) -> None:
        self.is_active = False
        _monitors.remove(self)
        with suppress(OSError):  # The range has been unmapped.
            fcntl.ioctl(self._userfault, _UFFDIO_UNREGISTER, struct.pack("2Q", self._start, self._end - self._start))

    def take_dirty_ranges(self) -> list[tuple[int, int]]:
        """Return the start and end offsets of the ranges that may have been written since the previous call."""
        with _lock:
            if not self.is_active:
                return [(0, self._size)]
            # A scan takes time in proportion to the size, and is needless while no thread has had a page fault.
            usage = resource.getrusage(resource.RUSAGE_SELF)
            previous_count, self._fault_count = self._fault_count, usage.ru_minflt + usage.ru_majflt
            if previous_count == self._fault_count:
                return self._partial_pages
            try:
                ranges = self._scan_pages()
            except OSError:
                self._deactivate_monitor()
                return [(0, self._size)]
            return [(0, self._size)] if previous_count < 0 else [*self._partial_pages, *ranges]

    def _scan_pages(self) -> list[tuple[int, int]]:
        ranges: list[tuple[int, int]] = []
        start, regions, flags = self._start, self._regions, _SCAN_WP_MATCHING | _SCAN_CHECK_WPASYNC
        while start < self._end:
            request = _SCAN_ARGUMENTS.size, flags, start, self._end, 0, regions.buffer_info()[0], _MAX_REGIONS, 0
            arguments = array("Q", [*request, 0, _PAGE_IS_WRITTEN, 0, _PAGE_IS_WRITTEN])
            region_count = fcntl.ioctl(self._pagemap, _PAGEMAP_SCAN, arguments)
            for index in range(0, 3 * region_count, 3):
                ranges.append((regions[index] - self.address, regions[index + 1] - self.address))
            start = arguments[4]  # walk_end
        return ranges
