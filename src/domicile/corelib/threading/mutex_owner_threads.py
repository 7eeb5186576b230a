"""Owner threads, which ensure that a named mutex is released when its domain terminates.

Only the thread that locked a mutex can unlock it. The domain's threads exit with the domain, which abandons their
mutexes, but a host thread outlives the domain. So a dedicated owner thread locks the mutex on behalf of a host thread.
"""

from enum import IntEnum
from typing import cast

from domicile.corelib.threading.mutex_files import SharedMutex, lock_shared_mutex, unlock_shared_mutex
from domicile.native.context import set_context
from domicile.native.declarations import bootstrap, c_entry, inline
from domicile.native.host_abi import INFINITE
from domicile.native.primitives import (
    I32,
    NULL,
    Ptr,
    Struct,
    atomic_load,
    atomic_store,
    get_function_address,
    get_struct_size,
    take_address,
)
from domicile.runtime.control.host_state import host_state, is_runtime_thread
from domicile.runtime.domain import allocate_native_memory, free_native_memory
from domicile.runtime.os_services import futex_broadcast, futex_wait, futex_wake
from domicile.runtime.threading.threads import create_thread, pthread_self
from domicile.runtime.threading.waits import ABANDONED, SIGNALLED

THREAD_CREATION_FAILED = -2  # A wait result: the owner thread could not be created.
_STACK_BYTES = 256 << 10


class _Progress:
    ACQUIRING = 0
    HOLDING = 1
    DONE = 2  # The owner thread no longer accesses its record or the mutex.


class OwnerCommand(IntEnum):
    HOLD = 0
    RELEASE = 1
    ABANDON = 2


class OwnerThread(Struct):
    shared: SharedMutex
    deadline: int
    result: int  # The wait result.
    command: OwnerCommand
    progress: I32


@inline
@bootstrap
def is_acquired(result: int) -> bool:
    return result in (SIGNALLED, ABANDONED)


@bootstrap
def _publish_progress(owner: OwnerThread, progress: int) -> None:
    atomic_store(take_address(owner.progress), progress)
    futex_wake(take_address(owner.progress), 1)


@bootstrap
def _wait_for_progress(owner: OwnerThread, progress: int) -> None:
    while atomic_load(take_address(owner.progress)) == progress:
        futex_wait(take_address(owner.progress), progress, INFINITE)


@c_entry
@bootstrap
def _run_owner_thread(owner: OwnerThread) -> None:
    set_context(NULL)
    owner.result = lock_shared_mutex(owner.shared, owner.deadline)
    if is_acquired(owner.result):
        _publish_progress(owner, _Progress.HOLDING)
        futex_value = atomic_load(take_address(host_state.mutex_owner_futex))
        while not atomic_load(take_address(owner.command)) and not atomic_load(take_address(host_state.is_closed)):
            futex_wait(take_address(host_state.mutex_owner_futex), futex_value, INFINITE)
            futex_value = atomic_load(take_address(host_state.mutex_owner_futex))
        unlock_shared_mutex(owner.shared, owner.command != OwnerCommand.RELEASE)
    _publish_progress(owner, _Progress.DONE)


@bootstrap
def lock_for_domain(shared: SharedMutex, deadline: int, owner_slot: Ptr[OwnerThread]) -> int:
    """Lock the mutex `shared` for this domain, waiting until `deadline` at most, and return the wait result.

    If an owner thread locked the mutex, store that thread in `owner_slot`.
    """
    if not host_state.is_embedded or is_runtime_thread(pthread_self()):
        return lock_shared_mutex(shared, deadline)
    owner = cast(OwnerThread, allocate_native_memory(get_struct_size(OwnerThread)))
    owner.shared, owner.deadline, owner.result = shared, deadline, THREAD_CREATION_FAILED
    if create_thread(get_function_address(_run_owner_thread), cast(int, owner), _STACK_BYTES):
        _wait_for_progress(owner, _Progress.ACQUIRING)
    result = owner.result
    if is_acquired(result):
        owner_slot[0] = owner
    else:
        free_native_memory(cast(int, owner))
    return result


@bootstrap
def unlock_for_domain(shared: SharedMutex, is_abandoned: bool, owner_slot: Ptr[OwnerThread]) -> None:
    owner, owner_slot[0] = owner_slot[0], NULL
    if not owner:
        unlock_shared_mutex(shared, is_abandoned)
        return
    atomic_store(take_address(owner.command), OwnerCommand.ABANDON if is_abandoned else OwnerCommand.RELEASE)
    futex_broadcast(take_address(host_state.mutex_owner_futex))
    _wait_for_progress(owner, _Progress.HOLDING)
    free_native_memory(cast(int, owner))
