"""Cross-process `await`. The owner runs an awaitable on its own event loop, and notifies the peer on completion."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from typing import Any

from domicile.bridge.tasks import create_threadsafe_event, wait_poll_interval
from domicile.errors import Error
from domicile.host.remote.protocol import Kind
from domicile.host.remote.rpc import RpcEndpoint


class AwaitOperation:
    """One running awaitable, in the process that owns it."""

    _remote_methods = ("cancel_task", "get_result")  # The methods that the child may call on the parent's instance.

    def __init__(self, awaitable: Any, loop: asyncio.AbstractEventLoop, notify: Callable[[], object]) -> None:
        self._loop, self._notify = loop, notify
        self._outcome: Future[Any] = Future()
        loop.call_soon_threadsafe(self._start_task, awaitable)

    def _start_task(self, awaitable: Any) -> None:
        self._task = asyncio.ensure_future(awaitable)
        self._task.add_done_callback(self._complete_task)

    def _complete_task(self, task: asyncio.Future[Any]) -> None:
        if task.cancelled():
            self._outcome.set_result(())
        elif error := task.exception():
            self._outcome.set_exception(error)
        else:
            self._outcome.set_result((task.result(),))
        with suppress(Error):  # The domain has ended.
            self._notify()

    def cancel_task(self) -> None:
        self._loop.call_soon_threadsafe(lambda: self._task.cancel())

    def get_result(self) -> tuple[Any, ...]:
        """Return a one-item tuple that contains the result, or an empty tuple if the task was cancelled."""
        return self._outcome.result(0)  # type: ignore[no-any-return]


async def await_remote_object(
    endpoint: RpcEndpoint[Any], awaitable: Any, require_open: Callable[[], None], *loop: Any
) -> tuple[Any, ...]:
    """Await the peer's `awaitable` through `endpoint`, and return its result as `AwaitOperation.get_result` does.

    `require_open` is polled, and raises once the domain has terminated. The child passes the parent's `loop`.
    """
    done, notify = create_threadsafe_event()
    operation = endpoint.call_service("begin_awaiting", awaitable, notify, *loop)
    try:
        while not done.is_set():
            require_open()
            await wait_poll_interval(done)
    except asyncio.CancelledError:
        with suppress(Error):
            endpoint.send_request(Kind.INVOKE, (operation, "cancel_task", (), ()))
            await wait_poll_interval(done)  # Ensures that the cancellation token is set before this raises.
        raise
    return endpoint.send_request(Kind.INVOKE, (operation, "get_result", (), ()))  # type: ignore[no-any-return]


_loop_start_lock = threading.Lock()


def get_child_event_loop() -> asyncio.AbstractEventLoop:
    with _loop_start_lock:
        return _start_loop()


@cache
def _start_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="domicile loop", daemon=True).start()
    return loop
