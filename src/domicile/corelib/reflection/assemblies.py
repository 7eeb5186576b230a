"""`RuntimeAssembly`: an assembly's identity, references and resources."""

from typing import cast

from domicile.corelib.reflection.modules import read_scope_name
from domicile.corelib.reflection.objects import (
    RuntimeAssembly,
    are_names_equal,
    create_byte_array,
    create_method_object,
    get_assembly_object,
    get_module_object,
)
from domicile.metadata.schema import THIS_ASSEMBLY
from domicile.native.declarations import calls, implements, native, query
from domicile.native.objects import MethodHandle, ModuleHandle, get_core_method_table
from domicile.native.primitives import I32, NULL, U8, U16, U32, Inline, Items, Ptr, Struct, external, get_data_pointer
from domicile.runtime.domain import domain
from domicile.runtime.gc.allocation import allocate_array, allocate_object
from domicile.runtime.text import create_string_from_utf16, decode_c_string
from domicile.runtime.throw_helpers import ArgumentException, ArgumentNullException

ANY_VERSION = 0xFFFF  # The value of an unspecified version component.
_NO_RESOURCE = -1
_EMBEDDED_IN_MANIFEST = 0x5  # A `ResourceLocation`.


class NameParts(Struct):
    """CoreLib's `NativeAssemblyNameParts`."""

    name: Ptr[U16]
    major: U16
    minor: U16
    build: U16
    revision: U16
    culture: Ptr[U16]
    key: Ptr[U8]  # The public key or its token.
    key_size: I32
    flags: I32


class AssemblyIdentity(Struct):
    parts: Inline[NameParts]
    public_key: Items[U8]
    display_name: str
    hash_algorithm: I32
    is_dynamic: bool


@query
def query_assembly_identity(module: ModuleHandle) -> AssemblyIdentity:
    external()


@query
def query_assembly_references(module: ModuleHandle) -> Items[Inline[NameParts]]:
    external()


@query
def query_entry_point(module: ModuleHandle) -> MethodHandle:
    external()


@query
def query_resource_names(module: ModuleHandle) -> Items[bytes]:
    external()


@query
def query_resource_content(module: ModuleHandle, index: int) -> Items[U8]:
    """Return the content of the resource at `index` in `module`, or NULL if the resource is not embedded."""
    external()


@query
def query_assembly_path(module: ModuleHandle) -> bytes:
    """Return the file path of `module`, or an empty path if `module` was loaded from bytes.

    The result is not a string literal, since literals outlive their assemblies.
    """
    external()


@calls("System.Reflection.AssemblyName::.ctor(NativeAssemblyNameParts*)")
def _construct_name(name: object, parts: NameParts) -> None:
    external()


@calls("System.Runtime.Loader.AssemblyLoadContext::OnResourceResolve")
def _raise_resource_resolve(assembly: object, name: str) -> RuntimeAssembly:
    external()


@native
def create_assembly_name(parts: NameParts) -> object:
    name = allocate_object(get_core_method_table("System.Reflection.AssemblyName"))
    _construct_name(name, parts)
    return name


@implements("AssemblyNative_GetEntryAssembly")
def get_entry_assembly(result: Ptr[object]) -> None:
    """Store the entry assembly in `result`. An embedded domain has no entry assembly."""
    if domain.program.main:
        result[0] = get_assembly_object(domain.program.assembly)


@implements("System.Reflection.RuntimeAssembly::GetTokenInternal")
def get_token() -> I32:
    return THIS_ASSEMBLY


@implements("System.Reflection.RuntimeAssembly::GetIsDynamic")
def is_dynamic(module: ModuleHandle) -> bool:
    return query_assembly_identity(module).is_dynamic


@implements("AssemblyNative_GetFullName")
def get_display_name(module: ModuleHandle, result: Ptr[str]) -> None:
    result[0] = query_assembly_identity(module).display_name


@implements("AssemblyNative_GetSimpleName")
def get_simple_name(module: ModuleHandle, result: Ptr[str]) -> None:
    result[0] = create_string_from_utf16(query_assembly_identity(module).parts.name)


@implements("AssemblyNative_GetLocale")
def get_culture(module: ModuleHandle, result: Ptr[str]) -> None:
    culture = query_assembly_identity(module).parts.culture
    if culture[0]:
        result[0] = create_string_from_utf16(culture)


@implements("AssemblyNative_GetVersion")
def get_version(module: ModuleHandle, major: Ptr[I32], minor: Ptr[I32], build: Ptr[I32], revision: Ptr[I32]) -> None:
    parts = query_assembly_identity(module).parts
    major[0], minor[0], build[0], revision[0] = parts.major, parts.minor, parts.build, parts.revision


@implements("AssemblyNative_GetFlags")
def get_flags(module: ModuleHandle) -> I32:
    return query_assembly_identity(module).parts.flags


@implements("AssemblyNative_GetHashAlgorithm")
def get_hash_algorithm(module: ModuleHandle) -> I32:
    return query_assembly_identity(module).hash_algorithm


@implements("AssemblyNative_GetPublicKey")
def get_public_key(module: ModuleHandle, result: Ptr[object]) -> None:
    result[0] = create_byte_array(query_assembly_identity(module).public_key)


@implements("RuntimeModule_GetFullyQualifiedName")
def get_module_path(module: ModuleHandle, result: Ptr[str]) -> None:
    result[0] = decode_c_string(query_assembly_path(module)) if query_assembly_path(module)[0] else "<Unknown>"


@implements("AssemblyNative_GetLocation")
def get_location(module: ModuleHandle, result: Ptr[str]) -> None:
    result[0] = decode_c_string(query_assembly_path(module))


@implements("AssemblyNative_GetCodeBase")
def get_code_base(module: ModuleHandle, result: Ptr[str]) -> I32:
    result[0] = f"file://{decode_c_string(query_assembly_path(module))}" if query_assembly_path(module)[0] else ""
    return True


@implements("AssemblyNative_GetEntryPoint")
def get_entry_point(module: ModuleHandle, result: Ptr[object]) -> None:
    if method := query_entry_point(module):
        result[0] = create_method_object(method)


@implements("AssemblyNative_GetReferencedAssemblies")
def get_references(module: ModuleHandle, result: Ptr[object]) -> None:
    references = query_assembly_references(module)
    names = cast(
        list[object], allocate_array(get_core_method_table("System.Reflection.AssemblyName[]"), len(references))
    )
    for index in range(len(names)):
        names[index] = create_assembly_name(references[index])
    result[0] = names


@implements("System.Reflection.RuntimeAssembly::GetManifestModule")
def get_manifest_module(assembly: RuntimeAssembly) -> object:
    return get_module_object(assembly.m_assembly)


@implements("AssemblyNative_GetModule")
def get_module(module: ModuleHandle, name: Ptr[U16], result: Ptr[object]) -> None:
    if name and are_names_equal(read_scope_name(module), create_string_from_utf16(name), True):
        result[0] = get_module_object(module)


@implements("AssemblyNative_GetModules")
def get_modules(module: ModuleHandle, loads: I32, includes_resources: I32, result: Ptr[object]) -> None:
    modules = cast(list[object], allocate_array(get_core_method_table("System.Reflection.RuntimeModule[]"), 1))
    modules[0] = get_module_object(module)
    result[0] = modules


@implements("AssemblyNative_GetManifestResourceNames")
def get_resource_names(module: ModuleHandle, result: Ptr[object]) -> None:
    encoded = query_resource_names(module)
    names = cast(list[str], allocate_array(get_core_method_table("System.String[]"), len(encoded)))
    for index in range(len(names)):
        names[index] = decode_c_string(encoded[index])
    result[0] = names


@native
def _find_embedded_resource(module: ModuleHandle, name: str) -> Items[U8]:
    names = query_resource_names(module)
    for index in range(len(names)):
        if are_names_equal(decode_c_string(names[index]), name, False):
            return query_resource_content(module, index)
    return cast(Items[U8], NULL)


@native
def _find_resource(module: ModuleHandle, chars: Ptr[U16]) -> Items[U8]:
    if not chars:
        raise ArgumentNullException(NULL, "String reference not set to an instance of a String.")
    if not chars[0]:
        raise ArgumentException("String cannot have zero length.")
    name = create_string_from_utf16(chars)
    content = _find_embedded_resource(module, name)
    if content is NULL and (other := _raise_resource_resolve(get_assembly_object(module), name)):
        return _find_embedded_resource(other.m_assembly, name)
    return content


@implements("AssemblyNative_GetResource")
def get_resource(module: ModuleHandle, name: Ptr[U16], size: Ptr[U32]) -> Ptr[U8]:
    content = _find_resource(module, name)
    if content is NULL:
        return cast(Ptr[U8], NULL)
    size[0] = len(content)
    return get_data_pointer(content)


@implements("AssemblyNative_GetManifestResourceInfo")
def get_resource_location(module: ModuleHandle, name: Ptr[U16]) -> I32:
    return _NO_RESOURCE if _find_resource(module, name) is NULL else _EMBEDDED_IN_MANIFEST
