"""Emits an access check at the start of each method that `protected_apis.py` lists, or that the host denies by name.

The check looks up whether its category is denied at run time, so all domains share the compiled code.
"""

from collections.abc import Sequence

from domicile.compiler import objects
from domicile.compiler.emitter import Emitter
from domicile.compiler.ir.nodes import I64, Value
from domicile.compiler.operands import Operand
from domicile.compiler.protection import protected_apis
from domicile.compiler.protection.protected_apis import AccessCheck
from domicile.compiler.python.managed_interop import convert_to_native_value
from domicile.errors import Error
from domicile.native.helpers import Helper
from domicile.typesystem.members import Method
from domicile.typesystem.memo import memoized
from domicile.typesystem.system import TypeSystem

_CHECKED_METHOD_NAMES = frozenset(name.rpartition("::")[2] for name in protected_apis.CHECKS_BY_API)
_RUNTIME_LIBRARIES = ("QCall", "libhostpolicy")  # Domicile implements both.


def get_full_name(method: Method) -> str:
    return f"{method.owner.full_name}::{method.name}"


def _get_api_name(method: Method) -> str:
    return method.pinvoke.import_name if method.pinvoke else get_full_name(method)


def _matches_entry(entry: str, method: Method) -> bool:
    return method.name != ".cctor" and entry in (get_full_name(method), f"{method.owner.full_name}::*")


@memoized
def _compute_access_checks(definition: Method) -> list[AccessCheck]:
    checks = [
        AccessCheck(entry)
        for entry in definition.module.system.options.denied_methods
        if _matches_entry(entry, definition)
    ]
    if not definition.pinvoke and definition.name not in _CHECKED_METHOD_NAMES:
        return checks
    api = _get_api_name(definition)
    if api in protected_apis.CHECKS_BY_API:
        return checks + protected_apis.CHECKS_BY_API[api]
    is_unchecked = api in protected_apis.UNCHECKED_APIS or api.startswith(protected_apis.UNCHECKED_PREFIXES)
    is_foreign = definition.pinvoke and definition.pinvoke_library not in _RUNTIME_LIBRARIES
    if is_foreign and not is_unchecked:
        checks.append(AccessCheck("network") if api.startswith("NetSecurityNative_") else protected_apis.UNLISTED_CHECK)
    return checks


def get_access_checks(method: Method) -> list[AccessCheck]:
    """Return the access checks of `method`. A method with an access check is never inlined or expanded."""
    return _compute_access_checks(method.definition) if method.module.is_framework else []


def emit_access_checks(emitter: Emitter, method: Method, arguments: Sequence[Operand]) -> None:
    for category, target, argument_index, writes in get_access_checks(method):
        checked_arguments = list(zip(arguments, method.argument_types, strict=True))[
            argument_index : argument_index + 2
        ]
        words: list[Value | int] = [
            emitter.emit_convert(convert_to_native_value(emitter, *pair), I64)
            for pair in checked_arguments[: target.argument_count]
        ]
        names = [objects.get_string_literal(emitter, text).value for text in (category, _get_api_name(method))]
        emitter.call_helper(Helper.CHECK_PROTECTED_CALL, *names, target, int(writes), *words, *[0] * (2 - len(words)))


def select_checked_callee(emitter: Emitter, method: Method) -> Method:
    """Return the method to call for the protected `method`: `method` itself, or its unchecked implementation.

    An environment variable that framework code reads is a framework setting, so that call skips the access check.
    """
    caller = emitter.compilation.inline_stack[-1] if emitter.compilation.inline_stack else None
    if not caller or not caller.module.is_framework or caller.owner is method.owner:
        return method
    is_setting = get_full_name(method) == protected_apis.GET_VARIABLE and len(method.argument_types) == 1
    return emitter.system.get_core_method(f"{protected_apis.GET_VARIABLE}Core") if is_setting else method


def find_matching_methods(system: TypeSystem, entry: str) -> list[Method]:
    """Return the non-abstract framework methods that match `entry`: `Namespace.Type::Name` or `Namespace.Type::*`."""
    context, (outer, *inner) = system.default_context, entry.partition("::")[0].split("+")
    namespace, _, name = outer.rpartition(".")
    # An assembly is usually named after its types, so the likeliest are opened first.
    for assembly in sorted(context.framework, key=lambda assembly_name: not outer.lower().startswith(assembly_name)):
        for module in filter(None, (system.corelib, context.load(assembly))):
            type_ = module.find_type(namespace, name) if (namespace, name) in module.top_level_types else None
            for nested in inner:
                type_ = type_ and next(
                    (candidate for candidate in module.get_nested_types(type_) if candidate.name == nested), None
                )
            if matches := [method for method in (type_.methods if type_ else ()) if _matches_entry(entry, method)]:
                return [method for method in matches if not method.is_abstract]
    return []


def validate_denied_methods(system: TypeSystem) -> None:
    """Raise `Error` if a denied method name of `system` matches no method, since a misspelt name would deny nothing."""
    for entry in system.options.denied_methods:
        if not find_matching_methods(system, entry):
            raise Error(
                f"cannot deny {entry}: the class library has no such method, or it is abstract\n"
                "  help: name the type that declares it, as in System.GC::Collect or System.Lazy`1::get_Value"
            )
