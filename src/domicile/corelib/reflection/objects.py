"""Conversions between handles and their managed reflection objects, and from query results to managed arrays."""

from typing import cast

from domicile.native.declarations import bootstrap, calls, declare_state, inline, managed, native, query
from domicile.native.objects import (
    TYPE_DESC_TAG,
    FieldHandle,
    MethodHandle,
    MethodTable,
    ModuleHandle,
    TypeDesc,
    TypeHandle,
    TypeList,
    TypeObject,
    get_core_method_table,
)
from domicile.native.primitives import (
    I32,
    NULL,
    U8,
    WORD_BYTES,
    Items,
    Managed,
    Ptr,
    Struct,
    atomic_load,
    compare_exchange,
    external,
    get_data_pointer,
    get_function_address,
    get_struct_size,
    take_address,
)
from domicile.runtime.arenas import allocate_with_owner
from domicile.runtime.casts import is_type_desc
from domicile.runtime.gc.allocation import allocate_array, allocate_object
from domicile.runtime.libc import memmove

_ORDINAL = 4
_ORDINAL_IGNORE_CASE = 5


@managed("System.Reflection.RuntimeAssembly")
class RuntimeAssembly(Managed):
    m_assembly: ModuleHandle


@managed("System.Reflection.RuntimeModule")
class RuntimeModule(Managed):
    m_runtimeAssembly: RuntimeAssembly
    m_pData: ModuleHandle


class ExposedAssembly(Struct):
    module: ModuleHandle
    next: ExposedAssembly


class ExposedAssemblies(Struct):
    """The assemblies that have a `RuntimeAssembly`, newest first."""

    newest: ExposedAssembly


exposed_assemblies = declare_state(ExposedAssemblies)


@query
def extend_type_list(types: TypeList, last: TypeHandle) -> TypeList:
    external()


@calls("System.RuntimeMethodInfoStub::FromPtr")
def create_method_object(method: MethodHandle) -> object:
    external()


@calls("System.RuntimeFieldInfoStub::FromPtr")
def create_field_object(field: FieldHandle) -> object:
    external()


@calls("System.IRuntimeMethodInfo::get_Value")
def get_method_handle(method: object) -> MethodHandle:
    external()


@calls("System.String::Equals(String,String,StringComparison)")
def _are_strings_equal(left: str, right: str, comparison: I32) -> bool:
    external()


@native
def are_names_equal(left: str, right: str, ignores_case: bool) -> bool:
    return _are_strings_equal(left, right, _ORDINAL_IGNORE_CASE if ignores_case else _ORDINAL)


@inline
def get_type_handle(type_: object) -> TypeHandle:
    return cast(TypeObject, type_).handle


@inline
def get_type_desc(type_: TypeHandle) -> TypeDesc:
    return cast(TypeDesc, cast(int, type_) - TYPE_DESC_TAG)


@native
def get_type_object(type_: TypeHandle) -> object:
    return (
        get_type_desc(type_).exposed_object if is_type_desc(type_) else cast(MethodTable, type_).auxiliary.type_object
    )


@inline
def get_payload_address(instance: object) -> int:
    """Return the address of the first field of `instance`, or of the value if `instance` is a box."""
    return cast(int, instance) + WORD_BYTES


@native
def append_types(types: TypeList, handles: Ptr[TypeHandle], count: int) -> TypeList:
    for index in range(count):
        types = extend_type_list(types, handles[index])
    return types


@native
def get_assembly_object(module: ModuleHandle) -> object:
    if module.assembly_object is NULL:
        assembly = cast(RuntimeAssembly, allocate_object(get_core_method_table(RuntimeAssembly)))
        assembly.m_assembly = module
        if compare_exchange(take_address(module.assembly_object), NULL, cast(object, assembly)) is NULL:
            _link_assembly(module)
    return module.assembly_object


@bootstrap
def _unlink_assembly(unloaded: ExposedAssembly) -> None:
    link = take_address(exposed_assemblies.newest)
    while link[0] and link[0] is not unloaded:
        link = take_address(link[0].next)
    if link[0]:
        link[0] = unloaded.next


@native
def _link_assembly(module: ModuleHandle) -> None:
    link = cast(
        ExposedAssembly,
        allocate_with_owner(
            cast(int, module), get_struct_size(ExposedAssembly), get_function_address(_unlink_assembly)
        ),
    )
    link.module = module
    while True:
        link.next = atomic_load(take_address(exposed_assemblies.newest))
        if compare_exchange(take_address(exposed_assemblies.newest), link.next, link) is link.next:
            return


@native
def get_module_object(module: ModuleHandle) -> object:
    if module.module_object is NULL:
        new_module = cast(RuntimeModule, allocate_object(get_core_method_table(RuntimeModule)))
        new_module.m_pData = module
        new_module.m_runtimeAssembly = cast(RuntimeAssembly, get_assembly_object(module))
        compare_exchange(take_address(module.module_object), NULL, cast(object, new_module))
    return module.module_object


@calls("System.Reflection.TypeNameResolver::GetTypeReferencedByCustomAttribute")
def _find_type(name: str, module: object) -> object:
    external()


@native
def resolve_type_name(name: str, module: ModuleHandle) -> object:
    """Resolve the type `name` in a custom attribute of `module`. This may run the application's resolve callbacks."""
    return _find_type(name, get_module_object(module))


@native
def create_object_array(array_type: MethodTable, items: Items[object]) -> object:
    array = cast(list[object], allocate_array(array_type, len(items)))
    for index in range(len(items)):
        array[index] = items[index]
    return array


@native
def create_type_array(types: Items[object], is_internal: int) -> object:
    """Return `types` as a `RuntimeType[]` for CoreLib if `is_internal`, or else as a `Type[]` for the application."""
    return create_object_array(
        get_core_method_table("System.RuntimeType[]") if is_internal else get_core_method_table("System.Type[]"), types
    )


@native
def create_byte_array(content: Items[U8]) -> object:
    array = cast(list[U8], allocate_array(get_core_method_table("System.Byte[]"), len(content)))
    memmove(cast(int, get_data_pointer(array)), cast(int, get_data_pointer(content)), len(content))
    return array
