"""The stub that marshals the fields of one type, for calls and for methods such as `Marshal.StructureToPtr`."""

from domicile.compiler import value_access
from domicile.compiler.emitter import Compilation
from domicile.compiler.interop.composites import StructOperation, get_struct_stub_parameters
from domicile.compiler.interop.marshaller_selection import compute_native_layout
from domicile.compiler.interop.marshallers import StubContext
from domicile.compiler.thunks import begin_thunk, register_thunk
from domicile.metadata.flags import ElementType as E
from domicile.typesystem.types import NamedType


@register_thunk("struct")
def build_struct_stub(compilation: Compilation, type_: NamedType) -> None:
    layout, void = compute_native_layout(type_), compilation.system.get_primitive_type(E.VOID)
    emitter, arguments = begin_thunk(compilation, get_struct_stub_parameters(compilation.system), void)
    managed, native, operation, cleanup_list = (argument.value for argument in arguments)
    stub = StubContext(emitter, cleanup_list)

    def apply_to_members(method_name: str) -> None:
        for member in layout.members:
            addresses = (
                emitter.emit_offset(managed, member.managed_offset),
                emitter.emit_offset(native, member.native_offset),
            )
            getattr(member.marshaller, method_name)(stub, *addresses)

    with emitter.emit_if(emitter.emit_icmp("eq", operation, StructOperation.TO_NATIVE)):
        emitter.emit_memset(native, layout.c_type.size)
        with emitter.emit_try_finally(lambda: apply_to_members("emit_cleanup"), on_fault_only=True):
            apply_to_members("emit_to_native")
    with emitter.emit_if(emitter.emit_icmp("eq", operation, StructOperation.TO_MANAGED)):
        apply_to_members("emit_to_managed")
    with emitter.emit_if(emitter.emit_icmp("eq", operation, StructOperation.RELEASE)):
        apply_to_members("emit_cleanup")
        emitter.emit_memset(native, layout.c_type.size)
    value_access.emit_return(emitter, None, void)
