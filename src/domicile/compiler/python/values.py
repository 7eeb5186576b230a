"""Values and lvalues of native Python. In registers an integer is an `i64`, a `bool` an `i1` and a float a `double`."""

from typing import Any, NamedTuple

from domicile.compiler.emitter import Emitter
from domicile.compiler.ir.builder import make_zero_constant
from domicile.compiler.ir.nodes import DOUBLE, FLOAT, I1, I64, NULL, PLAIN, PTR, Access, Address, Constant, Value
from domicile.native import types as nt
from domicile.native.helpers import Helper

ANY_ADDRESS = nt.Pointer(nt.VOID)  # The type of NULL.


class TypedValue(NamedTuple):
    value: Value
    type: nt.NativeType


class StaticValue(NamedTuple):
    """A compile-time object: a module, a class or a function, optionally bound to a receiver."""

    python_object: Any
    receiver: TypedValue | None = None


VOID_VALUE = TypedValue(NULL, nt.VOID)


def make_word(value: Value | int) -> TypedValue:
    return TypedValue(Constant(I64, value) if isinstance(value, int) else value, nt.WORD)


def get_loaded_type(type_: nt.NativeType) -> nt.NativeType:
    """Return the type that a value of `type_` has after it is loaded."""
    if isinstance(type_, nt.InlineStorage):
        return type_.address
    return nt.WORD if isinstance(type_, nt.Integer) else nt.DOUBLE if isinstance(type_, nt.Float) else type_


def get_stored_type(type_: nt.NativeType) -> str:
    """Return the IR type of `type_` in memory and in C calls."""
    if isinstance(type_, nt.Float):
        return FLOAT if type_.bits == 32 else DOUBLE
    return f"i{type_.bits}" if isinstance(type_, nt.Number) else PTR


def get_passed_type(type_: nt.NativeType) -> str:
    """Return the IR type of `type_` in native Python calls.

    Every integer is passed as a word, so an indirect call does not depend on the declared integer widths.
    """
    return I64 if isinstance(type_, nt.Integer | nt.Boolean) else get_stored_type(type_)


def emit_is_true(emitter: Emitter, value: Value) -> Value:
    if value.type in (FLOAT, DOUBLE):
        return emitter.emit_fcmp("une", value, make_zero_constant(value.type))
    return value if value.type == I1 else emitter.emit_icmp("ne", value, 0)


def coerce_value(emitter: Emitter, value: Value, type_: nt.NativeType) -> TypedValue:
    """Return `value` as it would be after a store to, and a load from, a variable of `type_`."""
    if isinstance(type_, nt.Void):
        return VOID_VALUE
    if isinstance(type_, nt.Boolean):
        return TypedValue(emit_is_true(emitter, value), type_)
    value = emitter.emit_convert(value, get_stored_type(type_))
    if isinstance(type_, nt.Number):
        is_signed = not isinstance(type_, nt.Integer) or type_.signed
        value = emitter.emit_convert(value, get_stored_type(get_loaded_type(type_)), signed=is_signed)
    return TypedValue(value, get_loaded_type(type_))


def coerce_to_representation(emitter: Emitter, value: Value, type_: nt.NativeType, representation: str) -> Value:
    return emitter.emit_convert(coerce_value(emitter, value, type_).value, representation)


class LValue(NamedTuple):
    address: Value
    type: nt.NativeType
    access: Access = PLAIN
    may_be_in_heap: bool = False

    def emit_load(self, emitter: Emitter) -> TypedValue:
        if isinstance(self.type, nt.InlineStorage):
            return TypedValue(self.address, self.type.address)
        return coerce_value(
            emitter, emitter.emit_load(self.address, get_stored_type(self.type), self.access), self.type
        )

    def emit_store(self, emitter: Emitter, value: Value) -> None:
        value = coerce_to_representation(emitter, value, self.type, get_stored_type(self.type))
        publishes = (
            self.may_be_in_heap and isinstance(self.type, nt.Reference) and not isinstance(value, Constant | Address)
        )
        emitter.emit_store(self.address, value, self.access._replace(is_ordered=True) if publishes else self.access)
        if publishes:
            emitter.call_helper(Helper.CHECKED_WRITE_BARRIER, self.address)
