"""The metadata that the generator returns to the bridge. It is plain data, so that a saved image can store it.

Types and members are identified by the keys of `typesystem/keys.py`.
"""

from collections.abc import Callable, Iterable
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple, Protocol

lazy from domicile.bridge.queries import BridgeQueries, OverloadRow

OUTPUT_FLAG = 0x20  # Set in the `MarshalKind` of a `ref` or `out` parameter, which lowercases its letter.
PROTECTED_PENALTY = 1000  # Ranks a protected member below every public one.
INVALIDATED = -1  # The `python_value` of a wrapper whose plugin has been unloaded.
RETAINER = -1  # The retention epoch of a wrapper whose object retains an array that was copied from a buffer.
EXCLUSIVE_RETAINER = -2  # That of a retainer that no other object refers to, so only its own calls change its array.
ENGINE_THREAD_NAME = "domicile engine"


class GateState(IntEnum):
    OPEN = 0
    DRAINING = 1  # Admits no new calls. Calls in progress may still re-enter.
    CLOSED = 2


class MarshalKind(IntEnum):
    """The representation of a value in an argument slot. The values are letters, so that a signature is a C string."""

    VOID = ord("V")
    BOOLEAN = ord("B")
    CHAR = ord("C")
    SIGNED = ord("I")
    UNSIGNED = ord("U")
    SINGLE = ord("F")  # Held as a double.
    DOUBLE = ord("D")
    OBJECT = ord("O")  # A struct is boxed. Strings and boxed primitives reach Python as its own values.
    SPAN = ord("S")  # An address and a length. It reaches Python as an array.
    WRAPPER = ord("W")  # A result that stays a .NET object, even if it is a string or a boxed primitive.
    NEW = ord("N")  # A result that is attached to the wrapper in the first argument.


class TypeMetadata(NamedTuple):
    name: str  # Without the number of generic parameters.
    namespace: str
    full_name: str  # The full name of the type's definition.
    display_name: str  # `Dictionary[String, Int32]`
    core_name: str  # The full name for a CoreLib type, and otherwise empty.
    category: str  # class, struct, enum, interface, delegate, array, parameter or unusable
    marshal_kind: int
    base: str | None
    supertypes: tuple[str, ...]  # The type itself, its base types and its interfaces.
    # The supertypes that are defined in CoreLib, by full name. They determine the special methods.
    protocols: dict[str, str]
    definition: str
    arguments: tuple[str, ...]
    item: str | None  # The element type of an array, or the underlying type of an enum.
    rank: int
    is_open: bool
    is_abstract: bool
    is_sealed: bool
    assembly: str  # The path of the defining assembly.

    @property
    def is_awaitable(self) -> bool:
        return self.core_name.startswith("System.Threading.Tasks.") and self.name in ("Task", "ValueTask")


class Parameter(NamedTuple):
    name: str
    type: str  # The referenced type, for a byref.
    passing: str = "value"  # One of "value", "ref", "out" and "params".
    is_optional: bool = False
    default: Any = None  # A constant; None also stands for `default(T)`, and `...` for none at all.
    default_type: str = ""  # The full name of the constant's type, which may differ from the parameter's.


class Overload(NamedTuple):
    key: str
    name: str
    owner: str
    parameters: tuple[Parameter, ...]
    result: str
    is_static: bool
    generic_names: tuple[str, ...] = ()  # The generic parameters that have no arguments yet.
    penalty: int = 0  # Among overloads of equal conversion cost, the lowest penalty wins.
    is_extension: bool = False
    operation: str = "call"  # The kind of thunk that performs the call.
    documentation_id: str = ""
    mutates_receiver: bool = False  # True for a method, setter or event accessor that may write to a struct's fields.
    ambiguous_interfaces: tuple[str, ...] = ()  # The names of the interfaces between which only a cast can choose.


class DeclaredMember(NamedTuple):
    """A .NET member that a Python class declares, and that overrides no inherited member."""

    name: str
    result: str | None
    parameters: tuple[str, ...]
    accessors: tuple[str, ...] = ()  # For a property: get, set or both.


class MetadataProvider[Queries: BridgeQueries = BridgeQueries](Protocol):
    """The bridge's interface to a running domain."""

    base: int
    token: object  # The region stays mapped while anything else refers to this.

    @property
    def engine_thread(self) -> int: ...

    @property
    def queries(self) -> Queries: ...

    def set_unload_callback(self, callback: Callable[[list[int]], None]) -> None:
        """Register the bound method `callback`, held weakly, for unload notifications.

        The engine thread calls `callback` with the arenas that the engine closes.
        """

    def get_termination_error(self) -> Exception:
        """Return the exception to raise for a call into the terminated domain."""


class _QueryProxy:
    def __init__(self, run_query: Callable[..., Any]) -> None:
        self._run_query = run_query

    def __getattr__(self, query_name: str) -> Callable[..., Any]:
        return partial(self._run_query, query_name)


def create_query_proxy(run_query: Callable[..., Any]) -> Any:
    """Return an implementation of any protocol of `queries.py`, whose methods call `run_query(name, *arguments)`."""
    return _QueryProxy(run_query)


def deserialize_overloads(rows: Iterable[OverloadRow]) -> list[Overload]:
    return list(map(deserialize_overload, rows))


def deserialize_overload(row: OverloadRow) -> Overload:
    overload = Overload(*row)
    return overload._replace(parameters=tuple([Parameter(*fields) for fields in overload.parameters]))
