"""The host's access to the native functions and structs that `native/host_abi.py` declares."""

from collections.abc import Callable
from typing import Any, cast

from domicile.bridge.type_metadata import MarshalKind
from domicile.native.host_abi import Convention, Export, StringHeader, StructView
from domicile.shim import ffi
from domicile.shim.native_records import Layout, NativeRecord, read_utf16
lazy from domicile.bridge.context import BridgeContext
lazy from domicile.host.runtime_instance import RuntimeInstance

_MARSHAL_KINDS = {None: MarshalKind.VOID, bool: MarshalKind.BOOLEAN, int: MarshalKind.SIGNED}


class NativeExports:
    """The native functions and structs that one domain exports.

    Linking a function or reading a layout may block on the engine. Code that must not block has to request the address
    or layout beforehand, through `get_address` or `get_layout`.
    """

    runtime: RuntimeInstance  # Set by `attach_runtime`.
    bridge: BridgeContext  # Set when the class library has started.

    def __init__(self) -> None:
        self._addresses: dict[Export[..., Any], int] = {}
        self._structs: dict[type[StructView], tuple[int, Layout]] = {}

    def attach_runtime(self, runtime: RuntimeInstance) -> None:
        """Attach to `runtime`, and discard the exports that were linked in an earlier runtime whose startup failed."""
        self.runtime, self._addresses, self._structs = runtime, {}, {}

    @property
    def is_terminated(self) -> bool:
        """Whether the domain has started and then terminated."""
        return hasattr(self, "runtime") and self.runtime.is_terminated

    def get_address(self, export: Export[..., Any]) -> int:
        """Return the address of `export`, linking it on first use."""
        if export not in self._addresses:
            offset = self.runtime.queries.link_function(export.qualified_name)
            self._addresses[export] = self.runtime.base + offset
        return self._addresses[export]

    def call_c_entry[**P](self, export: Export[P, Any], /, *arguments: P.args, **keywords: P.kwargs) -> int:
        """Call `export`, a `c_entry` of the bootstrap code, with the positional `arguments`.

        `keywords` must be empty: it exists only because a `ParamSpec` requires it.
        """
        assert export.convention is Convention.C_ENTRY
        assert not keywords
        if self.runtime.is_terminated:
            raise self.runtime.get_termination_error()
        return ffi.call_function(self.get_address(export), *arguments, keeps_gil=export.keeps_gil)

    def bind_function[**P, R](self, export: Export[P, R]) -> Callable[P, R]:
        """Return a callable for `export`, which takes argument slots and runs in managed state."""
        assert export.convention is Convention.SLOTS
        *parameter_kinds, result_kind = [
            _MARSHAL_KINDS.get(annotation, MarshalKind.OBJECT)
            for annotation in export.prototype.__annotations__.values()
        ]
        function = self.bridge.create_native_function(
            self.get_address(export), export.keeps_gil, result_kind, parameter_kinds
        )
        return cast("Callable[P, R]", function)

    def _describe_struct(self, view_class: type[StructView]) -> tuple[int, Layout]:
        if view_class not in self._structs:
            self._structs[view_class] = self.runtime.queries.describe_struct(view_class.qualified_name)
        return self._structs[view_class]

    def get_layout(self, view_class: type[StructView]) -> Layout:
        return self._describe_struct(view_class)[1]

    def view_struct[V: StructView](self, view_class: type[V], address: int) -> V:
        """Return a `view_class` instance that accesses the struct at `address`."""
        return view_class(NativeRecord(self.get_layout(view_class), address))

    def view_state[V: StructView](self, view_class: type[V]) -> V:
        """Return a `view_class` instance that accesses the per-domain struct that `declare_state` declares."""
        offset, _ = self._describe_struct(view_class)
        return self.view_struct(view_class, self.runtime.base + offset)

    def read_string(self, address: int) -> str | None:
        """Return the managed string at `address`, which a blocked thread keeps alive, or None if `address` is 0."""
        if not address:
            return None
        header = self.view_struct(StringHeader, address)
        return read_utf16(header.chars, header.length)
