"""Compiles native Python expressions, and tracks the variables that they read."""

import ast
import builtins
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from domicile.compiler import objects
from domicile.compiler.emitter import Emitter
from domicile.compiler.ir.builder import make_float_constant
from domicile.compiler.ir.nodes import DOUBLE, FALSE, I1, I64, NULL, PTR, TRUE, Block, Value
from domicile.compiler.python import members
from domicile.compiler.python.sources import Source
from domicile.compiler.python.values import (
    ANY_ADDRESS,
    VOID_VALUE,
    LValue,
    StaticValue,
    TypedValue,
    coerce_value,
    emit_is_true,
    make_word,
)
from domicile.native import types as nt
from domicile.native.declarations import REGISTRY, Declaration, State, get_declaration, get_qualified_name
from domicile.native.helpers import Helper
from domicile.native.symbols import SymbolKind

_INTEGER_OPERATIONS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.FloorDiv: "sdiv",
    ast.Mod: "srem",
    ast.LShift: "shl",
    ast.RShift: "ashr",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
}
_FLOAT_OPERATIONS: dict[type, str] = {ast.Add: "fadd", ast.Sub: "fsub", ast.Mult: "fmul", ast.Div: "fdiv"}
_PREDICATES: dict[type, tuple[str, str]] = {
    **dict.fromkeys((ast.Eq, ast.Is), ("eq", "oeq")),
    **dict.fromkeys((ast.NotEq, ast.IsNot), ("ne", "une")),
    ast.Lt: ("slt", "olt"),
    ast.LtE: ("sle", "ole"),
    ast.Gt: ("sgt", "ogt"),
    ast.GtE: ("sge", "oge"),
}

Primitive = Callable[["Evaluator", ast.Call], TypedValue]
PRIMITIVES: dict[object, Primitive] = {}


class Evaluator:
    """The expression compiler for one instance of a native function, either the unit's root or an inlined call."""

    def __init__(self, emitter: Emitter, source: Source) -> None:
        self.emitter = emitter
        self.source = source
        self.variables: dict[str, LValue | TypedValue] = {}
        self._narrowed: dict[str, nt.NativeType] = {}

    # Variables and other lvalues.

    def declare_variable(self, name: str, type_: nt.NativeType) -> LValue:
        lvalue = self.variables[name] = LValue(self.emitter.allocate_slot(8), type_)
        return lvalue

    def emit_assignment(self, target: ast.expr, operand: TypedValue) -> None:
        if isinstance(target, ast.Name):
            variable = self.variables.get(target.id)
            self._narrowed.pop(target.id, None)
            if not variable:
                self.declare_variable(target.id, operand.type)
            elif isinstance(variable, LValue) and variable.type == ANY_ADDRESS:
                self.variables[target.id] = variable._replace(type=operand.type)
        self.evaluate_lvalue(target).emit_store(self.emitter, operand.value)

    def evaluate_lvalue(self, node: ast.expr) -> LValue:
        lvalue: LValue | TypedValue | None = None
        match node:
            case ast.Name(name):
                lvalue = self.variables.get(name)
            case ast.Attribute(container, name):
                lvalue = members.find_field_lvalue(self.emitter, self.evaluate_value(container), name)
            case ast.Subscript(sequence, index):
                lvalue = members.find_item_lvalue(
                    self.emitter, self.evaluate_value(sequence), self.evaluate_integer(index)
                )
        if not isinstance(lvalue, LValue):
            raise self.source.make_error(
                node, f"expected a variable, field or item, found a non-assignable {type(node).__name__} expression"
            )
        return lvalue

    @contextmanager
    def narrow_types(self, test: ast.expr) -> Iterator[None]:
        """During the `with` body, narrow each variable that `test` checks with `isinstance`, as mypy does."""
        outer = dict(self._narrowed)
        for part in test.values if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And) else [test]:
            match part:
                case ast.Call(ast.Name("isinstance"), [ast.Name(name), view]):
                    self._narrowed[name] = nt.Reference(self.source.evaluate_static(view))
        yield
        self._narrowed = outer

    # Values.

    def evaluate_value(self, node: ast.expr) -> TypedValue:
        result = self.evaluate_expression(node)
        if isinstance(result, StaticValue):
            raise self.source.make_error(
                node,
                f"expression has no run-time value, only a compile-time {type(result.python_object).__name__} object",
            )
        return result

    def evaluate_integer(self, node: ast.expr) -> Value:
        return self.emitter.emit_convert(self.evaluate_value(node).value, I64)

    def evaluate_expression(self, node: ast.expr) -> TypedValue | StaticValue:
        """Compile `node` with the `_evaluate_` method for its AST class. The result may be a compile-time object."""
        handler = getattr(self, f"_evaluate_{type(node).__name__.lower()}", None)
        if not handler:
            raise self.source.make_error(node, f"{type(node).__name__} expressions are not supported in native Python")
        result: TypedValue | StaticValue = handler(node)
        return result

    def convert_constant(self, python_object: Any) -> TypedValue | StaticValue:
        """Return `python_object` as a run-time constant, or as a `StaticValue` if it has no native representation."""
        emitter = self.emitter
        match python_object:
            case None:
                return TypedValue(NULL, ANY_ADDRESS)
            case bool():
                return TypedValue(TRUE if python_object else FALSE, nt.BOOLEAN)
            case int():
                return make_word(int(python_object))
            case float():
                return TypedValue(make_float_constant(DOUBLE, python_object), nt.DOUBLE)
            case str():
                return TypedValue(objects.get_string_literal(emitter, python_object).value, nt.STRING)
            case bytes():
                return TypedValue(
                    emitter.get_symbol_address(SymbolKind.BYTES.make_symbol(python_object.decode("latin-1"))),
                    nt.C_STRING,
                )
            case State(struct):
                return TypedValue(
                    emitter.get_symbol_address(SymbolKind.STATE.make_symbol(get_qualified_name(struct))),
                    nt.StructAddress(struct),
                )
        return StaticValue(python_object)

    def _evaluate_constant(self, node: ast.Constant) -> TypedValue | StaticValue:
        return self.convert_constant(node.value)

    def _evaluate_name(self, node: ast.Name) -> TypedValue | StaticValue:
        if variable := self.variables.get(node.id):
            result = variable.emit_load(self.emitter) if isinstance(variable, LValue) else variable
            return result._replace(type=self._narrowed[node.id]) if node.id in self._narrowed else result
        if node.id not in self.source.globals and not hasattr(builtins, node.id):
            raise self.source.make_error(node, f"variable `{node.id}` is used before it is assigned")
        return self.convert_constant(self.source.get_global(node.id))

    def _evaluate_attribute(self, node: ast.Attribute) -> TypedValue | StaticValue:
        container = self.evaluate_expression(node.value)
        if isinstance(container, StaticValue):
            return self.convert_constant(getattr(container.python_object, node.attr))
        if lvalue := members.find_field_lvalue(self.emitter, container, node.attr):
            return lvalue.emit_load(self.emitter)
        member = getattr(getattr(container.type, "view", None), node.attr, None)
        if isinstance(member, property) and member.fget:
            return self.emit_call(get_declaration(member.fget), [container.value], is_inlined=True)
        if not inspect.isfunction(member):
            raise self.source.make_error(node, f"{container.type} has no member {node.attr}")
        return StaticValue(member, container)

    def _evaluate_subscript(self, node: ast.Subscript) -> TypedValue:
        return self.evaluate_lvalue(node).emit_load(self.emitter)

    def _evaluate_namedexpr(self, node: ast.NamedExpr) -> TypedValue:
        operand = self.evaluate_value(node.value)
        self.emit_assignment(node.target, operand)
        return operand

    def _evaluate_unaryop(self, node: ast.UnaryOp) -> TypedValue:
        emitter = self.emitter
        if isinstance(node.op, ast.Not):
            return TypedValue(emitter.emit_not(self.evaluate_condition(node.operand)), nt.BOOLEAN)
        operand = self.evaluate_value(node.operand)
        if isinstance(node.op, ast.UAdd):
            return operand
        if isinstance(node.op, ast.Invert):
            return self.emit_binary_operation(node, ast.BitXor(), operand, make_word(-1))
        if operand.type == nt.DOUBLE:
            return TypedValue(emitter.emit_instruction("fneg", DOUBLE, [operand.value]), nt.DOUBLE)
        return self.emit_binary_operation(node, ast.Sub(), make_word(0), operand)

    def _evaluate_binop(self, node: ast.BinOp) -> TypedValue:
        return self.emit_binary_operation(
            node, node.op, self.evaluate_value(node.left), self.evaluate_value(node.right)
        )

    def emit_binary_operation(self, node: ast.AST, op: ast.operator, left: TypedValue, right: TypedValue) -> TypedValue:
        emitter, kind = self.emitter, type(op)
        if kind is ast.Add and left.type == nt.STRING:
            return TypedValue(emitter.call_helper(Helper.CONCATENATE_STRINGS, left.value, right.value), nt.STRING)
        if kind is ast.Add and isinstance(left.type, nt.Pointer):
            return TypedValue(emitter.emit_offset(left.value, right.value, left.type.item.size), left.type)
        if PTR in (left.value.type, right.value.type):
            raise self.source.make_error(
                node, f"a pointer operand must be cast to int, but the operand types are {left.type} and {right.type}"
            )
        if kind in _FLOAT_OPERATIONS and (kind is ast.Div or nt.DOUBLE in (left.type, right.type)):
            return TypedValue(
                emitter.emit_binary(
                    _FLOAT_OPERATIONS[kind],
                    emitter.emit_convert(left.value, DOUBLE),
                    emitter.emit_convert(right.value, DOUBLE),
                ),
                nt.DOUBLE,
            )
        if kind not in _INTEGER_OPERATIONS or nt.DOUBLE in (left.type, right.type):
            raise self.source.make_error(
                node, f"operator {kind.__name__} is not supported on {left.type} and {right.type}"
            )
        if left.type == right.type == nt.BOOLEAN and kind in (ast.BitAnd, ast.BitOr, ast.BitXor):
            return TypedValue(emitter.emit_binary(_INTEGER_OPERATIONS[kind], left.value, right.value), nt.BOOLEAN)
        return make_word(
            emitter.emit_binary(
                _INTEGER_OPERATIONS[kind], emitter.emit_convert(left.value, I64), emitter.emit_convert(right.value, I64)
            )
        )

    def _evaluate_joinedstr(self, node: ast.JoinedStr) -> TypedValue:
        texts = []
        for part in node.values:
            piece = self.evaluate_value(part.value if isinstance(part, ast.FormattedValue) else part)
            if piece.type not in (nt.STRING, nt.WORD) or getattr(part, "format_spec", None):
                raise self.source.make_error(
                    node,
                    "an f-string field must be a str or an int, without a format spec, but it has "
                    f"{'a format spec' if piece.type in (nt.STRING, nt.WORD) else piece.type}",
                )
            texts.append(
                piece.value if piece.type == nt.STRING else self.emitter.call_helper(Helper.FORMAT_DECIMAL, piece.value)
            )
        while len(texts) > 1:
            texts[:2] = [self.emitter.call_helper(Helper.CONCATENATE_STRINGS, *texts[:2])]
        return TypedValue(texts[0], nt.STRING)

    # Conditions.

    def emit_comparison(self, op: ast.cmpop, left: TypedValue, right: TypedValue) -> Value:
        emitter, (integral, floating_predicate) = self.emitter, _PREDICATES[type(op)]
        if nt.DOUBLE in (left.type, right.type):
            return emitter.emit_fcmp(
                floating_predicate, emitter.emit_convert(left.value, DOUBLE), emitter.emit_convert(right.value, DOUBLE)
            )
        common = left.value.type if left.value.type == right.value.type != I1 else I64
        return emitter.emit_icmp(
            integral, emitter.emit_convert(left.value, common), emitter.emit_convert(right.value, common)
        )

    def _evaluate_compare(self, node: ast.Compare) -> TypedValue:
        """Compile the comparison chain `node`. Unlike CPython, the generated code evaluates every operand."""
        emitter, left = self.emitter, self.evaluate_value(node.left)
        result: Value = TRUE
        for op, operand in zip(node.ops, node.comparators, strict=True):
            if isinstance(op, ast.In | ast.NotIn):
                is_member: Value = FALSE
                for choice in self._evaluate_members(operand):
                    is_member = emitter.emit_binary("or", is_member, self.emit_comparison(ast.Eq(), left, choice))
                test = emitter.emit_not(is_member) if isinstance(op, ast.NotIn) else is_member
            else:
                right = self.evaluate_value(operand)
                if left.type == right.type == nt.STRING and isinstance(op, ast.Eq | ast.NotEq):
                    raise self.source.make_error(
                        node,
                        f"strings can only be compared with `is`, not `{'==' if isinstance(op, ast.Eq) else '!='}`",
                    )
                test, left = self.emit_comparison(op, left, right), right
            result = emitter.emit_binary("and", result, test)
        return TypedValue(result, nt.BOOLEAN)

    def _evaluate_members(self, node: ast.expr) -> list[TypedValue]:
        if isinstance(node, ast.Tuple):
            return [self.evaluate_value(choice) for choice in node.elts]
        return [make_word(choice) for choice in self.source.evaluate_static(node)]

    def evaluate_condition(self, node: ast.expr) -> Value:
        return self._emit_truth_test(node, self.evaluate_value(node))

    def _emit_truth_test(self, node: ast.expr, operand: TypedValue) -> Value:
        if operand.type == nt.STRING or isinstance(operand.type, nt.Vector):
            raise self.source.make_error(
                node, f"an operand of type {operand.type} has no truth value: use `is NULL` or `len`"
            )
        return emit_is_true(self.emitter, operand.value)

    def emit_conditional_branch(self, test: ast.expr, true_block: Block, false_block: Block) -> None:
        """Emit a short-circuit branch on `test` to `true_block` or `false_block`."""
        match test:
            case ast.UnaryOp(ast.Not(), operand):
                self.emit_conditional_branch(operand, false_block, true_block)
            case ast.Call(ast.Name("unlikely"), [operand]):
                true_block.is_cold = True
                self.emit_conditional_branch(operand, true_block, false_block)
            case ast.BoolOp(op, [first, *rest]):
                next_block = self.emitter.create_block()
                self.emit_conditional_branch(
                    first, *((next_block, false_block) if isinstance(op, ast.And) else (true_block, next_block))
                )
                self.emitter.block = next_block
                with self.narrow_types(first if isinstance(op, ast.And) else test):
                    self.emit_conditional_branch(
                        ast.BoolOp(op, rest) if len(rest) > 1 else rest[0], true_block, false_block
                    )
            case _:
                self.emitter.emit_branch(self.evaluate_condition(test), true_block, false_block)

    def merge_values(self, arms: Sequence[tuple[Block, TypedValue]], type_: nt.NativeType) -> TypedValue:
        """Join the blocks of `arms`, each with its value, and return the merged value of `type_`."""
        emitter = self.emitter
        lvalue, after = LValue(emitter.allocate_slot(8), type_), emitter.create_block()
        after.is_cold = all(block.is_cold for block, _ in arms)
        for emitter.block, operand in arms:
            if type_ != nt.VOID:
                lvalue.emit_store(emitter, operand.value)
            emitter.emit_jump(after)
        emitter.block = after
        return VOID_VALUE if type_ == nt.VOID else lvalue.emit_load(emitter)

    def _evaluate_ifexp(self, node: ast.IfExp) -> TypedValue:
        emitter = self.emitter
        true_block, false_block, facts = emitter.create_block(), emitter.create_block(), set(emitter.facts)
        self.emit_conditional_branch(node.test, true_block, false_block)
        emitter.block = true_block
        with self.narrow_types(node.test):
            chosen = self.evaluate_value(node.body)
        chosen_end, emitter.block, emitter.facts = emitter.block, false_block, set(facts)
        other = self.evaluate_value(node.orelse)
        emitter.facts = facts
        is_less_specific = chosen.type in (ANY_ADDRESS, nt.OBJECT, nt.BOOLEAN) and other.type != ANY_ADDRESS
        type_ = other.type if is_less_specific or other.type == nt.DOUBLE else chosen.type
        return self.merge_values([(chosen_end, chosen), (emitter.block, other)], type_)

    def _evaluate_boolop(self, node: ast.BoolOp) -> TypedValue:
        """Compile the `and` or `or` expression `node`.

        The result is the last evaluated operand if all operands have the same IR type, and otherwise the truth value of
        that operand.
        """
        emitter, arms, facts = self.emitter, [], set(self.emitter.facts)
        for operand in node.values[:-1]:
            value, decided, next_block = self.evaluate_value(operand), emitter.create_block(), emitter.create_block()
            targets = (next_block, decided) if isinstance(node.op, ast.And) else (decided, next_block)
            emitter.emit_branch(self._emit_truth_test(operand, value), *targets)
            arms.append((decided, value))
            emitter.block = next_block
        with self.narrow_types(node):
            last = self.evaluate_value(node.values[-1])
        arms.append((emitter.block, last))
        emitter.facts = facts
        return self.merge_values(
            arms, last.type if all(value.value.type == last.value.type for _, value in arms) else nt.BOOLEAN
        )

    # Calls.

    def emit_call(self, callee: Declaration, values: Sequence[Value], *, is_inlined: bool = False) -> TypedValue:
        result = self.emitter.compilation.emit_native_call(self.emitter, callee, values, is_inlined=is_inlined)
        type_ = nt.get_prototype(callee.function).result
        return coerce_value(self.emitter, result, nt.WORD if isinstance(type_, nt.Integer) else type_)

    def _evaluate_call(self, node: ast.Call) -> TypedValue:
        callee = self.evaluate_expression(node.func)
        if not isinstance(callee, StaticValue):
            raise self.source.make_error(
                node,
                f"the callee is a run-time {callee.type} value, but a code address must be called "
                "through `call_indirect`",
            )
        python_object = callee.python_object
        if primitive := PRIMITIVES.get(python_object) or (
            PRIMITIVES[type] if python_object in REGISTRY.managed_classes else None
        ):
            return primitive(self, node)
        if not inspect.isfunction(python_object) or not (
            callee.receiver or get_qualified_name(python_object) in REGISTRY.functions
        ):
            raise self.source.make_error(
                node,
                f"callee `{ast.unparse(node.func)}` is not a native function; "
                "expected a method or a registered function",
            )
        positional: list[TypedValue | StaticValue] = [callee.receiver] if callee.receiver else []
        positional += [self.evaluate_value(argument) for argument in node.args]
        if node.keywords or len(positional) < len(nt.get_prototype(python_object).parameters):
            bound = inspect.signature(python_object).bind(
                *positional, **{str(k.arg): self.evaluate_value(k.value) for k in node.keywords}
            )
            bound.apply_defaults()
            positional = [
                argument if isinstance(argument, TypedValue) else self.convert_constant(argument)
                for argument in bound.arguments.values()
            ]
        return self.emit_call(
            get_declaration(python_object),
            [argument.value for argument in positional if isinstance(argument, TypedValue)],
        )
