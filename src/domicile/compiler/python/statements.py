"""Compiles the statements of a native function's body."""

import ast
from collections.abc import Callable, Sequence
from typing import NamedTuple

from domicile.compiler.emitter import Emitter, LandingPad
from domicile.compiler.ir.nodes import I64, Block, Constant, Value
from domicile.compiler.python import members, primitives
from domicile.compiler.python.expressions import Evaluator
from domicile.compiler.python.sources import get_source
from domicile.compiler.python.values import (
    VOID_VALUE,
    LValue,
    StaticValue,
    TypedValue,
    coerce_value,
    get_loaded_type,
    make_word,
)
from domicile.native import types as nt
from domicile.native.declarations import REGISTRY, Declaration
from domicile.native.helpers import Helper

_BASE_EXCEPTION = "System.Exception"


class _Scope(NamedTuple):
    """The cleanup that an early exit from a `try` must emit, and the landing pad under which it runs."""

    emit_cleanup: Callable[[], None]
    landing_pad: LandingPad


class _Loop(NamedTuple):
    continue_block: Block
    break_block: Block
    depth: int  # The number of enclosing scopes.


class FunctionCompiler(Evaluator):
    def __init__(self, emitter: Emitter, declaration: Declaration) -> None:
        super().__init__(emitter, get_source(declaration.function))
        self._prototype = nt.get_prototype(declaration.function)
        self._returns: list[tuple[Block, TypedValue]] = []
        self._scopes: list[_Scope] = []
        self._loops: list[_Loop] = []
        self._caught: list[Value] = []

    def emit_body(self, values: Sequence[Value]) -> TypedValue:
        """Emit the function's body for the argument `values`, and return its result."""
        emitter, result, facts = self.emitter, self._prototype.result, set(self.emitter.facts)
        for (name, type_), value in zip(self._prototype.parameters.items(), values, strict=True):
            if name in self.source.mutable_names:
                self.declare_variable(name, type_).emit_store(emitter, value)
            else:
                self.variables[name] = coerce_value(emitter, value, type_)
        self._compile_statements(self.source.tree.body)
        if result == nt.VOID and emitter.is_live:
            self._returns.append((emitter.block, VOID_VALUE))
        else:
            emitter.emit_terminator("unreachable")
        emitter.facts = facts
        if len(self._returns) == 1:
            emitter.block, operand = self._returns[0]
            return operand
        if not self._returns:
            return coerce_value(emitter, Constant(I64, 0), result)
        return self.merge_values(self._returns, get_loaded_type(result))

    def _compile_statements(self, statements: Sequence[ast.stmt]) -> None:
        """Compile all `statements`, since even an unreachable statement may be the first assignment of a variable."""
        facts = set(self.emitter.facts)
        for statement in statements:
            handler = getattr(self, f"_compile_{type(statement).__name__.lower()}_statement", None)
            if not handler:
                raise self.source.make_error(
                    statement, f"{type(statement).__name__} statements are not supported in native Python"
                )
            handler(statement)
        self.emitter.facts = facts

    def _compile_pass_statement(self, node: ast.Pass) -> None:
        pass

    def _compile_expr_statement(self, node: ast.Expr) -> None:
        if not isinstance(node.value, ast.Constant):
            self.evaluate_value(node.value)

    def _compile_assign_statement(self, node: ast.Assign) -> None:
        sources = node.value.elts if isinstance(node.value, ast.Tuple) else [node.value]
        values = [self.evaluate_value(source) for source in sources]
        for target in node.targets:
            for part, operand in zip(target.elts if isinstance(target, ast.Tuple) else [target], values, strict=True):
                self.emit_assignment(part, operand)

    def _compile_annassign_statement(self, node: ast.AnnAssign) -> None:
        operand = self.evaluate_value(node.value) if node.value else None
        if isinstance(node.target, ast.Name):
            self.declare_variable(node.target.id, nt.resolve_native_type(self.source.evaluate_static(node.annotation)))
        if operand:
            self.emit_assignment(node.target, operand)

    def _compile_augassign_statement(self, node: ast.AugAssign) -> None:
        lvalue = self.evaluate_lvalue(node.target)
        lvalue.emit_store(
            self.emitter,
            self.emit_binary_operation(
                node, node.op, lvalue.emit_load(self.emitter), self.evaluate_value(node.value)
            ).value,
        )

    def _compile_if_statement(self, node: ast.If) -> None:
        emitter = self.emitter
        true_block, false_block, after = (
            emitter.create_block(is_cold=isinstance(node.body[-1], ast.Raise)),
            emitter.create_block(),
            emitter.create_block(),
        )
        self.emit_conditional_branch(node.test, true_block, false_block)
        emitter.block = true_block
        with self.narrow_types(node.test):
            self._compile_statements(node.body)
        emitter.emit_jump(after)
        emitter.block = false_block
        self._compile_statements(node.orelse)
        emitter.continue_in_block(after)

    def _compile_assert_statement(self, node: ast.Assert) -> None:
        emitter = self.emitter
        failure_block, success_block = emitter.create_block(is_cold=True), emitter.create_block()
        self.emit_conditional_branch(node.test, success_block, failure_block)
        emitter.block = failure_block
        emitter.call_helper(
            Helper.REPORT_FATAL_ERROR,
            self.evaluate_value(ast.Constant(f"The runtime expected {ast.unparse(node.test)}.".encode())).value,
        )
        emitter.block = success_block

    def _compile_loop_body(
        self, node: ast.For | ast.While, header: Block, after: Block, emit_step: Callable[[], None]
    ) -> None:
        emitter = self.emitter
        if node.orelse:
            raise self.source.make_error(
                node.orelse[0],
                f"a loop cannot have `else`, but the {type(node).__name__} statement at line {node.lineno} has one",
            )
        self._loops.append(_Loop(emitter.create_block(), after, len(self._scopes)))
        self._compile_statements(node.body)
        emitter.continue_in_block(self._loops.pop().continue_block)
        emit_step()
        emitter.emit_jump(header)
        emitter.block = after

    def _compile_while_statement(self, node: ast.While) -> None:
        emitter = self.emitter
        header, body, after = emitter.create_block(), emitter.create_block(), emitter.create_block()
        emitter.continue_in_block(header)
        self.emit_conditional_branch(node.test, body, after)
        emitter.block = body
        self._compile_loop_body(node, header, after, lambda: None)

    def _compile_for_statement(self, node: ast.For) -> None:
        emitter, sequence = self.emitter, None
        bounds: list[Value | None]
        match node.iter:
            case ast.Call(ast.Name("range"), arguments):
                bounds = [self.evaluate_integer(argument) for argument in arguments]
            case _:
                sequence = self.evaluate_value(node.iter)
                bounds = [members.emit_length(emitter, sequence)]
        if len(bounds) == 1:
            bounds.insert(0, make_word(0).value)
        start, stop, step = (*bounds, make_word(1).value)[:3]
        if not (start and stop):
            raise self.source.make_error(
                node.iter, "expected a range or a sequence with a length as the iterable of `for`"
            )
        if not isinstance(step, Constant):
            raise self.source.make_error(
                node.iter,
                "the step must be a constant, not a run-time value, since its sign selects the `range` loop condition",
            )
        counter, header, after = (
            LValue(emitter.spill_value(start), nt.WORD),
            emitter.create_block(),
            emitter.create_block(),
        )
        emitter.continue_in_block(header)
        index = counter.emit_load(emitter)
        emitter.emit_guard(emitter.emit_icmp("sgt" if step.number < 0 else "slt", index.value, stop), lambda: after)
        item = members.find_item_lvalue(emitter, sequence, index.value) if sequence else None
        self.emit_assignment(node.target, item.emit_load(emitter) if item else index)
        self._compile_loop_body(
            node, header, after, lambda: counter.emit_store(emitter, emitter.emit_binary("add", index.value, step))
        )

    def _leave_scopes(self, depth: int) -> None:
        scopes = self._scopes
        for index in reversed(range(depth, len(scopes))):
            self._scopes = scopes[:index]
            with self.emitter.use_landing_pad(scopes[index].landing_pad):
                scopes[index].emit_cleanup()
        self._scopes = scopes

    def _compile_break_statement(self, node: ast.Break) -> None:
        self._leave_scopes(self._loops[-1].depth)
        self.emitter.emit_jump(self._loops[-1].break_block)

    def _compile_continue_statement(self, node: ast.Continue) -> None:
        self._leave_scopes(self._loops[-1].depth)
        self.emitter.emit_jump(self._loops[-1].continue_block)

    def _compile_return_statement(self, node: ast.Return) -> None:
        emitter = self.emitter
        operand = (
            coerce_value(emitter, self.evaluate_value(node.value).value, self._prototype.result)
            if node.value
            else VOID_VALUE
        )
        self._leave_scopes(0)
        if emitter.is_live:
            self._returns.append((emitter.block, operand))
        emitter.block = emitter.create_block()

    def _compile_raise_statement(self, node: ast.Raise) -> None:
        if not node.exc:
            self.emitter.call_helper(Helper.RETHROW_EXCEPTION, self._caught[-1])
            return
        exception = self.evaluate_expression(node.exc)
        if isinstance(exception, StaticValue):
            exception = primitives.emit_constructor_call(self, node.exc, exception.python_object, [])
        self.emitter.call_helper(Helper.THROW, exception.value)

    def _compile_try_statement(self, node: ast.Try) -> None:
        if not node.finalbody:
            self._compile_try_except(node)
            return
        emitter, scopes = self.emitter, self._scopes

        def emit_cleanup() -> None:
            inner, self._scopes = self._scopes, scopes
            self._compile_statements(node.finalbody)
            self._scopes = inner

        self._scopes = [*scopes, _Scope(emit_cleanup, emitter.landing_pad)]
        with emitter.emit_try_finally(emit_cleanup):
            self._compile_try_except(node)
        self._scopes = scopes

    def _compile_try_except(self, node: ast.Try) -> None:
        if not node.handlers:
            self._compile_statements(node.body)
            return
        emitter, outer, (handler, *others) = self.emitter, self.emitter.landing_pad, node.handlers
        if (
            others
            or not handler.type
            or REGISTRY.managed_classes.get(self.source.evaluate_static(handler.type), _BASE_EXCEPTION)
            != _BASE_EXCEPTION
        ):
            raise self.source.make_error(
                handler,
                "a `try` must have a single `except` clause that catches every exception"
                f", but it has {len(node.handlers)}, and the first catches "
                f"{ast.unparse(handler.type) if handler.type else 'no named type'}",
            )
        caught, after = emitter.create_block(is_cold=True), emitter.create_block()
        with emitter.emit_try_catch_all(caught) as record:
            self._scopes.append(_Scope(lambda: emitter.pop_handler_record(record), outer))
            self._compile_statements(node.body)
            self._scopes.pop()
        self._compile_statements(node.orelse)
        emitter.emit_jump(after)
        emitter.block = caught
        self._caught.append(emitter.take_exception())
        if handler.name:
            self.variables[handler.name] = TypedValue(self._caught[-1], nt.Reference(_get_exception_view()))
        self._compile_statements(handler.body)
        self._caught.pop()
        emitter.continue_in_block(after)


def _get_exception_view() -> type:
    return next(view for view, name in REGISTRY.managed_classes.items() if name == _BASE_EXCEPTION)
