"""Methods of any assembly that have no IL and are implemented by the runtime."""

from collections.abc import Sequence

from domicile.compiler import calls, objects, value_access
from domicile.compiler.emitter import Compilation, Emitter
from domicile.compiler.intrinsic_registry import IntrinsicCall, register_intrinsic_if
from domicile.compiler.ir.nodes import PTR, Value
from domicile.compiler.operands import Operand
from domicile.compiler.thunks import begin_thunk, register_thunk
from domicile.metadata.flags import ElementType as E
from domicile.native.helpers import Helper
from domicile.native.symbols import get_handle_symbol
from domicile.typesystem import accessors
from domicile.typesystem.accessors import AccessorKind
from domicile.typesystem.dynamic_methods import DynamicModule
from domicile.typesystem.members import Field, Method
from domicile.typesystem.types import PointerType, Type


def _emit_call_with_signature(
    emitter: Emitter, method: Method, code: Value, arguments: Sequence[Operand], *, is_tail: bool = False
) -> Operand | None:
    types, result = method.argument_types, method.signature.result
    return value_access.emit_managed_call(
        emitter, emitter.emit_convert(code, PTR), arguments, types, result, is_tail=is_tail
    )


@register_intrinsic_if(lambda method: isinstance(method.module, DynamicModule))
def expand_dynamic_method_call(emitter: Emitter, call: IntrinsicCall) -> Operand | None:
    """Expand `call`, a call between two dynamic methods, to an indirect call.

    The callee is looked up by index, so that the caller's content does not reference the callee.
    """
    method, module = call.method, call.method.module
    assert isinstance(module, DynamicModule)
    code = emitter.call_helper(
        Helper.RESOLVE_DYNAMIC_CALLEE,
        emitter.get_symbol_address(get_handle_symbol(module.dynamic_method)),
        module.callees[method.token],
    )
    return _emit_call_with_signature(emitter, method, code, call.arguments, is_tail=call.is_tail)


@register_intrinsic_if(
    lambda method: method.module.is_trusted and method.find_attribute(accessors.ATTRIBUTE) is not None
)
def expand_unsafe_accessor(emitter: Emitter, call: IntrinsicCall) -> Operand | None:
    """Expand `call` to the member access that its `UnsafeAccessor` method declares.

    An accessor that names types by string is bound at its first call, since binding may run the resolve callbacks.
    """
    if accessors.get_accessor_type_names(call.method):
        return _emit_call_with_signature(
            emitter,
            call.method,
            emitter.call_helper(Helper.BIND_ACCESSOR, emitter.get_symbol_address(get_handle_symbol(call.method))),
            call.arguments,
        )
    return _emit_member_access(emitter, accessors.resolve_accessor(call.method), call.arguments)


@register_thunk("accessor")
def build_accessor_thunk(compilation: Compilation, accessor: Method, *named_types: Type) -> None:
    """Build in `compilation` the body of `accessor`, whose type names have been resolved to `named_types`.

    The arguments are cast to those types.
    """
    access, result = accessors.resolve_accessor(accessor, named_types), accessor.signature.result
    emitter, arguments = begin_thunk(compilation, accessor.argument_types, result)
    for index, (declared, type_) in enumerate(zip(accessor.argument_types, access.types[1:], strict=True)):
        if isinstance(type_, PointerType) and type_.element is E.BYREF and type_ is not declared:
            emitter.emit_null_check(arguments[index].value)
            objects.emit_castclass(
                emitter, value_access.load_value(emitter, arguments[index].value, emitter.system.object), type_.target
            )
        elif type_.is_reference and type_ is not declared:
            arguments[index] = objects.emit_castclass(emitter, arguments[index], type_)
    value_access.emit_return(emitter, _emit_member_access(emitter, access, arguments), result)


def _emit_member_access(
    emitter: Emitter, access: accessors.AccessorTarget, arguments: Sequence[Operand]
) -> Operand | None:
    kind, member, types = access
    if isinstance(member, Method) and kind is AccessorKind.CONSTRUCTOR:
        return calls.emit_newobj(emitter, member, arguments)
    instance, *rest = arguments
    if kind in (AccessorKind.METHOD, AccessorKind.FIELD) and member.owner.is_reference and types[1].element is E.BYREF:
        instance = value_access.load_value(emitter, instance.value, member.owner)
    if isinstance(member, Field):
        return Operand.from_type(types[0], objects.emit_field_address(emitter, instance, member)[0])
    if kind is AccessorKind.STATIC_METHOD:
        return calls.emit_direct_call(emitter, member, rest)
    return (calls.emit_direct_call if member.owner.is_value_type else calls.emit_virtual_call)(
        emitter, member, [instance, *rest]
    )


@register_thunk("castable")
def build_dynamic_interface_thunk(compilation: Compilation, method: Method) -> None:
    """Build in `compilation` the thunk that dispatches `method` through `IDynamicInterfaceCastable`.

    It is used for an object whose class lacks the interface.
    """
    emitter, arguments = begin_thunk(compilation, method.argument_types, method.signature.result)
    interface, handle = emitter.get_type_handle(method.owner), emitter.get_symbol_address(get_handle_symbol(method))
    code = emitter.call_helper(Helper.RESOLVE_DYNAMIC_INTERFACE_METHOD, arguments[0].value, interface, handle)
    value_access.emit_return(
        emitter, _emit_call_with_signature(emitter, method, code, arguments, is_tail=True), method.signature.result
    )
