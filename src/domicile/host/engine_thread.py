"""The thread on which an in-process domain's engine attaches, handles messages and host tasks, and shuts down."""

import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from domicile.bridge.type_metadata import ENGINE_THREAD_NAME
from domicile.errors import Closed, Error, Exited
from domicile.host.lifecycle import THREADS_REMAIN_STATUS, DomainLifecycle
from domicile.host.query_cache import QueryCache
from domicile.host.settings import Libraries, Settings
from domicile.shim import channel
from domicile.shim.forking import register_engine_lock, unregister_engine_lock
from domicile.shim.images import MappedImage
lazy from domicile.host.embedded_engine import EmbeddedEngine
lazy from domicile.linker.image import REGION_BYTES

_ABORT_EXIT_CODE = 134  # The status that a shell reports when `dotnet` aborts.
_SHUTDOWN_TIMEOUT_SECONDS = 1.0
_LIVENESS_POLL_SECONDS = 0.1


class EngineThread:
    """Owns a domain's engine, which is created lazily, and the saved image from which the domain started."""

    def __init__(
        self,
        lifecycle: DomainLifecycle,
        query_cache: QueryCache,
        settings: Settings,
        libraries: Libraries,
        image_key: bytes,
        mapped_image: MappedImage | None,
    ) -> None:
        self._lifecycle, self._query_cache = lifecycle, query_cache
        self._settings, self._libraries = settings, libraries
        self._image_key, self._mapped_image = image_key, mapped_image
        self.lock = threading.RLock()  # Held while the engine handles a message. A fork waits for this lock.
        self.is_compiling = False
        self.is_finished = False  # True once the engine has been closed.
        self.shutdown_timeout = _SHUTDOWN_TIMEOUT_SECONDS  # Seconds to wait for threads that are in foreign code.
        # Weak references to methods that are called on this thread.
        self.unload_callback: Callable[[], Callable[[list[int]], None] | None] = lambda: None
        self.termination_callbacks: list[Callable[[], Callable[[], None] | None]] = []
        self._engine: EmbeddedEngine | None = None
        self._engine_configurators: list[Callable[[EmbeddedEngine], None]] = []
        self._pending_tasks: deque[Callable[[], None]] = deque()
        self._saved_sizes: tuple[list[int], int] | None = None  # The sizes of the mapped image's areas and query cache.

    # Methods that any thread may call.

    def start_thread(self, on_finished: Callable[[], None]) -> None:
        """Start the engine thread, which calls `on_finished` just before it exits."""
        self._thread = threading.Thread(
            target=self._run_thread, args=(on_finished,), name=ENGINE_THREAD_NAME, daemon=True
        )
        self._thread.start()

    def wait_for_exit(self) -> None:
        self._thread.join()

    @property
    def thread_id(self) -> int:
        return self._thread.ident or 0

    @property
    def is_current(self) -> bool:
        return threading.current_thread() is self._thread

    def run_task(self, task: Callable[[EmbeddedEngine], Any]) -> Any:
        """Run `task` on the engine thread, where `KeyboardInterrupt` cannot interrupt it, and return its result."""
        completion_lock = threading.Lock()
        outcome: list[tuple[Any, Any]] = []

        def run_task_and_signal() -> None:
            try:
                outcome.append((task(self._attach_engine()), None))
            except Exception as error:
                outcome.append((None, error))
            completion_lock.release()

        if self._lifecycle.is_terminated or self.is_current:
            raise self._lifecycle.get_termination_error()
        completion_lock.acquire()
        self._pending_tasks.append(run_task_and_signal)
        self._lifecycle.wake_engine_thread()
        while not completion_lock.acquire(timeout=_LIVENESS_POLL_SECONDS):
            if not self._thread.is_alive() and not outcome:
                raise self._lifecycle.get_termination_error()
        if outcome[0][1]:
            raise outcome.pop()[1]
        return outcome[0][0]

    def configure_engine(self, configurator: Callable[[EmbeddedEngine], None]) -> None:
        """Apply `configurator` to the engine, now or when it attaches. `configurator` must not reference the domain."""
        with self.lock:
            self._engine_configurators.append(configurator)
            if self._engine:
                configurator(self._engine)

    def add_libraries(self, libraries: Libraries, settings: Settings) -> int:
        """Add `libraries` to the engine, and return the address of the updated `Program`.

        Only `untrusted` and `properties` of `settings` can change.
        """

        def add_to_engine(engine: EmbeddedEngine) -> int:
            self._save_image_if_changed(engine)
            properties = self._settings.properties | settings.properties
            updated_settings = self._settings._replace(untrusted=settings.untrusted, properties=properties)
            program_address = engine.add_libraries(updated_settings, libraries)
            self._libraries = libraries
            self._query_cache.evict_persistent_results()
            return program_address

        return int(self.run_task(add_to_engine))

    def save_caches(self) -> None:
        """Save the image and the compiled units now, as shutdown would."""

        def save_engine_state(engine: EmbeddedEngine) -> None:
            self._save_image_if_changed(engine)
            engine.provider.store.flush()

        if self._engine:
            self.run_task(save_engine_state)

    # Methods that run on the engine thread.

    def _run_thread(self, on_finished: Callable[[], None]) -> None:
        register_engine_lock(lock := self.lock)
        try:
            self._serve_messages()
        finally:
            try:
                self._shut_down_engine()
            finally:
                unregister_engine_lock(lock)
            on_finished()

    def _serve_messages(self) -> None:
        hot_reports: list[int] = []
        while not self._engine and not self._lifecycle.is_terminated:
            messages = channel.receive_until_engine_needed(self._lifecycle.pipe[0])
            hot_reports += filter(channel.is_hot_report, messages)
            urgent_messages = [message for message in messages if not channel.is_hot_report(message)]
            for message in urgent_messages:
                self._dispatch_message(message, lambda request: self._attach_engine().handle_message(request))
            if not urgent_messages:
                self._dispatch_message(channel.HOT_TAG, lambda _: self._attach_engine())
        if self._engine and not self._lifecycle.is_terminated:
            self._engine.serve_requests(hot_reports)

    def _attach_engine(self) -> EmbeddedEngine:
        if not self._engine:
            pipe = self._lifecycle.pipe
            if self._mapped_image:
                engine = EmbeddedEngine.attach_to_running_domain(self._mapped_image, self._libraries, pipe)
                self._saved_sizes = self._measure_image(engine)
            else:
                engine = EmbeddedEngine.create_for_new_domain(self._settings, self._libraries, pipe)
                self._lifecycle.set_region(engine.region.base, REGION_BYTES, engine.entry_point_offsets)
            engine.arena_manager.after_close = self._handle_arenas_closed
            for configurator in self._engine_configurators:
                configurator(engine)
            engine.message_hook, self._engine = self._dispatch_message, engine
        return self._engine

    def _handle_arenas_closed(self, arenas: list[int]) -> None:
        self._query_cache.evict_transient_results()
        if callback := self.unload_callback():
            callback(arenas)

    def _dispatch_message(self, message: int, handler: Callable[[int], object]) -> None:
        """Pass `message` to `handler`, or run the pending tasks if `message` is `WAKE_MESSAGE`.

        If the domain terminates, the request is cancelled.
        """
        lifecycle = self._lifecycle
        if channel.is_request(message):
            self._terminate_if_requested(message)
        if not lifecycle.is_terminated:
            try:
                with self.lock:
                    self.is_compiling = True
                    if message == channel.WAKE_MESSAGE:
                        while self._pending_tasks:
                            self._pending_tasks.popleft()()
                    else:
                        handler(message)
                    self.is_compiling = False
                return
            except Exception as error:
                if not isinstance(error, Error):  # An `Error` needs no traceback.
                    sys.excepthook(type(error), error, error.__traceback__)
                lifecycle.terminate_domain(Closed, f"the domain has ended because its compiler failed: {error}")
        lifecycle.call_entry_point("close_domain")
        lifecycle.cancel_request(message)
        if self._engine:
            self._engine.is_stopping = True

    def _terminate_if_requested(self, request_address: int) -> None:
        lifecycle = self._lifecycle
        kind, exit_code, *_ = channel.read_request(request_address)
        if kind == lifecycle.get_entry_address("end"):
            lifecycle.terminate_domain(Exited, f"the domain has ended with the exit code {exit_code}", exit_code)
        elif kind == lifecycle.get_entry_address("abort"):
            message = "FailFast or an unhandled exception has ended the domain"
            lifecycle.terminate_domain(Exited, message, _ABORT_EXIT_CODE)

    def _measure_image(self, engine: EmbeddedEngine) -> tuple[list[int], int]:
        return list(engine.image.sizes), len(self._query_cache.persistent_results)

    def _save_image_if_changed(self, engine: EmbeddedEngine) -> None:
        if self._measure_image(engine) != self._saved_sizes:
            engine.save_image(self._image_key, self._query_cache.persistent_results)

    def _shut_down_engine(self) -> None:
        lifecycle = self._lifecycle
        lifecycle.terminate_domain(Closed, "the domain's engine has stopped")
        has_started = lifecycle.has_runtime
        for reference in self.termination_callbacks:
            if callback := reference():
                callback()
            del callback  # The local would keep the domain's Python objects alive.
        deadline, poll_interval = time.monotonic() + self.shutdown_timeout, 1e-5
        while lifecycle.try_release_runtime() == THREADS_REMAIN_STATUS and time.monotonic() < deadline:
            time.sleep(poll_interval := min(2 * poll_interval, 0.01))
        with self.lock:
            if engine := self._engine:
                self._engine = None
                try:
                    engine.tiering.wait_for_optimized_code(wait_for_all=False)
                    if has_started:
                        self._save_image_if_changed(engine)
                finally:
                    lifecycle.arena_tables = engine.arena_manager.reservation
                    engine.close()
            if self._mapped_image:
                os.close(self._mapped_image.descriptor)
            self._query_cache.evict_persistent_results()
            self._mapped_image, self.is_finished = None, True
