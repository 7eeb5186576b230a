"""The registry of methods that Domicile implements: intrinsics, expanded to IR at each call, and native Python."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, cast

from domicile.compiler.emitter import Emitter
from domicile.compiler.operands import Operand
from domicile.importer.stack import StackKind
from domicile.native.declarations import REGISTRY, Declaration, register_unique_key
from domicile.typesystem.members import Method
from domicile.typesystem.memo import memoized
from domicile.typesystem.system import TypeSystem
from domicile.typesystem.types import Type


class IntrinsicCall(NamedTuple):
    method: Method
    arguments: Sequence[Operand]  # Coerced to the parameter types, `this` first.
    is_tail: bool = False

    @property
    def type_argument(self) -> Type:
        """The first type argument of the method, or of its declaring type if the method is not generic."""
        return (self.method.arguments or self.method.owner.arguments)[0]


# Starts the name of each assembly that the bridge writes for a class defined in Python.
PYTHON_ASSEMBLY_PREFIX = "Domicile.Python"

Expansion = Callable[[Emitter, IntrinsicCall], Operand | None]

# Returned by an expansion after which the IL runs. Its emitted code may run twice: at the call, and in the callee.
DECLINED = Operand(StackKind.VALUE, ())


class Intrinsic(NamedTuple):
    expand: Expansion
    takes_deferred: bool


INTRINSICS: dict[str, Intrinsic] = {}


class Substitutions(Protocol):
    """The methods and calls that an AOT binary implements differently from the JIT. Its `repr` is a cache key."""

    def find_method_substitute(self, definition: Method) -> Intrinsic | Declaration | None: ...

    def get_call_substitute(self, caller: str, callee: Declaration) -> Declaration:
        """Return the function that the unit `caller` calls in place of `callee`.

        The substitute may omit trailing parameters.
        """


def find_substitutions(system: TypeSystem) -> Substitutions | None:
    """Return the substitutions of the AOT build that `system` belongs to, or None in the JIT."""
    return cast(Substitutions | None, system.options.substitutions)


def register_intrinsic[E: Expansion](*names: str, takes_deferred: bool = False) -> Callable[[E], E]:
    """Register the decorated expansion for `names`: each is `Namespace.Type::Selector`, or `Namespace.*` for all
    methods.

    With `takes_deferred`, the arguments are not materialised, so that boxes and handles need not be allocated.
    """

    def register_expansion(expand: E) -> E:
        for name in names:
            register_unique_key(INTRINSICS, name, Intrinsic(expand, takes_deferred), "intrinsic")
        return expand

    return register_expansion


_PREDICATE_INTRINSICS: list[tuple[Callable[[Method], bool], Intrinsic]] = []


def register_intrinsic_if[E: Expansion](predicate: Callable[[Method], bool]) -> Callable[[E], E]:
    """Register the decorated expansion for each method without a body whose definition satisfies `predicate`."""

    def register_expansion(expand: E) -> E:
        _PREDICATE_INTRINSICS.append((predicate, Intrinsic(expand, takes_deferred=False)))
        return expand

    return register_expansion


def _get_registry_keys(method: Method) -> list[str]:
    """Return the names under which `method` may be registered, the most specific first."""
    names = [method.pinvoke.import_name] if method.pinvoke and method.module.is_framework else []
    if owner := method.owner.core_name:
        parameters = ",".join([type_.short_name for type_ in method.signature.parameters])
        names += [f"{owner}::{method.name}({parameters})", f"{owner}::{method.name}", f"{owner.rpartition('.')[0]}.*"]
    elif not method.row.rva and method.module.file.name.name.startswith(f"{PYTHON_ASSEMBLY_PREFIX}."):
        names.append(f"{PYTHON_ASSEMBLY_PREFIX}.*")
    return names


@memoized
def _find_definition_replacement(definition: Method) -> Intrinsic | Declaration | None:
    substitutions = find_substitutions(definition.module.system)
    if substitutions and (replacement := substitutions.find_method_substitute(definition)):
        return replacement
    for name in _get_registry_keys(definition):
        if replacement := INTRINSICS.get(name) or REGISTRY.implementations.get(name):
            return replacement
    return (
        None
        if definition.row.rva
        else next((intrinsic for predicate, intrinsic in _PREDICATE_INTRINSICS if predicate(definition)), None)
    )


def find_replacement(method: Method) -> Intrinsic | Declaration | None:
    """Return the intrinsic or native function that replaces the body of `method`, or None."""
    return _find_definition_replacement(method.definition)
