"""Evicts a plugin's types from the framework caches that no hot-reload handler clears.

These cache entries would otherwise keep the plugin alive.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple

lazy from domicile.bridge.context import BridgeContext


class _TypeCaches(NamedTuple):
    declaring_type: str
    # Field paths to the dictionaries that are keyed by type. `*` selects all values of a dictionary.
    field_paths: list[str]
    lock_field: str = ""  # The static field whose monitor guards the non-concurrent dictionaries.


_CACHES_BY_ASSEMBLY = {
    "system.componentmodel.typeconverter": _TypeCaches(
        "System.ComponentModel.TypeDescriptor",
        [
            "s_defaultProviderInitialized",
            "s_providerTable.*.Provider._typeData",
            "s_providerTypeTable",
            "s_providerTable",
        ],
        "s_commonSyncObject",
    ),
    "system.componentmodel.annotations": _TypeCaches(
        "System.ComponentModel.DataAnnotations.Validator", ["_store._typeStoreItems"]
    ),
}
_ALL_FIELDS_FLAGS = 4 | 8 | 16 | 32  # `BindingFlags`: Instance, Static, Public and NonPublic.


def evict_context_types(bridge: BridgeContext, context_name: str, loaded_assemblies: list[str]) -> None:
    """Remove the types of the load context `context_name` from the caches of `loaded_assemblies`."""
    for assembly in filter(_CACHES_BY_ASSEMBLY.__contains__, loaded_assemblies):
        caches, monitor = _CACHES_BY_ASSEMBLY[assembly], bridge.get_core_class("System.Threading.Monitor")
        declaring_type = (
            bridge.get_core_class("System.Reflection.Assembly").Load(assembly).GetType(caches.declaring_type)
        )
        with ExitStack() as held_locks:
            for lock in _resolve_field_path(bridge, declaring_type, None, [caches.lock_field]):
                monitor.Enter(lock)
                held_locks.callback(monitor.Exit, lock)
            for table in [
                table
                for field_path in caches.field_paths
                for table in _resolve_field_path(bridge, declaring_type, None, field_path.split("."))
            ]:
                for key in list(table.Keys):
                    if isinstance(key, bridge.get_core_class("System.Type")) and _references_context(
                        bridge, key, context_name
                    ):
                        bridge.get_core_class("System.Collections.IDictionary").Remove(table, key)


def _resolve_field_path(bridge: BridgeContext, type_: Any, instance: Any, field_path: list[str]) -> Iterator[Any]:
    """Yield the values at `field_path` from `instance`, looking up the first field on `type_`.

    Objects that lack a field, such as custom providers, are skipped.
    """
    if field_path[0] == "*":
        values = list(instance.Values)
    else:
        field = type_.GetField(
            field_path[0], bridge.get_core_class("System.Reflection.BindingFlags")(_ALL_FIELDS_FLAGS)
        )
        values = [] if field is None else [field.GetValue(instance)]
    for value in values:
        if value is not None:
            yield from (
                _resolve_field_path(bridge, value.GetType(), value, field_path[1:]) if field_path[1:] else [value]
            )


def _references_context(bridge: BridgeContext, type_: Any, context_name: str) -> bool:
    if not type_.IsCollectible:
        return False
    context = bridge.get_core_class("System.Runtime.Loader.AssemblyLoadContext").GetLoadContext(type_.Assembly)
    component_types = [type_.GetElementType()] if type_.HasElementType else type_.GenericTypeArguments
    return context.ToString() == context_name or any(
        _references_context(bridge, component_type, context_name) for component_type in component_types
    )
