"""Converts Python lists, tuples, sets and dictionaries to .NET arrays and collections, by copying."""

from array import array
from collections.abc import Collection, Iterator, Mapping, MutableMapping, MutableSet, Set
from typing import Any

from domicile.bridge.call_types import CallScope, Conversion
from domicile.bridge.conversions import buffers, primitives, sequences
from domicile.bridge.conversions.primitives import INTERFACE_COST, SPAN_COST
from domicile.bridge.type_metadata import MarshalKind, TypeMetadata
lazy from domicile.bridge.protocols import ConversionContext, Conversions

_GENERIC = "System.Collections.Generic."
_AS_ARRAY = {f"{_GENERIC}{name}`1" for name in ("IEnumerable", "IReadOnlyList", "IReadOnlyCollection")}
_AS_LIST = {f"{_GENERIC}{name}`1" for name in ("List", "IList", "ICollection")}
_AS_SET = {f"{_GENERIC}{name}`1" for name in ("HashSet", "ISet", "IReadOnlySet")}
_AS_DICTIONARY = {f"{_GENERIC}{name}`2" for name in ("Dictionary", "IDictionary", "IReadOnlyDictionary")}
_UNTYPED = {"System.Array", *[f"System.Collections.{name}" for name in ("IEnumerable", "ICollection", "IList")]}
_COPY_COST, _ITERATOR_COST = 1, 45  # An iterator's items cannot be inspected in advance.


def _select_samples(items: Collection[Any]) -> list[Any]:
    """Return representative `items` for estimating convertibility. The conversion still checks every item."""
    item_types = set(map(type, items))
    if item_types == {int}:
        return [min(items), max(items)]
    if item_types == {str}:
        return [min(items, key=len), max(items, key=len)]
    return [next(iter(items))] if item_types in ({float}, {bool}) else list(items)


def _compute_item_cost(conversions: Conversions, items: Collection[Any], key: str) -> int | Exception:
    cost = 0
    for item in _select_samples(items):
        conversion = conversions.find_conversion(item, key)
        if isinstance(conversion, Exception):
            return type(conversion)(f"an item: {conversion}")
        cost = max(cost, conversion[0])
    return cost


def _infer_common_type(conversions: Conversions, items: Collection[Any]) -> str:
    get_core_key = conversions.bridge.get_core_key
    item_keys = {conversions.infer_type(item) for item in _select_samples(items)}
    numbers = [get_core_key(f"System.{name}") for name in ("Int32", "Int64", "Double")]
    if item_keys and item_keys <= set(numbers):
        return next(key for key in reversed(numbers) if key in item_keys)
    return (item_keys.pop() if len(item_keys) == 1 else None) or get_core_key("System.Object")


def infer_container_type(conversions: Conversions, value: Any) -> str | None:
    bridge = conversions.bridge
    if isinstance(value, Mapping):
        arguments = (_infer_common_type(conversions, items) for items in (value.keys(), value.values()))
        return bridge.get_core_key(f"{_GENERIC}Dictionary`2", *arguments)
    if isinstance(value, list | tuple | range | Set):
        return str(bridge.queries.get_array_key(_infer_common_type(conversions, value), 1))
    return buffers.infer_array_type(bridge, value)


def create_array(bridge: ConversionContext, items: Collection[Any], key: str, scope: CallScope | None) -> Any:
    item = bridge.get_metadata(key).item or ""
    converted = list(map(bridge.conversions.create_converter(item, scope), items))
    managed, code = bridge.get_class(key)(len(converted)), primitives.CODES.get(bridge.get_metadata(item).core_name)
    if code and converted and bridge.get_metadata(item).marshal_kind not in (MarshalKind.CHAR, MarshalKind.BOOLEAN):
        memoryview(managed)[:] = array(code, converted)
        return managed
    store = bridge.get_method_group(key, "[]", "set")
    for index, value in enumerate(converted):
        store(managed, index, value)
    return managed


def find_sequence_conversion(conversions: Conversions, items: Any, key: str, extra_cost: int) -> Conversion:
    """Return the conversion of `items` to the array type `key`, with `extra_cost` added to its cost.

    `conversions` computes the cost of the items. An iterator is not inspected, since inspection would consume the
    iterator.
    """
    bridge = conversions.bridge
    cost = (
        _ITERATOR_COST
        if isinstance(items, Iterator)
        else _compute_item_cost(conversions, items, bridge.get_metadata(key).item or "")
    )
    if isinstance(cost, Exception):
        return cost
    return cost + extra_cost, lambda sequence, scope: create_array(bridge, sequence, key, scope)


class ListCopy:
    """An array or `List<T>` that is copied from a sequence. Changes that the call makes are written back."""

    def __init__(self, items: Any, managed: Any) -> None:
        self._items, self.array = items, managed
        self._before = self._read_content()

    def _read_content(self) -> Any:
        try:
            return bytes(memoryview(self.array))
        except TypeError:  # The collection is not an array of primitives.
            return list(self.array)

    def has_changed(self) -> bool:
        before, after = self._before, self._read_content()
        if isinstance(after, bytes) or len(before) != len(after):
            return bool(before != after)
        return not all(map(_is_same_item, before, after, strict=True))

    def write_back(self) -> None:
        before, self._before = self._before, self._read_content()
        if isinstance(before, bytes):
            size = memoryview(self.array).itemsize
            starts = range(0, len(before), size)
            are_unchanged = [before[start : start + size] == self._before[start : start + size] for start in starts]
        else:
            are_unchanged = list(map(_is_identical, before, self._before, strict=False))
        unchanged_indexes = {index for index, is_unchanged in enumerate(are_unchanged) if is_unchanged}
        sequences.write_sequence(self._items, list(self.array), unchanged_indexes)


class SetCopy:
    """A set that is copied from a Python set. Unchanged items keep their Python identity in the write-back."""

    def __init__(self, items: MutableSet[Any], converted: Any, managed: Any) -> None:
        self._items, self._managed = items, managed
        self._originals = list(zip(converted, items, strict=True))

    def has_changed(self) -> bool:
        return {item for item, _ in self._originals} != set(self._managed)

    def write_back(self) -> None:
        after = set(self._managed)
        self._items -= {original for item, original in self._originals if item not in after}
        added = after - {item for item, _ in self._originals}
        self._items |= added
        self._originals = [pair for pair in self._originals if pair[0] in after] + [(item, item) for item in added]


class DictionaryCopy:
    """A `Dictionary` that is copied from a mapping. The write-back relies on its keys being in insertion order."""

    def __init__(self, mapping: MutableMapping[Any, Any], managed: Any) -> None:
        self._mapping, self._managed, self._before = mapping, managed, dict(managed.items())
        self._originals = dict(zip(self._before, mapping, strict=True))

    def _compute_changes(self, after: dict[Any, Any]) -> tuple[set[Any], dict[Any, Any]]:
        before = self._before
        written = {
            key: item for key, item in after.items() if key not in before or not _is_same_item(before[key], item)
        }
        return before.keys() - after.keys(), written

    def has_changed(self) -> bool:
        return any(self._compute_changes(dict(self._managed.items())))

    def write_back(self) -> None:
        removed, written = self._compute_changes(after := dict(self._managed.items()))
        self._before = after
        for key in removed:
            self._mapping.pop(self._originals.get(key, key), None)
        for key, value in written.items():
            self._mapping[self._originals.get(key, key)] = value


def _is_identical(before: Any, after: Any) -> bool:
    """Return whether `before` and `after` are the same object, or the same number or string.

    Each read creates a new object, and `==` confuses 0.0 with -0.0, and 1 with `True`.
    """
    if before is after or type(before) is not type(after):
        return before is after
    return before.hex() == after.hex() if type(before) is float else type(before) in (int, str) and before == after


def _is_same_item(before: Any, after: Any) -> bool:
    """Return whether `before` and `after` are identical, or equal structs. Each read of a struct creates a new box."""
    is_struct = getattr(type(before), "_clr_category", None) in ("struct", "enum")
    return _is_identical(before, after) or (is_struct and before == after)


def _add_write_back(value: Any, conversion: Conversion) -> Conversion:
    if isinstance(conversion, Exception) or not sequences.needs_write_back(value):
        return conversion
    cost, convert = conversion

    def convert_list(items: Any, scope: CallScope | None) -> Any:
        assert convert
        managed = convert(items, scope)
        if scope:
            scope.copies[id(managed)] = ListCopy(items, managed)
        return managed

    return cost, convert_list


def _find_mapping_conversion(
    conversions: Conversions, value: Mapping[Any, Any], target: TypeMetadata
) -> Conversion | None:
    bridge, name = conversions.bridge, target.core_name
    if name not in _AS_DICTIONARY and name != "System.Collections.IDictionary":
        return None
    arguments = target.arguments or (bridge.get_core_key("System.Object"),) * 2
    total = _COPY_COST
    for items, key in zip((list(value), list(value.values())), arguments, strict=True):
        if isinstance(cost := _compute_item_cost(conversions, items, key), Exception):
            return cost
        total += cost

    def convert_mapping(mapping: Mapping[Any, Any], scope: CallScope | None) -> Any:
        managed, convert_value = (
            bridge.get_core_class(f"{_GENERIC}Dictionary`2", *arguments)(),
            conversions.create_converter(arguments[1], scope),
        )
        for key, item in mapping.items():
            managed.Add(key, convert_value(item))
        if scope and isinstance(mapping, MutableMapping) and "ReadOnly" not in name:
            scope.copies[id(managed)] = DictionaryCopy(mapping, managed)
        return managed

    return total, convert_mapping


def _find_tuple_conversion(
    conversions: Conversions, value: tuple[Any, ...], key: str, target: TypeMetadata
) -> Conversion:
    if len(value) != len(target.arguments):
        return TypeError(f"expected {len(target.arguments)} items, not {len(value)}")
    total = _COPY_COST
    for item, argument in zip(value, target.arguments, strict=True):
        if isinstance(cost := _compute_item_cost(conversions, [item], argument), Exception):
            return cost
        total += cost

    def convert_tuple(items: tuple[Any, ...], scope: CallScope | None) -> Any:
        pairs = zip(items, target.arguments, strict=True)
        return conversions.bridge.get_class(key)(*[conversions.convert_value(*pair, scope) for pair in pairs])

    return total, convert_tuple


def find_container_conversion(
    conversions: Conversions, value: Any, key: str, target: TypeMetadata
) -> Conversion | None:
    bridge, name = conversions.bridge, target.core_name
    if isinstance(value, Mapping):
        return _find_mapping_conversion(conversions, value, target)
    if isinstance(value, tuple) and name.startswith(
        ("System.ValueTuple`", "System.Tuple`", f"{_GENERIC}KeyValuePair`")
    ):
        return _find_tuple_conversion(conversions, value, key, target)
    if conversion := buffers.find_buffer_conversion(bridge, value, key, target):
        return conversion
    if not isinstance(value, Iterator) and not sequences.is_item_collection(value):
        return None
    if target.category == "array":
        return (
            _add_write_back(value, find_sequence_conversion(conversions, value, key, _COPY_COST))
            if target.rank == 1
            else None
        )
    if name in _UNTYPED:
        item = (
            bridge.get_core_key("System.Object")
            if isinstance(value, Iterator)
            else _infer_common_type(conversions, value)
        )
        return _add_write_back(
            value,
            find_sequence_conversion(conversions, value, bridge.queries.get_array_key(item, 1), 2 * INTERFACE_COST),
        )
    # `Span` is excluded: the callee may write to it, and writes to a copy would be lost.
    if name not in {*_AS_ARRAY, *_AS_LIST, *_AS_SET, "System.ReadOnlySpan`1"}:
        return None
    extra_cost = SPAN_COST if target.marshal_kind == MarshalKind.SPAN else INTERFACE_COST
    conversion = find_sequence_conversion(
        conversions, value, bridge.queries.get_array_key(target.arguments[0], 1), extra_cost
    )
    if isinstance(conversion, Exception) or name not in _AS_LIST | _AS_SET:
        return conversion
    cost, convert = conversion
    assert convert
    collection = f"{_GENERIC}{'List' if name in _AS_LIST else 'HashSet'}`1"

    def create_collection(items: Any, scope: CallScope | None) -> Any:
        managed = bridge.get_core_class(collection, *target.arguments)(converted := convert(items, scope))
        if scope and isinstance(items, MutableSet) and name in _AS_SET and "ReadOnly" not in name:
            scope.copies[id(managed)] = SetCopy(items, converted, managed)
        return managed

    return _add_write_back(value, (cost, create_collection)) if name in _AS_LIST else (cost, create_collection)
