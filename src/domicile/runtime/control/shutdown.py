"""Entry into a domain from its host, and termination of the domain while the process continues.

Termination stops the world permanently. A thread that then reaches a safepoint discards its frames without running
handlers, since no state that a `finally` block could restore outlives the heap.
"""

from typing import NoReturn, cast

from domicile.native.context import INTERRUPT, Context, set_context
from domicile.native.declarations import bootstrap, c_entry, c_function
from domicile.native.primitives import (
    I32,
    NULL,
    allocate_local,
    allocate_local_bytes,
    atomic_exchange,
    atomic_load,
    atomic_store,
    call_indirect_void,
    external,
    get_stack_pointer,
    take_address,
)
from domicile.runtime.control.host_state import host_state, is_runtime_thread, join_exited_threads, wake_watchdog
from domicile.runtime.control.native_blocks import free_native_blocks
from domicile.runtime.domain import free_all_native_memory
from domicile.runtime.gc.heap import release_heap
from domicile.runtime.gc.marking import marking
from domicile.runtime.libc import pthread_key_delete, pthread_mutex_lock, pthread_mutex_unlock
from domicile.runtime.os_services import ALL_WAITERS, fence_other_threads, futex_broadcast, futex_wake
from domicile.runtime.threading.blocking import unpark_thread
from domicile.runtime.threading.threads import (
    ReversePInvokeFrame,
    Thread,
    enter_managed_state,
    leave_terminated_domain,
    reacquire_host_lock,
    threads,
)

_JUMP_BUFFER_BYTES = 256


@c_function
def _setjmp(buffer: int) -> I32:
    external()


@bootstrap
def _run_in_managed_state(code: int, argument: int) -> None:
    enter_managed_state(allocate_local(ReversePInvokeFrame))
    call_indirect_void(code, argument)


@c_entry
@bootstrap
def _run_with_jump_buffer(thread: Thread, code: int, argument: int) -> bool:
    """Run `code` with `argument` in the context `thread`, and return False if domain termination aborted the call.

    `_setjmp` is not marked `returns_twice` for LLVM, so no local variable may be used after the second return.
    """
    set_context(thread)
    buffer = allocate_local_bytes(_JUMP_BUFFER_BYTES)
    if _setjmp(buffer):
        return False
    thread.jump_buffer = buffer
    _run_in_managed_state(code, argument)
    return True


@bootstrap
def run_until_terminated(thread: Thread, code: int, argument: int) -> bool:
    """Call `code` with `argument` in the context `thread`, and return False if the domain terminated first.

    `code` is native Python that catches every exception. `thread` is in native state before and after the call. The
    frames of the callers remain roots until one of the callers restores `stack_top`.
    """
    jump_buffer, handlers, native_frame = thread.jump_buffer, thread.handlers, thread.native_frame
    release_count = thread.lock_release_count
    has_returned = _run_with_jump_buffer(thread, code, argument)
    thread.jump_buffer, thread.handlers, thread.native_frame = jump_buffer, handlers, native_frame
    thread.stack_top = get_stack_pointer()
    atomic_store(take_address(thread.is_native), True)
    if not has_returned and thread.lock_release_count != release_count:
        thread.lock_release_count = release_count
        reacquire_host_lock(thread.lock_release_token)
    return has_returned


@bootstrap
def has_active_host_calls() -> bool:
    """Return whether any thread that the runtime did not create has frames in the domain."""
    pthread_mutex_lock(threads.lock)
    thread = threads.first
    while thread and ((thread.is_native and not thread.stack_top) or is_runtime_thread(thread.system_thread)):
        thread = thread.next
    pthread_mutex_unlock(threads.lock)
    return bool(thread)


@bootstrap
def _stop_and_wake_threads() -> bool:
    """Stop the world permanently, and wake every sleeping thread. Return whether any thread has frames in the
    domain.
    """
    atomic_store(take_address(host_state.is_closing), True)
    pthread_mutex_lock(threads.lock)
    host_state.is_closed = True
    atomic_exchange(take_address(threads.is_stopping), 1)
    fence_other_threads()
    thread, is_in_use = threads.first, False
    while thread:
        atomic_store(take_address(thread.stack_limit), INTERRUPT)
        unpark_thread(thread)
        is_in_use |= not atomic_load(take_address(thread.is_native)) or thread.stack_top != 0
        thread = thread.next
    pthread_mutex_unlock(threads.lock)
    futex_wake(take_address(threads.is_stopping), ALL_WAITERS)
    wake_watchdog()
    atomic_exchange(take_address(host_state.throttle_futex), 1)
    futex_wake(take_address(host_state.throttle_futex), ALL_WAITERS)
    futex_broadcast(take_address(marking.helper_futex))
    futex_broadcast(take_address(host_state.mutex_owner_futex))
    return is_in_use


@c_entry
@bootstrap
def terminate_domain() -> bool:
    """Terminate the domain, and return whether every thread has left the domain.

    A thread that is about to sleep can miss the wake-up, so the caller may have to repeat this call.
    """
    set_context(cast(Context, NULL))
    return (
        not _stop_and_wake_threads()
        and join_exited_threads()
        and not atomic_load(take_address(host_state.detaching_count))
    )


@bootstrap
def terminate_and_leave_domain(thread: Thread) -> NoReturn:
    atomic_store(take_address(thread.is_native), True)
    _stop_and_wake_threads()
    leave_terminated_domain(thread)


@c_entry
@bootstrap
def release_domain() -> None:
    """Free all of the domain's resources except its region. Every thread must have left the domain."""
    set_context(cast(Context, NULL))
    pthread_key_delete(threads.context_key)
    release_heap()
    free_native_blocks()
    free_all_native_memory()
