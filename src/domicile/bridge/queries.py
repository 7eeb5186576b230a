"""The queries that the bridge and the host make of the type system. Arguments and results are plain data.

The engine caches each result by the query's name and arguments, so arguments are positional and hashable. An offset is
relative to `MetadataProvider.base`.
"""

from collections.abc import Callable
from typing import Any, Literal, Protocol

lazy from domicile.shim.native_records import Layout

type TypeRow = tuple[Any, ...]  # The fields of a `TypeMetadata`.
type OverloadRow = tuple[Any, ...]  # The argument of `deserialize_overload`.
type QueryKey = tuple[str, tuple[Any, ...]]

# The names in the result of `get_native_interface` that are looked up after startup, or by the host.
type LifecycleEntryPoint = Literal[
    "embed_domain",
    "start_domain",
    "has_exit_handlers",
    "is_in_domain",
    "get_fatal_message",
    "close_domain",
    "try_release_domain",
    "abandon_domain",
]
type RetentionEntryPoint = Literal[
    "find_retained_arrays",
    "find_changed_arrays",
    "get_object_address",
    "get_base_size",
    "create_weak_handle",
    "get_handle_target",
    "free_weak_handle",
]
type WheelEntryPoint = Literal["after_fork", "run_exit_handlers"]  # Only a wheel has these.


class BridgeQueries(Protocol):
    """The queries that both the engine and a wheel implement."""

    # Code and layouts.

    def get_native_interface(self) -> tuple[dict[str, int], dict[str, Layout]]: ...
    def find_thunk(self, operation: str, key: str, receiver: str | None, /) -> tuple[int, bool] | None: ...
    def find_step_thunk(self, enumerator: str, interface: str, /) -> tuple[int, str] | None: ...

    # Addresses.

    def get_type_at(self, offset: int, /) -> str: ...
    def get_method_at(self, offset: int, /) -> OverloadRow: ...
    def find_frame(self, offset: int, il_offset: int, /) -> tuple[str, str, int] | None: ...
    def find_arena(self, key: str, /) -> int | None: ...

    # Types.

    def describe_type(self, key: str, /) -> TypeRow: ...
    def is_flags_enum(self, key: str, /) -> bool: ...
    def get_core_key(self, full_name: str, /) -> str: ...
    def can_cast(self, source: str, target: str, /) -> bool: ...
    def get_array_key(self, item: str, rank: int, /) -> str: ...
    def instantiate_type(self, definition: str, arguments: tuple[str, ...], /) -> str | None: ...
    def find_type(self, full_name: str, assembly: str | None, /) -> str | None: ...
    def find_nested_type(self, key: str, name: str, /) -> str | None: ...
    def derive_class(
        self,
        full_name: str,
        serial: int,
        base: str,
        interfaces: tuple[str, ...],
        selectors: tuple[str, ...],
        declared_members: tuple[tuple[Any, ...], ...],
        /,
    ) -> str: ...

    # Members.

    def get_members(self, key: str, with_inherited: bool, /) -> dict[str, str]: ...
    def get_overloads(self, key: str, name: str, role: str, /) -> list[OverloadRow]: ...
    def get_constant(self, key: str, name: str, /) -> tuple[str, Any]: ...
    def instantiate_method(self, key: str, arguments: tuple[str, ...], /) -> list[OverloadRow]: ...
    def infer_method(self, key: str, pairs: tuple[tuple[str, str | None], ...], /) -> list[OverloadRow]: ...


class EngineQueries(BridgeQueries, Protocol):
    """The additional queries that the host uses, which only the engine implements."""

    # Code and layouts.

    def link_function(self, function: str, /) -> int: ...
    def describe_struct(self, name: str, /) -> tuple[int, Layout]: ...

    # Assemblies and namespaces.

    def list_namespace(self, name: str, /) -> tuple[list[str], list[str]] | None: ...
    def list_types(self, assembly: str, /) -> list[str]: ...
    def find_assembly_path(self, assembly: str, /) -> str | None: ...
    def is_framework_assembly(self, assembly: str, /) -> bool: ...
    def describe_entry_point(self, assembly: str, /) -> list[OverloadRow]: ...

    # Plugins. `serial` only bypasses the cache.

    def get_first_assembly(self, display_name: str, /) -> str: ...
    def list_context_assemblies(self, key: str, /) -> list[str]: ...
    def list_unloaded_references(self, key: str, serial: int, /) -> list[str]: ...
    def bind_plugin(self, key: str, shared: tuple[str, ...], is_trusted: bool, /) -> None: ...
    def list_clear_cache_methods(self, key: str, serial: int, /) -> list[str]: ...
    def list_framework_assemblies(self, key: str, serial: int, /) -> list[str]: ...
    def take_report(self, key: str, gate: int, serial: int, /) -> dict[str, Any] | None: ...


# The queries whose first argument is an offset.
ADDRESS_QUERY_NAMES = frozenset(
    query.__name__ for query in (BridgeQueries.get_type_at, BridgeQueries.get_method_at, BridgeQueries.find_frame)
)


def make_query_key(query: Callable[..., object], *arguments: object) -> QueryKey:
    """Return the key under which a wheel stores the result of the method `query` for `arguments`."""
    return query.__name__, arguments
