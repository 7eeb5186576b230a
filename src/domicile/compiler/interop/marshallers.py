"""Marshallers, which convert values between managed and native form for calls, callbacks and structs.

A marshaller converts the value at one address and stores the result at another address. By default, a P/Invoke argument
is marshalled with that conversion. Objects never move, so many marshallers override the default to pass the managed
memory directly.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Flag, auto
from typing import NamedTuple

from domicile.compiler import calls, objects, value_access
from domicile.compiler.emitter import Emitter
from domicile.compiler.interop import abi
from domicile.compiler.ir.nodes import DOUBLE, I8, I16, I32, I64, NULL, PTR, Constant, Value
from domicile.compiler.operands import Operand
from domicile.importer.stack import StackKind
from domicile.native.helpers import Helper
from domicile.native.symbols import get_handle_symbol
from domicile.typesystem.modules import Module
from domicile.typesystem.types import Type

MARSHAL = "System.Runtime.InteropServices.Marshal"
STUB_HELPERS = "System.StubHelpers.StubHelpers"


class Direction(Flag):
    IN = auto()
    OUT = auto()
    BOTH = IN | OUT


class StubContext(NamedTuple):
    """The marshalling stub that is being emitted."""

    emitter: Emitter
    cleanup_list: Value = NULL  # CoreLib's `CleanupWorkListElement`s, which retain objects until the call ends.
    load_size_argument: Callable[[int], Value] = lambda _: NULL  # Loads the argument at a `SizeParamIndex`.

    def emit_corelib_call(self, name: str, *arguments: Value | Operand | int) -> Value:
        """Emit a call of the CoreLib method `name`, coercing `arguments` to its parameter types."""
        result = calls.emit_corelib_call(self.emitter, name, *map(convert_to_operand, arguments))
        return result.parts[0] if result else NULL

    def call_corelib_for_struct(self, name: str, argument: Value) -> Operand:
        result = calls.emit_corelib_call(self.emitter, name, convert_to_operand(argument))
        assert result
        return result

    def load_pointer(self, address: Value) -> Value:
        return self.emitter.emit_load(address, PTR)

    @contextmanager
    def emit_if_nonnull(self, pointer: Value) -> Iterator[Value]:
        with self.emitter.emit_if(self.emitter.emit_icmp("ne", pointer, NULL)):
            yield pointer

    def emit_free(self, memory: Value) -> None:
        self.emit_corelib_call(f"{MARSHAL}::FreeCoTaskMem", memory)


def convert_to_operand(value: Value | Operand | int) -> Operand:
    if isinstance(value, Operand):
        return value
    if isinstance(value, int):
        value = Constant(I64, value)
    return Operand({I32: StackKind.INT32, DOUBLE: StackKind.FLOAT64}.get(value.type, StackKind.NATIVE_INT), (value,))


class Marshaller:
    """Base class of the emitters that convert one managed type to and from its C type."""

    is_blittable = False  # The managed and native forms are identical.
    needs_cleanup_list = False
    owns_memory = False  # `emit_cleanup` emits code.
    works_in_callbacks = True
    default_direction = Direction.IN  # The direction of a by-value argument.

    def __init__(self, type_: Type, c_type: abi.CType = abi.POINTER) -> None:
        self.type = type_
        self.c_type = c_type

    def emit_to_native(self, stub: StubContext, managed: Value, native: Value) -> None:
        raise NotImplementedError

    def emit_to_managed(self, stub: StubContext, managed: Value, native: Value) -> None:
        raise NotImplementedError

    def emit_cleanup(self, stub: StubContext, managed: Value, native: Value) -> None:
        """Emit code that frees the memory owned by `native`, the converted copy of the value at `managed`.

        The emitted code ignores null pointers, so it also cleans up after a partial conversion.
        """

    def store_managed_value(self, stub: StubContext, managed: Value, value: Value) -> None:
        value_access.store_value(stub.emitter, managed, convert_to_operand(value), self.type)

    @contextmanager
    def allocate_native_temporary(self, stub: StubContext, managed: Value) -> Iterator[Value]:
        """Yield a zeroed native buffer for the value at `managed`, cleaned up on every exit from the `with` body."""
        emitter = stub.emitter
        buffer = abi.allocate_buffer(emitter, self.c_type)
        emitter.emit_memset(buffer, self.c_type.size)
        if self.owns_memory:
            with emitter.emit_try_finally(lambda: self.emit_cleanup(stub, managed, buffer)):
                yield buffer
        else:
            yield buffer

    @contextmanager
    def marshal_by_value(self, stub: StubContext, argument: Operand, direction: Direction) -> Iterator[Value]:
        """Yield the native buffer of `argument`, for the unmanaged call that the `with` body emits.

        `direction` says whether data is copied in, out or both. This default ignores it and only copies in.
        """
        managed = value_access.spill_operand(stub.emitter, argument, self.type)
        with self.allocate_native_temporary(stub, managed) as buffer:
            self.emit_to_native(stub, managed, buffer)
            yield buffer

    @contextmanager
    def marshal_by_reference(self, stub: StubContext, address: Value, direction: Direction) -> Iterator[Value]:
        """Yield the native buffer for the variable at `address`, copied in, out or both according to `direction`.

        A return value is marshalled with the direction OUT.
        """
        emitter, managed = stub.emitter, address
        if self.type.is_reference:  # A private copy, so that cleanup never sees a stale or another thread's object.
            managed = emitter.spill_value(stub.load_pointer(address) if Direction.IN in direction else NULL)
        with self.allocate_native_temporary(stub, managed) as buffer:
            if Direction.IN in direction:
                self.emit_to_native(stub, managed, buffer)
            yield buffer
            if Direction.OUT in direction:
                self.emit_to_managed(stub, managed, buffer)
                if managed is not address:
                    self.store_managed_value(stub, address, stub.load_pointer(managed))

    @contextmanager
    def unmarshal_argument(self, stub: StubContext, buffer: Value, direction: Direction) -> Iterator[Operand]:
        """Yield the by-value C argument in `buffer` as an operand, for the managed call that the `with` body emits.

        `direction` says whether data is copied in, out or both. This default ignores it and only copies in.
        """
        managed = value_access.spill_operand(
            stub.emitter, value_access.emit_default_value(stub.emitter, self.type), self.type
        )
        self.emit_to_managed(stub, managed, buffer)
        yield value_access.load_value(stub.emitter, managed, self.type)


class BlittableMarshaller(Marshaller):
    is_blittable = True

    def emit_to_native(self, stub: StubContext, managed: Value, native: Value) -> None:
        stub.emitter.emit_memcpy(native, managed, self.c_type.size)

    def emit_to_managed(self, stub: StubContext, managed: Value, native: Value) -> None:
        stub.emitter.emit_memcpy(managed, native, self.c_type.size)

    @contextmanager
    def marshal_by_value(self, stub: StubContext, argument: Operand, direction: Direction) -> Iterator[Value]:
        buffer = abi.allocate_buffer(stub.emitter, self.c_type)
        value_access.store_value(stub.emitter, buffer, argument, self.type)
        yield buffer

    @contextmanager
    def unmarshal_argument(self, stub: StubContext, buffer: Value, direction: Direction) -> Iterator[Operand]:
        yield value_access.load_value(stub.emitter, buffer, self.type)


class ScalarMarshaller(Marshaller):
    """A marshaller whose native form is one number or pointer."""

    def encode_scalar(self, stub: StubContext, value: Operand) -> Value:
        raise NotImplementedError

    def decode_scalar(self, stub: StubContext, value: Value) -> Operand:
        raise NotImplementedError

    @property
    def _register_type(self) -> str:
        assert self.c_type.scalars
        return self.c_type.scalars[0][1]

    def emit_to_native(self, stub: StubContext, managed: Value, native: Value) -> None:
        emitter = stub.emitter
        emitter.emit_store(
            native,
            emitter.emit_convert(
                self.encode_scalar(stub, value_access.load_value(emitter, managed, self.type)), self._register_type
            ),
        )

    def emit_to_managed(self, stub: StubContext, managed: Value, native: Value) -> None:
        value_access.store_value(
            stub.emitter,
            managed,
            self.decode_scalar(stub, stub.emitter.emit_load(native, self._register_type)),
            self.type,
        )


class BooleanMarshaller(ScalarMarshaller):
    def encode_scalar(self, stub: StubContext, value: Operand) -> Value:
        return stub.emitter.emit_icmp("ne", value.value, 0)

    def decode_scalar(self, stub: StubContext, value: Value) -> Operand:
        return value_access.make_boolean(stub.emitter, stub.emitter.emit_icmp("ne", value, 0))


class NarrowCharMarshaller(ScalarMarshaller):
    def __init__(self, type_: Type) -> None:
        super().__init__(type_, abi.make_scalar_type(I8))

    def encode_scalar(self, stub: StubContext, value: Operand) -> Value:
        return stub.emit_corelib_call("System.StubHelpers.AnsiCharMarshaler::ConvertToNative", value, 0, 0)

    def decode_scalar(self, stub: StubContext, value: Value) -> Operand:
        byte = stub.emitter.emit_convert(value, I32, signed=False)
        return convert_to_operand(
            stub.emit_corelib_call("System.StubHelpers.AnsiCharMarshaler::ConvertToManaged", byte)
        )


class OleDateMarshaller(ScalarMarshaller):
    def __init__(self, type_: Type) -> None:
        super().__init__(type_, abi.make_scalar_type(DOUBLE))

    def encode_scalar(self, stub: StubContext, value: Operand) -> Value:
        return stub.emit_corelib_call("System.StubHelpers.DateMarshaler::ConvertToNative", value)

    def decode_scalar(self, stub: StubContext, value: Value) -> Operand:
        return stub.call_corelib_for_struct("System.DateTime::FromOADate", value)


class CurrencyMarshaller(ScalarMarshaller):
    def __init__(self, type_: Type) -> None:
        super().__init__(type_, abi.make_scalar_type(I64))

    def encode_scalar(self, stub: StubContext, value: Operand) -> Value:
        return stub.emit_corelib_call("System.Decimal::ToOACurrency", value)

    def decode_scalar(self, stub: StubContext, value: Value) -> Operand:
        return stub.call_corelib_for_struct("System.Decimal::FromOACurrency", value)


class DelegateMarshaller(ScalarMarshaller):
    """Marshals a delegate as a function pointer."""

    needs_cleanup_list = True

    def encode_scalar(self, stub: StubContext, value: Operand) -> Value:
        with stub.emit_if_nonnull(stub.cleanup_list):
            stub.emit_corelib_call(f"{STUB_HELPERS}::KeepAliveViaCleanupList", stub.cleanup_list, value)
        return stub.emitter.call_helper(Helper.MARSHAL_DELEGATE, value.value)

    def decode_scalar(self, stub: StubContext, value: Value) -> Operand:
        emitter = stub.emitter
        return Operand.from_type(
            self.type, emitter.call_helper(Helper.UNMARSHAL_DELEGATE, value, emitter.get_type_handle(self.type))
        )

    @contextmanager
    def marshal_by_value(self, stub: StubContext, argument: Operand, direction: Direction) -> Iterator[Value]:
        """Marshal `argument` in `direction` without the cleanup list, since the call keeps its arguments alive."""
        with super().marshal_by_value(stub._replace(cleanup_list=NULL), argument, direction) as buffer:
            yield buffer


class CustomMarshaller(ScalarMarshaller):
    """Marshals through an `ICustomMarshaler`."""

    owns_memory = True

    def __init__(self, type_: Type, scope: Module, marshaler: str, cookie: str) -> None:
        super().__init__(type_)
        self._scope = scope
        self._names = marshaler, cookie

    def _call_custom_marshaler(self, stub: StubContext, name: str, value: Value) -> Value:
        emitter, interface = (
            stub.emitter,
            stub.emitter.system.get_core_type("System.Runtime.InteropServices.ICustomMarshaler"),
        )
        names = [objects.get_string_literal(emitter, text).value for text in self._names]
        marshaler = Operand.from_type(
            interface,
            emitter.call_helper(
                Helper.GET_CUSTOM_MARSHALER, emitter.get_symbol_address(get_handle_symbol(self._scope)), *names
            ),
        )
        result_slot = emitter.spill_value(NULL)
        with stub.emit_if_nonnull(value):
            if result := calls.emit_virtual_call(
                emitter, interface.get_method(name), [marshaler, convert_to_operand(value)]
            ):
                emitter.emit_store(result_slot, value_access.to_pointer(emitter, result))
        return stub.load_pointer(result_slot)

    def encode_scalar(self, stub: StubContext, value: Operand) -> Value:
        return self._call_custom_marshaler(stub, "MarshalManagedToNative", value.value)

    def decode_scalar(self, stub: StubContext, value: Value) -> Operand:
        instance = Operand(StackKind.OBJECT, (self._call_custom_marshaler(stub, "MarshalNativeToManaged", value),))
        return objects.emit_castclass(stub.emitter, instance, self.type)

    def emit_cleanup(self, stub: StubContext, managed: Value, native: Value) -> None:
        self._call_custom_marshaler(stub, "CleanUpNativeData", stub.load_pointer(native))

    @contextmanager
    def marshal_by_value(self, stub: StubContext, argument: Operand, direction: Direction) -> Iterator[Value]:
        with super().marshal_by_value(stub, argument, direction) as buffer:
            yield buffer
            if Direction.OUT in direction:  # The marshaler may have kept the object, to update it now.
                self._call_custom_marshaler(stub, "MarshalNativeToManaged", stub.load_pointer(buffer))

    @contextmanager
    def unmarshal_argument(self, stub: StubContext, buffer: Value, direction: Direction) -> Iterator[Operand]:
        with super().unmarshal_argument(stub, buffer, direction) as argument:
            yield argument
        self._call_custom_marshaler(stub, "CleanUpManagedData", argument.value)


class IndirectMarshaller(Marshaller):
    """Marshals an object as a pointer to its contents, which can be copied back even if it is passed by value."""

    owns_memory = True

    def find_pinned_address(self, stub: StubContext, instance: Value) -> Value | None:
        """Return the address of the contents of `instance` if they are blittable, and otherwise None."""
        return None

    def emit_native_size(self, stub: StubContext, instance: Value) -> Value:
        raise NotImplementedError

    def emit_new_instance(self, stub: StubContext, memory: Value) -> Value:
        raise NotImplementedError

    def write_contents(self, stub: StubContext, instance: Value, memory: Value) -> None:
        raise NotImplementedError

    def read_contents(self, stub: StubContext, instance: Value, memory: Value) -> None:
        raise NotImplementedError

    def release_contents(self, stub: StubContext, instance: Value, memory: Value) -> None:
        pass

    def _allocate_native_memory(self, stub: StubContext, instance: Value, native: Value) -> Value:
        size = self.emit_native_size(stub, instance)
        memory = stub.emit_corelib_call("System.Runtime.InteropServices.NativeMemory::AllocZeroed(UIntPtr)", size)
        stub.emitter.emit_store(native, memory)
        return memory

    def emit_to_native(self, stub: StubContext, managed: Value, native: Value) -> None:
        stub.emitter.emit_store(native, NULL)
        with stub.emit_if_nonnull(stub.load_pointer(managed)) as instance:
            self.write_contents(stub, instance, self._allocate_native_memory(stub, instance, native))

    def emit_to_managed(self, stub: StubContext, managed: Value, native: Value) -> None:
        self.store_managed_value(stub, managed, NULL)
        with stub.emit_if_nonnull(stub.load_pointer(native)) as memory:
            instance = self.emit_new_instance(stub, memory)
            self.store_managed_value(stub, managed, instance)
            self.read_contents(stub, instance, memory)

    def emit_cleanup(self, stub: StubContext, managed: Value, native: Value) -> None:
        with stub.emit_if_nonnull(stub.load_pointer(native)) as memory:
            with stub.emit_if_nonnull(stub.load_pointer(managed)) as instance:
                self.release_contents(stub, instance, memory)
            stub.emit_free(memory)

    @contextmanager
    def marshal_by_value(self, stub: StubContext, argument: Operand, direction: Direction) -> Iterator[Value]:
        emitter, instance = stub.emitter, argument.value
        if contents := self.find_pinned_address(stub, instance):
            yield emitter.spill_value(emitter.emit_select(emitter.emit_is_null(instance), NULL, contents))
            return
        with self.allocate_native_temporary(stub, emitter.spill_value(instance)) as buffer:
            with stub.emit_if_nonnull(instance):
                memory = self._allocate_native_memory(stub, instance, buffer)
                if Direction.IN in direction:
                    self.write_contents(stub, instance, memory)
            yield buffer
            if Direction.OUT in direction:
                with stub.emit_if_nonnull(instance):
                    self.read_contents(stub, instance, stub.load_pointer(buffer))

    @contextmanager
    def unmarshal_argument(self, stub: StubContext, buffer: Value, direction: Direction) -> Iterator[Operand]:
        managed, memory = stub.emitter.spill_value(NULL), stub.load_pointer(buffer)
        with stub.emit_if_nonnull(memory):
            instance = self.emit_new_instance(stub, memory)
            stub.emitter.emit_store(managed, instance)
            if Direction.IN in direction:
                self.read_contents(stub, instance, memory)
        yield Operand.from_type(self.type, stub.load_pointer(managed))
        if Direction.OUT in direction:
            with stub.emit_if_nonnull(memory):
                if Direction.IN in direction:
                    self.release_contents(stub, stub.load_pointer(managed), memory)
                self.write_contents(stub, stub.load_pointer(managed), memory)


def get_char_type(*, is_wide: bool) -> abi.CType:
    return abi.make_scalar_type(I16 if is_wide else I8)
