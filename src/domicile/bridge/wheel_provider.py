"""The metadata provider of a wheel, which has precomputed query results and no engine."""

import _ctypes
import marshal
import os
from collections.abc import Callable
from typing import Any

from domicile.bridge.context import BridgeContext
from domicile.bridge.queries import (
    BridgeQueries,
    LifecycleEntryPoint,
    OverloadRow,
    QueryKey,
    TypeRow,
    WheelEntryPoint,
    make_query_key,
)
from domicile.bridge.shutdown import ExitPhase, ProcessExitEvent, register_exit_hook
from domicile.bridge.type_metadata import MarshalKind
from domicile.errors import Closed, Error
from domicile.shim import ffi
from domicile.shim.native_records import Layout

TABLE, LIBRARY, QUERY_RESULTS_FILE = "domicile_table", "library.so", "query_results"


class PrecomputedQueries(BridgeQueries):
    """Returns the query results that `aot/wheels/api_surface.py` has stored for the package `module`.

    In `results` an address is an index into `addresses`, the library's address table.
    """

    def __init__(self, module: str, results: dict[QueryKey, bytes], addresses: list[int]) -> None:
        self._module, self._results, self._addresses = module, results, addresses
        self._indexes = {address: index for index, address in enumerate(addresses)}

    def _find_result(self, query: Callable[..., object], *arguments: object) -> Any:
        content = self._results.get(make_query_key(query, *arguments))
        return marshal.loads(content) if content else None

    def _get_result[Result](self, query: Callable[..., Result], *arguments: object) -> Result:
        if (content := self._results.get(make_query_key(query, *arguments))) is None:
            raise Error(
                f"{self._module} was compiled ahead of time, "
                f"and has no result for the query {query.__name__}{arguments}"
            )
        result: Result = marshal.loads(content)
        return result

    def get_native_interface(self) -> tuple[dict[str, int], dict[str, Layout]]:
        indexes, layouts = self._get_result(BridgeQueries.get_native_interface)
        return {name: self._addresses[index] for name, index in indexes.items()}, layouts

    def find_thunk(self, operation: str, key: str, receiver: str | None) -> tuple[int, bool] | None:
        thunk = self._get_result(BridgeQueries.find_thunk, operation, key)
        return (self._addresses[thunk[0]], thunk[1]) if thunk else None

    def find_step_thunk(self, enumerator: str, interface: str) -> None:
        """Return None for any `enumerator` and `interface`, since a wheel calls `MoveNext` and `Current`."""

    def get_type_at(self, offset: int) -> str:
        return self._get_result(BridgeQueries.get_type_at, self._indexes.get(offset))

    def get_method_at(self, offset: int) -> OverloadRow:
        return self._get_result(BridgeQueries.get_method_at, self._indexes.get(offset))

    def find_frame(self, offset: int, il_offset: int) -> tuple[str, str, int] | None:
        return self._find_result(BridgeQueries.find_frame, self._indexes.get(offset)) or None

    def find_arena(self, key: str) -> int:
        """Return 0 for any `key`, since no assembly of a wheel is collectible."""
        return 0

    def describe_type(self, key: str) -> TypeRow:
        return self._get_result(BridgeQueries.describe_type, key)

    def is_flags_enum(self, key: str) -> bool:
        return bool(self._find_result(BridgeQueries.is_flags_enum, key))

    def get_core_key(self, full_name: str) -> str:
        return self._get_result(BridgeQueries.get_core_key, full_name)

    def can_cast(self, source: str, target: str) -> bool:
        return bool(self._find_result(BridgeQueries.can_cast, source, target))

    def get_array_key(self, item: str, rank: int) -> str:
        return self._get_result(BridgeQueries.get_array_key, item, rank)

    def instantiate_type(self, definition: str, arguments: tuple[str, ...]) -> str | None:
        return self._get_result(BridgeQueries.instantiate_type, definition, arguments)

    def find_type(self, full_name: str, assembly: str | None) -> str | None:
        return self._get_result(BridgeQueries.find_type, full_name, assembly)

    def find_nested_type(self, key: str, name: str) -> str | None:
        return self._get_result(BridgeQueries.find_nested_type, key, name)

    def derive_class(self, full_name: str, *definition: object) -> str:
        """Return the key of `full_name`, which must be one of the bridge's own classes.

        `definition` is ignored, since those classes were compiled ahead of time.
        """
        if key := self._find_result(BridgeQueries.derive_class, full_name):
            return str(key)
        raise Error(f"{self._module} was compiled ahead of time, so Python cannot define the .NET class {full_name}")

    def get_members(self, key: str, with_inherited: bool) -> dict[str, str]:
        return self._find_result(BridgeQueries.get_members, key, with_inherited) or {}

    def get_overloads(self, key: str, name: str, role: str) -> list[OverloadRow]:
        return self._find_result(BridgeQueries.get_overloads, key, name, role) or []

    def get_constant(self, key: str, name: str) -> tuple[str, Any]:
        return self._get_result(BridgeQueries.get_constant, key, name)

    def instantiate_method(self, key: str, arguments: tuple[str, ...]) -> list[OverloadRow]:
        return self._get_result(BridgeQueries.instantiate_method, key, arguments)

    def infer_method(self, key: str, pairs: tuple[tuple[str, str | None], ...]) -> list[OverloadRow]:
        return self._get_result(BridgeQueries.infer_method, key, pairs)


class Package:
    """The runtime of one wheel."""

    base = engine_thread = 0
    token: object = None
    _follows_pythonnet = False

    def __init__(self, module: str, package_directory: str) -> None:
        self._module = module
        with open(os.path.join(package_directory, QUERY_RESULTS_FILE), "rb") as file:
            address_count, self._type_keys, query_results = marshal.load(file)
        library = _ctypes.dlopen(os.path.join(package_directory, LIBRARY))
        addresses = ffi.view_memory(_ctypes.dlsym(library, TABLE), 8 * address_count).cast("q").tolist()
        self.queries = PrecomputedQueries(module, query_results, addresses)
        self._entry_addresses = self.queries.get_native_interface()[0]
        if not ffi.call_function(self._get_entry_address("embed_domain")):
            raise Error(ffi.NO_HEAP_MESSAGE)
        register_exit_hook(
            ExitPhase.CLOSE, lambda: ffi.call_function(self._get_entry_address("close_domain"), keeps_gil=True)
        )
        os.register_at_fork(after_in_child=lambda: ffi.call_function(self._get_entry_address("after_fork")))
        self._bridge = BridgeContext(self, self)
        register_exit_hook(ExitPhase.NOTIFY, self._raise_process_exit)

    def _get_entry_address(self, entry_point: LifecycleEntryPoint | WheelEntryPoint) -> int:
        return self._entry_addresses[entry_point]

    def _raise_process_exit(self) -> None:
        if ffi.call_function(self._get_entry_address("has_exit_handlers")):
            ProcessExitEvent().dispatch_handlers(
                self._bridge.create_native_function(
                    self._get_entry_address("run_exit_handlers"), False, MarshalKind.VOID, []
                )
            )

    def set_unload_callback(self, callback: Callable[[list[int]], None]) -> None:
        """Ignore `callback`, since a wheel has no load contexts."""

    def get_termination_error(self) -> Exception:
        return Closed(f"the runtime of {self._module} has ended: its stack overflowed, or it had threads at a fork")

    def get_type(self, name: str) -> Any:
        """Return the class with the full name `name`, or with that short name if it is unique."""
        key = self._type_keys.get(name)
        if not key:
            raise AttributeError(
                f"{self._module} has no type {name!r}: `name` must be a full name or a unique short name, but it "
                f"matches {sum(known.endswith(f'.{name}') for known in self._type_keys)} types\n"
                "  help: pass the full name to `type`"
            )
        return self._bridge.get_class(key)

    def list_type_names(self) -> list[str]:
        return [name for name, key in self._type_keys.items() if key and "." not in name]

    @property
    def _pickle_reference(self) -> Package:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _import_package, (self._module,)


def _import_package(module: str) -> Any:
    return __import__(module)._package
