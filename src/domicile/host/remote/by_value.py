"""Serialization of the values that are marshalled by value: standard library types, Domicile's records and
exceptions.
"""

import builtins
import os
from collections.abc import Callable
from enum import Enum
from functools import cache
from importlib import import_module
from typing import Any
lazy from pathlib import Path

from domicile import errors
from domicile.bridge.conversions import primitives
from domicile.bridge.conversions.value_table import VALUE_TYPES, find_entry
from domicile.host.manager_specs import MANAGER_SPECS
from domicile.host.remote.protocol import Tag
from domicile.host.remote.wire import ProtocolError, Tagged

_CONSTANTS = (NotImplemented, ..., object, bool, int, float, str)
_BASE_TYPE_CONVERTERS: dict[type, Callable[[Any], Any]] = primitives.BASE_CONVERTERS | {tuple: tuple}
_RECORD_MODULES = frozenset(
    {"domicile.engine.unload_reports", *[f"domicile.managers.{spec.name}" for spec in MANAGER_SPECS]}
)
_BUILT_IN_ERRORS = (
    "AttributeError BufferError IndexError KeyError LookupError MemoryError NotImplementedError OSError OverflowError"
    " RecursionError ReferenceError RuntimeError StopAsyncIteration StopIteration TypeError ValueError"
)
_ERROR_CLASSES: dict[str, type[BaseException]] = {name: getattr(builtins, name) for name in _BUILT_IN_ERRORS.split()}
_ERROR_CLASSES |= {name: value for name, value in vars(errors).items() if isinstance(value, type)}
_STDLIB_DESERIALIZERS = {entry.name: entry.deserialize for entry in VALUE_TYPES if entry.deserialize}
_SCALARS = (str, int, float, bool, type(None))


def _is_record(class_: Any) -> bool:
    is_frozen = getattr(getattr(class_, "__dataclass_params__", None), "frozen", False)
    is_data = is_frozen or issubclass(class_, Enum) or (issubclass(class_, tuple) and hasattr(class_, "_fields"))
    return is_data and class_.__module__ in _RECORD_MODULES


def _get_record_fields(value: Any) -> tuple[Any, ...]:
    if isinstance(value, Enum):
        return (value.value,)
    return tuple([getattr(value, name) for name in value.__match_args__])


def serialize_value(value: Any) -> Tagged | None:
    kind = type(value)
    if _is_record(kind):
        return Tag.RECORD, (kind.__module__, kind.__name__, _get_record_fields(value))
    for index, constant in enumerate(_CONSTANTS):
        if value is constant:
            return Tag.CONSTANT, (index,)
    if kind is slice:
        return Tag.SLICE, (value.start, value.stop, value.step)
    if isinstance(value, os.PathLike):
        return Tag.PATH, (os.fsdecode(value),)
    if (entry := find_entry(value)) and entry.serialize:
        return Tag.STDLIB_VALUE, (entry.name, *entry.serialize(value))
    for base, convert in _BASE_TYPE_CONVERTERS.items():
        if isinstance(value, base):
            return Tag.SUBCLASS, (convert(value),)
    return None


def serialize_error(error: BaseException) -> Tagged:
    """Serialize `error` as an instance of its most derived classes that both processes define."""
    shared_classes = [
        error_class for error_class in type(error).__mro__ if _ERROR_CLASSES.get(error_class.__name__) is error_class
    ]
    leaf_classes = [
        error_class
        for error_class in shared_classes
        if not any(other is not error_class and issubclass(other, error_class) for other in shared_classes)
    ]
    if not leaf_classes:
        return Tag.ERROR, (("Error",), (f"{type(error).__name__}: {error}",), ())
    is_plain = type(error) in leaf_classes and all(type(argument) in _SCALARS for argument in error.args)
    names = tuple([error_class.__name__ for error_class in leaf_classes])
    return Tag.ERROR, (names, error.args if is_plain else (str(error),), tuple(getattr(error, "__notes__", ())))


@cache
def _get_error_class(first_name: str, second_name: str = "") -> type[BaseException]:
    return (
        type(first_name, (_ERROR_CLASSES[first_name], _ERROR_CLASSES[second_name]), {"__module__": "builtins"})
        if second_name
        else _ERROR_CLASSES[first_name]
    )


def _deserialize_error(names: tuple[str, ...], arguments: tuple[Any, ...], notes: tuple[str, ...]) -> BaseException:
    if {type(names), type(arguments), type(notes)} != {tuple} or not all(
        type(argument) in _SCALARS for argument in arguments
    ):
        raise ProtocolError(
            "an exception's `names`, `arguments` and `notes` must be tuples, with only scalars in `arguments`, but "
            f"got {[type(field).__name__[:80] for field in (names, arguments, notes)]}"
        )
    error = _get_error_class(*names)(*arguments)
    for note in notes:
        error.add_note(note)
    return error


def _deserialize_record(module: str, name: str, fields: tuple[Any, ...]) -> Any:
    if module not in _RECORD_MODULES or not _is_record(class_ := vars(import_module(module))[name]):
        raise ProtocolError(
            f"`module` and `name` must identify a record, but {module!s:.100}.{name!s:.100} is not a Domicile record "
            "class"
        )
    return class_(fields[0]) if issubclass(class_, Enum) else class_(*fields)


def deserialize_value(tag: int, fields: tuple[Any, ...]) -> Any:
    match tag:
        case Tag.SUBCLASS:
            return fields[0]
        case Tag.CONSTANT:
            return _CONSTANTS[fields[0]]
        case Tag.SLICE:
            return slice(*fields)
        case Tag.ERROR:
            return _deserialize_error(*fields)
        case Tag.RECORD:
            return _deserialize_record(*fields)
        case Tag.STDLIB_VALUE:
            return _STDLIB_DESERIALIZERS[fields[0]](*fields[1:])
        case Tag.PATH:
            return Path(fields[0])
    raise ProtocolError(f"unknown value tag {tag}: expected the Tag of a type that is passed by value")
