"""Derives Python special methods from a .NET type's interfaces, operators and category."""

import operator
import sys
from collections import abc
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NoReturn

from domicile.bridge import struct_copies
from domicile.bridge.binding import NoOverloadError
from domicile.bridge.call_types import CallMode
from domicile.bridge.conversions import primitives, stdlib_types
from domicile.bridge.type_metadata import MarshalKind, TypeMetadata
from domicile.errors import Closed, Error
lazy from domicile.bridge.conversions import sequences
lazy from domicile.bridge.dynamic import build_dynamic_methods
lazy from domicile.bridge.protocols import ClassContext
lazy from domicile.bridge.tasks import await_result, iterate_async_enumerable

Methods = dict[str, Any]

_NON_GENERIC, _GENERIC = "System.Collections.", "System.Collections.Generic."
_COUNTED = (f"{_GENERIC}ICollection`1", f"{_GENERIC}IReadOnlyCollection`1", f"{_NON_GENERIC}ICollection")
_LISTS = (f"{_GENERIC}IList`1", f"{_GENERIC}IReadOnlyList`1", f"{_NON_GENERIC}IList")
_MAPPINGS = (f"{_GENERIC}IDictionary`2", f"{_GENERIC}IReadOnlyDictionary`2", f"{_NON_GENERIC}IDictionary")
_ENUMERATORS = (f"{_GENERIC}IEnumerator`1", f"{_NON_GENERIC}IEnumerator")
_EXPANDO, _DYNAMIC_OBJECT = "System.Dynamic.ExpandoObject", "System.Dynamic.DynamicObject"
_ARITHMETIC = {"Addition": "add", "Subtraction": "sub", "Multiply": "mul", "Division": "truediv", "Modulus": "mod"}
_ARITHMETIC |= {
    "BitwiseAnd": "and",
    "BitwiseOr": "or",
    "ExclusiveOr": "xor",
    "LeftShift": "lshift",
    "RightShift": "rshift",
}
_ORDER = {"LessThan": "lt", "LessThanOrEqual": "le", "GreaterThan": "gt", "GreaterThanOrEqual": "ge"}
_UNARY = {"UnaryNegation": "neg", "UnaryPlus": "pos", "OnesComplement": "invert", "True": "bool"}


def _find_first_protocol(metadata: TypeMetadata, names: tuple[str, ...]) -> str | None:
    return next((metadata.protocols[name] for name in names if name in metadata.protocols), None)


def _try_call_operator(function: Any, *arguments: Any) -> Any:
    """Call `function`, or return `NotImplemented` if `function` itself has no overload for `arguments`."""
    try:
        return function(*arguments)
    except NoOverloadError as error:
        if error.binder is not function._binder:
            raise
        return NotImplemented


def _build_object_methods(bridge: ClassContext) -> Methods:
    def is_equal(self: Any, other: Any) -> Any:
        if self is other:
            return True
        return (
            self.Equals(other)
            if getattr(other, "_clr_bridge", None) is bridge and not isinstance(other, type)
            else NotImplemented
        )

    def format_repr(self: Any) -> str:
        name = f"{type(self).__module__}.{type(self).__name__}".lstrip(".")
        with suppress(Error, ReferenceError):
            if (text := str(self)) != self.GetType().ToString():
                return f"<{name} object at {id(self):#x}: {text}>"
        return f"<{name} object at {id(self):#x}>"

    return {
        "__eq__": is_equal,
        "__hash__": lambda self: self.GetHashCode(),
        "__str__": lambda self: self.ToString() or "",
        "__repr__": format_repr,
        # pythonnet uses these to get the object behind an interface. Here that is the wrapper itself.
        "__implementation__": property(lambda self: self),
        "__raw_implementation__": property(lambda self: self),
    }


def _create_detached_exception(class_: Any, message: str) -> Any:
    return class_.__new__(class_, message)


def _build_exception_methods(bridge: ClassContext, key: str) -> Methods:
    def initialize_exception(self: Any, *arguments: Any, **kwargs: Any) -> None:
        bridge.get_method_group(key, ".ctor", mode=CallMode.NEW)(self, *arguments, **kwargs)
        bridge.copy_exception_details(self)

    def get_message(self: Any) -> str:
        if not self.args:
            bridge.copy_exception_details(self)
        return str(self.args[0])

    def reduce_exception(self: Any) -> Any:
        """Pickle only the class and the message, without the .NET object."""
        return _create_detached_exception, (type(self), str(self))

    return {"__init__": initialize_exception, "__str__": get_message, "__reduce__": reduce_exception}


def _build_value_methods(bridge: ClassContext, key: str, metadata: TypeMetadata) -> Methods:
    """Return the special methods of the struct, primitive or string type `key`, which `metadata` describes.

    Wrapping a primitive lets a caller specify the .NET type of an argument.
    """

    def initialize_value(self: Any, *arguments: Any, **kwargs: Any) -> None:
        is_text, argument = metadata.core_name == "System.String", arguments[0] if len(arguments) == 1 else None
        if metadata.marshal_kind != MarshalKind.OBJECT and argument is not None:
            value = bridge.conversions.convert_value(
                chr(argument) if metadata.marshal_kind == MarshalKind.CHAR and type(argument) is int else argument, key
            )
            bridge.get_type_operation("box", key, MarshalKind.NEW, metadata.marshal_kind)(self, value)
        elif (
            argument is not None
            and not kwargs
            and stdlib_types.construct_from_value(self, metadata.core_name or metadata.full_name, argument)
        ):
            return
        elif metadata.core_name == "System.Nullable`1" and not arguments and not kwargs:
            raise TypeError(f"{metadata.display_name}() expected 1 argument, got 0: a Nullable without a value is None")
        elif (
            arguments
            or kwargs
            or is_text
            or any(not overload.parameters for overload in constructors._binder.overloads)
        ):
            constructors(self, *arguments, **kwargs)
        else:
            bridge.get_type_operation("box", key, MarshalKind.NEW, metadata.marshal_kind)(self, None)

    constructors = bridge.get_method_group(key, ".ctor", mode=CallMode.NEW)
    methods: Methods = {"__init__": initialize_value}
    if metadata.marshal_kind != MarshalKind.OBJECT or metadata.core_name == "System.String":
        methods["__eq__"] = lambda self, other: bridge.unbox_value(self) == other
        methods["__hash__"] = lambda self: hash(bridge.unbox_value(self))
        methods["__bool__"] = lambda self: bool(bridge.unbox_value(self))
    if metadata.marshal_kind == MarshalKind.CHAR:
        methods["__int__"] = lambda self: ord(bridge.unbox_value(self))
    elif metadata.marshal_kind != MarshalKind.OBJECT:
        methods |= {
            "__int__": lambda self: int(bridge.unbox_value(self)),
            "__float__": lambda self: float(bridge.unbox_value(self)),
        }
    if metadata.marshal_kind in (MarshalKind.SIGNED, MarshalKind.UNSIGNED):
        methods["__index__"] = methods["__int__"]
    return methods | stdlib_types.build_numeric_methods(metadata.full_name)


def _build_enum_methods(bridge: ClassContext, key: str, metadata: TypeMetadata) -> Methods:
    def initialize_enum(self: Any, number: Any, is_unchecked: bool = False) -> None:
        integer = metadata.item or ""
        value = bridge.conversions.convert_value(int(number) if type(number) is type(self) else number, integer)
        bridge.get_type_operation("box", key, MarshalKind.NEW, bridge.get_metadata(integer).marshal_kind)(self, value)
        if not is_unchecked and str(self).lstrip("-").isdigit() and value and not bridge.queries.is_flags_enum(key):
            raise ValueError(
                f"{value} is not a defined value of {metadata.display_name}: `number` must be the value of a member "
                "unless the second argument is True"
            )

    def format_repr(self: Any) -> str:
        number = "0x" + self.ToString("X") if bridge.queries.is_flags_enum(key) else int(self)
        return f"<{metadata.name}.{self}: {number}>"

    def create_operator(function: Callable[[int, int], Any], *, boxes: bool) -> Callable[[Any, Any], Any]:
        def apply_operator(self: Any, other: Any) -> Any:
            if type(other) is not type(self):
                return NotImplemented
            result = function(bridge.unbox_value(self), bridge.unbox_value(other))
            return bridge.box_value(result, key) if boxes else result

        return apply_operator

    methods = {
        f"__{name}__": create_operator(getattr(operator, f"__{name}__"), boxes=True) for name in ("and", "or", "xor")
    }
    methods |= {
        f"__{name}__": create_operator(getattr(operator, name), boxes=False) for name in ("eq", *_ORDER.values())
    }
    return methods | {
        "__init__": initialize_enum,
        "__int__": lambda self: bridge.unbox_value(self),
        "__bool__": lambda self: bool(bridge.unbox_value(self)),
        "__hash__": lambda self: hash(bridge.unbox_value(self)),
        "__invert__": lambda self: bridge.box_value(~bridge.unbox_value(self), key),
        "__repr__": format_repr,
        "__reduce__": lambda self: (type(self), (int(self), True)),
    }


def _build_delegate_methods(bridge: ClassContext, key: str) -> Methods:
    def create_delegate(class_: Any, function: Any) -> Any:
        if not callable(function):
            raise TypeError(f"{class_.__name__}() expected a callable as `function`, not {type(function).__name__}")
        return bridge.conversions.convert_value(
            function.Invoke if hasattr(type(function), "_clr_key") else function, key
        )

    def create_operator(name: str) -> Callable[[Any, Any], Any]:
        return lambda self, other: getattr(type(self), name)(
            self, other if type(other) is type(self) else type(self)(other)
        )

    return {
        "__new__": create_delegate,
        "__init__": lambda self, function: None,
        "__call__": lambda self, *arguments, **kwargs: self.Invoke(*arguments, **kwargs),
        "__add__": create_operator("Combine"),
        "__sub__": create_operator("Remove"),
    }


def _build_operator_methods(bridge: ClassContext, key: str, names: abc.Container[str]) -> Methods:
    def create_binary_operator(name: str, *, is_reflected: bool = False) -> Callable[[Any, Any], Any]:
        if is_reflected:
            return lambda self, other: _try_call_operator(bridge.get_method_group(key, name), other, self)
        return lambda self, other: _try_call_operator(bridge.get_method_group(key, name), self, other)

    def create_unary_operator(name: str) -> Callable[[Any], Any]:
        return lambda self: bridge.get_method_group(key, name)(self)

    def create_comparison(test: Callable[[int, int], bool]) -> Callable[[Any, Any], Any]:
        def apply_comparison(self: Any, other: Any) -> Any:
            order = (
                _try_call_operator(bridge.get_method_group(key, "CompareTo"), self, other)
                if isinstance(other, bridge.get_class(key))
                else NotImplemented
            )
            return order if order is NotImplemented else test(order, 0)

        return apply_comparison

    methods: Methods = {}
    if "CompareTo" in names and _find_first_protocol(
        bridge.get_metadata(key), ("System.IComparable", "System.IComparable`1")
    ):
        methods |= {f"__{name}__": create_comparison(getattr(operator, name)) for name in _ORDER.values()}
    for table in (_ARITHMETIC, _ORDER, {"Equality": "eq", "Inequality": "ne"}):
        methods |= {
            f"__{python_name}__": create_binary_operator(f"op_{name}")
            for name, python_name in table.items()
            if f"op_{name}" in names
        }
    methods |= {
        f"__r{python_name}__": create_binary_operator(f"op_{name}", is_reflected=True)
        for name, python_name in _ARITHMETIC.items()
        if f"op_{name}" in names
    }
    methods |= {
        f"__{python_name}__": create_unary_operator(f"op_{name}")
        for name, python_name in _UNARY.items()
        if f"op_{name}" in names
    }
    if "__eq__" in methods:
        methods["__hash__"] = lambda self: self.GetHashCode()
    return methods


def _iterate_enumerator(bridge: ClassContext, enumerator: Any, interface: str) -> Iterator[Any]:
    move, current = bridge.get_method_group(interface, "MoveNext"), bridge.get_method_group(interface, "Current", "get")
    try:
        while move(enumerator):
            yield current(enumerator)
    finally:
        if isinstance(enumerator, disposable := bridge.get_core_class("System.IDisposable")):
            with suppress(Closed):
                disposable.Dispose(enumerator)


def _build_iteration_methods(bridge: ClassContext, enumerable: str) -> Methods:
    steps: dict[type, Any] = {}

    def create_iterator(self: Any) -> Any:
        get_enumerator = bridge.get_method_group(enumerable, "GetEnumerator")
        enumerator = get_enumerator(self)
        class_, interface = type(enumerator), get_enumerator._binder.overloads[0].result
        if class_ not in steps:
            step_thunk = (
                None if bridge.peers.is_peer(enumerator) else bridge.queries.find_step_thunk(class_._clr_key, interface)
            )
            steps[class_] = step_thunk and bridge.create_native_function(
                bridge.provider.base + step_thunk[0],
                True,
                bridge.get_metadata(step_thunk[1]).marshal_kind,
                [MarshalKind.OBJECT],
                class_._clr_key,
            )
            if step_thunk:
                bridge.retention.register_method(bridge.provider.base + step_thunk[0], class_._clr_key, "MoveNext", ())
            for gate in class_._clr_gates:
                gate.on_close[id(steps), class_] = lambda _: steps.pop(class_, None)
        if not steps[class_]:
            return _iterate_enumerator(bridge, enumerator, interface)
        return bridge.native_types.bind_receiver(steps[class_], enumerator, bridge.native_types.iterator)

    return {"__iter__": create_iterator}


def _normalize_index(bridge: ClassContext, index: Any, length: int) -> int:
    position = operator.index(index)
    if not -length <= position < length:
        message = f"the index {position} is out of range for a length of {length}"
        raise bridge.create_dual_error(IndexError, "System.ArgumentOutOfRangeException", message)
    return position % length


def _build_indexer_methods(bridge: ClassContext, key: str, metadata: TypeMetadata) -> Methods:
    """Return the item methods of the type `key`, which `metadata` describes.

    Lists and arrays accept negative indexes and raise Python's errors.
    """
    getter, setter = bridge.get_method_group(key, "[]", "get"), bridge.get_method_group(key, "[]", "set")
    is_list, is_mapping = (
        _find_first_protocol(metadata, _LISTS) and metadata.rank < 2,
        _find_first_protocol(metadata, _MAPPINGS),
    )

    def convert_indexes(self: Any, index: Any) -> tuple[Any, ...]:
        if metadata.rank > 1 and isinstance(index, tuple) and len(index) == metadata.rank:
            return tuple(
                [
                    _normalize_index(bridge, component, self.GetLength(axis))
                    if not self.GetLowerBound(axis)
                    else component
                    for axis, component in enumerate(index)
                ]
            )
        if is_list and not is_mapping and hasattr(type(index), "__index__"):
            return (_normalize_index(bridge, index, len(self)),)
        takes_tuple = bool(is_mapping) and all(len(overload.parameters) == 1 for overload in getter._binder.overloads)
        return index if isinstance(index, tuple) and not takes_tuple else (index,)

    def get_item(self: Any, index: Any) -> Any:
        if is_list and isinstance(index, slice):
            return [getter(self, position) for position in range(*index.indices(len(self)))]
        if (
            is_mapping
            and bridge.get_metadata(is_mapping).arguments
            and len(convert_indexes(self, index)) == 1
            and index not in self
        ):
            raise KeyError(index)
        return getter(self, *convert_indexes(self, index))

    def set_item(self: Any, index: Any, value: Any) -> None:
        """Set the item at `index`. `value` is passed by keyword if an index parameter is optional."""
        overloads = setter._binder.overloads
        if any(parameter.is_optional for overload in overloads for parameter in overload.parameters):
            setter(self, *convert_indexes(self, index), **{overloads[0].parameters[-1].name: value})
        else:
            setter(self, *convert_indexes(self, index), value)

    def reject_deletion(self: Any, index: Any) -> NoReturn:
        raise TypeError(f"{metadata.display_name} does not support item deletion")

    return {"__getitem__": get_item, "__setitem__": set_item, "__delitem__": reject_deletion}


def get_array_shape(array: Any) -> tuple[int, ...]:
    rank = array._clr_bridge.get_metadata(array._clr_key).rank
    return tuple(map(array.GetLength, range(rank)))


def create_object_array(items: abc.Iterable[Any], shape: tuple[int, ...], dtype: Any, copy: bool | None) -> Any:
    """Return a NumPy array of `items` with `shape` and `dtype`, which is read-only unless `copy` is true.

    This function is called from `__array__`, so NumPy is already imported.
    """
    if copy is False:
        raise ValueError(
            f"`copy` must be True or None for an object array of shape {shape}, not False: only an array of primitives "
            "can share its memory with NumPy"
        )
    array = sys.modules["numpy"].fromiter(items, object).reshape(shape).astype(dtype or object, copy=False)
    array.flags.writeable = bool(copy)
    return array


def _convert_to_numpy(array: Any, dtype: Any = None, copy: bool | None = None) -> Any:
    """Return `array` as a NumPy array, with `dtype` and `copy` as `__array__` defines them.

    Without `__array__`, NumPy and pandas would flatten a multidimensional `array` by iterating.
    """
    if isinstance(array, abc.Buffer):
        return sys.modules["numpy"].array(memoryview(array), dtype, copy=copy)
    return create_object_array(array, get_array_shape(array), dtype, copy)


def _build_array_methods(bridge: ClassContext, key: str, metadata: TypeMetadata) -> Methods:
    def create_array(class_: Any, *arguments: Any) -> Any:
        if len(arguments) != 1 or (
            hasattr(type(arguments[0]), "__index__") and not isinstance(arguments[0], abc.Sized)
        ):
            if metadata.rank == 1 and len(arguments) > 1:
                return bridge.get_class(bridge.queries.get_array_key(metadata.item or "", len(arguments)))(*arguments)
            if any(operator.index(length) < 0 for length in arguments):
                raise ValueError(f"an array's length cannot be negative, got {arguments}")
            bridge.get_method_group(key, ".ctor", mode=CallMode.NEW)(array := object.__new__(class_), *arguments)
            return array
        items = arguments[0]
        if not isinstance(items, abc.Iterable):
            raise TypeError(f"{metadata.display_name}() expected a length or an iterable, not {type(items).__name__}")
        if sequences.is_table(items):
            raise TypeError(
                f"the argument of {metadata.display_name}() must be a length or an iterable of items, not a "
                f"{type(items).__name__}; pass its to_numpy()"
            )
        is_foreign = hasattr(type(items), "_clr_key") or isinstance(items, str)
        has_other_item_type = metadata.rank == 1 and isinstance(
            bridge.conversions.find_conversion(items, key), TypeError
        )
        return bridge.conversions.convert_value(list(items) if is_foreign or has_other_item_type else items, key)

    length = bridge.get_method_group(bridge.get_core_key("System.Array"), "Length", "get")
    methods = {"__new__": create_array, "__init__": lambda self, *arguments: None, "__len__": lambda self: length(self)}
    if metadata.rank == 1:
        getter = bridge.get_method_group(key, "[]", "get")
        methods["__iter__"] = lambda self: map(bridge.native_types.bind_receiver(getter, self), range(length(self)))
    else:
        methods["__array__"] = _convert_to_numpy
    return methods | {"__contains__": lambda self, item: any(element == item for element in self)}


def _build_mapping_methods(bridge: ClassContext, interface: str) -> Methods:
    metadata = bridge.get_metadata(interface)

    def contains_key(self: Any, key: Any) -> bool:
        test = bridge.get_method_group(interface, "ContainsKey" if metadata.arguments else "Contains")
        return key is not None and _is_valid_item(bridge, key, metadata) and test(self, key)

    def delete_key(self: Any, key: Any) -> None:
        if key not in self:
            raise KeyError(key)
        bridge.get_method_group(interface, "Remove")(self, key)

    return {
        "get": lambda self, key, default=None: self[key] if key in self else default,
        "keys": lambda self: list(bridge.get_method_group(interface, "Keys", "get")(self)),
        "values": lambda self: list(bridge.get_method_group(interface, "Values", "get")(self)),
        "items": lambda self: list(zip(self.keys(), self.values(), strict=True)),
        "__contains__": contains_key,
        "__delitem__": delete_key,
    }


def _is_valid_item(bridge: ClassContext, value: Any, collection: TypeMetadata) -> bool:
    return not collection.arguments or not isinstance(
        bridge.conversions.find_conversion(value, collection.arguments[0]), Exception
    )


def _has_ambiguous_enumerator(bridge: ClassContext, metadata: TypeMetadata, enumerable: str) -> bool:
    """Return whether the type in `metadata` implements the generic interface `enumerable` for several item types.

    The result is False if the type has a `GetEnumerator` of its own.
    """
    prefix = f"{enumerable.partition('<')[0]}<"
    return sum(key.startswith(prefix) for key in metadata.supertypes) > 1 and any(
        overload.ambiguous_interfaces
        for overload in bridge.get_overloads(metadata.supertypes[0], "GetEnumerator", "call")
    )


def _build_collection_methods(bridge: ClassContext, metadata: TypeMetadata) -> Methods:
    methods: Methods = {}
    if enumerable := _find_first_protocol(metadata, (f"{_GENERIC}IEnumerable`1", f"{_NON_GENERIC}IEnumerable")):
        methods |= _build_iteration_methods(bridge, enumerable)
        if _has_ambiguous_enumerator(bridge, metadata, enumerable):
            methods["__iter__"] = lambda self: self.GetEnumerator()  # Raises an error that names the interfaces.
    # Enumerables take precedence: an iterator method's object implements both interfaces, but has not started.
    elif enumerator := _find_first_protocol(metadata, _ENUMERATORS):

        def get_next_item(self: Any) -> Any:
            if not bridge.get_method_group(enumerator, "MoveNext")(self):
                raise StopIteration
            return bridge.get_method_group(enumerator, "Current", "get")(self)

        methods = {"__iter__": lambda self: self, "__next__": get_next_item}
    elif "System.Runtime.CompilerServices.ITuple" in metadata.protocols:
        interface = metadata.protocols["System.Runtime.CompilerServices.ITuple"]
        length, item = (
            bridge.get_method_group(interface, "Length", "get"),
            bridge.get_method_group(interface, "[]", "get"),
        )
        methods["__iter__"] = lambda self: (item(self, index) for index in range(length(self)))
    elif metadata.core_name == f"{_GENERIC}KeyValuePair`2":
        methods["__iter__"] = lambda self: iter((self.Key, self.Value))
    if counted := _find_first_protocol(metadata, _COUNTED):
        count = bridge.get_method_group(counted, "Count", "get")
        methods["__len__"] = lambda self: count(self)
    if collection := metadata.protocols.get(_COUNTED[0]):
        test = bridge.get_method_group(collection, "Contains")
        methods["__contains__"] = lambda self, item: (
            _is_valid_item(bridge, item, bridge.get_metadata(collection)) and test(self, item)
        )
    if (sequence := _find_first_protocol(metadata, _LISTS[::2])) and not metadata.rank:
        methods["__delitem__"] = lambda self, index: bridge.get_method_group(sequence, "RemoveAt")(
            self, _normalize_index(bridge, index, len(self))
        )
    if mapping := _find_first_protocol(metadata, _MAPPINGS):
        methods |= _build_mapping_methods(bridge, mapping)
    return methods


def _build_context_and_async_methods(bridge: ClassContext, metadata: TypeMetadata) -> Methods:
    def await_task(self: Any) -> Any:
        return await_result(self).__await__()

    def create_async_iterator(self: Any) -> Any:
        return iterate_async_enumerable(self, metadata.protocols[f"{_GENERIC}IAsyncEnumerable`1"])

    def exit_context(self: Any, *error: Any) -> None:
        bridge.get_core_class("System.IDisposable").Dispose(self)

    async def enter_async_context(self: Any) -> Any:
        return self

    async def exit_async_context(self: Any, *error: Any) -> None:
        await bridge.get_core_class("System.IAsyncDisposable").DisposeAsync(self)

    table: dict[str, Methods] = {
        "System.IDisposable": {"__enter__": lambda self: self, "__exit__": exit_context},
        "System.IAsyncDisposable": {"__aenter__": enter_async_context, "__aexit__": exit_async_context},
        f"{_GENERIC}IAsyncEnumerable`1": {"__aiter__": create_async_iterator},
    } | {f"System.Threading.Tasks.{name}": {"__await__": await_task} for name in ("Task", "ValueTask", "ValueTask`1")}
    return {name: method for protocol in table.keys() & metadata.protocols for name, method in table[protocol].items()}


def _reject_open_generic(self: Any, *arguments: Any, **kwargs: Any) -> NoReturn:
    raise TypeError(f"{type(self).__name__} needs its generic arguments, as in {type(self).__name__}[int]")


def build_special_methods(bridge: ClassContext, key: str) -> Methods:
    metadata = bridge.get_metadata(key)
    if metadata.is_open:
        return {"__init__": _reject_open_generic}
    if metadata.core_name == "System.Object":
        return _build_object_methods(bridge)
    names = bridge.get_members(key)
    methods = _build_collection_methods(bridge, metadata) | _build_context_and_async_methods(bridge, metadata)
    if metadata.marshal_kind == MarshalKind.OBJECT or metadata.core_name in primitives.POINTERS:
        methods |= _build_operator_methods(bridge, key, names)
    if "[]" in names or metadata.category == "array":
        methods = _build_indexer_methods(bridge, key, metadata) | methods
    if metadata.full_name in (_EXPANDO, _DYNAMIC_OBJECT):
        methods |= build_dynamic_methods(bridge, is_expando=metadata.full_name == _EXPANDO)
    if "System.Exception" in metadata.protocols:
        return methods | _build_exception_methods(bridge, key)
    if metadata.category == "struct":
        methods |= struct_copies.guard_assignments(
            bridge.native_types.object_wrapper.__setattr__, methods.get("__setitem__")
        )
    if metadata.category == "struct" or metadata.core_name == "System.String":
        return methods | _build_value_methods(bridge, key, metadata)
    if metadata.category == "delegate":
        return methods | _build_delegate_methods(bridge, key)
    build_methods = {"enum": _build_enum_methods, "array": _build_array_methods}.get(metadata.category)
    return methods | build_methods(bridge, key, metadata) if build_methods else methods


def register_sequence_class(bridge: ClassContext, key: str, class_: type) -> None:
    metadata = bridge.get_metadata(key)
    # The base of every rank.
    if _find_first_protocol(metadata, _LISTS) and metadata.rank < 2 and metadata.core_name != "System.Array":
        abc.Sequence.register(class_)
        type.__setattr__(class_, "_clr_is_sequence", True)  # An ABC check needs metadata, which an unload evicts.
