"""`Task`, `ValueTask` and `IAsyncEnumerable` under asyncio, and coroutines as tasks."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from domicile.bridge.call_types import Conversion
from domicile.bridge.event_loops import find_running_loop
from domicile.bridge.type_metadata import MarshalKind
from domicile.errors import Closed, ManagedError
lazy from domicile.bridge.protocols import TaskContext

_TASKS = "System.Threading.Tasks."
_POLL_INTERVAL_SECONDS = 0.25

_detached_tasks: set[asyncio.Task[Any]] = set()  # A loop refers to its tasks only weakly.


def create_threadsafe_event() -> tuple[asyncio.Event, Callable[[], None]]:
    """Return an event of the running loop, and a function that sets it from any thread."""
    loop, event = asyncio.get_running_loop(), asyncio.Event()

    def set_event() -> None:
        with suppress(RuntimeError):  # The loop has been closed.
            loop.call_soon_threadsafe(event.set)

    return event, set_event


async def wait_poll_interval(event: asyncio.Event) -> None:
    """Wait for `event` for at most one poll interval. Callers poll because a terminated domain completes no tasks."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_POLL_INTERVAL_SECONDS):
            await event.wait()


async def _wait_for_completion(awaiter: Any) -> None:
    done, notify = create_threadsafe_event()
    awaiter.UnsafeOnCompleted(notify)
    while not awaiter.IsCompleted:
        await wait_poll_interval(done)


def _get_ungated_awaiter(task: Any) -> Any:
    """Return the non-generic awaiter of `task`, which still works after the plugin of its result type has unloaded."""
    bridge = task._clr_bridge
    (overload,) = bridge.get_overloads(bridge.get_core_key(f"{_TASKS}Task"), "GetAwaiter", "call")
    return bridge.get_type_operation("call", overload.key, MarshalKind.OBJECT, MarshalKind.OBJECT)(task)


async def await_result(awaitable: Any, cancellation_source: Any = None) -> Any:
    bridge = awaitable._clr_bridge
    cancellation_source = cancellation_source or bridge.take_cancellation_source(awaitable)
    task = awaitable.AsTask() if awaitable._clr_category == "struct" else awaitable
    awaiter = _get_ungated_awaiter(task) if task._clr_gates else task.GetAwaiter()
    try:
        if not awaiter.IsCompleted:
            await _wait_for_completion(awaiter)
    except asyncio.CancelledError:
        with suppress(Closed):
            if cancellation_source:
                cancellation_source.Cancel()
        raise
    result = awaiter.GetResult()
    if task._clr_gates:
        result = task.Result
    return None if type(result).__name__ == "VoidTaskResult" else result


async def iterate_async_enumerable(enumerable: Any, interface: str) -> AsyncIterator[Any]:
    bridge = enumerable._clr_bridge
    cancellation_source = bridge.get_core_class("System.Threading.CancellationTokenSource")()
    enumerator = bridge.get_method_group(interface, "GetAsyncEnumerator")(enumerable, cancellation_source.Token)
    enumerator_interface = bridge.get_core_class(
        "System.Collections.Generic.IAsyncEnumerator`1", *bridge.get_metadata(interface).arguments
    )
    current, step = bridge.get_method_group(enumerator_interface._clr_key, "Current", "get"), None
    try:
        while await await_result(step := enumerator_interface.MoveNextAsync(enumerator).AsTask(), cancellation_source):
            yield current(enumerator)
    finally:
        if step is not None and not step.IsCompleted:  # An iterator cannot be disposed of in the middle of a step.
            await _wait_for_completion(step.GetAwaiter())
        await enumerator_interface.DisposeAsync(enumerator)


def _create_completion_source(bridge: TaskContext, key: str) -> tuple[Any, Any]:
    """Return a new `TaskCompletionSource`, and its task converted to the task type `key`."""
    metadata = bridge.get_metadata(key)
    source = bridge.get_core_class(
        f"{_TASKS}TaskCompletionSource{'`1' * len(metadata.arguments)}", *metadata.arguments
    )()
    return source, bridge.get_class(key)(source.Task) if metadata.category == "struct" else source.Task


def add_continuation(bridge: TaskContext, awaitable: Any, key: str, continuation: Callable[[Any], None]) -> Any:
    """Return a task of the type `key` that completes with the outcome of `awaitable`, after `continuation` has run.

    `continuation` is called with the task's result, or with None if the task has no result.
    """
    task = awaitable.AsTask() if bridge.get_metadata(key).category == "struct" else awaitable
    source, continuation_task = _create_completion_source(bridge, key)

    def complete_task() -> None:
        try:
            result = None
            with suppress(ManagedError):
                result = task.Result if bridge.get_metadata(key).arguments else None
            continuation(result)
        except Exception as error:
            source.SetException(bridge.peers.to_managed_exception(error))
        else:
            source.SetFromTask(task)

    task.GetAwaiter().UnsafeOnCompleted(complete_task)
    return continuation_task


def _create_task(bridge: TaskContext, awaitable: Any, key: str, loop: asyncio.AbstractEventLoop) -> Any:
    metadata, (source, task) = bridge.get_metadata(key), _create_completion_source(bridge, key)

    async def run_awaitable() -> None:
        try:
            result = await awaitable
            source.SetResult(*[result] * len(metadata.arguments))
        except asyncio.CancelledError:
            source.SetCanceled()
            raise
        except Exception as error:
            source.SetException(bridge.peers.to_managed_exception(error))

    asyncio.run_coroutine_threadsafe(run_awaitable(), loop)
    return task


def find_task_conversion(bridge: TaskContext, key: str) -> Conversion | None:
    if bridge.get_metadata(key).name not in ("Task", "ValueTask"):
        return None
    return 1, lambda awaitable, _: _create_task(bridge, awaitable, key, asyncio.get_running_loop())


def start_detached_coroutine(coroutine: Any, loop: asyncio.AbstractEventLoop | None) -> None:
    """Schedule the `coroutine` of a void callback on `loop`, from any thread.

    If `loop` is None or closed, this thread's running loop is used. The loop logs any exception that `coroutine`
    raises.
    """

    def create_task(task_loop: asyncio.AbstractEventLoop) -> None:
        _detached_tasks.add(task := task_loop.create_task(coroutine))
        task.add_done_callback(_detached_tasks.discard)

    for candidate in filter(None, (loop, find_running_loop())):
        with suppress(RuntimeError):  # The loop has been closed.
            candidate.call_soon_threadsafe(partial(create_task, candidate))
            return
    coroutine.close()
    raise RuntimeError(
        f"the async callback {getattr(coroutine, '__qualname__', type(coroutine).__name__)} requires an open `loop`, "
        "but has no event loop to run on\n"
        "  help: pass it under a running event loop"
    )


def start_coroutine(bridge: TaskContext, coroutine: Any, key: str, loop: asyncio.AbstractEventLoop) -> Any:
    """Schedule a callback's `coroutine` on `loop` from any thread, and return a task of the type `key`."""
    if bridge.get_metadata(key).name in ("Task", "ValueTask"):
        return _create_task(bridge, coroutine, key, loop)
    raise TypeError(
        f"cannot convert a coroutine to {bridge.get_metadata(key).display_name}: expected Task or ValueTask as the "
        "target type"
    )
