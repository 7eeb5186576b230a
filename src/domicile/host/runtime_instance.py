"""The interface of a running in-process domain that the bridge and the adapters use.

The domain starts from a saved image if an image exists. The engine attaches only when the image lacks required code or
data.
"""

import marshal
import time
import weakref
from collections.abc import Callable
from typing import Any, cast
from zlib import crc32

from domicile.bridge.shutdown import ExitPhase, register_exit_hook
from domicile.bridge.type_metadata import create_query_proxy
from domicile.errors import Closed, Error
from domicile.host.engine_thread import EngineThread
from domicile.host.finalizers import Finalizer, create_weak_method, is_collection_running
from domicile.host.lifecycle import DomainLifecycle
from domicile.host.query_cache import Query, QueryCache
from domicile.host.settings import Libraries, Settings, read_debug_switches
from domicile.shim.forking import register_child_hook
from domicile.shim.images import MappedImage, compute_image_key, open_image
lazy from domicile.bridge.queries import EngineQueries
lazy from domicile.host.embedded_engine import EmbeddedEngine

_COLLECTION_POLL_SECONDS = 0.005

_inherited_instances: list[RuntimeInstance] = []
_mapped_instances: set[RuntimeInstance] = set()  # An instance is removed when its region is unmapped.


class RuntimeInstance:
    """Starts one domain, and coordinates its `DomainLifecycle`, `EngineThread` and `QueryCache`.

    Any thread may call its methods. The instance holds no strong reference to the domain's Python objects, so that
    their collection can close the domain.
    """

    def __init__(self, settings: Settings, libraries: Libraries) -> None:
        # The image also checks the files, but they may have changed since the snapshots were taken.
        image_key = compute_image_key(
            repr((settings, libraries.paths, [crc32(content) for content in libraries.snapshots.values()]))
        )
        mapped_image = None if read_debug_switches() else open_image(image_key)
        self._lifecycle = DomainLifecycle()
        self._query_cache = QueryCache(mapped_image.header["notes"] if mapped_image else {})
        # The bridge's native types reference this, since their code is in the region. `close` drops this reference.
        self.token: object = Finalizer(_release_after_collection)
        self._token_reference = weakref.ref(self.token)
        self.thread = EngineThread(self._lifecycle, self._query_cache, settings, libraries, image_key, mapped_image)
        self.thread.start_thread(on_finished=self.try_unmap_region)
        register_child_hook(_detach_all_after_fork)
        _mapped_instances.add(self)
        register_exit_hook(ExitPhase.CLOSE, _close_all_instances)
        try:
            self._start_runtime(mapped_image)
        except BaseException:
            self.close()
            raise
        self.base = self._lifecycle.base

    def _start_runtime(self, mapped_image: MappedImage | None) -> None:
        if mapped_image:
            mapped_image.resume_runtime()
            self._lifecycle.set_region(
                mapped_image.base, mapped_image.header["region_bytes"], mapped_image.named_offsets
            )
        else:
            self.thread.run_task(lambda engine: None)
        entry_point_offsets, layouts = self.queries.get_native_interface()
        self._lifecycle.start_runtime(entry_point_offsets, layouts["Request"])

    # Queries and the engine.

    @property
    def engine_thread(self) -> int:
        return self.thread.thread_id

    @property
    def queries(self) -> EngineQueries:
        return cast("EngineQueries", create_query_proxy(self._run_query))

    def _run_query(self, query_name: str, *arguments: Any) -> Any:
        """Return the result of the bridge query `query_name` for `arguments`, from the cache or the engine."""
        query = query_name, arguments
        return marshal.loads(
            self._query_cache.find_result(query)
            or self.thread.run_task(lambda engine: self._run_and_cache_query(engine, query))
        )

    def _run_and_cache_query(self, engine: EmbeddedEngine, query: Query) -> bytes:
        result, is_persistent = engine.run_bridge_query(*query)
        content = marshal.dumps(result)
        self._query_cache.store_result(query, content, is_persistent=is_persistent)
        return content

    def set_unload_callback(self, callback: Callable[[list[int]], None]) -> None:
        """Register `callback`, held weakly, to be called on the engine thread with the arenas that were freed."""
        self.thread.unload_callback = create_weak_method(callback)

    def configure_engine(self, configurator: Callable[[EmbeddedEngine], None]) -> None:
        self.thread.configure_engine(configurator)

    # Termination.

    @property
    def is_terminated(self) -> bool:
        return self._lifecycle.is_terminated

    def get_termination_error(self) -> Exception:
        return self._lifecycle.get_termination_error()

    def add_termination_callback(self, method: Callable[[], None]) -> None:
        """Register `method`, held weakly, to be called on the engine thread after the domain terminates."""
        self.thread.termination_callbacks.append(create_weak_method(method))

    def can_run_exit_handlers(self) -> bool:
        """Return whether exit handlers exist and this thread can wait for them.

        The engine thread cannot wait for the handlers, since it must compile them.
        """
        return not self.thread.is_current and bool(self._lifecycle.call_entry_point("has_exit_handlers"))

    def terminate_domain(self, error_class: type[Error], *arguments: Any) -> None:
        self._lifecycle.terminate_domain(error_class, *arguments)

    def close(self, *, waits: bool = True) -> None:
        """Terminate the domain, and join the engine thread if `waits` is true.

        A call from a callback does not wait, since nothing can be released until the callback returns.
        """
        self.terminate_domain(Closed, "the domain has been closed")
        self.token = None
        if waits and not self.thread.is_current and not self._lifecycle.call_entry_point("is_in_domain"):
            self.thread.wait_for_exit()

    def try_unmap_region(self) -> None:
        """Unmap a closed domain's region, unless a thread is still in foreign code or Python still references it."""
        if (
            self in _mapped_instances
            and self.thread.is_finished
            and self._lifecycle.try_unmap_region(lambda: bool(self._token_reference()) or is_collection_running())
        ):
            _mapped_instances.discard(self)

    def cancel_finalizer(self) -> None:
        if token := self._token_reference():
            token.cancel_callback()

    def detach_after_fork(self) -> None:
        self._lifecycle.detach_after_fork()
        self.cancel_finalizer()
        _inherited_instances.append(self)  # Prevents finalization, which would close the parent's files and workers.


def has_mapped_instances() -> bool:
    return bool(_mapped_instances)


def release_closed_instances() -> None:
    for runtime in list(_mapped_instances):
        runtime.try_unmap_region()


def _release_after_collection() -> None:
    while is_collection_running():
        time.sleep(_COLLECTION_POLL_SECONDS)
    release_closed_instances()


def _detach_all_after_fork() -> None:
    while _mapped_instances:
        _mapped_instances.pop().detach_after_fork()


def _close_all_instances() -> None:
    """Close all domains before the interpreter finalizes, since their threads may call into it."""
    runtimes = list(_mapped_instances)
    for runtime in runtimes:
        runtime.cancel_finalizer()
        runtime.close(waits=False)
    for runtime in runtimes:
        runtime.close()
