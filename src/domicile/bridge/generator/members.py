"""The members of a type that are exposed to Python, grouped by name and including inherited overloads."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from domicile.bridge.generator.mutation import fills_only_cache, may_mutate_receiver
from domicile.bridge.generator.signatures import get_parameter_tokens, get_passing_modes, is_supported_type, strip_byref
from domicile.bridge.type_metadata import PROTECTED_PENALTY, Overload, Parameter
from domicile.errors import BadImage
from domicile.metadata import schema
from domicile.metadata.custom_attribute import (
    read_fixed_arguments,
)
from domicile.metadata.flags import ElementType as E
from domicile.metadata.flags import FieldAttributes, MemberAccess, ParamAttributes, TypeAttributes
from domicile.typesystem.dispatch import resolve_virtual
from domicile.typesystem.errors import LoadError
from domicile.typesystem.members import ArrayMethod, Field, Method
from domicile.typesystem.memo import memoized
from domicile.typesystem.types import ArrayType, GenericParameter, NamedType, PointerType, Type

INDEXER = "[]"
SEMANTICS = {"set": 0x1, "get": 0x2, "add": 0x8, "remove": 0x10}  # II.23.1.12

_ACCESSIBLE = (MemberAccess.PUBLIC, MemberAccess.FAMILY, MemberAccess.FAM_OR_ASSEM)
_HIDDEN_TYPES = (0, TypeAttributes.NESTED_PRIVATE, TypeAttributes.NESTED_ASSEMBLY, TypeAttributes.NESTED_FAM_AND_ASSEM)
_ROLES = {flag: role for role, flag in SEMANTICS.items()}
_PARAMS = ("System.ParamArrayAttribute", "System.Runtime.CompilerServices.ParamCollectionAttribute")
_DECIMAL = "System.Runtime.CompilerServices.DecimalConstantAttribute"
_DATE_TIME = "System.Runtime.CompilerServices.DateTimeConstantAttribute"
_GENERIC_PENALTY = 100  # Each level up the hierarchy adds a penalty of 1.

Member = Method | Field | NamedType
Declared = dict[str, tuple[str, list[tuple[str, Member]]]]  # By name: the kind, and each member with its role.


def is_visible(type_: NamedType) -> bool:
    return type_.row.flags & TypeAttributes.VISIBILITY_MASK not in _HIDDEN_TYPES


def is_accessible(member: Method | Field) -> bool:
    return member.row.flags & MemberAccess.MASK in _ACCESSIBLE and member.name != "Finalize"


def strip_arity(name: str) -> str:
    return name.partition("`")[0]


@memoized
def get_declared_members(type_: NamedType) -> Declared:
    members: Declared = {}

    def add_member(name: str, kind: str, role: str, member: Member) -> None:
        members.setdefault(name, (kind, []))[1].append((role, member))

    module, tables = type_.module, type_.module.tables
    for method in filter(is_accessible, type_.methods):
        add_member(method.name, "method", "call", method)
    for field in filter(is_accessible, type_.fields):
        kind = "constant" if field.is_literal else "static property" if field.is_static else "property"
        add_member(field.name, kind, "get", field)
        if not field.row.flags & (FieldAttributes.INIT_ONLY | FieldAttributes.LITERAL):
            add_member(field.name, kind, "set", field)
    properties = [(token, tables[schema.PropertyRow][token].name) for token in module.file.properties_of(type_.token)]
    events = [(token, tables[schema.EventRow][token].name) for token in module.file.events_of(type_.token)]
    for token, name in [*properties, *events]:
        for row in tables[schema.MethodSemanticsRow].where("association", token):
            method, role = type_.get_method_by_token(row.method), _ROLES.get(row.semantics)
            if role and is_accessible(method):
                is_event = role in ("add", "remove")
                is_indexed = not is_event and len(method.syntax.parameters) > (role == "set")
                kind = "event" if is_event else "indexer" if is_indexed else "property"
                add_member(INDEXER if is_indexed else name, "static " * method.is_static + kind, role, method)
    for nested in filter(is_visible, module.get_nested_types(type_)):
        add_member(strip_arity(nested.name), "type", "type", nested)
    members.pop("value__", None)
    return members


def get_lookup_order(type_: Type) -> list[NamedType]:
    """Return the types in which the members of `type_` are looked up, most derived first."""
    declaring_types = [type_, *_sort_interfaces(type_), type_.system.object] if type_.is_interface else type_.ancestry
    return [supertype for supertype in declaring_types if isinstance(supertype, NamedType)]


def _sort_interfaces(type_: Type) -> list[NamedType]:
    """Return the interfaces of `type_`, sorted with derived before base interfaces, then generic before non-generic."""
    return sorted(type_.interfaces, key=lambda interface: (-len(interface.interfaces), not interface.arguments))


def _get_public_interfaces(type_: Type) -> list[NamedType]:
    return list(filter(is_visible, _sort_interfaces(type_)))


def get_member_kinds(type_: Type, *, with_inherited: bool) -> dict[str, str]:
    """Return the kind of each member of `type_` by name, including inherited members if `with_inherited` is true.

    An explicitly implemented interface member is included if the class has no member of that name.
    """
    kinds: dict[str, str] = {}
    declaring_types = get_lookup_order(type_)
    for declaring_type in (
        declaring_types if with_inherited else [candidate for candidate in declaring_types if candidate is type_]
    ):
        kinds = {name: kind for name, (kind, _) in get_declared_members(declaring_type).items()} | kinds
    declared_names = {name for declaring_type in declaring_types for name in get_declared_members(declaring_type)}
    for interface in _get_public_interfaces(type_):
        for name, (kind, members) in get_declared_members(interface).items():
            is_instance = any(isinstance(member, Method) and not member.is_static for _, member in members)
            if is_instance and name not in declared_names:
                kinds.setdefault(name, kind)
    kinds.pop(".ctor", None)
    return kinds


def find_members(type_: Type, name: str, role: str) -> Iterator[tuple[int, Member]]:
    """Yield the members `name` of `type_` with `role`, each with its inheritance distance.

    A member hides inherited members with the same parameters.
    """
    declaring_types = get_lookup_order(type_)[: 1 if name == ".ctor" else None]
    if not any(name in get_declared_members(declaring_type) for declaring_type in declaring_types):
        declaring_types = _get_public_interfaces(type_) if name != ".ctor" else []
    first_kind, seen = None, set()
    for distance, declaring_type in enumerate(declaring_types):
        kind, members = get_declared_members(declaring_type).get(name, (first_kind, []))
        first_kind = first_kind or kind
        for member_role, member in members if kind == first_kind else ():
            try:
                signature_key = _get_signature_key(member)
            except LoadError:  # As in C#, an overload that needs a missing assembly leaves the others callable.
                continue
            if member_role == role and signature_key not in seen:
                seen.add(signature_key)
                yield distance, member
        if kind in ("property", "static property", "constant") and (seen or not _are_all_virtual(members)):
            return


def find_ambiguous_interfaces(type_: Type, name: str, role: str, member: Member) -> tuple[str, ...]:
    """Return the names of the interfaces of `type_` among which the member `name` is ambiguous.

    Return () if `name` resolves unambiguously to `member`. `role` specifies whether `member` is a method or which kind
    of accessor. Different framework interfaces do not conflict: `ICollection` and `ICollection<T>` share one `Count`.
    """
    if not isinstance(member, Method) or member.is_static or not member.owner.is_interface:
        return ()
    owner, conflicts = member.owner, []
    for interface in _get_public_interfaces(type_):
        are_in_framework = owner.module.is_framework and interface.module.is_framework
        is_hidden = interface is owner or interface in owner.interfaces
        if is_hidden or (are_in_framework and interface.definition is not owner.definition):
            continue
        kind, candidates = get_declared_members(interface).get(name, ("", []))
        is_other_kind = kind != get_declared_members(owner)[name][0]
        if any(
            is_other_kind or (other_role == role and _have_distinct_targets(type_, member, other))
            for other_role, other in candidates
            if isinstance(other, Method) and not other.is_static
        ):
            conflicts.append(interface)
    return tuple(map(str, (owner, *conflicts))) if conflicts else ()


def _have_distinct_targets(type_: Type, first: Method, second: Method) -> bool:
    """Return whether the interface methods `first` and `second` may have different implementations in `type_`.

    The result is False if their parameters differ.
    """
    try:
        if _get_signature_key(first) != _get_signature_key(second):
            return False
        return type_.is_interface or resolve_virtual(type_, first) is not resolve_virtual(type_, second)
    except LoadError:  # `second` needs a missing assembly, and so cannot be called.
        return False


def _are_all_virtual(members: list[tuple[str, Member]]) -> bool:
    """Return whether all accessors in `members` are virtual.

    A property may override one accessor and inherit the other accessor.
    """
    return all(isinstance(member, Method) and member.is_virtual for _, member in members)


def _get_signature_key(member: Member) -> object:
    if not isinstance(member, Method):
        return member.name
    is_conversion = member.name in ("op_Implicit", "op_Explicit")
    result = member.signature.result if is_conversion else None
    return member.is_static, len(member.arguments), tuple(map(_get_erased_key, member.signature.parameters)), result


def _get_erased_key(type_: Type) -> str:
    return str(type_) if type_.is_open else type_.key


def _read_default_value(method: Method, token: int) -> tuple[Any, str]:
    """Return `Parameter.default` and `Parameter.default_type` for the optional parameter `token` of `method`."""
    module = method.module
    with suppress(BadImage):  # A malformed attribute has no effect.
        if blob := module.file.attribute(token, _DECIMAL):
            scale, is_negative, high, middle, low = read_fixed_arguments(blob, E.U1, E.BOOLEAN, E.U4, E.U4, E.U4)
            return f"{'-' * is_negative}{high << 64 | middle << 32 | low}e-{scale}", "System.Decimal"
        if blob := module.file.attribute(token, _DATE_TIME):
            return read_fixed_arguments(blob, E.I8)[0], "System.DateTime"
    for row in module.tables[schema.ConstantRow].where("parent", token):
        value = module.file.constant_of(token)
        return value, "" if value is None else module.system.get_primitive_type(E(row.type)).core_name
    return ..., ""


def _describe_parameters(method: Method | ArrayMethod) -> Iterator[Parameter]:
    tokens = get_parameter_tokens(method) if isinstance(method, Method) else {}
    for position, (type_, passing) in enumerate(
        zip(method.signature.parameters, get_passing_modes(method), strict=True)
    ):
        parameter = Parameter(f"arg{position}", strip_byref(type_).key, passing)
        if isinstance(method, Method) and (token := tokens.get(position)):
            row = method.module.tables[schema.ParamRow][token]
            if isinstance(type_, ArrayType) and any(
                method.module.file.attribute(token, attribute_name) for attribute_name in _PARAMS
            ):
                parameter = parameter._replace(passing="params")
            if row.flags & ParamAttributes.OPTIONAL:
                default, default_type = _read_default_value(method, token)
                parameter = parameter._replace(is_optional=True, default=default, default_type=default_type)
            parameter = parameter._replace(name=row.name or parameter.name)
        yield parameter


def describe_member(member: Method | ArrayMethod | Field, role: str = "call", distance: int = 0) -> Overload | None:
    """Return the `Overload` for using `member` in `role`, or None if Python cannot call it.

    `distance` is the inheritance distance of `member`, which adds to the overload's penalty.
    """
    system = member.owner.system
    if isinstance(member, Field):
        value = (Parameter("value", member.type.key),) if role == "set" else ()
        result = system.get_primitive_type(E.VOID) if value else member.type
        overload = Overload(member.key, member.name, member.owner.key, value, result.key, member.is_static)
        overload = overload._replace(
            operation=role, documentation_id=f"F:{_format_documentation_type(member.owner)}.{member.name}"
        )
        overload = overload._replace(mutates_receiver=bool(value) and not member.is_static)
        return overload if is_supported_type(member.type) else None
    signature = member.signature
    if signature.is_vararg or not all(
        is_supported_type(strip_byref(type_)) for type_ in (signature.result, *signature.parameters)
    ):
        return None
    parameters, returned = tuple(_describe_parameters(member)), strip_byref(signature.result).key
    overload = Overload(member.key, member.name, member.owner.key, parameters, returned, not signature.has_this)
    if isinstance(member, ArrayMethod):
        return overload
    if member.owner.is_byref_like or (member.is_static and member.is_abstract):
        return None
    return overload._replace(
        generic_names=tuple([str(type_) for type_ in member.arguments if type_.is_open]),
        penalty=distance + PROTECTED_PENALTY * (not member.is_public) + _GENERIC_PENALTY * bool(member.arguments),
        documentation_id=_format_documentation_id(member.definition, role),
        mutates_receiver=role in ("set", "add", "call")
        and may_mutate_receiver(member)
        and not fills_only_cache(member),
    )


def _format_documentation_id(method: Method, role: str) -> str:
    """Return the ID of `method` in the C# compiler's XML documentation file.

    If `role` is an accessor role, return the ID of the accessor's property or event.
    """
    parameters = [_format_documentation_type(parameter) for parameter in method.signature.parameters]
    owner, name = _format_documentation_type(method.owner, with_arguments=False), method.name.replace(".", "#")
    if role == "call":
        prefix, name = "M", name + (f"``{len(method.arguments)}" if method.arguments else "")
    else:
        prefix, name = "P" if role in ("get", "set") else "E", name.partition("_")[2]
        parameters = parameters if role == "get" else parameters[:-1]
    return f"{prefix}:{owner}.{name}" + (f"({','.join(parameters)})" if parameters else "")


def _format_documentation_type(type_: Type, *, with_arguments: bool = True) -> str:
    if isinstance(type_, GenericParameter):
        return f"{'``' if type_.is_method_parameter else '`'}{type_.row.number}"
    if isinstance(type_, PointerType):
        return _format_documentation_type(type_.target) + type_.suffix.replace("&", "@")
    if isinstance(type_, ArrayType):
        return f"{_format_documentation_type(type_.item)}[{','.join(['0:'] * type_.shape)}]"
    name = type_.full_name.replace("+", ".") if isinstance(type_, NamedType) else str(type_)
    if type_.arguments and with_arguments:
        return f"{strip_arity(name)}{{{','.join(map(_format_documentation_type, type_.arguments))}}}"
    return name
