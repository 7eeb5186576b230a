"""Python's special methods, from a .NET type's interfaces, operators and kind."""

import operator
import sys
from collections import abc
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NoReturn

from domicile.bridge import dynamic, struct_copies
from domicile.bridge.binding import NoOverload
from domicile.bridge.conversions import primitives, values
from domicile.bridge.facts import Form, TypeFacts
from domicile.bridge.matching import Mode
from domicile.errors import Closed, Error
lazy from domicile.bridge.conversions import sequences
lazy from domicile.bridge.realm import Realm
lazy from domicile.bridge.tasks import items_of, result_of

Methods = dict[str, Any]

_PLAIN, _GENERIC = "System.Collections.", "System.Collections.Generic."
_COUNTED = (f"{_GENERIC}ICollection`1", f"{_GENERIC}IReadOnlyCollection`1", f"{_PLAIN}ICollection")
_LISTS = (f"{_GENERIC}IList`1", f"{_GENERIC}IReadOnlyList`1", f"{_PLAIN}IList")
_MAPPINGS = (f"{_GENERIC}IDictionary`2", f"{_GENERIC}IReadOnlyDictionary`2", f"{_PLAIN}IDictionary")
_ENUMERATORS = (f"{_GENERIC}IEnumerator`1", f"{_PLAIN}IEnumerator")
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


def _first(facts: TypeFacts, names: tuple[str, ...]) -> str | None:
    return next((facts.protocols[name] for name in names if name in facts.protocols), None)


def _attempt(function: Any, *arguments: Any) -> Any:
    """NotImplemented if this very function has no overload for the arguments."""
    try:
        return function(*arguments)
    except NoOverload as error:
        if error.binder is not function._binder:
            raise
        return NotImplemented


def _object(realm: Realm) -> Methods:
    def equals(self: Any, other: Any) -> Any:
        if self is other:
            return True
        return (
            self.Equals(other)
            if getattr(other, "_clr_realm", None) is realm and not isinstance(other, type)
            else NotImplemented
        )

    def represent(self: Any) -> str:
        name = f"{type(self).__module__}.{type(self).__name__}".lstrip(".")
        with suppress(Error, ReferenceError):
            if (text := str(self)) != self.GetType().ToString():
                return f"<{name} object at {id(self):#x}: {text}>"
        return f"<{name} object at {id(self):#x}>"

    return {
        "__eq__": equals,
        "__hash__": lambda self: self.GetHashCode(),
        "__str__": lambda self: self.ToString() or "",
        "__repr__": represent,
        # With these pythonnet gets from an interface to the object, which here is what one has already.
        "__implementation__": property(lambda self: self),
        "__raw_implementation__": property(lambda self: self),
    }


def _blank_exception(class_: Any, message: str) -> Any:
    return class_.__new__(class_, message)


def _exception(realm: Realm, key: str) -> Methods:
    def initialize(self: Any, *arguments: Any, **named: Any) -> None:
        realm.group(key, ".ctor", mode=Mode.NEW)(self, *arguments, **named)
        realm.note_details(self)

    def describe(self: Any) -> str:
        if not self.args:
            realm.note_details(self)
        return str(self.args[0])

    def reduce(self: Any) -> Any:
        """Only its class and message go along. The .NET object stays behind."""
        return _blank_exception, (type(self), str(self))

    return {"__init__": initialize, "__str__": describe, "__reduce__": reduce}


def _value(realm: Realm, key: str, facts: TypeFacts) -> Methods:
    """A wrapper of a primitive or a string says which type an argument is to have."""

    def initialize(self: Any, *arguments: Any, **named: Any) -> None:
        is_text, given = facts.core_name == "System.String", arguments[0] if len(arguments) == 1 else None
        if facts.form != Form.OBJECT and given is not None:
            value = realm.conversions.convert(
                chr(given) if facts.form == Form.CHAR and type(given) is int else given, key
            )
            realm.operation("box", key, Form.NEW, facts.form)(self, value)
        elif given is not None and not named and values.construct(self, facts.core_name or facts.full_name, given):
            return
        elif facts.core_name == "System.Nullable`1" and not arguments and not named:
            raise TypeError("a Nullable without a value is None")
        elif arguments or named or is_text or any(not each.parameters for each in constructors._binder.overloads):
            constructors(self, *arguments, **named)
        else:
            realm.operation("box", key, Form.NEW, facts.form)(self, None)

    constructors = realm.group(key, ".ctor", mode=Mode.NEW)
    methods: Methods = {"__init__": initialize}
    if facts.form != Form.OBJECT or facts.core_name == "System.String":
        methods["__eq__"] = lambda self, other: realm.unbox(self) == other
        methods["__hash__"] = lambda self: hash(realm.unbox(self))
        methods["__bool__"] = lambda self: bool(realm.unbox(self))
    if facts.form == Form.CHAR:
        methods["__int__"] = lambda self: ord(realm.unbox(self))
    elif facts.form != Form.OBJECT:
        methods |= {"__int__": lambda self: int(realm.unbox(self)), "__float__": lambda self: float(realm.unbox(self))}
    if facts.form in (Form.SIGNED, Form.UNSIGNED):
        methods["__index__"] = methods["__int__"]
    return methods | values.methods_for(facts.full_name)


def _enum(realm: Realm, key: str, facts: TypeFacts) -> Methods:
    def initialize(self: Any, number: Any, is_unchecked: bool = False) -> None:
        integer = facts.item or ""
        value = realm.conversions.convert(int(number) if type(number) is type(self) else number, integer)
        realm.operation("box", key, Form.NEW, realm.facts(integer).form)(self, value)
        if not is_unchecked and str(self).lstrip("-").isdigit() and value and not realm.ask("is_flags", key):
            raise ValueError(f"{value} is no value of {facts.display}; pass True after it to allow that")

    def represent(self: Any) -> str:
        return f"<{facts.name}.{self}: {'0x' + self.ToString('X') if realm.ask('is_flags', key) else int(self)}>"

    def combine(function: Callable[[int, int], Any], *, boxes: bool) -> Callable[[Any, Any], Any]:
        def method(self: Any, other: Any) -> Any:
            if type(other) is not type(self):
                return NotImplemented
            result = function(realm.unbox(self), realm.unbox(other))
            return realm.box(result, key) if boxes else result

        return method

    methods = {f"__{name}__": combine(getattr(operator, f"__{name}__"), boxes=True) for name in ("and", "or", "xor")}
    methods |= {f"__{name}__": combine(getattr(operator, name), boxes=False) for name in ("eq", *_ORDER.values())}
    return methods | {
        "__init__": initialize,
        "__int__": lambda self: realm.unbox(self),
        "__bool__": lambda self: bool(realm.unbox(self)),
        "__hash__": lambda self: hash(realm.unbox(self)),
        "__invert__": lambda self: realm.box(~realm.unbox(self), key),
        "__repr__": represent,
        "__reduce__": lambda self: (type(self), (int(self), True)),
    }


def _delegate(realm: Realm, key: str) -> Methods:
    def create(class_: Any, function: Any) -> Any:
        if not callable(function):
            raise TypeError(f"a {class_.__name__} is made from one callable")
        return realm.conversions.convert(function.Invoke if hasattr(type(function), "_clr_key") else function, key)

    def change(name: str) -> Callable[[Any, Any], Any]:
        return lambda self, other: getattr(type(self), name)(
            self, other if type(other) is type(self) else type(self)(other)
        )

    return {
        "__new__": create,
        "__init__": lambda self, function: None,
        "__call__": lambda self, *arguments, **named: self.Invoke(*arguments, **named),
        "__add__": change("Combine"),
        "__sub__": change("Remove"),
    }


def _operators(realm: Realm, key: str, names: abc.Container[str]) -> Methods:
    def binary(name: str, *, is_reflected: bool = False) -> Callable[[Any, Any], Any]:
        if is_reflected:
            return lambda self, other: _attempt(realm.group(key, name), other, self)
        return lambda self, other: _attempt(realm.group(key, name), self, other)

    def unary(name: str) -> Callable[[Any], Any]:
        return lambda self: realm.group(key, name)(self)

    def compared(test: Callable[[int, int], bool]) -> Callable[[Any, Any], Any]:
        def method(self: Any, other: Any) -> Any:
            order = (
                _attempt(realm.group(key, "CompareTo"), self, other)
                if isinstance(other, realm.class_of(key))
                else NotImplemented
            )
            return order if order is NotImplemented else test(order, 0)

        return method

    methods: Methods = {}
    if "CompareTo" in names and _first(realm.facts(key), ("System.IComparable", "System.IComparable`1")):
        methods |= {f"__{name}__": compared(getattr(operator, name)) for name in _ORDER.values()}
    for table in (_ARITHMETIC, _ORDER, {"Equality": "eq", "Inequality": "ne"}):
        methods |= {f"__{ours}__": binary(f"op_{name}") for name, ours in table.items() if f"op_{name}" in names}
    methods |= {
        f"__r{ours}__": binary(f"op_{name}", is_reflected=True)
        for name, ours in _ARITHMETIC.items()
        if f"op_{name}" in names
    }
    methods |= {f"__{ours}__": unary(f"op_{name}") for name, ours in _UNARY.items() if f"op_{name}" in names}
    if "__eq__" in methods:
        methods["__hash__"] = lambda self: self.GetHashCode()
    return methods


def _enumerate(realm: Realm, enumerator: Any, interface: str) -> Iterator[Any]:
    move, current = realm.group(interface, "MoveNext"), realm.group(interface, "Current", "get")
    try:
        while move(enumerator):
            yield current(enumerator)
    finally:
        if isinstance(enumerator, disposable := realm.core("System.IDisposable")):
            with suppress(Closed):
                disposable.Dispose(enumerator)


def _iteration(realm: Realm, enumerable: str) -> Methods:
    steps: dict[type, Any] = {}

    def iterate(self: Any) -> Any:
        get = realm.group(enumerable, "GetEnumerator")
        enumerator = get(self)
        class_, interface = type(enumerator), get._binder.overloads[0].result
        if class_ not in steps:
            found = None if realm.peers.is_peer(enumerator) else realm.ask("step", class_._clr_key, interface)
            steps[class_] = found and realm.native_function(
                realm.source.base + found[0], True, realm.facts(found[1]).form, [Form.OBJECT], class_._clr_key
            )
            if found:
                realm.retention.register_method(realm.source.base + found[0], class_._clr_key, ())
            for gate in class_._clr_gates:
                gate.on_close[id(steps), class_] = lambda _: steps.pop(class_, None)
        if not steps[class_]:
            return _enumerate(realm, enumerator, interface)
        return realm.linkage.bind(steps[class_], enumerator, realm.linkage.iterator)

    return {"__iter__": iterate}


def _position(realm: Realm, index: Any, length: int) -> int:
    position = operator.index(index)
    if not -length <= position < length:
        message = f"the index {position} is out of range for a length of {length}"
        raise realm.refusal(IndexError, "System.ArgumentOutOfRangeException", message)
    return position % length


def _indexer(realm: Realm, key: str, facts: TypeFacts) -> Methods:
    """Lists and arrays count from the end too, and raise Python's errors."""
    getter, setter = realm.group(key, "[]", "get"), realm.group(key, "[]", "set")
    is_list, is_mapping = _first(facts, _LISTS) and facts.rank < 2, _first(facts, _MAPPINGS)

    def indexes(self: Any, index: Any) -> tuple[Any, ...]:
        if facts.rank > 1 and isinstance(index, tuple) and len(index) == facts.rank:
            return tuple(
                [
                    _position(realm, each, self.GetLength(axis)) if not self.GetLowerBound(axis) else each
                    for axis, each in enumerate(index)
                ]
            )
        if is_list and not is_mapping and hasattr(type(index), "__index__"):
            return (_position(realm, index, len(self)),)
        takes_tuple = bool(is_mapping) and all(len(each.parameters) == 1 for each in getter._binder.overloads)
        return index if isinstance(index, tuple) and not takes_tuple else (index,)

    def get(self: Any, index: Any) -> Any:
        if is_list and isinstance(index, slice):
            return [getter(self, position) for position in range(*index.indices(len(self)))]
        if is_mapping and realm.facts(is_mapping).arguments and len(indexes(self, index)) == 1 and index not in self:
            raise KeyError(index)
        return getter(self, *indexes(self, index))

    def assign(self: Any, index: Any, value: Any) -> None:
        """The value goes by name if an index may be left out."""
        overloads = setter._binder.overloads
        if any(each.is_optional for overload in overloads for each in overload.parameters):
            setter(self, *indexes(self, index), **{overloads[0].parameters[-1].name: value})
        else:
            setter(self, *indexes(self, index), value)

    def delete(self: Any, index: Any) -> NoReturn:
        raise TypeError(f"a {facts.display} has no way to delete an item")

    return {"__getitem__": get, "__setitem__": assign, "__delitem__": delete}


def get_array_shape(array: Any) -> tuple[int, ...]:
    rank = array._clr_realm.facts(array._clr_key).rank
    return tuple(map(array.GetLength, range(rank)))


def create_object_array(items: abc.Iterable[Any], shape: tuple[int, ...], dtype: Any, copy: bool | None) -> Any:
    """For `__array__`, whose caller has imported NumPy. A copy is read-only unless `copy` asks for one."""
    if copy is False:
        raise ValueError("only an array of primitives can share its memory with NumPy")
    array = sys.modules["numpy"].fromiter(items, object).reshape(shape).astype(dtype or object, copy=False)
    array.flags.writeable = bool(copy)
    return array


def _convert_to_numpy(array: Any, dtype: Any = None, copy: bool | None = None) -> Any:
    """Without `__array__`, NumPy and pandas iterate over a multidimensional array, which flattens it."""
    if isinstance(array, abc.Buffer):
        return sys.modules["numpy"].array(memoryview(array), dtype, copy=copy)
    return create_object_array(array, get_array_shape(array), dtype, copy)


def _array(realm: Realm, key: str, facts: TypeFacts) -> Methods:
    def create(class_: Any, *arguments: Any) -> Any:
        if len(arguments) != 1 or (
            hasattr(type(arguments[0]), "__index__") and not isinstance(arguments[0], abc.Sized)
        ):
            if facts.rank == 1 and len(arguments) > 1:
                return realm.class_of(realm.ask("array", facts.item, len(arguments)))(*arguments)
            if any(operator.index(length) < 0 for length in arguments):
                raise ValueError("an array's length cannot be negative")
            realm.group(key, ".ctor", mode=Mode.NEW)(made := object.__new__(class_), *arguments)
            return made
        items = arguments[0]
        if not isinstance(items, abc.Iterable):
            raise TypeError(f"a {facts.display} is made from its length or its items, not from {type(items).__name__}")
        if sequences.is_table(items):
            raise TypeError(f"a {facts.display} cannot be made from a {type(items).__name__}; pass its to_numpy()")
        is_foreign = hasattr(type(items), "_clr_key") or isinstance(items, str)
        is_buffer_of_others = facts.rank == 1 and isinstance(realm.conversions.offer(items, key), TypeError)
        return realm.conversions.convert(list(items) if is_foreign or is_buffer_of_others else items, key)

    length = realm.group(realm.core_key("System.Array"), "Length", "get")
    methods = {"__new__": create, "__init__": lambda self, *arguments: None, "__len__": lambda self: length(self)}
    if facts.rank == 1:
        getter = realm.group(key, "[]", "get")
        methods["__iter__"] = lambda self: map(realm.linkage.bind(getter, self), range(length(self)))
    else:
        methods["__array__"] = _convert_to_numpy
    return methods | {"__contains__": lambda self, item: any(each == item for each in self)}


def _mapping(realm: Realm, interface: str) -> Methods:
    facts = realm.facts(interface)

    def contains(self: Any, key: Any) -> bool:
        test = realm.group(interface, "ContainsKey" if facts.arguments else "Contains")
        return key is not None and _fits(realm, key, facts) and test(self, key)

    def delete(self: Any, key: Any) -> None:
        if key not in self:
            raise KeyError(key)
        realm.group(interface, "Remove")(self, key)

    return {
        "get": lambda self, key, default=None: self[key] if key in self else default,
        "keys": lambda self: list(realm.group(interface, "Keys", "get")(self)),
        "values": lambda self: list(realm.group(interface, "Values", "get")(self)),
        "items": lambda self: list(zip(self.keys(), self.values(), strict=True)),
        "__contains__": contains,
        "__delitem__": delete,
    }


def _fits(realm: Realm, value: Any, collection: TypeFacts) -> bool:
    return not collection.arguments or not isinstance(
        realm.conversions.offer(value, collection.arguments[0]), Exception
    )


def _has_ambiguous_enumerator(realm: Realm, facts: TypeFacts, enumerable: str) -> bool:
    """Return whether the type implements `IEnumerable<T>` for several `T`, with no `GetEnumerator` of its own."""
    prefix = f"{enumerable.partition('<')[0]}<"
    return sum(key.startswith(prefix) for key in facts.supertypes) > 1 and any(
        overload.ambiguous_interfaces
        for overload in realm.overloads("overloads", facts.supertypes[0], "GetEnumerator", "call")
    )


def _collections(realm: Realm, facts: TypeFacts) -> Methods:
    methods: Methods = {}
    if enumerable := _first(facts, (f"{_GENERIC}IEnumerable`1", f"{_PLAIN}IEnumerable")):
        methods |= _iteration(realm, enumerable)
        if _has_ambiguous_enumerator(realm, facts, enumerable):
            methods["__iter__"] = lambda self: self.GetEnumerator()  # It raises an error that names the interfaces.
    elif enumerator := _first(facts, _ENUMERATORS):  # An iterator method's object is both, and has not begun.

        def advance(self: Any) -> Any:
            if not realm.group(enumerator, "MoveNext")(self):
                raise StopIteration
            return realm.group(enumerator, "Current", "get")(self)

        methods = {"__iter__": lambda self: self, "__next__": advance}
    elif "System.Runtime.CompilerServices.ITuple" in facts.protocols:
        face = facts.protocols["System.Runtime.CompilerServices.ITuple"]
        length, item = realm.group(face, "Length", "get"), realm.group(face, "[]", "get")
        methods["__iter__"] = lambda self: (item(self, index) for index in range(length(self)))
    elif facts.core_name == f"{_GENERIC}KeyValuePair`2":
        methods["__iter__"] = lambda self: iter((self.Key, self.Value))
    if counted := _first(facts, _COUNTED):
        count = realm.group(counted, "Count", "get")
        methods["__len__"] = lambda self: count(self)
    if collection := facts.protocols.get(_COUNTED[0]):
        test = realm.group(collection, "Contains")
        methods["__contains__"] = lambda self, item: _fits(realm, item, realm.facts(collection)) and test(self, item)
    if (sequence := _first(facts, _LISTS[::2])) and not facts.rank:
        methods["__delitem__"] = lambda self, index: realm.group(sequence, "RemoveAt")(
            self, _position(realm, index, len(self))
        )
    if mapping := _first(facts, _MAPPINGS):
        methods |= _mapping(realm, mapping)
    return methods


def _lifetimes(realm: Realm, facts: TypeFacts) -> Methods:
    def awaited(self: Any) -> Any:
        return result_of(self).__await__()

    def items(self: Any) -> Any:
        return items_of(self, facts.protocols[f"{_GENERIC}IAsyncEnumerable`1"])

    def dispose(self: Any, *error: Any) -> None:
        realm.core("System.IDisposable").Dispose(self)

    async def enter(self: Any) -> Any:
        return self

    async def leave(self: Any, *error: Any) -> None:
        await realm.core("System.IAsyncDisposable").DisposeAsync(self)

    table: dict[str, Methods] = {
        "System.IDisposable": {"__enter__": lambda self: self, "__exit__": dispose},
        "System.IAsyncDisposable": {"__aenter__": enter, "__aexit__": leave},
        f"{_GENERIC}IAsyncEnumerable`1": {"__aiter__": items},
    } | {f"System.Threading.Tasks.{name}": {"__await__": awaited} for name in ("Task", "ValueTask", "ValueTask`1")}
    return {name: method for protocol in table.keys() & facts.protocols for name, method in table[protocol].items()}


def _refuse_open(self: Any, *arguments: Any, **named: Any) -> NoReturn:
    raise TypeError(f"{type(self).__name__} needs its generic arguments, as in {type(self).__name__}[int]")


def methods_for(realm: Realm, key: str) -> Methods:
    facts = realm.facts(key)
    if facts.is_open:
        return {"__init__": _refuse_open}
    if facts.core_name == "System.Object":
        return _object(realm)
    names = realm.members(key)
    methods = _collections(realm, facts) | _lifetimes(realm, facts)
    if facts.form == Form.OBJECT or facts.core_name in primitives.POINTERS:
        methods |= _operators(realm, key, names)
    if "[]" in names or facts.category == "array":
        methods = _indexer(realm, key, facts) | methods
    if facts.full_name in (dynamic.EXPANDO, dynamic.DYNAMIC):
        methods |= dynamic.methods_for(realm, is_expando=facts.full_name == dynamic.EXPANDO)
    if "System.Exception" in facts.protocols:
        return methods | _exception(realm, key)
    if facts.category == "struct":
        methods |= struct_copies.guard_assignments(realm.linkage.object_wrapper.__setattr__, methods.get("__setitem__"))
    if facts.category == "struct" or facts.core_name == "System.String":
        return methods | _value(realm, key, facts)
    if facts.category == "delegate":
        return methods | _delegate(realm, key)
    special = {"enum": _enum, "array": _array}.get(facts.category)
    return methods | special(realm, key, facts) if special else methods


def register(realm: Realm, key: str, class_: type) -> None:
    facts = realm.facts(key)
    if _first(facts, _LISTS) and facts.rank < 2 and facts.core_name != "System.Array":  # The base of every rank.
        abc.Sequence.register(class_)
        type.__setattr__(class_, "_clr_is_sequence", True)  # Asking the ABC needs facts, which an unload takes away.
