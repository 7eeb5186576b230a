"""Marshallers for composite types: structs, classes with a layout, and arrays."""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

from domicile.compiler import arrays, objects, value_access
from domicile.compiler.interop import abi
from domicile.compiler.interop.marshallers import (
    MARSHAL,
    STUB_HELPERS,
    Direction,
    IndirectMarshaller,
    Marshaller,
    StubContext,
    convert_to_operand,
)
from domicile.compiler.ir.nodes import I64, PTR, Constant, Value
from domicile.metadata.flags import ElementType as E
from domicile.metadata.marshal_descriptor import MarshalDescriptor
from domicile.native.symbols import Symbol, SymbolKind
from domicile.typesystem.layout import WORD_BYTES, get_layout
from domicile.typesystem.members import Field
from domicile.typesystem.system import TypeSystem
from domicile.typesystem.types import NamedType, Type

_Step = Callable[[StubContext, Value, Value], None]


class StructOperation(IntEnum):
    """The operation that a struct stub performs. CoreLib defines the numeric values."""

    TO_NATIVE = 0
    TO_MANAGED = 1
    RELEASE = 2


class Member(NamedTuple):
    field: Field
    marshaller: Marshaller
    managed_offset: int  # From the first field, in a class too.
    native_offset: int


class NativeLayout(NamedTuple):
    c_type: abi.CType
    members: tuple[Member, ...]

    @property
    def has_blittable_members(self) -> bool:
        return all(member.marshaller.is_blittable for member in self.members)

    @property
    def is_blittable(self) -> bool:
        return self.has_blittable_members and all(
            member.managed_offset == member.native_offset for member in self.members
        )


def get_struct_stub_symbol(type_: NamedType) -> Symbol:
    return SymbolKind.THUNK.make_symbol("struct", type_.key)


def get_struct_stub_parameters(system: TypeSystem) -> list[Type]:
    """Return a struct stub's parameter types: managed address, native address, `StructOperation` and cleanup list."""
    address = system.get_primitive_type(E.U1).pointer
    return [address, address, system.get_primitive_type(E.I4), address]


class StructMarshaller(Marshaller):
    """Marshals the fields of a struct or an object by calling the type's shared struct stub."""

    type: NamedType

    def __init__(self, type_: NamedType, layout: NativeLayout) -> None:
        super().__init__(type_, layout.c_type)
        self.layout = layout
        self.owns_memory = any(member.marshaller.owns_memory for member in layout.members)
        self.needs_cleanup_list = any(member.marshaller.needs_cleanup_list for member in layout.members)

    def _call_struct_stub(self, stub: StubContext, operation: StructOperation, managed: Value, native: Value) -> None:
        emitter, arguments = (
            stub.emitter,
            [convert_to_operand(argument) for argument in (managed, native, operation, stub.cleanup_list)],
        )
        code, types = (
            emitter.get_symbol_address(get_struct_stub_symbol(self.type)),
            get_struct_stub_parameters(emitter.system),
        )
        value_access.emit_managed_call(emitter, code, arguments, types, emitter.system.get_primitive_type(E.VOID))

    def emit_to_native(self, stub: StubContext, managed: Value, native: Value) -> None:
        self._call_struct_stub(stub, StructOperation.TO_NATIVE, managed, native)

    def emit_to_managed(self, stub: StubContext, managed: Value, native: Value) -> None:
        self._call_struct_stub(stub, StructOperation.TO_MANAGED, managed, native)

    def emit_cleanup(self, stub: StubContext, managed: Value, native: Value) -> None:
        if self.owns_memory:
            self._call_struct_stub(stub, StructOperation.RELEASE, managed, native)


class EmbeddedClassMarshaller(Marshaller):
    """Marshals, inline, a field whose class has a layout."""

    type: NamedType

    def __init__(self, fields: StructMarshaller) -> None:
        super().__init__(fields.type, fields.c_type)
        self._fields = fields
        self.owns_memory, self.needs_cleanup_list = fields.owns_memory, fields.needs_cleanup_list

    def emit_to_native(self, stub: StubContext, managed: Value, native: Value) -> None:
        with stub.emit_if_nonnull(stub.load_pointer(managed)) as instance:
            self._fields.emit_to_native(stub, objects.emit_payload_address(stub.emitter, instance), native)

    def emit_to_managed(self, stub: StubContext, managed: Value, native: Value) -> None:
        instance = objects.emit_allocate_object(stub.emitter, self.type).value
        self._fields.emit_to_managed(stub, objects.emit_payload_address(stub.emitter, instance), native)
        self.store_managed_value(stub, managed, instance)

    def emit_cleanup(self, stub: StubContext, managed: Value, native: Value) -> None:
        self._fields.emit_cleanup(stub, managed, native)


class ClassPointerMarshaller(IndirectMarshaller):
    """Marshals an argument whose class has a layout, by its run-time type, which may be a subclass."""

    type: NamedType

    def __init__(self, fields: StructMarshaller) -> None:
        super().__init__(fields.type)
        self._fields = fields
        self.needs_cleanup_list = fields.needs_cleanup_list or not fields.type.is_sealed
        self.default_direction = Direction.BOTH if fields.layout.has_blittable_members else Direction.IN

    def find_pinned_address(self, stub: StubContext, instance: Value) -> Value | None:
        return stub.emitter.emit_offset(instance, WORD_BYTES) if self._fields.layout.is_blittable else None

    def emit_native_size(self, stub: StubContext, instance: Value) -> Value:
        if self.type.is_sealed:
            return Constant(I64, self._fields.c_type.size)
        return stub.emit_corelib_call(f"{MARSHAL}::SizeOf(Object)", instance)

    def emit_new_instance(self, stub: StubContext, memory: Value) -> Value:
        return objects.emit_allocate_object(stub.emitter, self.type).value

    def write_contents(self, stub: StubContext, instance: Value, memory: Value) -> None:
        stub.emit_corelib_call(f"{STUB_HELPERS}::FmtClassUpdateNativeInternal", instance, memory, stub.cleanup_list)

    def read_contents(self, stub: StubContext, instance: Value, memory: Value) -> None:
        stub.emit_corelib_call(f"{STUB_HELPERS}::FmtClassUpdateCLRInternal", instance, memory)

    def release_contents(self, stub: StubContext, instance: Value, memory: Value) -> None:
        stub.emit_corelib_call(f"{STUB_HELPERS}::LayoutDestroyNativeInternal", instance, memory)


class ElementLoop:
    """Applies one marshaller to consecutive array elements."""

    def __init__(self, element_marshaller: Marshaller) -> None:
        self.element_marshaller = element_marshaller

    def _emit_loop(self, stub: StubContext, step: _Step, managed: Value, native: Value, count: Value) -> None:
        emitter = stub.emitter
        with emitter.emit_counted_loop(count) as index:
            element_address = emitter.emit_offset(managed, index, get_layout(self.element_marshaller.type).size)
            step(
                stub,
                element_address,
                emitter.emit_offset(emitter.emit_convert(native, PTR), index, self.element_marshaller.c_type.size),
            )

    def emit_byte_count(self, stub: StubContext, count: Value) -> Value:
        return stub.emitter.emit_binary("mul", count, self.element_marshaller.c_type.size)

    def emit_to_native(self, stub: StubContext, managed: Value, native: Value, count: Value) -> None:
        if self.element_marshaller.is_blittable:
            stub.emitter.emit_memcpy(stub.emitter.emit_convert(native, PTR), managed, self.emit_byte_count(stub, count))
        else:
            self._emit_loop(stub, self.element_marshaller.emit_to_native, managed, native, count)

    def emit_to_managed(self, stub: StubContext, managed: Value, native: Value, count: Value) -> None:
        if self.element_marshaller.is_blittable:
            stub.emitter.emit_memcpy(managed, native, self.emit_byte_count(stub, count))
        else:
            self._emit_loop(stub, self.element_marshaller.emit_to_managed, managed, native, count)

    def emit_cleanup(self, stub: StubContext, native: Value, count: Value) -> None:
        if self.element_marshaller.owns_memory:
            self._emit_loop(stub, self.element_marshaller.emit_cleanup, native, native, count)


class EmbeddedArrayMarshaller(Marshaller):
    """Marshals a `ByValArray` field."""

    def __init__(self, type_: Type, element_marshaller: Marshaller, length: int) -> None:
        super().__init__(type_, abi.make_array_type(element_marshaller.c_type, length))
        self._elements = ElementLoop(element_marshaller)
        self._length = Constant(I64, length)
        self.owns_memory, self.needs_cleanup_list = (
            element_marshaller.owns_memory,
            element_marshaller.needs_cleanup_list,
        )

    def emit_to_native(self, stub: StubContext, managed: Value, native: Value) -> None:
        emitter = stub.emitter
        with stub.emit_if_nonnull(stub.load_pointer(managed)) as array:
            with emitter.emit_if(emitter.emit_icmp("slt", _emit_length(stub, array), self._length), is_cold=True):
                emitter.emit_throw(
                    "System.ArgumentException",
                    "Type could not be marshaled because the length of an embedded array instance does not match "
                    "the declared length in the layout.",
                )
            self._elements.emit_to_native(stub, emitter.emit_offset(array, arrays.HEADER_BYTES), native, self._length)

    def emit_to_managed(self, stub: StubContext, managed: Value, native: Value) -> None:
        array = arrays.emit_new_vector(stub.emitter, self._elements.element_marshaller.type, self._length).value
        self._elements.emit_to_managed(stub, stub.emitter.emit_offset(array, arrays.HEADER_BYTES), native, self._length)
        self.store_managed_value(stub, managed, array)

    def emit_cleanup(self, stub: StubContext, managed: Value, native: Value) -> None:
        self._elements.emit_cleanup(stub, native, self._length)


class InlineArrayMarshaller(Marshaller):
    """Marshals all elements of a struct with `InlineArrayAttribute`, which declares only the first element."""

    def __init__(self, element_marshaller: Marshaller, length: int) -> None:
        super().__init__(element_marshaller.type, abi.make_array_type(element_marshaller.c_type, length))
        self._elements = ElementLoop(element_marshaller)
        self._length = Constant(I64, length)
        self.is_blittable = element_marshaller.is_blittable
        self.owns_memory, self.needs_cleanup_list = (
            element_marshaller.owns_memory,
            element_marshaller.needs_cleanup_list,
        )

    def emit_to_native(self, stub: StubContext, managed: Value, native: Value) -> None:
        self._elements.emit_to_native(stub, managed, native, self._length)

    def emit_to_managed(self, stub: StubContext, managed: Value, native: Value) -> None:
        self._elements.emit_to_managed(stub, managed, native, self._length)

    def emit_cleanup(self, stub: StubContext, managed: Value, native: Value) -> None:
        self._elements.emit_cleanup(stub, native, self._length)


class ArrayPointerMarshaller(IndirectMarshaller):
    """Marshals an array as `LPArray`."""

    def __init__(
        self, type_: Type, element_marshaller: Marshaller, data_offset: int, marshal_as: MarshalDescriptor
    ) -> None:
        super().__init__(type_)
        self._elements = ElementLoop(element_marshaller)
        self._data_offset = data_offset
        self._marshal_as = marshal_as
        self.needs_cleanup_list = element_marshaller.needs_cleanup_list

    def _emit_data_address(self, stub: StubContext, array: Value) -> Value:
        return stub.emitter.emit_offset(array, self._data_offset)

    def find_pinned_address(self, stub: StubContext, instance: Value) -> Value | None:
        return self._emit_data_address(stub, instance) if self._elements.element_marshaller.is_blittable else None

    def emit_native_size(self, stub: StubContext, instance: Value) -> Value:
        return self._elements.emit_byte_count(stub, _emit_length(stub, instance))

    def emit_new_instance(self, stub: StubContext, memory: Value) -> Value:
        """Emit the allocation of the managed array that will receive the elements in the native `memory`.

        Its length is `SizeConst` plus the size parameter, or 1 if neither is declared.
        """
        size, parameter = self._marshal_as.size, self._marshal_as.size_parameter
        length: Value = Constant(I64, size if size is not None else 1 if parameter is None else 0)
        if parameter is not None:
            length = stub.emitter.emit_binary("add", stub.load_size_argument(parameter), length)
        return arrays.emit_new_vector(stub.emitter, self._elements.element_marshaller.type, length).value

    def write_contents(self, stub: StubContext, instance: Value, memory: Value) -> None:
        self._elements.emit_to_native(
            stub, self._emit_data_address(stub, instance), memory, _emit_length(stub, instance)
        )

    def read_contents(self, stub: StubContext, instance: Value, memory: Value) -> None:
        self._elements.emit_to_managed(
            stub, self._emit_data_address(stub, instance), memory, _emit_length(stub, instance)
        )

    def release_contents(self, stub: StubContext, instance: Value, memory: Value) -> None:
        self._elements.emit_cleanup(stub, memory, _emit_length(stub, instance))


def _emit_length(stub: StubContext, array: Value) -> Value:
    return stub.emitter.emit_convert(arrays.emit_array_length(stub.emitter, array), I64)
