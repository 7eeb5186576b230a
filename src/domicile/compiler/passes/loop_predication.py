"""Loop predication: emits a test before a counted loop that, if true, guarantees that the loop's checks cannot fail.

An affine index is in range in every iteration if its first and last values are in range. The last value is exact, since
it is computed in 64 bits from values that fit in 32 bits. A wrapping computation equals the exact computation whenever
the exact result is in range.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from domicile.compiler.ir.builder import IRBuilder, invert_predicate
from domicile.compiler.ir.nodes import (
    I32,
    I64,
    NULL,
    Address,
    AliasTag,
    Block,
    Constant,
    Instruction,
    Value,
    get_base_address,
)
from domicile.compiler.passes.induction_variables import HeaderValue, IterationAnalysis

_INT32_MIN, _INT32_MAX = -1 << 31, (1 << 31) - 1
_MAX_SMALL_BOUND = 4096
_MAX_DEPTH = 100  # Limits a value's dependency chain, since proofs are recursive.
_LINEAR = frozenset({"add", "sub", "mul", "shl", "sext", "zext", "trunc"})
_SWAP_PREDICATE = str.maketrans("lg", "gl")


class UnprovableCheck(Exception):
    pass


_DeltaFunction = Callable[[HeaderValue], Value]  # Returns the change of an induction variable.


class LoopCounter(NamedTuple):
    counter: HeaderValue
    step: Value  # An `i64`, like `span`.
    span: Value  # The counter's change from the first iteration to the last that passes the test.
    start: Value  # The first value of the tested expression.
    test: Instruction
    bound: Value  # One of the test's operands.


def _get_min_operand(predicate: str) -> int:
    """Return the minimum operand value for which the `i32` comparison `predicate` equals the exact comparison.

    The maximum is always the largest `i32`.
    """
    return 0 if predicate[0] == "u" else _INT32_MIN


class LoopPredicator:
    """Emits guards before a loop, in the order of the loop's own checks, so that each hoisted load is safe."""

    def __init__(self, builder: IRBuilder, iteration: IterationAnalysis, fallback: Block) -> None:
        self._builder = builder
        self._iteration = iteration
        self._fallback = fallback
        self._memo: dict[object, Value] = {}
        self._loop_counter: LoopCounter | None = None
        self.hoisted: dict[Value, Value] = {}  # Invariant values of the loop, as they were computed before it.
        # For each proved range check: its index, with the first value and the step per iteration.
        self.strides: dict[Value, dict[Value, tuple[Value, Value]]] = {}
        self.is_speculating = False  # The loop may exit before the current check, even in its first iteration.

    @contextmanager
    def begin_transaction(self) -> Iterator[None]:
        """Roll back the guards that the `with` body emitted if the body raises `UnprovableCheck`.

        The guards of an unprovable check might always fail.
        """
        builder = self._builder
        block, length = builder.block, len(builder.block.instructions)
        before = dict(self._memo), dict(self.hoisted), dict(self.strides), self._loop_counter
        try:
            yield
            if not builder.is_live:  # A guard is statically false.
                raise UnprovableCheck
        except UnprovableCheck:
            builder.block = block
            del block.instructions[length:]
            self._memo, self.hoisted, self.strides, self._loop_counter = before
            raise

    def _emit_guard(self, condition: Value) -> None:
        self._builder.emit_guard(condition, lambda: self._fallback)

    def _require_int32(self, value: Value, low: int = _INT32_MIN) -> None:
        """Emit a guard that the `i64` `value` fits in an `i32` and is at least `low`."""
        self._emit_guard(self._builder.emit_icmp("ule", self._builder.emit_binary("sub", value, low), _INT32_MAX - low))

    def _resolve_value(self, value: Value) -> Value:
        value = self._iteration.resolve_value(value)
        if self._iteration.depths.get(value, 0) > _MAX_DEPTH:
            raise UnprovableCheck
        return value

    def _emit_first_value_i64(self, value: Value) -> Value:
        return self._builder.emit_convert(self.emit_first_value(value), I64)

    def emit_first_value(self, value: Value) -> Value:
        """Emit, before the loop, the value that `value` has in the first iteration."""
        value = self._resolve_value(value)
        if value not in self._memo:
            self._memo[value] = self._compute_first_value(value)
        return self._memo[value]

    def _compute_first_value(self, value: Value) -> Value:
        builder, iteration = self._builder, self._iteration
        if isinstance(value, HeaderValue):
            return builder.emit_load(builder.emit_offset(value.variable.slot, value.variable.offset), value.type)
        if not isinstance(value, Instruction) or value not in iteration.instructions:
            return value
        if not (iteration.is_invariant(value) or value.op in _LINEAR):
            raise UnprovableCheck
        operands = [self.emit_first_value(operand) for operand in value.operands]
        key = value.op, value.type, value.detail, *[operand.text for operand in operands]
        if key not in self._memo:
            if value.op == "load":
                self._guard_hoisted_load(value, operands[0])
            self._memo[key] = builder.emit_instruction(value.op, value.type, operands, value.detail)
        if iteration.is_invariant(value):
            self.hoisted[value] = self._memo[key]
        return self._memo[key]

    def _guard_hoisted_load(self, load: Instruction, address: Value) -> None:
        """Emit the null check that allows hoisting `load` of `address`, or raise `UnprovableCheck`.

        Statics and headers are always readable. Any other address is provably valid only if the loop always reads it.
        """
        is_surely_read = (
            not self.is_speculating and self._iteration.instructions[load] in self._iteration.always_executed
        )
        if not (is_surely_read or isinstance(address, Address) or load.detail.tag == AliasTag.HEADER):
            raise UnprovableCheck
        self._emit_guard(self._builder.emit_icmp("ne", get_base_address(address), NULL))

    def _emit_delta(self, value: Value, get_delta: _DeltaFunction) -> Value:
        """Emit the exact change of `value` when each induction variable changes by its `get_delta` result."""
        key = (value := self._resolve_value(value)), get_delta
        if key not in self._memo:
            self._memo[key] = self._compute_delta(value, get_delta)
        return self._memo[key]

    def _compute_delta(self, value: Value, get_delta: _DeltaFunction) -> Value:
        if self._iteration.is_invariant(value):
            return Constant(I64, 0)
        if isinstance(value, HeaderValue) and value.type in (I32, I64):
            return get_delta(value)
        if not isinstance(value, Instruction) or value.op not in _LINEAR or value.type not in (I32, I64):
            raise UnprovableCheck
        builder, operands = self._builder, list(value.operands)
        if value.op in ("add", "sub"):
            deltas = [self._emit_delta(operand, get_delta) for operand in operands]
            # Repeated sums of varying operands could wrap even in 64 bits.
            if not any(map(self._iteration.is_invariant, operands)):
                for delta in deltas:
                    self._require_int32(delta)
            return builder.emit_binary(value.op, *deltas)
        if value.op in ("mul", "shl"):
            varying, factor = (
                operands[::-1] if value.op == "mul" and self._iteration.is_invariant(operands[0]) else operands
            )
            return self._emit_exact_product(
                self._emit_delta(varying, get_delta), self._emit_scale_factor(value.op, factor)
            )
        delta = self._emit_delta(operands[0], get_delta)
        if value.op != "trunc":  # Widening keeps the value only while the narrow one does not wrap.
            start = self._emit_first_value_i64(operands[0])
            for end in (start, builder.emit_binary("add", start, delta)):
                self._require_int32(end, 0 if value.op == "zext" else _INT32_MIN)
        return delta

    def _emit_scale_factor(self, op: str, operand: Value) -> Value:
        if op == "shl" and isinstance(operand, Constant) and operand.number < 31:
            return Constant(I64, 1 << operand.number)
        if op == "shl" or not self._iteration.is_invariant(operand):
            raise UnprovableCheck
        return self._emit_first_value_i64(operand)

    def _emit_exact_product(self, left: Value, right: Value) -> Value:
        self._require_int32(left)
        self._require_int32(right)
        return self._builder.emit_binary("mul", left, right)

    def _emit_step(self, counter: HeaderValue) -> Value:
        step = self._iteration.find_step(counter)
        if not step:
            raise UnprovableCheck
        return self._emit_first_value_i64(step)

    def _normalize_comparison(self, condition: Value, *, expected: bool) -> tuple[str, Value, Value]:
        """Return `condition == expected` as a predicate, a varying value and an invariant bound."""
        condition = self._resolve_value(condition)
        if not isinstance(condition, Instruction) or condition.op != "icmp":
            raise UnprovableCheck
        predicate, (left, right) = (
            condition.detail if expected else invert_predicate(condition.detail),
            condition.operands,
        )
        if self._iteration.is_invariant(left):
            predicate, left, right = predicate.translate(_SWAP_PREDICATE), right, left
        if not self._iteration.is_invariant(right) or left.type not in (I32, I64):
            raise UnprovableCheck
        return predicate, left, right

    def set_loop_condition(self, condition: Value, *, expected: bool) -> None:
        """Use `condition == expected` as the loop's continuation test, and emit guards against counter wraparound."""
        builder, (predicate, tested, bound) = self._builder, self._normalize_comparison(condition, expected=expected)
        counter = self._find_counter(tested)
        step, start, limit = (
            self._emit_step(counter),
            self._emit_first_value_i64(tested),
            self._emit_first_value_i64(bound),
        )
        descends = isinstance(step, Constant) and step.number < 0
        is_unit = isinstance(step, Constant) and abs(step.number) == 1
        if not (predicate == "ne" and is_unit) and predicate[1:2] != ("g" if descends else "l"):
            raise UnprovableCheck
        stride = Constant(I64, -step.number) if isinstance(step, Constant) and descends else step
        self._require_int32(stride, 1)
        for value in (start, limit):
            self._require_int32(value, _get_min_operand(predicate))
        distance = builder.emit_binary("sub", *((start, limit) if descends else (limit, start)))
        distance = distance if predicate[1:] in ("le", "ge") else builder.emit_binary("sub", distance, 1)
        self._emit_guard(builder.emit_icmp("sge", distance, 0))
        if isinstance(stride, Constant) and not is_unit:
            distance = builder.emit_binary("mul", builder.emit_binary("udiv", distance, stride), stride)
        span = builder.emit_binary("sub", Constant(I64, 0), distance) if descends else distance
        self._require_int32(
            builder.emit_binary("add", builder.emit_binary("add", start, span), step), _get_min_operand(predicate)
        )
        test = self._iteration.resolve_value(condition)
        assert isinstance(test, Instruction)
        self._loop_counter = LoopCounter(counter, step, span, start, test, bound)

    def _emit_trip_count_exceeds(self, trip_count: int) -> Value:
        builder, count = self._builder, self._loop_counter
        assert count
        descends = isinstance(count.step, Constant) and count.step.number < 0
        return builder.emit_icmp(
            "sle" if descends else "sge", count.span, builder.emit_binary("mul", count.step, trip_count + 1)
        )

    def require_max_trip_count(self, trip_count: int) -> None:
        self._emit_guard(self._builder.emit_not(self._emit_trip_count_exceeds(trip_count)))

    def limit_trip_count(self, trip_count: int) -> tuple[Value, Instruction]:
        """Return an IR condition that the loop exceeds `trip_count` iterations, and a replacement loop test.

        The replacement test is not emitted yet, and exits the loop after at most `trip_count` iterations.
        """
        builder, count, is_longer = self._builder, self._loop_counter, self._emit_trip_count_exceeds(trip_count)
        assert count
        strip_bound = builder.emit_convert(
            builder.emit_binary("add", count.start, builder.emit_binary("mul", count.step, trip_count)),
            count.bound.type,
        )
        bound = builder.emit_select(is_longer, strip_bound, self.emit_first_value(count.bound))
        operands = [bound if operand is count.bound else operand for operand in count.test.operands]
        return is_longer, Instruction(count.test.type, "", count.test.op, operands, count.test.detail, ())

    @property
    def has_small_bound(self) -> bool:
        """Whether the loop counts up to a small constant, so that its trip count is probably small."""
        assert self._loop_counter
        step, bound = self._loop_counter.step, self._iteration.resolve_value(self._loop_counter.bound)
        return (
            isinstance(bound, Constant)
            and bound.number <= _MAX_SMALL_BOUND
            and isinstance(step, Constant)
            and step.number > 0
        )

    def _find_counter(self, tested: Value) -> HeaderValue:
        """Return the induction variable in the expression `tested`, or raise `UnprovableCheck`.

        `tested` may add a loop-invariant value to the variable, as in a bottom-tested loop.
        """
        tested = self._iteration.resolve_value(tested)
        if (
            isinstance(tested, Instruction)
            and tested.op in ("add", "sub")
            and self._iteration.is_invariant(tested.operands[1])
        ):
            return self._find_counter(tested.operands[0])
        if not isinstance(tested, HeaderValue):
            raise UnprovableCheck
        return tested

    @property
    def is_counted(self) -> bool:
        return self._loop_counter is not None

    def prove_condition(self, condition: Value, *, expected: bool, precedes_test: bool) -> None:
        """Emit guards under which `condition` equals `expected` in every iteration, or raise `UnprovableCheck`.

        If `precedes_test` is true, the check precedes the loop's test, and therefore runs once more than the checks
        that follow the test.
        """
        builder, resolved = self._builder, self._resolve_value(condition)
        if self._iteration.is_invariant(resolved):
            self._emit_guard(
                self.emit_first_value(resolved) if expected else builder.emit_not(self.emit_first_value(resolved))
            )
        elif isinstance(resolved, Instruction) and resolved.op == "or" and expected:
            self.prove_condition(resolved.operands[0], expected=True, precedes_test=precedes_test)
        else:
            self._prove_in_range(resolved, expected=expected, precedes_test=precedes_test)

    def _prove_in_range(self, condition: Value, *, expected: bool, precedes_test: bool) -> None:
        builder, count, (predicate, varying, bound) = (
            self._builder,
            self._loop_counter,
            self._normalize_comparison(condition, expected=expected),
        )
        if not count or predicate in ("eq", "ne"):
            raise UnprovableCheck
        span = builder.emit_binary("add", count.span, count.step) if precedes_test else count.span

        def get_delta(counter: HeaderValue) -> Value:
            if counter is count.counter:
                return span
            if not isinstance(count.step, Constant) or not count.step.number:
                raise UnprovableCheck
            return self._emit_exact_product(builder.emit_binary("sdiv", span, count.step), self._emit_step(counter))

        delta, stride = self._emit_delta(varying, get_delta), self._emit_delta(varying, self._emit_step)
        start, limit, is_unsigned = (
            self._emit_first_value_i64(varying),
            self._emit_first_value_i64(bound),
            predicate[0] == "u",
        )
        if is_unsigned:
            self._emit_guard(builder.emit_icmp("sge", limit, 0))
        for end in (start, builder.emit_binary("add", start, delta)):
            self._require_int32(end, _get_min_operand(predicate))
            self._emit_guard(builder.emit_icmp(f"s{predicate[1:]}", end, limit))
        if is_unsigned:
            self.strides[condition] = {self._iteration.resolve_value(varying): (start, stride)}
