"""Marshallers for strings and string builders. Narrow text, including ANSI, is UTF-8, and wide text is UTF-16."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from domicile.compiler import arrays, calls
from domicile.compiler.interop import abi
from domicile.compiler.interop.marshallers import (
    MARSHAL,
    Direction,
    IndirectMarshaller,
    Marshaller,
    ScalarMarshaller,
    StubContext,
    convert_to_operand,
    get_char_type,
)
from domicile.compiler.ir.nodes import I16, I64, NULL, PTR, Constant, Value
from domicile.compiler.operands import Operand
from domicile.native.objects import StringHeader
from domicile.native.types import get_member_offset
from domicile.typesystem.types import Type

_NARROW = "System.StubHelpers.CSTRMarshaler"
_BUILDER = "System.Text.StringBuilder"
_MAX_BYTES_PER_CHAR = 3
_FRAME_BUFFER_BYTES = 512


class Encoding(NamedTuple):
    """The names of the `Marshal` methods that allocate, read and free a native string of one encoding."""

    allocate: str
    read: str
    free: str = "FreeCoTaskMem"


UTF8 = Encoding("StringToCoTaskMemUTF8", "PtrToStringUTF8(IntPtr)")
UTF16 = Encoding("StringToCoTaskMemUni", "PtrToStringUni(IntPtr)")
BSTR = Encoding("StringToBSTR", "PtrToStringBSTR", "FreeBSTR")


class StringPointerMarshaller(ScalarMarshaller):
    owns_memory = True

    def __init__(self, type_: Type, encoding: Encoding) -> None:
        super().__init__(type_)
        self._encoding = encoding

    def encode_scalar(self, stub: StubContext, value: Operand) -> Value:
        return stub.emit_corelib_call(f"{MARSHAL}::{self._encoding.allocate}", value)

    def decode_scalar(self, stub: StubContext, value: Value) -> Operand:
        text = stub.emitter.spill_value(NULL)
        with stub.emit_if_nonnull(value):
            stub.emitter.emit_store(text, stub.emit_corelib_call(f"{MARSHAL}::{self._encoding.read}", value))
        return Operand.from_type(self.type, stub.load_pointer(text))

    def emit_cleanup(self, stub: StubContext, managed: Value, native: Value) -> None:
        stub.emit_corelib_call(f"{MARSHAL}::{self._encoding.free}", stub.load_pointer(native))
        stub.emitter.emit_store(native, NULL)


class NarrowStringMarshaller(StringPointerMarshaller):
    def __init__(self, type_: Type) -> None:
        super().__init__(type_, UTF8)

    @contextmanager
    def marshal_by_value(self, stub: StubContext, argument: Operand, direction: Direction) -> Iterator[Value]:
        """Yield a slot that points to a UTF-8 copy of `argument`, which is in the frame if the string is short.

        `direction` is ignored: the string is never copied back.
        """
        emitter, buffer, pointer_slot = (
            stub.emitter,
            stub.emitter.allocate_slot(_FRAME_BUFFER_BYTES),
            stub.emitter.spill_value(NULL),
        )
        with stub.emit_if_nonnull(argument.value) as text:
            fits = emitter.emit_icmp(
                "ult", arrays.emit_array_length(emitter, text), _FRAME_BUFFER_BYTES // _MAX_BYTES_PER_CHAR - 1
            )
            emitter.emit_store(
                pointer_slot,
                stub.emit_corelib_call(f"{_NARROW}::ConvertToNative", 0, text, emitter.emit_select(fits, buffer, NULL)),
            )

        def free_heap_copy() -> None:
            with emitter.emit_if(emitter.emit_icmp("ne", stub.load_pointer(pointer_slot), buffer)):
                stub.emit_free(stub.load_pointer(pointer_slot))

        with emitter.emit_try_finally(free_heap_copy):
            yield pointer_slot


class WideStringMarshaller(StringPointerMarshaller):
    def __init__(self, type_: Type) -> None:
        super().__init__(type_, UTF16)

    @contextmanager
    def marshal_by_value(self, stub: StubContext, argument: Operand, direction: Direction) -> Iterator[Value]:
        emitter, text = stub.emitter, argument.value
        yield emitter.spill_value(
            emitter.emit_select(
                emitter.emit_is_null(text), NULL, emitter.emit_offset(text, get_member_offset(StringHeader, "chars"))
            )
        )


class AnsiBStrMarshaller(StringPointerMarshaller):
    def __init__(self, type_: Type) -> None:
        super().__init__(type_, BSTR._replace(read=UTF8.read))

    def encode_scalar(self, stub: StubContext, value: Operand) -> Value:
        return stub.emit_corelib_call("System.StubHelpers.AnsiBSTRMarshaler::ConvertToNative", 0, value)


class EmbeddedStringMarshaller(Marshaller):
    """Marshals a `ByValTStr` field."""

    def __init__(self, type_: Type, length: int, *, is_wide: bool) -> None:
        super().__init__(type_, abi.make_array_type(get_char_type(is_wide=is_wide), length))
        self._length = length
        self._is_wide = is_wide

    def emit_to_native(self, stub: StubContext, managed: Value, native: Value) -> None:
        text = stub.load_pointer(managed)
        if self._is_wide:
            stub.emit_corelib_call("System.StubHelpers.FixedWSTRMarshaler::ConvertToNative", text, native, self._length)
        else:
            stub.emit_corelib_call(f"{_NARROW}::ConvertFixedToNative", 0, text, native, self._length)

    def emit_to_managed(self, stub: StubContext, managed: Value, native: Value) -> None:
        wide, narrow = "System.StubHelpers.FixedWSTRMarshaler::ConvertToManaged", f"{_NARROW}::ConvertFixedToManaged"
        self.store_managed_value(
            stub, managed, stub.emit_corelib_call(wide if self._is_wide else narrow, native, self._length)
        )


class StringBuilderMarshaller(IndirectMarshaller):
    default_direction = Direction.BOTH

    def __init__(self, type_: Type, *, is_wide: bool) -> None:
        super().__init__(type_)
        self._is_wide = is_wide

    def emit_native_size(self, stub: StubContext, instance: Value) -> Value:
        """Return the size in bytes for the capacity of `instance` plus two terminators.

        The callee may overwrite the first terminator.
        """
        emitter = stub.emitter
        length = emitter.emit_binary(
            "add", emitter.emit_convert(stub.emit_corelib_call(f"{_BUILDER}::get_Capacity", instance), I64), 2
        )
        return emitter.emit_binary("mul", length, 2 if self._is_wide else _MAX_BYTES_PER_CHAR)

    def _emit_string_length(self, stub: StubContext, memory: Value) -> Value:
        return stub.emit_corelib_call(f"System.String::{'wcslen' if self._is_wide else 'strlen'}", memory)

    def emit_new_instance(self, stub: StubContext, memory: Value) -> Value:
        constructor = stub.emitter.system.get_core_method(f"{_BUILDER}::.ctor(Int32)")
        return calls.emit_newobj(
            stub.emitter, constructor, [convert_to_operand(self._emit_string_length(stub, memory))]
        ).value

    def write_contents(self, stub: StubContext, instance: Value, memory: Value) -> None:
        emitter = stub.emitter
        if self._is_wide:
            length = stub.emit_corelib_call(f"{_BUILDER}::get_Length", instance)
            stub.emit_corelib_call(f"{_BUILDER}::InternalCopy", instance, memory, length)
            emitter.emit_store(emitter.emit_offset(emitter.emit_convert(memory, PTR), length, 2), Constant(I16, 0))
        else:
            stub.emit_corelib_call("System.StubHelpers.UTF8BufferMarshaler::ConvertToNative", instance, memory, 0)

    def read_contents(self, stub: StubContext, instance: Value, memory: Value) -> None:
        if self._is_wide:
            stub.emit_corelib_call(
                f"{_BUILDER}::ReplaceBufferInternal", instance, memory, self._emit_string_length(stub, memory)
            )
        else:
            stub.emit_corelib_call("System.StubHelpers.UTF8BufferMarshaler::ConvertToManaged", instance, memory)
