"""Thunks: small generated functions. A thunk's symbol contains its name and the keys of its types or methods."""

from collections.abc import Callable, Sequence

from domicile.compiler import calls, objects, value_access
from domicile.compiler.arrays import emit_array_method_call, emit_element_address, emit_new_array
from domicile.compiler.emitter import Compilation, Emitter, Tier
from domicile.compiler.ir.nodes import NULL, PTR, Value
from domicile.compiler.operands import Operand
from domicile.importer.stack import StackKind
from domicile.metadata.flags import ElementType as E
from domicile.native.declarations import register_unique_key
from domicile.native.symbols import get_method_symbol
from domicile.typesystem.layout import WORD_BYTES
from domicile.typesystem.members import ArrayMethod, Method
from domicile.typesystem.types import NamedType, PointerType, Type

THUNKS: dict[str, Callable[..., None]] = {}


def register_thunk[F: Callable[..., None]](name: str) -> Callable[[F], F]:
    """Register the decorated builder as the thunk `name`. It receives the `Compilation` and the entity of each key."""

    def register_builder(build: F) -> F:
        register_unique_key(THUNKS, name, build, "thunk")
        return build

    return register_builder


def begin_thunk(compilation: Compilation, types: Sequence[Type], result: Type) -> tuple[Emitter, list[Operand]]:
    emitter, arguments = value_access.begin_function(compilation, types, result)
    if compilation.tier is not Tier.OPTIMIZED:
        emitter.emit_call_counter()
    return emitter, arguments


def _emit_tail_call(
    emitter: Emitter, code: Value, arguments: Sequence[Operand], types: Sequence[Type], result: Type
) -> None:
    """Emit a tail call of `code` with `arguments`, so that the thunk appears in no stack trace.

    The callee has the parameter `types` and the return type `result`.
    """
    value_access.emit_return(
        emitter, value_access.emit_managed_call(emitter, code, arguments, types, result, is_tail=True), result
    )


def build_unboxing_thunk(compilation: Compilation, method: Method) -> None:
    types, result = method.argument_types, method.signature.result
    emitter, (box, *rest) = begin_thunk(compilation, types, result)
    this = Operand.from_type(types[0], objects.emit_payload_address(emitter, box.value))
    _emit_tail_call(emitter, emitter.get_symbol_address(get_method_symbol(method)), [this, *rest], types, result)


@register_thunk("shuffle")
def build_shuffle_thunk(compilation: Compilation, delegate_type: NamedType) -> None:
    """Build in `compilation` the thunk of an open `delegate_type`, which drops the delegate from the arguments."""
    invoke = delegate_type.get_method("Invoke")
    emitter, (delegate, *rest) = begin_thunk(compilation, invoke.argument_types, invoke.signature.result)
    code = value_access.to_pointer(
        emitter, objects.emit_load_field(emitter, delegate, delegate_type.get_field("_methodPtrAux"))
    )
    _emit_tail_call(emitter, code, rest, invoke.signature.parameters, invoke.signature.result)


@register_thunk("multicast")
def build_multicast_thunk(compilation: Compilation, delegate_type: NamedType) -> None:
    invoke = delegate_type.get_method("Invoke")
    result = invoke.signature.result
    emitter, (delegate, *rest) = begin_thunk(compilation, invoke.argument_types, result)
    delegates = objects.emit_load_field(emitter, delegate, delegate_type.get_field("_invocationList"))
    count = objects.emit_load_field(emitter, delegate, delegate_type.get_field("_invocationCount"))
    last = (
        None
        if result.is_void
        else value_access.spill_operand(emitter, value_access.emit_default_value(emitter, result), result)
    )
    with emitter.emit_counted_loop(count.value) as index:
        address = emit_element_address(emitter, delegates, Operand(StackKind.INT64, (index,)), delegate_type)
        copies = [value_access.duplicate_operand(emitter, argument) for argument in rest]
        returned = calls.emit_delegate_invoke(
            emitter, invoke, value_access.load_value(emitter, address, delegate_type), copies
        )
        if last and returned:
            value_access.store_value(emitter, last, returned, result)
    value_access.emit_return(emitter, value_access.load_value(emitter, last, result) if last else None, result)


@register_thunk("virtual")
def build_virtual_call_thunk(compilation: Compilation, method: Method) -> None:
    emitter, arguments = begin_thunk(compilation, method.argument_types, method.signature.result)
    value_access.emit_return(
        emitter, calls.emit_virtual_call(emitter, method, arguments, is_tail=True), method.signature.result
    )


@register_thunk("invoke")
def build_invoke_thunk(compilation: Compilation, method: Method | ArrayMethod) -> None:
    """Build in `compilation` the thunk through which reflection calls `method`.

    The thunk takes a target and argument addresses, and returns the boxed result.
    """
    system = compilation.system
    compilation.may_inline = False  # Stack traces, and methods that look for their callers, expect the frame.
    emitter, (target, addresses) = begin_thunk(compilation, [system.object, system.object.pointer], system.object)
    arguments = []
    for index, parameter in enumerate(method.signature.parameters):
        address = emitter.emit_load(emitter.emit_offset(addresses.value, index * WORD_BYTES), PTR)
        is_byref = parameter.element is E.BYREF
        arguments.append(
            Operand.from_type(parameter, address) if is_byref else value_access.load_value(emitter, address, parameter)
        )
    if method.name == ".ctor":
        with emitter.emit_if(emitter.emit_is_null(target.value)):
            copies = [value_access.duplicate_operand(emitter, argument) for argument in arguments]
            instance = (
                emit_new_array(emitter, method.owner, copies)
                if isinstance(method, ArrayMethod)
                else calls.emit_newobj(emitter, method, copies)
            )
            value_access.emit_return(emitter, objects.emit_box(emitter, instance, method.owner), system.object)
    result = _emit_target_call(emitter, method, target, arguments)
    value_access.emit_return(emitter, _box_result(emitter, result, method.signature.result), system.object)


def _emit_target_call(
    emitter: Emitter, method: Method | ArrayMethod, target: Operand, arguments: list[Operand]
) -> Operand | None:
    if isinstance(method, ArrayMethod):
        return None if method.name == ".ctor" else emit_array_method_call(emitter, method, [target, *arguments])
    if method.is_static:
        return calls.emit_direct_call(emitter, method, arguments)
    if method.owner.is_nullable:
        this = Operand.from_type(method.owner.byref, objects.emit_unbox(emitter, target.value, method.owner))
        return calls.emit_direct_call(emitter, method, [this, *arguments])
    return calls.emit_virtual_call(emitter, method, [target, *arguments])


def _box_result(emitter: Emitter, result: Operand | None, type_: Type) -> Operand:
    if not result:
        return Operand(StackKind.OBJECT, (NULL,))
    if isinstance(type_, PointerType) and type_.element is E.BYREF:
        emitter.emit_null_check(result.value)
        result, type_ = value_access.load_value(emitter, result.value, type_.target), type_.target
    if type_.element is E.PTR:
        wrapped = calls.emit_corelib_call(
            emitter, "System.Reflection.Pointer::Box", result, objects.get_type_object(emitter, type_)
        )
        assert wrapped
        return wrapped
    return objects.emit_box(
        emitter, result, emitter.system.get_primitive_type(E.I) if type_.element is E.FNPTR else type_
    )
