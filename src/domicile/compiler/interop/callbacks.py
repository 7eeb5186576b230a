"""Reverse P/Invoke thunks, through which unmanaged code calls managed code.

An exception that propagates to such a thunk is unhandled.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from domicile.compiler import calls, value_access
from domicile.compiler.emitter import Compilation, Emitter
from domicile.compiler.interop import abi, prototypes
from domicile.compiler.interop.marshal_as import MarshalDirectiveError
from domicile.compiler.interop.marshallers import Direction, StubContext
from domicile.compiler.interop.pinvoke import load_element_count
from domicile.compiler.interop.prototypes import Parameter, Prototype
from domicile.compiler.ir.nodes import NULL, Module, Value
from domicile.compiler.operands import Operand
from domicile.compiler.thunks import register_thunk
from domicile.native.helpers import Helper
from domicile.typesystem.errors import LoadError
from domicile.typesystem.members import Method
from domicile.typesystem.types import NamedType

CALLBACK_RECORD_BYTES = 64

_Target = Callable[[Emitter, Value, Sequence[Operand]], Operand | None]


@register_thunk("callback")
def build_unmanaged_callers_only_thunk(compilation: Compilation, method: Method) -> None:
    compilation.may_inline = False
    _build_callback_or_throw(
        compilation,
        lambda: prototypes.build_entry_point_prototype(method),
        lambda emitter, _, arguments: calls.emit_direct_call(emitter, method, arguments),
    )


@register_thunk("reverse")
def build_reverse_delegate_thunk(compilation: Compilation, delegate_type: NamedType) -> None:
    """Build in `compilation` the thunk that the unmanaged entries of all `delegate_type` delegates jump to."""

    def emit_invoke(emitter: Emitter, closure_data: Value, arguments: Sequence[Operand]) -> Operand | None:
        delegate = Operand.from_type(delegate_type, emitter.call_helper(Helper.GET_SLOT_DELEGATE, closure_data))
        return calls.emit_delegate_invoke(emitter, delegate_type.get_method("Invoke"), delegate, arguments)

    _build_callback_or_throw(compilation, lambda: get_callback_prototype(delegate_type), emit_invoke)


def get_callback_prototype(delegate_type: NamedType) -> Prototype:
    """Return the prototype of `delegate_type`, or raise if a parameter cannot be marshalled in a callback."""
    prototype = prototypes.build_delegate_prototype(delegate_type)
    for marshaller in (*[parameter.marshaller for parameter in prototype.parameters], prototype.result):
        if marshaller and not marshaller.works_in_callbacks:
            raise MarshalDirectiveError(
                f"Unmanaged code cannot call a '{delegate_type}' because its signature has the type "
                f"'{marshaller.type}', which cannot be marshaled in a callback."
            )
    return prototype


def _build_callback_or_throw(compilation: Compilation, get_prototype: Callable[[], Prototype], target: _Target) -> None:
    """Build in `compilation` the callback to `target`, with the prototype that `get_prototype` returns.

    If `get_prototype` raises `LoadError`, build a callback that throws instead. The pipeline's own throwing body cannot
    be used, since it has the managed calling convention.
    """
    try:
        _build_callback(compilation, get_prototype(), target)
    except LoadError as error:
        failure = error.exception, str(error)
        compilation.module = Module()
        _build_callback(compilation, Prototype((), None), lambda emitter, *_: emitter.emit_throw(*failure))


def _build_callback(compilation: Compilation, prototype: Prototype, target: _Target) -> None:
    c_function, parameters, result = prototype.c_signature, prototype.parameters, prototype.result
    emitter, buffers, closure_data = c_function.begin_function(compilation)
    emitter.context = emitter.call_helper(Helper.GET_OR_ATTACH_CONTEXT)
    record = emitter.allocate_slot(CALLBACK_RECORD_BYTES)
    emitter.call_helper(Helper.ENTER_MANAGED_STATE, record)

    def load_size_argument(index: int) -> Value:
        type_ = prototype.get_size_parameter_type(index)
        return load_element_count(emitter, value_access.load_value(emitter, buffers[index], type_), type_)

    stub = StubContext(emitter, load_size_argument=load_size_argument)
    result_buffer = abi.allocate_buffer(emitter, result.c_type) if result else NULL
    with ExitStack() as scopes:
        arguments = [
            scopes.enter_context(_unmarshal_parameter(stub, *pair)) for pair in zip(parameters, buffers, strict=True)
        ]
        returned = target(emitter, closure_data, arguments)
        if result and returned:
            result.emit_to_native(stub, value_access.spill_operand(emitter, returned, result.type), result_buffer)
    emitter.call_helper(Helper.LEAVE_MANAGED_STATE, record)
    c_function.emit_return(emitter, result_buffer)


@contextmanager
def _unmarshal_parameter(stub: StubContext, parameter: Parameter, buffer: Value) -> Iterator[Operand]:
    emitter, (marshaller, direction, is_byref) = stub.emitter, parameter
    type_ = marshaller.type
    if not is_byref:
        with marshaller.unmarshal_argument(stub, buffer, direction) as argument:
            yield argument
    elif marshaller.is_blittable:
        yield Operand.from_type(type_.byref, stub.load_pointer(buffer))
    else:
        native, managed = (
            stub.load_pointer(buffer),
            value_access.spill_operand(emitter, value_access.emit_default_value(emitter, type_), type_),
        )
        if Direction.IN in direction:
            with stub.emit_if_nonnull(native):
                marshaller.emit_to_managed(stub, managed, native)
        original = value_access.spill_operand(emitter, value_access.load_value(emitter, managed, type_), type_)
        yield Operand.from_type(type_.byref, managed)
        if Direction.OUT in direction:
            with stub.emit_if_nonnull(native):
                if Direction.IN in direction:  # The callee owns what it replaces.
                    marshaller.emit_cleanup(stub, original, native)
                marshaller.emit_to_native(stub, managed, native)
