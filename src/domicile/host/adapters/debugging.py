"""Adapter between the `debugging` manager and both `corelib/debuggers.py` and the engine's PDB lookup."""

from domicile.host.adapters import BaseAdapter, handles_callback
from domicile.host.diagnostics import resolve_frames
from domicile.host.finalizers import create_weak_method
from domicile.host.settings import Settings
from domicile.managers.debugging import DebuggingManager, Stack
from domicile.native import host_abi, manager_abi
from domicile.native.host_abi import Callback
from domicile.shim import ffi


class DebuggingAdapter(BaseAdapter[DebuggingManager]):
    def configure_settings(self, settings: Settings) -> Settings:
        return settings._replace(has_symbol_store="symbols" in self.members)

    def on_runtime_attached(self) -> None:
        self.exports.get_layout(host_abi.StringHeader)
        debugger = self.exports.view_state(manager_abi.DebuggerHooks)
        debugger.names_threads = "name_task" in self.members
        debugger.logs = "log" in self.members
        debugger.breaks = "breakpoint" in self.members
        if "symbols" in self.members:
            method_reference = create_weak_method(self._fetch_symbols)
            self.exports.runtime.configure_engine(
                lambda engine: setattr(
                    engine.system,
                    "symbol_store",
                    lambda *key: (fetch_symbols := method_reference()) and fetch_symbols(*key),
                )
            )

    def _fetch_symbols(self, assembly: str, build_id: str) -> bytes | None:
        with self.errors.capture_errors():
            content = self.members["symbols"](assembly, build_id)
            return None if content is None else bytes(memoryview(content))
        return b""

    @handles_callback(Callback.DEBUGGING_NAME)
    def on_name(self, thread_id: int, name: int) -> int:
        host_name = self.members["name_task"](thread_id, self.exports.read_string(name))
        return 0 if host_name is None else ffi.call_function("strdup", str.encode(host_name, errors="replace"))

    @handles_callback(Callback.DEBUGGING_LOG)
    def on_log(self, level: int, category: int, message: int) -> None:
        self.members["log"](level, self.exports.read_string(category), self.exports.read_string(message))

    @handles_callback(Callback.DEBUGGING_BREAK)
    def on_break(self, thread_id: int, name: int, trace: int) -> None:
        """Call the `breakpoint` hook with the stack of the thread `thread_id`.

        `name` is the address of the thread's name. `trace` points to a count followed by that many return addresses.
        """
        (count,) = ffi.view_memory(trace, 8).cast("q")
        frames = resolve_frames(self.exports.bridge, ffi.view_memory(trace, 8 + 8 * count).cast("q")[1:].tolist())
        self.members["breakpoint"](Stack(thread_id, self.exports.read_string(name), frames))
