"""Type-system queries from native code: a table of cached results, and a request to the engine on a miss."""

from typing import Annotated, NoReturn, cast

from domicile.native.arenas import ArenaState
from domicile.native.context import OVERFLOW_BYTES, Context, Failure, QueryResult, Request, get_context, set_context
from domicile.native.declarations import bootstrap, c_entry, c_function, declare_state, helper, request
from domicile.native.objects import Entry
from domicile.native.primitives import (
    I32,
    NULL,
    U32,
    WORD_BYTES,
    Embedded,
    Inline,
    Ptr,
    Struct,
    allocate_local,
    allocate_local_bytes,
    atomic_load,
    atomic_store,
    call_indirect_void,
    external,
    fetch_add,
    get_struct_size,
    take_address,
    unlikely,
)
from domicile.runtime.arenas import arenas, find_arena
from domicile.runtime.control.host_state import host_state
from domicile.runtime.domain import allocate_native_memory, domain, free_native_memory, report_fatal_error
from domicile.runtime.gc.allocation import allocate_object
from domicile.runtime.hashing import GOLDEN_RATIO, hash_word
from domicile.runtime.libc import (
    EINTR,
    Mutex,
    get_errno_pointer,
    memmove,
    memset,
    pthread_mutex_lock,
    pthread_mutex_unlock,
    write,
)
from domicile.runtime.threading.threads import begin_blocking, end_blocking
from domicile.runtime.throw_helpers import ManagedException

TRANSIENT_TAG = 2  # Marks an uncacheable reply: a module is being built, or an assembly is missing.
_INITIAL_CAPACITY = 1024


class QueryCacheEntry(Struct):
    kind: int
    first: int
    second: int
    third: int
    result: QueryResult  # Stored last, and never changed, so readers take no lock.


class QueryTable(Struct):
    capacity: int
    count: int
    entries: Annotated[Ptr[Inline[QueryCacheEntry]], Embedded(0)]


class QueryCache(Struct):
    table: QueryTable
    write_lock: Inline[Mutex]


query_cache = declare_state(QueryCache)


@c_function
def sem_init(semaphore: Ptr[int], is_shared: I32, value: U32) -> None:
    external()


@c_function
def sem_wait(semaphore: Ptr[int]) -> I32:
    external()


@request
def compile_entry(entry: Entry) -> None:
    """Compile the method of the stub `entry`, and patch the stub."""
    external()


@request
def invalidate_provisional_code() -> None:
    """Reset the stub of each method that was compiled while an assembly was missing.

    The method's next call retries the bind.
    """
    external()


@bootstrap
def post_message(message: int) -> None:
    """Write the word `message` to the engine's pipe. The write is atomic, so any thread may call this."""
    while write(domain.channel, cast(int, take_address(message)), WORD_BYTES) < 0:
        if get_errno_pointer()[0] != EINTR:
            report_fatal_error(b"The channel to the compiler has been closed.")


@helper
@bootstrap
def send_request(kind: int, first: int, second: int, third: int) -> int:
    # Managed code reads errno by a later call, which may be the one that is being compiled.
    saved_errno = get_errno_pointer()[0]
    message = allocate_local(Request)
    message.kind, message.first, message.second, message.third = kind, first, second, third
    message.caller = get_context()
    sem_init(message.semaphore, 0, 0)
    while True:
        blocking = begin_blocking()
        fetch_add(take_address(host_state.pending_request_count), 1)
        post_message(cast(int, message))
        while sem_wait(message.semaphore):
            pass
        fetch_add(take_address(host_state.pending_request_count), -1)
        end_blocking(blocking)
        if not message.resolver:
            break
        call_indirect_void(message.resolver, message)
    get_errno_pointer()[0] = saved_errno
    return message.reply


@c_entry
@bootstrap
def resolve_stub(thread: Context, entry: Entry) -> None:
    """Compile the method of the unresolved stub `entry`, in the context `thread`.

    The trampoline calls this after saving the argument registers.
    """
    set_context(thread)
    overflow = allocate_local_bytes(OVERFLOW_BYTES)  # A copy that the collector scans and that no callback overwrites.
    memmove(overflow, cast(int, thread.overflow), OVERFLOW_BYTES)
    compile_entry(entry)
    memmove(cast(int, thread.overflow), overflow, OVERFLOW_BYTES)


@bootstrap
def _find_entry(table: QueryTable, kind: int, first: int, second: int, third: int) -> QueryCacheEntry:
    """Return the entry of `table` for the query `kind` with the arguments `first`, `second` and `third`.

    If the query is not cached, return the free entry in which to insert the result.
    """
    index = hash_word(((kind * 31 + first) * GOLDEN_RATIO + second) * 31 + third)
    while True:
        entry = table.entries[index & table.capacity - 1]
        if not atomic_load(take_address(entry.result)):
            return entry
        if entry.kind == kind and entry.first == first and entry.second == second and entry.third == third:
            return entry
        index += 1


@bootstrap
def _insert_entry(table: QueryTable, kind: int, first: int, second: int, third: int, result: QueryResult) -> None:
    entry = _find_entry(table, kind, first, second, third)
    if not entry.result:
        entry.kind, entry.first, entry.second, entry.third = kind, first, second, third
        atomic_store(take_address(entry.result), result)
        table.count += 1


@bootstrap
def _grow_table(old_table: QueryTable) -> QueryTable:
    """Return a larger copy of `old_table`, which is not freed because other threads may be reading it."""
    capacity = 2 * old_table.capacity if old_table else _INITIAL_CAPACITY
    table = cast(
        QueryTable, allocate_native_memory(get_struct_size(QueryTable) + capacity * get_struct_size(QueryCacheEntry))
    )
    table.capacity = capacity
    for index in range(old_table.capacity if old_table else 0):
        entry = old_table.entries[index]
        if entry.result:
            _insert_entry(table, entry.kind, entry.first, entry.second, entry.third, entry.result)
    return table


@bootstrap
def cache_query_result(kind: int, first: int, second: int, third: int, result: QueryResult) -> None:
    pthread_mutex_lock(query_cache.write_lock)
    if not query_cache.table or 2 * query_cache.table.count >= query_cache.table.capacity:
        atomic_store(take_address(query_cache.table), _grow_table(query_cache.table))
    _insert_entry(query_cache.table, kind, first, second, third, result)
    pthread_mutex_unlock(query_cache.write_lock)


@bootstrap
def evict_dead_results() -> None:
    """Evict the cached query results that are stored in dead arenas. The world must be stopped.

    A result is linked into an arena that is freed when any arena that the query references is freed.
    """
    table = query_cache.table
    size = table.capacity * get_struct_size(QueryCacheEntry) if table else 0
    if not size:
        return
    old_entries = cast(Ptr[Inline[QueryCacheEntry]], allocate_native_memory(size))
    memmove(cast(int, old_entries), cast(int, table.entries), size)
    memset(cast(int, table.entries), 0, size)
    table.count = 0
    for index in range(table.capacity):
        entry = old_entries[index]
        arena = find_arena(cast(int, entry.result))
        if entry.result and not (arena and arena.state == ArenaState.DEAD):
            _insert_entry(table, entry.kind, entry.first, entry.second, entry.third, entry.result)
    free_native_memory(cast(int, old_entries))


@bootstrap
def lookup_query_result(kind: int, first: int, second: int, third: int) -> QueryResult:
    table = atomic_load(take_address(query_cache.table))
    if not table:
        return cast(QueryResult, NULL)
    entry = _find_entry(table, kind, first, second, third)
    result = atomic_load(take_address(entry.result))
    # Another query may have just filled the free entry.
    is_match = entry.kind == kind and entry.first == first and entry.second == second and entry.third == third
    return result if is_match else NULL


@helper
def run_query(kind: int, first: int, second: int, third: int) -> int:
    """Return the result of the query `kind` for the arguments `first`, `second` and `third`.

    On a cache miss, the result is requested from the engine. Calls of a `@query` compile to this.
    """
    result = lookup_query_result(kind, first, second, third)
    if unlikely(not result):
        reply = send_request(kind, first, second, third)
        result = cast(QueryResult, reply & ~TRANSIENT_TAG)
        if not reply & TRANSIENT_TAG:
            cache_query_result(kind, first, second, third, result)
    if unlikely(result.failure):
        throw_failure(result.failure)
    return result.value


@helper
def throw_failure(failure: Failure) -> NoReturn:
    if failure.assembly is not NULL and arenas.region_size:
        invalidate_provisional_code()
    exception = cast(ManagedException, allocate_object(failure.type))
    call_indirect_void(failure.constructor, exception, failure.message, failure.assembly)
    raise exception
