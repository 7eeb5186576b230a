"""The decorators that declare native Python functions, and the registry in which the compiler looks them up."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from types import FunctionType
from typing import Any, cast

from domicile.native.helpers import Helper


class Linkage(Enum):
    NATIVE = auto()  # Has a body, and is called as managed code is.
    C_ENTRY = auto()  # Has a body, and is called from C.
    C_FUNCTION = auto()
    MANAGED = auto()
    QUERY = auto()
    REQUEST = auto()


@dataclass
class Declaration:
    function: Callable[..., Any]
    linkage: Linkage = Linkage.NATIVE
    target: str = ""  # The name of the managed method.
    is_bootstrap: bool = False
    is_inline: bool = False
    is_optimized: bool = False
    is_cold: bool = False

    @property
    def name(self) -> str:
        return get_qualified_name(self.function)


@dataclass(frozen=True)
class State:
    """The placeholder result of `declare_state`, which the compiler resolves to the domain's instance of `struct`."""

    struct: type


@dataclass
class Registry:
    functions: dict[str, Declaration] = field(default_factory=dict)
    helpers: dict[Helper, Declaration] = field(default_factory=dict)
    implementations: dict[str, Declaration] = field(default_factory=dict)
    managed_classes: dict[type, str] = field(default_factory=dict)
    states: dict[str, type] = field(default_factory=dict)


REGISTRY = Registry()


def register_unique_key[K](registry: dict[K, Any], key: K, value: object, description: str) -> None:
    """Add `value` to `registry` under `key`. If `key` is present, raise a `ValueError` that includes `description`."""
    if key in registry:
        raise ValueError(f"duplicate registration of {description} '{key}'")
    registry[key] = value


def get_qualified_name(definition: Callable[..., Any]) -> str:
    return f"{definition.__module__.removeprefix('domicile.')}.{definition.__qualname__}"


def get_declaration(function: Callable[..., Any]) -> Declaration:
    return REGISTRY.functions.setdefault(get_qualified_name(function), Declaration(function))


def declare_methods(view: type) -> None:
    """Register the methods and properties of `view` as native functions, so that they need no decorator.

    A process must be able to look up these functions even if it has not compiled any of their callers.
    """
    for member in vars(view).values():
        function = member.fget if isinstance(member, property) else member
        if isinstance(function, FunctionType) and not function.__name__.startswith("__"):
            get_declaration(function)


def native[F: Callable[..., Any]](function: F) -> F:
    """Declare `function` as native Python. It may allocate, call managed code, run queries and throw."""
    get_declaration(function)
    return function


def bootstrap[F: Callable[..., Any]](function: F) -> F:
    """Declare `function` as bootstrap code, which is linked before any code runs.

    Bootstrap code may call only other bootstrap code and C functions, and never throws.
    """
    get_declaration(function).is_bootstrap = True
    return function


def inline[F: Callable[..., Any]](function: F) -> F:
    """Declare `function` as always inlined, so that it shares its caller's frame.

    An `optimized` function or a `helper` is inlined only when optimising.
    """
    get_declaration(function).is_inline = True
    return function


def cold[F: Callable[..., Any]](function: F) -> F:
    """Declare `function` as a slow path.

    It preserves its caller's integer registers, so the fast path need not save them.
    """
    get_declaration(function).is_cold = True
    return function


def optimized[F: Callable[..., Any]](function: F) -> F:
    """Declare `function` as native Python that is optimised at its first call, because most programs call it often."""
    get_declaration(function).is_optimized = True
    return function


def helper[F: Callable[..., Any]](function: F) -> F:
    """Declare `function` as the implementation of the `Helper` of the same name, and as `optimized`."""
    register_unique_key(REGISTRY.helpers, Helper(function.__name__), get_declaration(function), "helper")
    return optimized(function)


def implements[F: Callable[..., Any]](*names: str) -> Callable[[F], F]:
    """Return a decorator that declares a function as the implementation of each method in `names`.

    Each name is a `Namespace.Type::Selector`, a QCall or a framework entry point. A struct argument is passed as its
    last field: `QCallTypeHandle` as the handle, `ObjectHandleOnStack` as a `Ptr`. Unused trailing parameters may be
    omitted.
    """

    def register_implementation(function: F) -> F:
        for name in names:
            register_unique_key(REGISTRY.implementations, name, get_declaration(function), "implementation")
        return function

    return register_implementation


def _set_linkage[F: Callable[..., Any]](function: F, linkage: Linkage, target: str = "") -> F:
    declaration = get_declaration(function)
    declaration.linkage, declaration.target = linkage, target
    return function


def c_entry[F: Callable[..., Any]](function: F) -> F:
    """Declare `function` as an entry point with the C calling convention.

    The function has no thread context until it calls `set_context`.
    """
    return _set_linkage(function, Linkage.C_ENTRY)


def c_function[F: Callable[..., Any]](function: F) -> F:
    """Declare `function` as the C library function of the same name."""
    return _set_linkage(function, Linkage.C_FUNCTION)


def calls[F: Callable[..., Any]](selector: str) -> Callable[[F], F]:
    """Declare a function as the CoreLib method `selector` (`Namespace.Type::Selector`).

    `this` is the first parameter, and a virtual method is dispatched virtually.
    """
    return lambda function: _set_linkage(function, Linkage.MANAGED, selector)


def query[F: Callable[..., Any]](function: F) -> F:
    """Declare `function` as a pure query on up to three handles or integers. The engine's result is cached."""
    return _set_linkage(function, Linkage.QUERY)


def request[F: Callable[..., Any]](function: F) -> F:
    """Declare `function` as an uncached request to the engine, with up to three word arguments and a word result."""
    return _set_linkage(function, Linkage.REQUEST)


def managed[C: type](full_name: str) -> Callable[[C], C]:
    """Declare a class as a view of the CoreLib type `full_name`, whose fields are matched by name.

    A `Managed` subclass is a reference to a class; a `Struct` subclass is the address of a value type.
    """

    def register_view(view: C) -> C:
        REGISTRY.managed_classes[view] = full_name
        return view

    return register_view


def declare_state[S](struct: type[S]) -> S:
    """Declare the zero-initialised instance of `struct` that each domain has. Its references are GC roots."""
    REGISTRY.states[get_qualified_name(struct)] = struct
    return cast(S, State(struct))
