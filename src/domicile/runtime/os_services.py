"""Operating system services: processor count, memory usage, the monotonic clock and futexes."""

from typing import cast

from domicile.native.declarations import bootstrap, c_function, inline
from domicile.native.host_abi import INFINITE
from domicile.native.primitives import (
    I32,
    NULL,
    Ptr,
    Struct,
    allocate_local,
    allocate_local_bytes,
    count_set_bits,
    external,
    fetch_add,
    take_address,
)
from domicile.runtime.cgroups import apply_cpu_limit, apply_memory_limit, read_memory_usage
from domicile.runtime.configuration import find_variable, parse_number
from domicile.runtime.domain import report_fatal_error
from domicile.runtime.libc import Mutex, fclose, fopen, fscanf, get_errno_pointer

NANOSECONDS_PER_MILLISECOND = 1_000_000
NANOSECONDS_PER_SECOND = 1_000_000_000
ALL_WAITERS = (1 << 31) - 1

_CLOCK_MONOTONIC = 1
_AFFINITY_WORDS = 128
_MAX_PROCESSOR_COUNT = 0xFFFF
_SC_PAGESIZE, _SC_PHYS_PAGES = 30, 85
_SYS_FUTEX, _SYS_MEMBARRIER = 202, 324
_MEMBARRIER_PRIVATE_EXPEDITED, _MEMBARRIER_REGISTER_PRIVATE_EXPEDITED = 8, 16
_FUTEX_WAKE, _FUTEX_WAIT_BITSET, _FUTEX_BITSET_MATCH_ANY = 129, 137, -1  # With FUTEX_PRIVATE_FLAG.


class TimeSpec(Struct):
    seconds: int
    nanoseconds: int


@c_function
def clock_gettime(clock: I32, time: TimeSpec) -> None:
    external()


@c_function
def sched_getaffinity(process: I32, size: int, mask: Ptr[int]) -> I32:
    external()


@c_function
def sysconf(name: I32) -> int:
    external()


@c_function
def syscall(number: int, *arguments: object) -> int:
    external()


@c_function
def pthread_mutex_clocklock(mutex: Mutex, clock: I32, deadline: TimeSpec) -> I32:
    external()


@bootstrap
def get_monotonic_time() -> int:
    """Return the monotonic clock's time in nanoseconds."""
    time = allocate_local(TimeSpec)
    clock_gettime(_CLOCK_MONOTONIC, time)
    return time.seconds * NANOSECONDS_PER_SECOND + time.nanoseconds


@inline
@bootstrap
def _make_time_spec(deadline: int) -> TimeSpec:
    time = allocate_local(TimeSpec)
    time.seconds, time.nanoseconds = deadline // NANOSECONDS_PER_SECOND, deadline % NANOSECONDS_PER_SECOND
    return time


@bootstrap
def lock_with_deadline(mutex: Mutex, deadline: int) -> int:
    """Lock `mutex`, waiting uninterruptibly until `deadline` at most. Return the C library's status."""
    return pthread_mutex_clocklock(mutex, _CLOCK_MONOTONIC, _make_time_spec(deadline))


@bootstrap
def futex_wait(word: Ptr[I32], value: int, deadline: int) -> None:
    """Sleep while `word` contains `value`, until `deadline` at most. Wake-ups may be spurious. `errno` is preserved."""
    saved_errno, time = get_errno_pointer()[0], _make_time_spec(deadline)
    syscall(
        _SYS_FUTEX,
        word,
        _FUTEX_WAIT_BITSET,
        value,
        time if deadline != INFINITE else NULL,
        NULL,
        _FUTEX_BITSET_MATCH_ANY,
    )
    get_errno_pointer()[0] = saved_errno


@bootstrap
def futex_wake(word: Ptr[I32], count: int) -> None:
    syscall(_SYS_FUTEX, word, _FUTEX_WAKE, count)


@bootstrap
def futex_broadcast(futex_word: Ptr[I32]) -> None:
    """Increment `futex_word` and wake all its waiters, including threads that have read the word but not yet slept."""
    fetch_add(futex_word, 1)
    futex_wake(futex_word, ALL_WAITERS)


@bootstrap
def fence_other_threads() -> None:
    """Make every other thread of the process execute a full memory fence during this call."""
    if syscall(_SYS_MEMBARRIER, _MEMBARRIER_PRIVATE_EXPEDITED, 0, 0):
        syscall(_SYS_MEMBARRIER, _MEMBARRIER_REGISTER_PRIVATE_EXPEDITED, 0, 0)
        if syscall(_SYS_MEMBARRIER, _MEMBARRIER_PRIVATE_EXPEDITED, 0, 0):
            report_fatal_error(b"Multithreading requires the membarrier system call, which failed on this system.")


@bootstrap
def read_numbers(path: bytes, template: bytes, first: Ptr[int], second: Ptr[int]) -> int:
    """Parse the file at `path` into `first` and `second` with the `scanf` format `template`.

    Return the number of successful conversions.
    """
    file = fopen(path, b"re")
    if not file:
        return 0
    count = fscanf(file, template, first, second)
    fclose(file)
    return max(count, 0)


@bootstrap
def get_processor_count() -> int:
    """Return the number of processors that the process may use, limited by its cgroup's CPU quota."""
    count = parse_number(find_variable(b"PROCESSOR_COUNT"), 10)
    if 0 < count <= _MAX_PROCESSOR_COUNT:
        return count
    mask, count = cast(Ptr[int], allocate_local_bytes(8 * _AFFINITY_WORDS)), 0
    if not sched_getaffinity(0, 8 * _AFFINITY_WORDS, mask):
        for index in range(_AFFINITY_WORDS):
            count += count_set_bits(mask[index])
    return max(apply_cpu_limit(count), 1)


@bootstrap
def get_physical_memory() -> int:
    return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)


@bootstrap
def get_resident_memory() -> int:
    """Return the resident set size of this process, in bytes."""
    pages = 0
    read_numbers(b"/proc/self/statm", b"%*d %ld", take_address(pages), NULL)
    return pages * sysconf(_SC_PAGESIZE)


@bootstrap
def get_system_memory_usage() -> int:
    """Return the bytes in use by all processes of the container, or of the machine if there is no container limit."""
    physical, used, available_kilobytes = get_physical_memory(), 0, 0
    if apply_memory_limit(physical) < physical:
        used = read_memory_usage()
    elif read_numbers(b"/proc/meminfo", b"%*[^\n] %*[^\n] MemAvailable: %ld", take_address(available_kilobytes), NULL):
        used = physical - 1024 * available_kilobytes
    return used
