"""Lowers the primitives of native Python, and the Python builtins that it supports."""

import ast
import typing
from collections.abc import Callable

from domicile.compiler import calls, objects
from domicile.compiler.ir.nodes import DOUBLE, FALSE, I32, I64, PTR, VOID, Access, Constant, Value, make_vector_type
from domicile.compiler.operands import Operand
from domicile.compiler.python import members
from domicile.compiler.python.expressions import PRIMITIVES, Evaluator, Primitive
from domicile.compiler.python.managed_interop import convert_to_managed_operand, resolve_view_class, resolve_view_type
from domicile.compiler.python.values import (
    VOID_VALUE,
    LValue,
    TypedValue,
    coerce_to_representation,
    coerce_value,
    get_passed_type,
    get_stored_type,
    make_word,
)
from domicile.importer.stack import INTEGERS, StackKind, get_stack_kind
from domicile.native import context, primitives
from domicile.native import objects as object_model
from domicile.native import types as nt
from domicile.native.declarations import Linkage, get_declaration
from domicile.native.symbols import get_handle_symbol, get_method_symbol, get_native_symbol
from domicile.typesystem.casting import can_cast
from domicile.typesystem.types import Type

_METHOD_TABLE = nt.StructAddress(object_model.MethodTable)


def register_primitive(*callables: object) -> Callable[[Primitive], Primitive]:
    """Register the decorated function as the lowering of calls of `callables`."""

    def register_function(primitive: Primitive) -> Primitive:
        PRIMITIVES.update(dict.fromkeys(callables, primitive))
        return primitive

    return register_function


def _evaluate_static_argument(evaluator: Evaluator, node: ast.Call, index: int = 0) -> typing.Any:
    return evaluator.source.evaluate_static(node.args[index])


@register_primitive(typing.cast)
def _lower_cast(evaluator: Evaluator, node: ast.Call) -> TypedValue:
    return coerce_value(
        evaluator.emitter,
        evaluator.evaluate_value(node.args[1]).value,
        nt.resolve_native_type(_evaluate_static_argument(evaluator, node)),
    )


@register_primitive(int, float)
def _lower_numeric_conversion(evaluator: Evaluator, node: ast.Call) -> TypedValue:
    return coerce_value(
        evaluator.emitter,
        evaluator.evaluate_value(node.args[0]).value,
        nt.resolve_native_type(evaluator.source.evaluate_static(node.func)),
    )


@register_primitive(bool, primitives.unlikely)
def _lower_bool(evaluator: Evaluator, node: ast.Call) -> TypedValue:
    return TypedValue(evaluator.evaluate_condition(node.args[0]), nt.BOOLEAN)


@register_primitive(primitives.tso_load)
def _lower_tso_load(evaluator: Evaluator, node: ast.Call) -> TypedValue:
    return evaluator.evaluate_value(node.args[0])


@register_primitive(len)
def _lower_len(evaluator: Evaluator, node: ast.Call) -> TypedValue:
    length = members.emit_length(evaluator.emitter, evaluator.evaluate_value(node.args[0]))
    if not length:
        raise evaluator.source.make_error(
            node, f"the `len` argument `{ast.unparse(node.args[0])}` has no length; expected an array or a string"
        )
    return make_word(length)


@register_primitive(min, max)
def _lower_min_max(evaluator: Evaluator, node: ast.Call) -> TypedValue:
    best, *others = (evaluator.evaluate_value(argument) for argument in node.args)
    comparison = ast.Lt() if evaluator.source.evaluate_static(node.func) is min else ast.Gt()
    for other in others:
        type_ = nt.DOUBLE if nt.DOUBLE in (best.type, other.type) else nt.WORD
        first, second = (
            coerce_value(evaluator.emitter, other.value, type_),
            coerce_value(evaluator.emitter, best.value, type_),
        )
        best = TypedValue(
            evaluator.emitter.emit_select(
                evaluator.emit_comparison(comparison, first, second), first.value, second.value
            ),
            type_,
        )
    return best


@register_primitive(abs)
def _lower_abs(evaluator: Evaluator, node: ast.Call) -> TypedValue:
    number = evaluator.evaluate_value(node.args[0])
    if number.type == nt.DOUBLE:
        return TypedValue(evaluator.emitter.emit_intrinsic("fabs", DOUBLE, number.value), nt.DOUBLE)
    return make_word(evaluator.emitter.emit_intrinsic("abs", I64, number.value, FALSE))


@register_primitive(isinstance)
def _lower_isinstance(evaluator: Evaluator, node: ast.Call) -> TypedValue:
    instance = Operand(StackKind.OBJECT, (evaluator.evaluate_value(node.args[0]).value,))
    return coerce_value(
        evaluator.emitter,
        objects.emit_isinst(
            evaluator.emitter,
            instance,
            resolve_view_class(evaluator.emitter.system, _evaluate_static_argument(evaluator, node, 1)),
        ).value,
        nt.BOOLEAN,
    )


def _matches_parameter(evaluator: Evaluator, argument: TypedValue, parameter: Type) -> bool:
    if isinstance(argument.type, nt.Vector) or argument.type == nt.OBJECT:
        return parameter.is_reference
    if isinstance(argument.type, nt.Reference):
        return can_cast(resolve_view_class(evaluator.emitter.system, argument.type.view), parameter)
    if isinstance(argument.value, Constant) and argument.value.type == PTR:
        return parameter.is_reference or get_stack_kind(parameter) is StackKind.NATIVE_INT
    if argument.type in (nt.BOOLEAN, nt.DOUBLE):
        return parameter.core_name == ("System.Boolean" if argument.type == nt.BOOLEAN else "System.Double")
    return get_stack_kind(parameter) in INTEGERS or (
        get_stack_kind(parameter) is StackKind.VALUE and argument.value.type == PTR
    )


def emit_constructor_call(evaluator: Evaluator, node: ast.expr, view: type, arguments: list[TypedValue]) -> TypedValue:
    """Emit `newobj` of `view` with the first applicable constructor that has the most exact matches for `arguments`.

    If no constructor is applicable, the error is reported at `node`.
    """

    def count_exact_matches(parameters: tuple[Type, ...]) -> int:
        views = [
            getattr(argument.type, "view", None) for argument in arguments if isinstance(argument.type, nt.Reference)
        ]
        return sum(
            resolve_view_class(evaluator.emitter.system, argument_view) in parameters
            for argument_view in views
            if argument_view and argument_view is not list
        )

    candidates = [
        constructor
        for constructor in resolve_view_class(evaluator.emitter.system, view).get_methods_by_name(".ctor")
        if len(constructor.signature.parameters) == len(arguments)
        and all(
            _matches_parameter(evaluator, *pair)
            for pair in zip(arguments, constructor.signature.parameters, strict=True)
        )
    ]
    if not candidates:
        raise evaluator.source.make_error(
            node,
            f"no constructor of {view.__name__} matches the arguments of types "
            f"({', '.join([str(argument.type) for argument in arguments])})",
        )
    constructor = max(candidates, key=lambda candidate: count_exact_matches(candidate.signature.parameters))
    pairs = zip(arguments, constructor.signature.parameters, strict=True)
    operands = [
        convert_to_managed_operand(evaluator.emitter, argument.value, parameter) for argument, parameter in pairs
    ]
    return TypedValue(calls.emit_newobj(evaluator.emitter, constructor, operands).value, nt.Reference(view))


@register_primitive(type)
def _lower_managed_constructor(evaluator: Evaluator, node: ast.Call) -> TypedValue:
    """Lower `node`, a call of any `Managed` class, to `newobj`."""
    return emit_constructor_call(
        evaluator,
        node,
        evaluator.source.evaluate_static(node.func),
        [evaluator.evaluate_value(argument) for argument in node.args],
    )


@register_primitive(primitives.get_struct_size)
def _lower_struct_size(evaluator: Evaluator, node: ast.Call) -> TypedValue:
    return make_word(nt.get_struct_layout(_evaluate_static_argument(evaluator, node)).size)


@register_primitive(primitives.allocate_local)
def _lower_allocate_local(evaluator: Evaluator, node: ast.Call) -> TypedValue:
    struct = _evaluate_static_argument(evaluator, node)
    slot = evaluator.emitter.allocate_slot(nt.get_struct_layout(struct).size, 16)
    evaluator.emitter.emit_memset(slot, slot.size)
    return TypedValue(slot, nt.StructAddress(struct))


@register_primitive(primitives.allocate_local_bytes)
def _lower_allocate_local_bytes(evaluator: Evaluator, node: ast.Call) -> TypedValue:
    size = evaluator.evaluate_integer(node.args[0])
    memory = (
        evaluator.emitter.allocate_slot(size.number, 16)
        if isinstance(size, Constant)
        else evaluator.emitter.emit_instruction("allocate", PTR, [size])
    )
    return make_word(evaluator.emitter.emit_convert(memory, I64))


@register_primitive(primitives.take_address)
def _lower_take_address(evaluator: Evaluator, node: ast.Call) -> TypedValue:
    lvalue = evaluator.evaluate_lvalue(node.args[0])
    return TypedValue(lvalue.address, nt.Pointer(lvalue.type))


@register_primitive(primitives.get_data_pointer, primitives.get_char_pointer)
def _lower_data_pointer(evaluator: Evaluator, node: ast.Call) -> TypedValue:
    items = members.find_item_storage(evaluator.emitter, evaluator.evaluate_value(node.args[0]))
    if not items:
        raise evaluator.source.make_error(
            node,
            f"the argument of `{ast.unparse(node.func)}` must be an array, a string or a pointer, "
            f"not `{ast.unparse(node.args[0])}`",
        )
    return TypedValue(items[0], nt.Pointer(items[1]))


@register_primitive(primitives.get_static_field_address)
def _lower_static_field_address(evaluator: Evaluator, node: ast.Call) -> TypedValue:
    owner, _, name = _evaluate_static_argument(evaluator, node).partition("::")
    return make_word(
        evaluator.emitter.emit_convert(
            objects.emit_static_field_address(
                evaluator.emitter, evaluator.emitter.system.get_core_type(owner).get_field(name)
            )[0],
            I64,
        )
    )


@register_primitive(primitives.is_below)
def _lower_is_below(evaluator: Evaluator, node: ast.Call) -> TypedValue:
    return TypedValue(
        evaluator.emitter.emit_icmp(
            "ult", evaluator.evaluate_integer(node.args[0]), evaluator.evaluate_integer(node.args[1])
        ),
        nt.BOOLEAN,
    )


@register_primitive(primitives.shift_right)
def _lower_shift_right(evaluator: Evaluator, node: ast.Call) -> TypedValue:
    return make_word(
        evaluator.emitter.emit_binary(
            "lshr", evaluator.evaluate_integer(node.args[0]), evaluator.evaluate_integer(node.args[1])
        )
    )


@register_primitive(primitives.count_trailing_zeros, primitives.count_leading_zeros)
def _lower_count_zeros(evaluator: Evaluator, node: ast.Call) -> TypedValue:
    name = "cttz" if evaluator.source.evaluate_static(node.func) is primitives.count_trailing_zeros else "ctlz"
    return make_word(evaluator.emitter.emit_intrinsic(name, I64, evaluator.evaluate_integer(node.args[0]), FALSE))


@register_primitive(primitives.count_set_bits)
def _lower_count_set_bits(evaluator: Evaluator, node: ast.Call) -> TypedValue:
    return make_word(evaluator.emitter.emit_intrinsic("ctpop", I64, evaluator.evaluate_integer(node.args[0])))


def _evaluate_atomic_operands(evaluator: Evaluator, node: ast.Call) -> tuple[LValue, list[Value]]:
    target, *rest = (evaluator.evaluate_value(argument) for argument in node.args)
    if not isinstance(target.type, nt.Pointer):
        raise evaluator.source.make_error(
            node, f"invalid target of an atomic operation: expected a Ptr, found {target.type}"
        )
    item = target.type.item
    return LValue(target.value, item, Access(is_ordered=True)), [
        coerce_to_representation(evaluator.emitter, operand.value, item, get_stored_type(item)) for operand in rest
    ]


@register_primitive(primitives.atomic_load)
def _lower_atomic_load(evaluator: Evaluator, node: ast.Call) -> TypedValue:
    return _evaluate_atomic_operands(evaluator, node)[0].emit_load(evaluator.emitter)


@register_primitive(primitives.atomic_store)
def _lower_atomic_store(evaluator: Evaluator, node: ast.Call) -> TypedValue:
    lvalue, (value,) = _evaluate_atomic_operands(evaluator, node)
    evaluator.emitter.emit_store(lvalue.address, value, lvalue.access)
    return VOID_VALUE


@register_primitive(primitives.atomic_exchange, primitives.fetch_add)
def _lower_read_modify_write(evaluator: Evaluator, node: ast.Call) -> TypedValue:
    lvalue, (value,) = _evaluate_atomic_operands(evaluator, node)
    op = "xchg" if evaluator.source.evaluate_static(node.func) is primitives.atomic_exchange else "add"
    return coerce_value(evaluator.emitter, evaluator.emitter.emit_atomic_rmw(op, lvalue.address, value), lvalue.type)


@register_primitive(primitives.compare_exchange)
def _lower_compare_exchange(evaluator: Evaluator, node: ast.Call) -> TypedValue:
    lvalue, (expected, value) = _evaluate_atomic_operands(evaluator, node)
    return coerce_value(
        evaluator.emitter, evaluator.emitter.emit_compare_exchange(lvalue.address, expected, value), lvalue.type
    )


@register_primitive(primitives.memory_fence)
def _lower_memory_fence(evaluator: Evaluator, node: ast.Call) -> TypedValue:
    evaluator.emitter.emit_fence()
    return VOID_VALUE


@register_primitive(primitives.pause_processor)
def _lower_pause(evaluator: Evaluator, node: ast.Call) -> TypedValue:
    evaluator.emitter.emit_intrinsic("x86.sse2.pause", VOID)
    return VOID_VALUE


@register_primitive(primitives.get_frame_address)
def _lower_frame_address(evaluator: Evaluator, node: ast.Call) -> TypedValue:
    return make_word(
        evaluator.emitter.emit_convert(evaluator.emitter.emit_intrinsic("frameaddress", PTR, Constant(I32, 0)), I64)
    )


@register_primitive(primitives.get_stack_pointer)
def _lower_stack_pointer(evaluator: Evaluator, node: ast.Call) -> TypedValue:
    return make_word(evaluator.emitter.emit_convert(evaluator.emitter.emit_intrinsic("stacksave", PTR), I64))


@register_primitive(primitives.prefetch_memory)
def _lower_prefetch(evaluator: Evaluator, node: ast.Call) -> TypedValue:
    for_reading, into_every_level, as_data = Constant(I32, 0), Constant(I32, 3), Constant(I32, 1)
    evaluator.emitter.emit_intrinsic(
        "prefetch",
        VOID,
        evaluator.emitter.emit_convert(evaluator.evaluate_integer(node.args[0]), PTR),
        for_reading,
        into_every_level,
        as_data,
    )
    return VOID_VALUE


@register_primitive(primitives.move_four_words)
def _lower_move_four_words(evaluator: Evaluator, node: ast.Call) -> TypedValue:
    target, source = (
        evaluator.emitter.emit_convert(evaluator.evaluate_integer(argument), PTR) for argument in node.args
    )
    volatile_access = Access(is_volatile=True)  # Otherwise LLVM would turn a loop of these accesses into `memmove`.
    evaluator.emitter.emit_store(
        target, evaluator.emitter.emit_load(source, make_vector_type(I64, 4), volatile_access), volatile_access
    )
    return VOID_VALUE


@register_primitive(primitives.spill_registers)
def _lower_spill_registers(evaluator: Evaluator, node: ast.Call) -> TypedValue:
    evaluator.emitter.emit_instruction("spill_registers", VOID, [])
    return VOID_VALUE


@register_primitive(primitives.keep_alive)
def _lower_keep_alive(evaluator: Evaluator, node: ast.Call) -> TypedValue:
    evaluator.emitter.emit_keep_alive(evaluator.evaluate_value(node.args[0]).value)
    return VOID_VALUE


@register_primitive(primitives.get_function_address)
def _lower_function_address(evaluator: Evaluator, node: ast.Call) -> TypedValue:
    callee = get_declaration(_evaluate_static_argument(evaluator, node))
    is_managed = callee.linkage is Linkage.MANAGED
    symbol = (
        get_method_symbol(evaluator.emitter.system.get_core_method(callee.target))
        if is_managed
        else get_native_symbol(callee)
    )
    return make_word(evaluator.emitter.emit_convert(evaluator.emitter.get_symbol_address(symbol), I64))


@register_primitive(primitives.call_indirect, primitives.call_indirect_void, primitives.call_c)
def _lower_indirect_call(evaluator: Evaluator, node: ast.Call) -> TypedValue:
    emitter, primitive = evaluator.emitter, evaluator.source.evaluate_static(node.func)
    code, *rest = (evaluator.evaluate_value(argument) for argument in node.args)
    target, values = (
        emitter.emit_convert(code.value, PTR),
        [emitter.emit_convert(operand.value, get_passed_type(operand.type)) for operand in rest],
    )
    if primitive is primitives.call_c:
        return make_word(emitter.emit_c_call(target, values, I64))
    results = emitter.emit_call(
        target,
        values,
        [I64] if primitive is primitives.call_indirect else [],
        throws=not emitter.compilation.is_bootstrap,
    )
    return make_word(results[0]) if results else VOID_VALUE


@register_primitive(object_model.get_method_table)
def _lower_method_table(evaluator: Evaluator, node: ast.Call) -> TypedValue:
    return TypedValue(evaluator.emitter.load_method_table(evaluator.evaluate_value(node.args[0]).value), _METHOD_TABLE)


@register_primitive(object_model.get_core_method_table)
def _lower_core_method_table(evaluator: Evaluator, node: ast.Call) -> TypedValue:
    type_ = resolve_view_type(evaluator.emitter.system, _evaluate_static_argument(evaluator, node))
    evaluator.emitter.compilation.allocated_types.add(get_handle_symbol(type_).name)
    return TypedValue(evaluator.emitter.get_type_handle(type_), _METHOD_TABLE)


@register_primitive(context.get_context)
def _lower_get_context(evaluator: Evaluator, node: ast.Call) -> TypedValue:
    return TypedValue(evaluator.emitter.context, nt.StructAddress(context.Context))


@register_primitive(context.set_context)
def _lower_set_context(evaluator: Evaluator, node: ast.Call) -> TypedValue:
    evaluator.emitter.context = evaluator.evaluate_value(node.args[0]).value
    return VOID_VALUE


@register_primitive(context.propagate_exception)
def _lower_propagate_exception(evaluator: Evaluator, node: ast.Call) -> TypedValue:
    evaluator.emitter.emit_propagate()
    return VOID_VALUE
