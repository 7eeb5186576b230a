"""The state machine of an in-process domain, and the native resources that its transitions acquire and release."""

import os
import threading
from collections.abc import Callable
from enum import IntEnum
from typing import Any, Literal

from domicile.errors import Closed, Error, MemoryLimitExceeded, StackOverflow
from domicile.shim import channel, ffi
from domicile.shim.native_records import NativeRecord, read_c_string
lazy from domicile.bridge.queries import LifecycleEntryPoint

RELEASED_STATUS, THREADS_REMAIN_STATUS = 1, 0  # Results of the native `try_release_domain`.

_FATAL_ERRORS = {"Stack overflow.": StackOverflow, "Out of memory.": MemoryLimitExceeded}


class DomainState(IntEnum):
    """The states of a domain. A transition never goes to a lower value."""

    STARTING = 0  # The native runtime has not been initialised.
    RUNNING = 1
    CANCELLED = 2  # Terminated while starting, so there is no native runtime.
    TERMINATED = 3  # Calls are refused, but threads may still be in the domain.
    RELEASED = 4  # The heap, the threads and the request pipe have been released.
    UNMAPPED = 5  # The region has also been unmapped.


class DomainLifecycle:
    """Owns a domain's state, termination reason, region and request pipe. Any thread may call it."""

    def __init__(self) -> None:
        self.state = DomainState.STARTING
        self.pipe = os.pipe()
        self.base = self._region_bytes = 0
        self.arena_tables: tuple[int, int] | None = None  # An address and a size, unmapped with the region.
        self._entry_point_offsets: dict[str, int] = {}
        self._termination_reason: tuple[type[Error], tuple[Any, ...]] | None = None
        self._state_lock = threading.RLock()  # Held for each transition, and for each call of an entry point.
        self._pipe_writer = open(self.pipe[1], "wb", buffering=0)  # noqa: SIM115
        self._pipe_writer_lock = threading.RLock()  # Prevents a write to a descriptor that was closed and reused.

    @property
    def is_terminated(self) -> bool:
        return self.state > DomainState.RUNNING

    @property
    def has_runtime(self) -> bool:
        return self.state in (DomainState.RUNNING, DomainState.TERMINATED)

    def set_region(self, base: int, region_bytes: int, entry_point_offsets: dict[str, int]) -> None:
        self.base, self._region_bytes, self._entry_point_offsets = base, region_bytes, entry_point_offsets

    def get_entry_address(self, entry_point: LifecycleEntryPoint | Literal["program", "end", "abort"]) -> int:
        return self.base + self._entry_point_offsets[entry_point]

    def call_entry_point(self, entry_point: LifecycleEntryPoint, default: int = 0) -> int:
        """Return the result of the native function `entry_point`, or `default` if there is no native runtime."""
        with self._state_lock:
            if not self.has_runtime:
                return default
            return ffi.call_function(self.get_entry_address(entry_point), keeps_gil=True)

    def wake_engine_thread(self) -> None:
        with self._pipe_writer_lock:
            if not self._pipe_writer.closed:
                self._pipe_writer.write(channel.WAKE_MESSAGE.to_bytes(channel.MESSAGE_BYTES))

    def cancel_request(self, message: int) -> None:
        """Cancel the request `message` of a terminated domain by waking the thread that sent it.

        That thread detects the termination, and exits without reading the reply.
        """
        if channel.is_request(message):
            ffi.call_function("sem_post", NativeRecord(self._request_layout, message).get_field_address("semaphore"))

    def get_termination_error(self) -> Exception:
        """Return the exception to raise for a call into the terminated domain.

        If the runtime has had a fatal error, terminate the domain first.
        """
        if self.state is DomainState.RUNNING and (
            message := ffi.call_function(self.get_entry_address("get_fatal_message"))
        ):
            text = read_c_string(message).decode()
            self.terminate_domain(_FATAL_ERRORS.get(text, Closed), f"{text} The domain has ended.")
        if not self._termination_reason:
            return Error("cannot call .NET from a Python finalizer that runs on the engine thread")
        error_class, arguments = self._termination_reason
        return error_class(*arguments)

    # Transitions.

    def start_runtime(self, entry_point_offsets: dict[str, int], request_layout: Any) -> None:
        """Initialise the native runtime, adding `entry_point_offsets` to the region's entry point offsets.

        `request_layout` is the layout of the runtime's request struct.
        """
        self._entry_point_offsets = self._entry_point_offsets | entry_point_offsets
        self._request_layout = request_layout
        if not ffi.call_function(
            self.get_entry_address("embed_domain"), self.pipe[1], self.get_entry_address("program")
        ):
            raise Error(ffi.NO_HEAP_MESSAGE)
        with self._state_lock:
            self.state = max(self.state, DomainState.TERMINATED) if self.is_terminated else DomainState.RUNNING

    def terminate_domain(self, error_class: type[Error], *arguments: Any) -> None:
        """Terminate the domain, so that all calls raise `error_class(*arguments)`.

        A domain that has already terminated keeps its termination reason.
        """
        if not self.is_terminated and self._record_termination(error_class, *arguments):
            self.call_entry_point("close_domain")
            self.wake_engine_thread()

    def _record_termination(self, error_class: type[Error], *arguments: Any) -> bool:
        """Store `error_class` and its `arguments` as the termination reason, unless the domain has terminated.

        Return whether the reason was stored.
        """
        with self._state_lock:
            if self.is_terminated:
                return False
            self._termination_reason = error_class, arguments
            self.state = DomainState.TERMINATED if self.has_runtime else DomainState.CANCELLED
            return True

    def try_release_runtime(self) -> int:
        """Release the native runtime of a terminated domain if no thread is running in it. Return the native status."""
        with self._state_lock:
            if self.state >= DomainState.RELEASED:
                return RELEASED_STATUS
            self.call_entry_point("close_domain")
            for message in channel.poll_messages(self.pipe[0], 0):
                self.cancel_request(message)
            if (status := self.call_entry_point("try_release_domain", default=RELEASED_STATUS)) == RELEASED_STATUS:
                self.state = DomainState.RELEASED
                with self._pipe_writer_lock:
                    self._pipe_writer.close()
                os.close(self.pipe[0])
            return status

    def try_unmap_region(self, is_referenced: Callable[[], bool]) -> bool:
        """Unmap the region if the runtime can be released and `is_referenced()` returns false.

        Return whether the region is now unmapped.
        """
        with self._state_lock:
            self.try_release_runtime()
            if self.state is DomainState.RELEASED and not is_referenced():
                self.state = DomainState.UNMAPPED
                ffi.release_memory(self.base, self._region_bytes)
                if self.arena_tables:
                    ffi.release_memory(*self.arena_tables)
            return self.state is DomainState.UNMAPPED

    def detach_after_fork(self) -> None:
        """Mark the domain as closed in a forked child process, where the domain's threads do not exist."""
        self._state_lock = threading.RLock()
        self._record_termination(Closed, "the domain belongs to the parent process and cannot be used after a fork")
        self.call_entry_point("abandon_domain")
