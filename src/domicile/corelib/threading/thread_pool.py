"""Hooks through which the host's `thread_pool` and `io` managers take over work from CoreLib's thread pool."""

from typing import cast

from domicile.corelib.threading.threads import get_current_record
from domicile.native.declarations import calls, declare_state, implements, inline, query
from domicile.native.host_abi import Callback
from domicile.native.manager_abi import CallbackResult
from domicile.native.objects import TypeHandle
from domicile.native.primitives import I32, Ptr, Struct, call_indirect, external, get_static_field_address, unlikely
from domicile.runtime.control.manager_calls import call_host_manager

_POOL, _QUEUE = "System.Threading.ThreadPool", "System.Threading.ThreadPoolWorkQueue"
_PORTABLE_POOL = "System.Threading.PortableThreadPool"


class ThreadPoolHooks(Struct):
    has_executor: bool
    intercept_item: int  # Native code that takes a work item, and returns whether the host will run it.


thread_pool_hooks = declare_state(ThreadPoolHooks)


@query
def query_completion_source(work_item: TypeHandle) -> int:
    """Return the `CompletionSource` of the asynchronous operation that a work item of type `work_item` completes."""
    external()


@calls(f"{_PORTABLE_POOL}::RequestWorker")
def _request_worker(pool: object) -> None:
    external()


@calls(f"{_PORTABLE_POOL}::NotifyWorkItemComplete")
def _notify_item_complete(pool: object, counter: object, time: I32) -> bool:
    external()


@calls(f"{_QUEUE}::Enqueue")
def _enqueue_item(queue: object, item: object, is_global: bool) -> None:
    external()


@calls(f"{_QUEUE}::EnqueueAtHighPriority")
def _enqueue_high_priority(queue: object, item: object) -> None:
    external()


@inline
def _get_portable_pool() -> object:
    return cast(Ptr[object], get_static_field_address(f"{_PORTABLE_POOL}::ThreadPoolInstance"))[0]


@inline
def _get_work_queue() -> object:
    return cast(Ptr[object], get_static_field_address(f"{_POOL}::s_workQueue"))[0]


@inline
def request_portable_worker() -> None:
    _request_worker(_get_portable_pool())


@implements(f"{_POOL}::RequestWorkerThread")
@inline
def request_worker() -> None:
    if (
        not unlikely(thread_pool_hooks.has_executor)
        or call_host_manager(Callback.THREAD_POOL_REQUEST, 0, 0, 0) != CallbackResult.TRUE
    ):
        request_portable_worker()


@implements(f"{_POOL}::NotifyWorkItemComplete")
@inline
def notify_work_item_complete(counter: object, time: I32) -> bool:
    """Record a completion at `time` in `counter`, and return whether this worker should take another item.

    A host thread runs only one item at a time, so that the host's other work is not starved.
    """
    should_continue = _notify_item_complete(_get_portable_pool(), counter, time)
    return (
        not get_current_record().is_host_worker
        if unlikely(thread_pool_hooks.has_executor) and should_continue
        else should_continue
    )


@implements(f"{_POOL}::UnsafeQueueUserWorkItemInternal")
@inline
def queue_item(item: object, prefers_local: bool) -> None:
    if not unlikely(thread_pool_hooks.intercept_item) or not call_indirect(thread_pool_hooks.intercept_item, item):
        _enqueue_item(_get_work_queue(), item, not prefers_local)


@implements(f"{_POOL}::UnsafeQueueHighPriorityWorkItemInternal")
@inline
def queue_high_priority_item(item: object) -> None:
    if not unlikely(thread_pool_hooks.intercept_item) or not call_indirect(thread_pool_hooks.intercept_item, item):
        _enqueue_high_priority(_get_work_queue(), item)
