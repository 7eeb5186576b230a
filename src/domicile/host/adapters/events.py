"""Adapter that sends events from the host, the engine and the runtime to the `events` manager."""

from typing import Any

from domicile.bridge.type_metadata import TypeMetadata
from domicile.errors import Error
from domicile.host.adapters import AdapterContext, BaseAdapter, LibraryLoader, handles_callback
from domicile.host.finalizers import create_weak_method
from domicile.managers.events import EventManager
from domicile.native import host_abi, manager_abi
from domicile.native.host_abi import Callback
lazy from domicile.host.embedded_engine import EmbeddedEngine
lazy from domicile.metadata import AssemblyFile
lazy from domicile.shim.deps import read_assets


class EventAdapter(BaseAdapter[EventManager]):
    def __init__(self, context: AdapterContext, manager: EventManager | None, members: dict[str, Any]) -> None:
        super().__init__(context, manager, members)
        self.reported_assemblies: set[str] = set()
        self._is_running = False

    def raise_event(self, event: str, *arguments: object) -> None:
        if hook := self.members.get(event):
            with self.errors.capture_errors():
                hook(*arguments)

    def on_runtime_attached(self) -> None:
        self.exports.get_layout(host_abi.StringHeader)
        self._is_running = True
        method_reference = create_weak_method(self.raise_event)

        def subscribe_to_engine(engine: EmbeddedEngine) -> None:
            engine.on_event = lambda *event: (raise_event := method_reference()) and raise_event(*event)

        if self.members.keys() & {"method_compiled", "context_unloaded"}:
            self.exports.runtime.configure_engine(subscribe_to_engine)

    def on_corelib_started(self) -> None:
        """Subscribe to native events.

        An earlier subscription would report the abort that startup performs to precompile the abort path.
        """
        subscriptions = self.exports.view_state(manager_abi.EventSubscriptions)
        subscriptions.exceptions = "exception_thrown" in self.members
        subscriptions.assemblies = "assembly_loaded" in self.members

    def on_library_loaded(self, domain: LibraryLoader, file: AssemblyFile) -> None:
        """Raise `assembly_loaded` for `file`, which `domain` has loaded, and for its local dependencies.

        Code from an image uses those dependencies without a load event.
        """
        if "assembly_loaded" not in self.members or file.name.name.lower() in self.reported_assemblies:
            return
        finds_dependencies = not self.context.has_adapter("assemblies")
        local_assemblies = (
            read_assets(f"{file.path.rpartition('.')[0]}.deps.json").assemblies if finds_dependencies else {}
        )
        self.reported_assemblies.add(file.name.name.lower())
        queue = [file]
        for assembly in queue:
            self.raise_event("assembly_loaded", assembly.name.name, assembly.path)
            for name in sorted(
                {reference.name.lower() for reference in assembly.references}
                & local_assemblies.keys() - self.reported_assemblies
            ):
                try:
                    queue.append(AssemblyFile.open(local_assemblies[name].path))
                except Error:  # The program gets this error if it uses the assembly.
                    continue
                self.reported_assemblies.add(name)

    @handles_callback(Callback.EVENTS_ASSEMBLY)
    def on_assembly(self, name: int, path: int) -> None:
        self.raise_event("assembly_loaded", self.exports.read_string(name), self.exports.read_string(path) or "")

    @handles_callback(Callback.EVENTS_EXCEPTION)
    def on_exception(self, type_: int, message: int) -> None:
        runtime = self.exports.runtime
        metadata = TypeMetadata(*runtime.queries.describe_type(runtime.queries.get_type_at(type_ - runtime.base)))
        self.raise_event("exception_thrown", metadata.full_name, self.exports.read_string(message) or "")

    def close(self) -> None:
        if self._is_running:
            self._is_running = False
            self.raise_event("domain_unloaded")
