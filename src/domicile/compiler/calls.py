"""Emits calls of managed methods: direct, virtual, delegate and constructor calls."""

from collections.abc import Sequence
from typing import NamedTuple
from zlib import crc32

from domicile.compiler import objects, value_access
from domicile.compiler.emitter import Emitter
from domicile.compiler.heuristics.inlining import is_throw_only, should_inline
from domicile.compiler.il.method import MethodBuilder
from domicile.compiler.intrinsic_registry import DECLINED, Intrinsic, IntrinsicCall, find_replacement
from domicile.compiler.ir.nodes import PTR, Access, AliasTag, Value
from domicile.compiler.operands import Operand
from domicile.compiler.protection.access_checks import get_access_checks, select_checked_callee
from domicile.compiler.python.managed_interop import emit_native_implementation
from domicile.importer.stack import StackKind
from domicile.metadata.flags import ElementType as E
from domicile.metadata.instructions import InvalidProgram
from domicile.native.helpers import Helper
from domicile.native.objects import DISPATCH_CACHE_SIZE, MethodTable
from domicile.native.symbols import SymbolKind, get_handle_symbol, get_method_symbol, get_object_entry_symbol
from domicile.native.types import get_member_offset
from domicile.typesystem.casting import can_cast
from domicile.typesystem.dispatch import get_vtable_slot, resolve_virtual
from domicile.typesystem.errors import LoadError
from domicile.typesystem.layout import WORD_BYTES
from domicile.typesystem.members import Method
from domicile.typesystem.system import LOADED_MODULE_ID_PATTERN
from domicile.typesystem.types import NamedType, PointerType, Type

_NEEDS_ZEROED_STACK = {
    "System.GC": ("Collect", "_Collect", "GetTotalMemory"),
    "System.Threading.LowLevelLifoSemaphore": ("WaitForSignal",),  # An idle pool thread's stack contains stale frames.
}
_STRING_READERS = ("get_Chars", "get_Length", "op_Equality", "op_Inequality", "Equals", "StartsWith", "EndsWith")
VARARGS_UNSUPPORTED_MESSAGE = "Vararg calling convention not supported."
BOUND_TO_INSTANCE = object()  # The `known_value` of an `ldvirtftn` result, which takes an object as `this`.


class KnownDelegate(NamedTuple):
    """The method and target of a delegate whose construction is visible in the current function."""

    method: Method
    target: Operand


def coerce_arguments(emitter: Emitter, arguments: Sequence[Operand], types: Sequence[Type]) -> list[Operand]:
    return [
        value_access.coerce_operand(emitter, argument, type_) for argument, type_ in zip(arguments, types, strict=True)
    ]


def _skip_interning(emitter: Emitter, method: Method, arguments: Sequence[Operand]) -> Sequence[Operand]:
    """Return `arguments`, with each `ldstr` result as a constant address if `method` only reads its characters.

    An application's literals are still interned, since `String.IsInterned` must not depend on the tier.
    """
    if not emitter.optimizes or method.owner.core_name != "System.String" or method.name not in _STRING_READERS:
        return arguments
    if any(not caller.module.is_framework for caller in emitter.compilation.inline_stack[-1:]):
        for argument in arguments:
            if isinstance(argument.known_value, str):
                argument.materialize_value()
    return [
        objects.get_string_literal(emitter, argument.known_value) if isinstance(argument.known_value, str) else argument
        for argument in arguments
    ]


def expand_intrinsic(
    emitter: Emitter, method: Method, arguments: Sequence[Operand], *, is_tail: bool = False
) -> Operand | None:
    """Expand a call of `method` with `arguments` if it is an intrinsic or a delegate method, or return DECLINED.

    `is_tail` is true for a tail call, and is passed to the intrinsic.
    """
    if method.owner.is_delegate and not method.body:
        return _expand_delegate_method(emitter, method, arguments)
    intrinsic = find_replacement(method)
    if not isinstance(intrinsic, Intrinsic):
        return DECLINED
    operands = arguments if intrinsic.takes_deferred else coerce_arguments(emitter, arguments, method.argument_types)
    return intrinsic.expand(emitter, IntrinsicCall(method, operands, is_tail))


def emit_direct_call(
    emitter: Emitter, method: Method, arguments: Sequence[Operand], *, is_tail: bool = False
) -> Operand | None:
    """Emit a non-virtual call of `method` with `arguments`, and return its result, or None if it is void.

    The call is expanded or inlined where possible. `is_tail` requests a tail call.
    """
    if method.signature.is_vararg:
        raise InvalidProgram(VARARGS_UNSUPPORTED_MESSAGE)
    if method.is_open:
        raise InvalidProgram(f"{method} lacks its generic arguments: a call target must be a closed instantiation")
    if get_access_checks(method):
        entry, materialized = (
            emitter.get_symbol_address(get_method_symbol(select_checked_callee(emitter, method))),
            [argument.materialize_value() for argument in arguments],
        )
        return value_access.emit_managed_call(
            emitter, entry, materialized, method.argument_types, method.signature.result
        )
    replacement = find_replacement(method)
    if not (isinstance(replacement, Intrinsic) and replacement.takes_deferred):
        arguments = [argument.materialize_value() for argument in _skip_interning(emitter, method, arguments)]
    if is_tail and method.owner.is_delegate and method.name == "Invoke":
        return emit_delegate_invoke(emitter, method, arguments[0], arguments[1:], is_tail=True)
    if (result := expand_intrinsic(emitter, method, arguments, is_tail=is_tail)) is not DECLINED:
        return result
    types, result_type = method.argument_types, method.signature.result
    if method.name in _NEEDS_ZEROED_STACK.get(method.owner.core_name, ()):
        # Programs expect unreachable objects to be collected here, but stale stack words could retain them.
        emitter.function.zeroes_stack = True
    elif replacement and not isinstance(replacement, Intrinsic):
        if replacement.is_inline and emitter.optimizes:
            return emit_native_implementation(emitter, replacement, method, coerce_arguments(emitter, arguments, types))
    elif not is_tail and should_inline(emitter, method, arguments):
        with emitter.enter_inlined_body(method):
            return MethodBuilder(emitter, method).emit_body(coerce_arguments(emitter, arguments, types))
    elif is_throw_only(method):
        emitter.block.is_cold = emitter.block is not emitter.function.entry
        result = value_access.emit_managed_call(
            emitter, emitter.get_symbol_address(get_method_symbol(method)), arguments, types, result_type
        )
        emitter.emit_terminator("unreachable")
        return result
    return value_access.emit_managed_call(
        emitter, emitter.get_symbol_address(get_method_symbol(method)), arguments, types, result_type, is_tail=is_tail
    )


def emit_corelib_call(emitter: Emitter, name: str, *arguments: Operand) -> Operand | None:
    """Emit a call of the CoreLib method `name` (`Namespace.Type::Selector`) with `arguments`."""
    return emit_direct_call(emitter, emitter.system.get_core_method(name), arguments)


def devirtualize_method(method: Method, receiver: Operand) -> Method | None:
    """Return the implementation of `method` for the type of `receiver`, or None if the implementation is not unique."""
    if not method.is_virtual or method.is_final or method.owner.is_sealed:
        return method
    exact_type = objects.find_exact_type(receiver)
    type_ = exact_type or receiver.type
    if (
        not type_
        or type_.is_interface
        or not can_cast(type_, method.owner)
        or (method.owner.is_interface and not exact_type)
    ):
        return None
    try:
        target = resolve_virtual(type_, method)
    except LoadError:  # The call throws at run time, if it is reached.
        return None
    return target if exact_type or target.is_final or target.owner.is_sealed else None


def emit_virtual_lookup(emitter: Emitter, method: Method, instance: Value) -> Value:
    """Emit a vtable or dispatch cache lookup of `method` on `instance`, and return the code address."""
    table = emitter.load_method_table(instance)
    emitter.compilation.dispatched_methods.add(get_handle_symbol(method).name)
    if method.owner.is_interface or method.arguments:
        index = crc32(LOADED_MODULE_ID_PATTERN.sub("", method.key).encode()) % DISPATCH_CACHE_SIZE
        return emitter.emit_convert(
            emitter.call_helper(
                Helper.FIND_IMPLEMENTATION, table, emitter.get_symbol_address(get_handle_symbol(method)), index
            ),
            PTR,
        )
    slot_address = emitter.emit_offset(
        table, get_member_offset(MethodTable, "vtable") + WORD_BYTES * get_vtable_slot(method), is_inside=True
    )
    return emitter.emit_load(slot_address, PTR, Access(MethodTable.__name__))


def _may_leak_byrefs(method: Method) -> bool:
    """Return whether a byref can escape from `method`. Such a byref could point into `this` and outlive the call."""
    signature = method.signature
    pointee_types = [parameter.target for parameter in signature.parameters if isinstance(parameter, PointerType)]
    return any(type_.element is E.BYREF or type_.is_byref_like for type_ in (signature.result, *pointee_types))


def emit_virtual_call(
    emitter: Emitter, method: Method, arguments: Sequence[Operand], *, is_tail: bool = False
) -> Operand | None:
    """Emit a virtual call of `method` with `arguments`, devirtualised if the receiver's type allows it.

    The receiver is `arguments[0]`. `is_tail` requests a tail call.
    """
    receiver, *rest = arguments
    target = devirtualize_method(method, receiver)
    if receiver.deferred and isinstance(receiver.known_value, Operand) and target:
        # The box does not escape, so a copy in the frame replaces it.
        if target.owner.is_value_type and not _may_leak_byrefs(target):
            copy = Operand.from_type(
                target.owner.byref, value_access.spill_operand(emitter, receiver.known_value, target.owner)
            )
            return emit_direct_call(emitter, target, [copy, *rest])
        if (result := expand_intrinsic(emitter, target, arguments)) is not DECLINED:
            return result
    receiver, *rest = _skip_interning(emitter, method, arguments)
    receiver = receiver.materialize_value()
    instance = value_access.to_checked_pointer(emitter, receiver)
    if not target:
        entry = emit_virtual_lookup(emitter, method, instance)
        return value_access.emit_managed_call(
            emitter, entry, [receiver, *rest], method.argument_types, method.signature.result, is_tail=is_tail
        )
    if target.owner.is_value_type and receiver.kind is StackKind.OBJECT:
        receiver = Operand(
            StackKind.BYREF, (objects.emit_payload_address(emitter, instance),), target.owner.byref, tag=AliasTag.FIELD
        )
    return emit_direct_call(emitter, target, [receiver, *rest], is_tail=is_tail)


def emit_constrained_call(
    emitter: Emitter, type_: Type, method: Method, arguments: Sequence[Operand]
) -> Operand | None:
    """Emit a call of `method` with `arguments`, constrained to `type_` (ECMA-335 III.2.1).

    `method` is an instance method or a static virtual method.
    """
    if method.is_static:
        return emit_direct_call(emitter, resolve_virtual(type_, method), arguments)
    address, *rest = arguments
    if type_.is_value_type and can_cast(type_, method.owner):
        target = resolve_virtual(type_, method)
        if target.owner is not type_ and type_.is_enum and target.name == "GetHashCode":
            target = resolve_virtual(type_.underlying, method)
        if target.owner.is_value_type:
            return emit_direct_call(emitter, target, arguments)
    return emit_virtual_call(emitter, method, [load_constrained_receiver(emitter, type_, address), *rest])


def load_constrained_receiver(emitter: Emitter, type_: Type, address: Operand) -> Operand:
    return create_deferred_box(
        emitter,
        value_access.load_value(emitter, value_access.to_checked_pointer(emitter, address), type_, address.tag),
        type_,
    )


def create_deferred_box(emitter: Emitter, operand: Operand, type_: Type) -> Operand:
    """Return `operand` as a box of `type_` that is allocated only if it is materialised."""
    if not type_.is_value_type or type_.is_nullable:
        return objects.emit_box(emitter, operand, type_)
    content = value_access.coerce_operand(emitter, operand, type_)
    importing, il_offset = emitter.compilation.inline_stack[-1:], emitter.compilation.il_offset

    def create_box() -> Operand:
        if type_.is_byref_like and importing:
            emitter.emit_invalid_il_throw(
                importing[0], il_offset, f"a value of the byref-like type '{type_}' cannot be boxed"
            )
        return objects.emit_box(emitter, content, type_)

    return Operand(StackKind.OBJECT, (), type_, is_exact=True, known_value=content, deferred=create_box)


def emit_newobj(emitter: Emitter, constructor: Method, arguments: Sequence[Operand]) -> Operand:
    """Emit `newobj` for `constructor` with `arguments`, and return the new object or value."""
    owner = constructor.owner
    if owner.core_name == "System.String":  # The size depends on the arguments, so a static method allocates it.
        parameters = constructor.signature.parameters
        factory = next(
            method for method in owner.get_methods_by_name("Ctor") if method.signature.parameters == parameters
        )
        return emit_direct_call(emitter, factory, arguments) or DECLINED
    if owner.is_abstract:
        emitter.emit_throw("System.InvalidOperationException", "Instances of abstract classes cannot be created.")
    if owner.is_value_type:
        address = value_access.spill_operand(emitter, value_access.emit_default_value(emitter, owner), owner)
        emit_direct_call(emitter, constructor, [Operand.from_type(owner.byref, address), *arguments])
        return value_access.load_value(emitter, address, owner)
    arguments = [argument.materialize_value() for argument in arguments]
    if objects.is_initialized_precisely(owner):
        objects.emit_class_init_check(emitter, owner)
    instance = objects.emit_allocate_object(emitter, owner)
    emit_direct_call(emitter, constructor, [instance, *arguments])
    return instance


def emit_default_newobj(emitter: Emitter, type_: NamedType) -> Operand:
    if not type_.default_constructor:
        raise LoadError(f"The type '{type_}' has no parameterless constructor.")
    return emit_newobj(emitter, type_.default_constructor, [])


def emit_delegate_invoke(
    emitter: Emitter, invoke: Method, delegate: Operand, arguments: Sequence[Operand], *, is_tail: bool = False
) -> Operand | None:
    """Emit an indirect call through `delegate` with `arguments`, using the signature of its `invoke` method.

    `is_tail` requests a tail call.
    """
    target, code = (
        objects.emit_load_field(emitter, delegate, invoke.owner.get_field(name)) for name in ("_target", "_methodPtr")
    )
    types, result = invoke.argument_types, invoke.signature.result
    return value_access.emit_managed_call(
        emitter, value_access.to_pointer(emitter, code), [target, *arguments], types, result, is_tail=is_tail
    )


def _expand_delegate_method(emitter: Emitter, method: Method, arguments: Sequence[Operand]) -> Operand | None:
    """Expand a call of the runtime-implemented delegate `method` with `arguments` (ECMA-335 II.14.6)."""
    delegate, *rest = coerce_arguments(emitter, arguments, method.argument_types)
    if method.name == "Invoke":
        return emit_delegate_invoke(emitter, method, delegate, rest)
    if not method.is_constructor:
        emitter.call_helper(Helper.THROW_PLATFORM_NOT_SUPPORTED)
        return (
            None
            if method.signature.result.is_void
            else value_access.emit_default_value(emitter, method.signature.result)
        )
    target, code = rest
    target_method = code.known_value
    if target_method is BOUND_TO_INSTANCE:
        emit_corelib_call(emitter, "System.MulticastDelegate::CtorClosed", delegate, target, code)
    elif not isinstance(target_method, Method):
        emitter.call_helper(
            Helper.CONSTRUCT_DELEGATE, delegate.value, value_access.to_pointer(emitter, target), code.value
        )
    elif len(target_method.argument_types) == len(method.owner.get_method("Invoke").signature.parameters):
        shuffle = Operand(
            StackKind.NATIVE_INT,
            (emitter.get_symbol_address(SymbolKind.THUNK.make_symbol("shuffle", method.owner.key)),),
        )
        emit_corelib_call(emitter, "System.MulticastDelegate::CtorOpened", delegate, target, code, shuffle)
    else:
        code = Operand(StackKind.NATIVE_INT, (emitter.get_symbol_address(get_object_entry_symbol(target_method)),))
        emit_corelib_call(
            emitter, f"System.MulticastDelegate::CtorClosed{'Static' * target_method.is_static}", delegate, target, code
        )
        if emitter.optimizes and not target_method.is_static and not target_method.owner.is_value_type:
            arguments[0].known_value = KnownDelegate(target_method, target)
    return None
