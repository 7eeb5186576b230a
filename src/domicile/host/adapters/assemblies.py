"""Adapter between the `assemblies` manager and both `Domain.load` and `corelib/loading/`.

A library's references are fetched when it is loaded, and become libraries too. Their contents are part of the image
key, so an image is reused only if the manager has returned the same bytes.
"""

from functools import cached_property
from typing import Any

from domicile.errors import Error
from domicile.host.adapters import AdapterContext, BaseAdapter, LibraryLoader, handles_callback
from domicile.host.settings import Settings
from domicile.managers.assemblies import AssemblyManager
from domicile.metadata import AssemblyFile
from domicile.native import manager_abi
from domicile.native.host_abi import Callback
from domicile.shim import ffi
from domicile.shim.application import resolve_libraries

_UNSPECIFIED = 0xFFFF


class AssemblyAdapter(BaseAdapter[AssemblyManager]):
    def __init__(self, context: AdapterContext, manager: AssemblyManager | None, members: dict[str, Any]) -> None:
        super().__init__(context, manager, members)
        self._visited_libraries: set[str] = set()  # Libraries whose references have been fetched, or are being fetched.

    def configure_settings(self, settings: Settings) -> Settings:
        return settings._replace(finds_dependencies=False)

    @cached_property
    def _framework_assemblies(self) -> frozenset[str]:
        return resolve_libraries({}, None, {}, lambda _: True).framework_assemblies

    def fetch_assembly(self, name: str, version: str | None = None, culture: str = "") -> bytes | None:
        assert self.manager is not None
        if name.lower().removesuffix(".resources") in self._framework_assemblies:
            return None
        if (content := self.manager.provide(name, version, culture)) is None:
            return None
        actual_name = AssemblyFile(
            content := bytes(memoryview(content)), f"the assemblies manager's result for {name}"
        ).name
        if (actual_name.name.lower(), actual_name.culture.lower()) != (name.lower(), culture.lower()):
            raise Error(
                (
                    f"expected {name} from the assemblies manager, but it returned {actual_name} {actual_name.culture}"
                ).rstrip()
                + (f"; the requested culture is {culture!r}" if culture else "")
            )
        return content

    def on_library_loaded(self, domain: LibraryLoader, file: AssemblyFile) -> None:
        if (name := file.name.name.lower()) in self._visited_libraries:
            return
        self._visited_libraries.add(name)
        try:
            for reference in file.references:
                if reference.name.lower() in domain._libraries.paths:
                    domain.load(reference.name)
                elif content := self.fetch_assembly(reference.name, ".".join(map(str, reference.version))):
                    domain.load(content, trusted=name not in domain._settings.untrusted)
        except BaseException:
            self._visited_libraries.remove(name)
            raise

    @handles_callback(Callback.ASSEMBLIES_PROVIDE)
    def on_provide(self, address: int) -> bool:
        """Fill in the load request at `address`.

        The request is for a load by name, or for a reference that the manager did not provide earlier.
        """
        request = self.exports.view_struct(manager_abi.HostLoadRequest, address)
        name_parts = self.exports.view_struct(manager_abi.NameParts, request.parts)
        components = name_parts.major, name_parts.minor, name_parts.build, name_parts.revision
        numbers = [number for component in components if (number := component & _UNSPECIFIED) != _UNSPECIFIED]
        version = ".".join(map(str, numbers)) or None
        content = self.fetch_assembly(
            self.exports.read_string(request.name) or "", version, self.exports.read_string(request.culture) or ""
        )
        if not content:
            return False
        if not (copy := ffi.call_function("malloc", len(content))):
            raise MemoryError
        ffi.view_memory(copy, len(content))[:] = content
        request.content, request.size = copy, len(content)
        return True
