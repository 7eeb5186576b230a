"""Marshallers for objects that wrap a native handle, or an address that is valid while they are alive."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from domicile.compiler import arrays, calls, objects, value_access
from domicile.compiler.interop.marshal_as import MarshalDirectiveError
from domicile.compiler.interop.marshallers import STUB_HELPERS, Direction, Marshaller, StubContext
from domicile.compiler.ir.nodes import NULL, Value
from domicile.compiler.operands import Operand
from domicile.typesystem.errors import MissingMethod
from domicile.typesystem.types import NamedType

_MARSHALER = "System.StubHelpers.HandleMarshaler"


class CriticalHandleMarshaller(Marshaller):
    works_in_callbacks = False
    type: NamedType
    _field_changed_thrower = f"{_MARSHALER}::ThrowCriticalHandleFieldChanged"

    def _emit_handle_address(self, stub: StubContext, instance: Value) -> Value:
        return objects.emit_field_address(
            stub.emitter, Operand.from_type(self.type, instance), self.type.get_field("handle")
        )[0]

    def _load_handle(self, stub: StubContext, instance: Value) -> Value:
        return stub.load_pointer(self._emit_handle_address(stub, instance))

    @contextmanager
    def _borrow_handle(self, stub: StubContext, instance: Value) -> Iterator[Value]:
        yield self._load_handle(stub, instance)
        stub.emitter.emit_keep_alive(instance)

    def emit_to_native(self, stub: StubContext, managed: Value, native: Value) -> None:
        stub.emitter.emit_store(native, self._load_handle(stub, stub.load_pointer(managed)))

    def emit_to_managed(self, stub: StubContext, managed: Value, native: Value) -> None:
        """Emit a check that the handle field at `native` still equals the handle of the object stored at `managed`.

        The callee must not change the field, since a new handle would have no owner.
        """
        emitter, old_handle = stub.emitter, stub.emitter.spill_value(NULL)
        with stub.emit_if_nonnull(stub.load_pointer(managed)) as instance:
            emitter.emit_store(old_handle, self._load_handle(stub, instance))
        with emitter.emit_if(
            emitter.emit_icmp("ne", stub.load_pointer(old_handle), stub.load_pointer(native)), is_cold=True
        ):
            stub.emit_corelib_call(self._field_changed_thrower)

    @contextmanager
    def marshal_by_value(self, stub: StubContext, argument: Operand, direction: Direction) -> Iterator[Value]:
        with self._borrow_handle(stub, argument.value) as handle:
            yield stub.emitter.spill_value(handle)

    def require_constructor(self) -> None:
        if self.type.is_abstract:
            raise MarshalDirectiveError(
                f"A returned handle must have a concrete type, not the abstract type '{self.type}'."
            )
        if not self.type.default_constructor:
            raise MissingMethod(f"A handle cannot be returned as '{self.type}', which has no default constructor.")

    @contextmanager
    def marshal_by_reference(self, stub: StubContext, address: Value, direction: Direction) -> Iterator[Value]:
        """Yield a native buffer for the handle at `address`, which is passed by reference in `direction`.

        The owner of an output handle is created before the call, so that a throw leaks no handle.
        """
        emitter = stub.emitter
        owner = calls.emit_default_newobj(emitter, self.type).value if Direction.OUT in direction else None
        with ExitStack() as scopes:
            if owner and Direction.IN not in direction:
                old_handle = self._load_handle(stub, owner)
            else:
                old_handle = scopes.enter_context(self._borrow_handle(stub, stub.load_pointer(address)))
            buffer = emitter.spill_value(old_handle)
            if owner:
                scopes.enter_context(
                    emitter.emit_try_finally(
                        lambda: self._store_returned_handle(stub, owner, address, buffer, old_handle)
                    )
                )
            yield buffer
            if owner and Direction.IN not in direction:
                self.store_managed_value(stub, address, owner)

    def _store_returned_handle(
        self, stub: StubContext, owner: Value, address: Value, buffer: Value, old_handle: Value
    ) -> None:
        emitter, new_handle = stub.emitter, stub.load_pointer(buffer)
        with emitter.emit_if(emitter.emit_icmp("ne", new_handle, old_handle)):
            emitter.emit_store(self._emit_handle_address(stub, owner), new_handle)
            self.store_managed_value(stub, address, owner)


class SafeHandleMarshaller(CriticalHandleMarshaller):
    """Marshals a `SafeHandle`.

    It holds a reference count, so that no other thread can close the handle during the call.
    """

    needs_cleanup_list = True
    _field_changed_thrower = f"{_MARSHALER}::ThrowSafeHandleFieldChanged"

    @contextmanager
    def _borrow_handle(self, stub: StubContext, instance: Value) -> Iterator[Value]:
        handle = stub.emit_corelib_call(f"{STUB_HELPERS}::SafeHandleAddRef", instance, stub.emitter.allocate_slot(1))
        with stub.emitter.emit_try_finally(
            lambda: stub.emit_corelib_call(f"{STUB_HELPERS}::SafeHandleRelease", instance)
        ):
            yield stub.emitter.emit_convert(handle, NULL.type)

    def emit_to_native(self, stub: StubContext, managed: Value, native: Value) -> None:
        handle = stub.emit_corelib_call(
            f"{_MARSHALER}::ConvertSafeHandleToNative", stub.load_pointer(managed), stub.cleanup_list
        )
        stub.emitter.emit_store(native, handle)


class PointerArgumentMarshaller(Marshaller):
    """Marshals a struct as a pointer. The struct can only be a by-value argument to unmanaged code."""

    works_in_callbacks = False
    type: NamedType

    def emit_pointer(self, stub: StubContext, argument: Operand) -> Value:
        raise NotImplementedError

    def load_field(self, stub: StubContext, argument: Operand, name: str) -> Value:
        return objects.emit_load_field(stub.emitter, argument, self.type.get_field(name)).value

    @contextmanager
    def marshal_by_value(self, stub: StubContext, argument: Operand, direction: Direction) -> Iterator[Value]:
        yield stub.emitter.spill_value(self.emit_pointer(stub, argument))


class HandleRefMarshaller(PointerArgumentMarshaller):
    def emit_pointer(self, stub: StubContext, argument: Operand) -> Value:
        return self.load_field(stub, argument, "_handle")


class ArrayWithOffsetMarshaller(PointerArgumentMarshaller):
    def emit_pointer(self, stub: StubContext, argument: Operand) -> Value:
        emitter, array = stub.emitter, self.load_field(stub, argument, "m_array")
        start = emitter.emit_offset(
            emitter.emit_offset(array, arrays.HEADER_BYTES), self.load_field(stub, argument, "m_offset")
        )
        return emitter.emit_select(emitter.emit_is_null(array), NULL, start)


class StructPointerMarshaller(PointerArgumentMarshaller):
    """Marshals a `Guid` or a `decimal` as `LPStruct`."""

    works_in_callbacks = True

    def emit_pointer(self, stub: StubContext, argument: Operand) -> Value:
        return value_access.spill_operand(stub.emitter, argument, self.type)

    def emit_to_managed(self, stub: StubContext, managed: Value, native: Value) -> None:
        with stub.emit_if_nonnull(stub.load_pointer(native)) as memory:
            value_access.store_value(
                stub.emitter, managed, value_access.load_value(stub.emitter, memory, self.type), self.type
            )
