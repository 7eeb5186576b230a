"""Intrinsics that fold type tests at compile time. Generic code branches on them frequently."""

from collections.abc import Callable

from domicile.compiler import calls, objects, value_access
from domicile.compiler.emitter import Emitter
from domicile.compiler.intrinsic_registry import DECLINED, IntrinsicCall, register_intrinsic
from domicile.compiler.operands import Operand
from domicile.importer.stack import FLOATS, StackKind, get_stack_kind
from domicile.metadata.flags import ElementType as E
from domicile.native.helpers import Helper
from domicile.native.objects import MethodTable
from domicile.native.types import get_member_offset
from domicile.typesystem.casting import can_cast
from domicile.typesystem.errors import LoadError
from domicile.typesystem.layout import get_layout
from domicile.typesystem.types import NamedType, Type

_HELPERS = "System.Runtime.CompilerServices.RuntimeHelpers"
_GENERIC = "System.Collections.Generic"
_PROPERTIES: dict[str, Callable[[Type], bool]] = {
    "System.Type::get_IsValueType": lambda type_: type_.is_value_type,
    "System.Type::get_IsPrimitive": lambda type_: type_.is_primitive,
    "System.RuntimeType::get_IsEnum": lambda type_: type_.is_enum,
    "System.RuntimeType::get_IsActualEnum": lambda type_: type_.is_enum,
    "System.RuntimeType::get_IsByRefLike": lambda type_: type_.is_byref_like,
    "System.RuntimeType::get_IsGenericType": lambda type_: bool(type_.arguments),
}


def _get_constant_type(operand: Operand) -> Type | None:
    return operand.known_value if isinstance(operand.known_value, Type) and not operand.known_value.is_open else None


@register_intrinsic("System.Type::GetTypeFromHandle")
def expand_type_from_handle(emitter: Emitter, call: IntrinsicCall) -> Operand:
    constant = call.arguments[0].known_value
    return objects.get_type_object(emitter, constant) if isinstance(constant, Type) else DECLINED


@register_intrinsic("System.Object::GetType", takes_deferred=True)
def expand_get_type(emitter: Emitter, call: IntrinsicCall) -> Operand:
    (instance,) = call.arguments
    if not instance.deferred:
        emitter.emit_null_check(value_access.to_pointer(emitter, instance))
    if instance.is_exact and instance.type:
        return objects.get_type_object(emitter, instance.type)
    table = emitter.load_method_table(value_access.to_pointer(emitter, instance))
    type_object = emitter.emit_offset(table, get_member_offset(MethodTable, "type_object"), is_inside=True)
    return objects.make_exact_operand(emitter.system.get_core_type("System.RuntimeType"), type_object)


@register_intrinsic(f"{_HELPERS}::GetMethodTable")
def expand_get_method_table(emitter: Emitter, call: IntrinsicCall) -> Operand:
    emitter.emit_null_check(call.arguments[0].value)
    return Operand.from_type(call.method.signature.result, emitter.load_method_table(call.arguments[0].value))


@register_intrinsic("System.Type::op_Equality", "System.Type::op_Inequality")
def expand_type_equality(emitter: Emitter, call: IntrinsicCall) -> Operand:
    """Expand `call` to a reference comparison if an operand is an exact `RuntimeType`, which equals only itself."""
    left, right = call.arguments
    if emitter.system.get_core_type("System.RuntimeType") not in (left.type, right.type) or not (
        left.is_exact or right.is_exact
    ):
        return DECLINED
    return value_access.make_boolean(
        emitter, emitter.emit_icmp("eq" if call.method.name == "op_Equality" else "ne", left.value, right.value)
    )


@register_intrinsic(*_PROPERTIES)
def fold_type_property(emitter: Emitter, call: IntrinsicCall) -> Operand:
    type_ = _get_constant_type(call.arguments[0])
    return (
        value_access.make_boolean(emitter, _PROPERTIES[f"{call.method.owner}::{call.method.name}"](type_))
        if type_
        else DECLINED
    )


@register_intrinsic("System.RuntimeType::GetEnumUnderlyingType")
def fold_underlying_type(emitter: Emitter, call: IntrinsicCall) -> Operand:
    type_ = _get_constant_type(call.arguments[0])
    return objects.get_type_object(emitter, type_.underlying) if type_ and type_.is_enum else DECLINED


@register_intrinsic("System.RuntimeType::IsAssignableFrom(Type)", "System.Type::IsAssignableTo")
def fold_assignability(emitter: Emitter, call: IntrinsicCall) -> Operand:
    source, target = map(
        _get_constant_type, call.arguments if call.method.name == "IsAssignableTo" else call.arguments[::-1]
    )
    if not source or not target:
        return DECLINED
    return value_access.make_boolean(
        emitter, can_cast(source, target) or (target.is_nullable and target.arguments[0] is source)
    )


@register_intrinsic(f"{_HELPERS}::IsReferenceOrContainsReferences")
def fold_contains_references(emitter: Emitter, call: IntrinsicCall) -> Operand:
    """Fold `call` to a constant: whether its type argument is or contains a reference or a byref.

    Folding eliminates the memory-clearing loops of callers. The method's IL body in CoreLib only calls itself.
    """
    layout = get_layout(call.type_argument)
    return value_access.make_boolean(emitter, bool(layout.references) or layout.has_byrefs)


@register_intrinsic(f"{_HELPERS}::IsBitwiseEquatable")
def fold_bitwise_equatable(emitter: Emitter, call: IntrinsicCall) -> Operand:
    type_ = call.type_argument
    is_integer = type_.underlying.is_primitive and get_stack_kind(type_) not in FLOATS
    return value_access.make_boolean(emitter, is_integer or type_.core_name == "System.Text.Rune")


@register_intrinsic(f"{_HELPERS}::EnumEquals")
def expand_enum_equality(emitter: Emitter, call: IntrinsicCall) -> Operand:
    left, right = call.arguments
    return value_access.make_boolean(emitter, emitter.emit_icmp("eq", left.value, right.value))


@register_intrinsic(f"{_HELPERS}::EnumCompareTo")
def expand_enum_comparison(emitter: Emitter, call: IntrinsicCall) -> Operand | None:
    (left, right), integer = call.arguments, call.type_argument.underlying
    this = Operand.from_type(integer.byref, value_access.spill_operand(emitter, left, integer))
    return calls.emit_corelib_call(emitter, f"{integer}::CompareTo({integer.short_name})", this, right)


@register_intrinsic("System.Enum::HasFlag", takes_deferred=True)
def expand_has_flag(emitter: Emitter, call: IntrinsicCall) -> Operand:
    flags, flag = call.arguments
    if not (flags.deferred and flag.deferred and flags.type is flag.type) or flag.known_value.kind in FLOATS:
        return DECLINED
    return value_access.make_boolean(
        emitter,
        emitter.emit_icmp(
            "eq", emitter.emit_binary("and", flags.known_value.value, flag.known_value.value), flag.known_value.value
        ),
    )


@register_intrinsic("System.Activator::CreateInstance()")
def expand_create_instance(emitter: Emitter, call: IntrinsicCall) -> Operand:
    """Expand `call`, which implements `new T()`, to a direct constructor call without reflection."""
    type_ = call.type_argument
    constructor = type_.default_constructor if isinstance(type_, NamedType) else None
    if type_.is_value_type and not constructor:
        return value_access.emit_default_value(emitter, type_)
    if not constructor or not constructor.is_public or constructor.owner.is_abstract:
        return DECLINED
    failed = emitter.create_block(is_cold=True)
    with emitter.emit_try_catch_all(failed):
        try:
            instance = calls.emit_newobj(emitter, constructor, [])
        except LoadError as error:  # Thrown inside the protected region, so that the exception is wrapped.
            emitter.emit_throw(error.exception, str(error))
            instance = value_access.emit_default_value(emitter, type_)
    with emitter.use_block(failed):
        wrapper = emitter.system.get_core_method("System.Reflection.TargetInvocationException::.ctor(Exception)")
        cause = Operand(StackKind.OBJECT, (emitter.take_exception(),))
        facts, emitter.facts = emitter.facts, set()
        emitter.call_helper(Helper.THROW, calls.emit_newobj(emitter, wrapper, [cause]).value)
        emitter.facts = facts
    return instance


@register_intrinsic(
    "System.RuntimeTypeHandle::CreateInstanceForAnotherGenericParameter(RuntimeType,RuntimeType)",
    "System.RuntimeTypeHandle::CreateInstanceForAnotherGenericParameter(RuntimeType,RuntimeType,RuntimeType)",
)
def expand_create_instantiation(emitter: Emitter, call: IntrinsicCall) -> Operand:
    template, *arguments = (operand.known_value for operand in call.arguments)
    if not isinstance(template, NamedType) or not all(isinstance(argument, Type) for argument in arguments):
        return DECLINED
    return calls.emit_default_newobj(emitter, template.instantiate_type(*arguments))


def _select_comparer_type(family: str, type_: Type) -> NamedType:
    """Return the `family` comparer type that CoreLib's `ComparerHelpers` would select for `type_` by reflection."""
    system = type_.system
    if family == "EqualityComparer" and type_.element is E.STRING:
        return system.get_core_type(f"{_GENERIC}.StringEqualityComparer")
    interface = system.get_core_type("System.IComparable`1" if family == "Comparer" else "System.IEquatable`1")
    if can_cast(type_, interface.instantiate_type(type_)):
        return system.get_core_type(f"{_GENERIC}.Generic{family}`1").instantiate_type(type_)
    if type_.is_nullable:
        return system.get_core_type(f"{_GENERIC}.Nullable{family}`1").instantiate_type(*type_.arguments)
    return system.get_core_type(f"{_GENERIC}.{'Enum' if type_.is_enum else 'Object'}{family}`1").instantiate_type(type_)


@register_intrinsic(
    f"{_GENERIC}.ComparerHelpers::CreateDefaultComparer", f"{_GENERIC}.ComparerHelpers::CreateDefaultEqualityComparer"
)
def expand_create_default_comparer(emitter: Emitter, call: IntrinsicCall) -> Operand:
    type_, family = _get_constant_type(call.arguments[0]), call.method.name.removeprefix("CreateDefault")
    return calls.emit_default_newobj(emitter, _select_comparer_type(family, type_)) if type_ else DECLINED


@register_intrinsic(f"{_GENERIC}.Comparer`1::get_Default", f"{_GENERIC}.EqualityComparer`1::get_Default")
def expand_default_comparer(emitter: Emitter, call: IntrinsicCall) -> Operand:
    """Expand `call` to a load of the default comparer with its exact type, so that its calls are devirtualised."""
    owner = call.method.owner
    address, tag = objects.emit_static_field_address(emitter, owner.get_field("<Default>k__BackingField"))
    comparer = value_access.load_value(emitter, address, owner, tag)
    return objects.make_exact_operand(
        _select_comparer_type(owner.name.removesuffix("`1"), call.type_argument), comparer.value
    )
