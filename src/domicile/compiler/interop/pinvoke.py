"""Emits calls of unmanaged code: by P/Invoke, by function pointer, and by a delegate that wraps a function pointer."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from domicile.compiler import objects, value_access
from domicile.compiler.emitter import Compilation, Emitter
from domicile.compiler.interop import abi, prototypes
from domicile.compiler.interop.marshallers import MARSHAL, STUB_HELPERS, Direction, StubContext
from domicile.compiler.interop.prototypes import Parameter, Prototype
from domicile.compiler.ir.nodes import I32, NULL, PTR, VOID, Constant, Value
from domicile.compiler.operands import Operand
from domicile.compiler.thunks import begin_thunk, register_thunk
from domicile.compiler.value_layout import get_value_layout
from domicile.native.context import NativeFrame
from domicile.native.helpers import Helper
from domicile.native.symbols import Symbol, SymbolKind, get_method_symbol
from domicile.native.types import get_struct_layout
from domicile.typesystem.members import Method, Signature
from domicile.typesystem.types import NamedType, PointerType, Type


def get_function_pointer_symbol(method: Method) -> Symbol:
    """Return the symbol that `ldftn` loads for `method`."""
    is_unmanaged_entry = method.is_static and method.find_attribute(
        "System.Runtime.InteropServices.UnmanagedCallersOnlyAttribute"
    )
    return (
        SymbolKind.EAGER_THUNK.make_symbol("callback", method.key) if is_unmanaged_entry else get_method_symbol(method)
    )


def emit_unmanaged_calli(
    emitter: Emitter, caller: Method, signature: Signature, code: Value, arguments: Sequence[Operand]
) -> Operand | None:
    return _emit_marshalled_call(emitter, prototypes.build_calli_prototype(caller, signature), code, arguments)


def emit_pinvoke_body(emitter: Emitter, method: Method, arguments: Sequence[Operand]) -> Operand | None:
    prototype = prototypes.build_pinvoke_prototype(method)
    objects.emit_class_init_check(emitter, method.module.global_type)
    if objects.is_initialized_precisely(method.owner):  # The initializer often registers a library resolver.
        objects.emit_class_init_check(emitter, method.owner)
    code = emitter.call_helper(
        Helper.GET_PINVOKE_TARGET, emitter.get_symbol_address(SymbolKind.PINVOKE.make_symbol(method.key))
    )
    return _emit_marshalled_call(emitter, prototype, emitter.emit_convert(code, PTR), arguments)


@register_thunk("foreign")
def build_function_pointer_thunk(compilation: Compilation, delegate_type: NamedType) -> None:
    """Build in `compilation` the target of a `delegate_type` that wraps an unmanaged function pointer."""
    invoke = delegate_type.get_method("Invoke")
    emitter, (delegate, *rest) = begin_thunk(compilation, invoke.argument_types, invoke.signature.result)
    code = value_access.to_pointer(
        emitter, objects.emit_load_field(emitter, delegate, delegate_type.get_field("_methodPtrAux"))
    )
    value_access.emit_return(
        emitter,
        _emit_marshalled_call(emitter, prototypes.build_delegate_prototype(delegate_type), code, rest),
        invoke.signature.result,
    )


def load_element_count(emitter: Emitter, argument: Operand, type_: Type) -> Value:
    """Return the integer that `argument` of `type_` contains or points to, as an array length."""
    if isinstance(type_, PointerType):
        type_ = type_.target
        argument = value_access.load_value(emitter, value_access.to_checked_pointer(emitter, argument), type_)
    return value_access.to_word(emitter, argument, signed=get_value_layout(type_).is_signed)


def _emit_marshalled_call(
    emitter: Emitter, prototype: Prototype, code: Value, arguments: Sequence[Operand]
) -> Operand | None:
    """Emit a call of `code`, marshalling `arguments` and the result according to `prototype`.

    Each marshaller's scope encloses the scopes of the later marshallers, so the result is converted first, and an
    exception releases every native resource.
    """
    parameters, result = prototype.parameters, prototype.result

    def load_size_argument(index: int) -> Value:
        type_ = prototype.get_size_parameter_type(index)
        return load_element_count(emitter, arguments[index], type_)

    stub = StubContext(emitter, load_size_argument=load_size_argument)
    returned: Value = NULL
    with ExitStack() as scopes:
        if any(parameter.marshaller.needs_cleanup_list for parameter in parameters):
            stub = scopes.enter_context(_open_cleanup_list(stub))
        buffers = [
            scopes.enter_context(_marshal_parameter(stub, *pair)) for pair in zip(parameters, arguments, strict=True)
        ]
        result_buffer: Value = NULL
        if result and result.is_blittable:
            returned = result_buffer = abi.allocate_buffer(emitter, result.c_type)
        elif result:
            returned = value_access.spill_operand(
                emitter, value_access.emit_default_value(emitter, result.type), result.type
            )
            result_buffer = scopes.enter_context(result.marshal_by_reference(stub, returned, Direction.OUT))
        if prototype.returns_hresult:
            status = abi.allocate_buffer(emitter, prototypes.HRESULT)
            _emit_native_transition(
                emitter, prototype, code, [*buffers, emitter.spill_value(result_buffer)] if result else buffers, status
            )
            stub.emit_corelib_call(f"{MARSHAL}::ThrowExceptionForHR(Int32)", emitter.emit_load(status, I32))
        else:
            _emit_native_transition(emitter, prototype, code, buffers, result_buffer)
        for parameter, argument in zip(parameters, arguments, strict=True):
            # Objects never move, so liveness is pinning.
            if parameter.is_byref or not parameter.marshaller.is_blittable:
                for part in argument.parts:
                    if part.type == PTR:
                        emitter.emit_keep_alive(part)
    return value_access.load_value(emitter, returned, result.type) if result else None


@contextmanager
def _open_cleanup_list(stub: StubContext) -> Iterator[StubContext]:
    cleanup_list = stub.emitter.spill_value(NULL)
    with stub.emitter.emit_try_finally(
        lambda: stub.emit_corelib_call(f"{STUB_HELPERS}::DestroyCleanupList", cleanup_list)
    ):
        yield stub._replace(cleanup_list=cleanup_list)


@contextmanager
def _marshal_parameter(stub: StubContext, parameter: Parameter, argument: Operand) -> Iterator[Value]:
    emitter, (marshaller, direction, is_byref) = stub.emitter, parameter
    if not is_byref:
        with marshaller.marshal_by_value(stub, argument, direction) as buffer:
            yield buffer
    elif marshaller.is_blittable:
        yield emitter.spill_value(argument.value)
    else:
        emitter.emit_null_check(argument.value)
        with marshaller.marshal_by_reference(stub, argument.value, direction) as buffer:
            yield emitter.spill_value(buffer)


def _emit_native_transition(
    emitter: Emitter, prototype: Prototype, code: Value, buffers: Sequence[Value], result_buffer: Value
) -> None:
    """Emit a call of `code`, with the arguments in `buffers`, between the GC transitions that `prototype` needs.

    The result is stored in `result_buffer`. `errno` is saved if `prototype` sets the last error.
    """
    frame = None if prototype.suppresses_transition else emitter.allocate_slot(get_struct_layout(NativeFrame).size)
    if frame:
        emitter.emit_instruction("spill_registers", VOID, [])
        emitter.call_helper(
            Helper.ENTER_NATIVE_STATE, frame, emitter.emit_intrinsic("frameaddress", PTR, Constant(I32, 0))
        )
    if prototype.sets_last_error:
        emitter.call_helper(Helper.CLEAR_SYSTEM_ERROR)
    prototype.c_signature.emit_call(emitter, code, buffers, result_buffer)
    if prototype.sets_last_error:
        emitter.call_helper(Helper.SAVE_SYSTEM_ERROR)
    if frame:
        emitter.call_helper(Helper.LEAVE_NATIVE_STATE, frame)
