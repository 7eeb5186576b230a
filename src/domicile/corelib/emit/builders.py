"""`AssemblyBuilder` and the related builders.

Each call is sent as a message that names a method of the engine's `ModuleEditor`.
"""

from typing import cast

from domicile.corelib.emit.collection_trigger import release_emitted_arena
from domicile.corelib.emit.serialization import Message
from domicile.corelib.loading.binders import AssemblyLoadContext, decode_binder
from domicile.corelib.loading.loaded_assemblies import raise_assembly_load
from domicile.corelib.protection.caller_trust import get_new_code_trust
from domicile.corelib.reflection.assemblies import ANY_VERSION, NameParts
from domicile.corelib.reflection.loader_allocators import COLLECTIBLE_REFERENCE_MESSAGE
from domicile.corelib.reflection.objects import get_assembly_object
from domicile.metadata.flags import ElementType as E
from domicile.native.declarations import calls, implements, inline, native, query, request
from domicile.native.objects import MethodHandle, ModuleHandle, TypeHandle
from domicile.native.primitives import (
    I32,
    NULL,
    U16,
    WORD_BYTES,
    Ptr,
    Struct,
    allocate_local,
    external,
    get_struct_size,
    take_address,
)
from domicile.runtime.arenas import find_arena
from domicile.runtime.throw_helpers import ArgumentException, NotSupportedException, OutOfMemoryException

Name = Ptr[U16]

_COLLECT = 0x8  # A flag of `AssemblyBuilderAccess`.


class EditError:
    FULL = -1
    COLLECTIBLE = -2


class ExceptionHandler(Struct):
    """CoreLib's `ExceptionHandler`."""

    catch_type_token: I32
    try_start: I32
    try_end: I32
    filter: I32
    handler_start: I32
    handler_end: I32
    kind: I32


class EditMessage(Message):
    module: ModuleHandle

    def begin_edit(self, module: ModuleHandle, operation: bytes) -> EditMessage:
        self.module = module
        self.write_c_string(operation)
        return self


@request
def create_assembly(message: Message, binder: int, is_collectible: int) -> ModuleHandle:
    external()


@request
def edit_module(module: ModuleHandle, message: Message) -> int:
    """Apply the edit `message` to `module`. Return a token, or an `EditError`."""
    external()


@query
def query_created_type(module: ModuleHandle, token: int) -> object:
    external()


@query
def query_unfinished_dependency(module: ModuleHandle, token: int) -> str:
    """Return the name of an unfinished type that is required to load the type `token` of `module`, or NULL."""
    external()


@calls("System.Runtime.Loader.AssemblyLoadContext::OnTypeResolve")
def _raise_type_resolve(assembly: object, name: str) -> object:
    external()


@inline
def _begin_edit(module: ModuleHandle, operation: bytes) -> Message:
    return allocate_local(EditMessage).begin_edit(module, operation)


@native
def _send_edit(message: Message) -> int:
    token = edit_module(cast(EditMessage, message).module, message)
    message.free_buffer()
    if token == EditError.COLLECTIBLE:
        raise NotSupportedException(COLLECTIBLE_REFERENCE_MESSAGE)
    if token == EditError.FULL:
        raise OutOfMemoryException("The dynamic assembly exceeds the size limits of ECMA-335 metadata.")
    return token


@native
def _write_tokens(message: Message, tokens: Ptr[I32]) -> Message:
    """Append the zero-terminated list `tokens` to `message`."""
    while tokens and tokens[0]:
        message.write_number(tokens[0])
        tokens += 1
    return message


@implements("AppDomain_CreateDynamicAssembly")
def define_assembly(
    context: Ptr[AssemblyLoadContext], name: NameParts, algorithm: I32, access: I32, result: Ptr[object]
) -> None:
    binder = context[0]._nativeAssemblyLoadContext if context[0] else 0
    decode_binder(binder)  # Throws if the context is unloaded.
    if not name.name or not name.name[0]:
        raise ArgumentException("AssemblyName.Name cannot be null or an empty string.")
    trust_level = get_new_code_trust()
    message = allocate_local(Message).write_number(trust_level).write_number(algorithm)
    for part in range(4):
        message.write_number(take_address(name.major)[part] % ANY_VERSION)
    message.write_number(name.flags).write_bytes(cast(int, name.key), name.key_size).write_wide_string(
        name.name
    ).write_wide_string(name.culture)
    module = create_assembly(message, binder, access & _COLLECT)
    message.free_buffer()
    module.binder = binder  # This reference also keeps a collectible context alive.
    result[0] = get_assembly_object(module)
    if access & _COLLECT:
        release_emitted_arena(find_arena(cast(int, module)))
    raise_assembly_load(result[0])


@implements("ModuleBuilder_GetTypeRef")
def define_type_ref(module: ModuleHandle, name: Name, declaring_module: ModuleHandle, enclosing: I32) -> I32:
    return _send_edit(
        _begin_edit(module, b"define_type_ref")
        .write_wide_string(name)
        .write_handle(declaring_module)
        .write_number(enclosing)
    )


@implements("ModuleBuilder_GetMemberRef")
def define_member_ref_from_token(module: ModuleHandle, declaring_module: ModuleHandle, parent: I32, token: I32) -> I32:
    return _send_edit(
        _begin_edit(module, b"define_member_ref_from_token")
        .write_number(parent)
        .write_handle(declaring_module)
        .write_number(token)
    )


@implements("ModuleBuilder_GetMemberRefOfMethodInfo")
def define_method_ref(module: ModuleHandle, parent: I32, method: MethodHandle) -> I32:
    return _send_edit(_begin_edit(module, b"define_method_ref").write_number(parent).write_handle(method))


@implements("ModuleBuilder_GetMemberRefOfFieldInfo")
def define_field_ref(module: ModuleHandle, parent: I32, owner: TypeHandle, token: I32) -> I32:
    return _send_edit(
        _begin_edit(module, b"define_field_ref").write_number(parent).write_handle(owner).write_number(token)
    )


@implements("ModuleBuilder_GetMemberRefFromSignature", "ModuleBuilder_GetArrayMethodToken")
def define_member_ref(module: ModuleHandle, parent: I32, name: Name, signature: int, size: I32) -> I32:
    return _send_edit(
        _begin_edit(module, b"define_member_ref")
        .write_number(parent)
        .write_wide_string(name)
        .write_bytes(signature, size)
    )


@implements("ModuleBuilder_GetTokenFromTypeSpec")
def define_type_spec(module: ModuleHandle, signature: int, size: I32) -> I32:
    return _send_edit(_begin_edit(module, b"define_type_spec").write_bytes(signature, size))


@implements("TypeBuilder_DefineMethodSpec")
def define_method_spec(module: ModuleHandle, method: I32, arguments: int, size: I32) -> I32:
    return _send_edit(_begin_edit(module, b"define_method_spec").write_number(method).write_bytes(arguments, size))


@implements("TypeBuilder_GetTokenFromSig")
def define_signature(module: ModuleHandle, signature: int, size: I32) -> I32:
    return _send_edit(_begin_edit(module, b"define_signature").write_bytes(signature, size))


@implements("ModuleBuilder_GetStringConstant")
def define_string(module: ModuleHandle, chars: Name, length: I32) -> I32:
    return _send_edit(_begin_edit(module, b"define_string").write_chars(chars, length))


@implements("TypeBuilder_DefineType")
def define_type(module: ModuleHandle, name: Name, base: I32, flags: I32, enclosing: I32, interfaces: Ptr[I32]) -> I32:
    message = (
        _begin_edit(module, b"define_type")
        .write_wide_string(name)
        .write_number(base)
        .write_number(flags)
        .write_number(enclosing)
    )
    return _send_edit(_write_tokens(message, interfaces))


@implements("TypeBuilder_SetParentType")
def set_base_type(module: ModuleHandle, type_: I32, base: I32) -> None:
    _send_edit(_begin_edit(module, b"set_base_type").write_number(type_).write_number(base))


@implements("TypeBuilder_AddInterfaceImpl")
def add_interface(module: ModuleHandle, type_: I32, interface: I32) -> None:
    _send_edit(_begin_edit(module, b"add_interface").write_number(type_).write_number(interface))


@implements("TypeBuilder_SetClassLayout")
def set_class_layout(module: ModuleHandle, type_: I32, packing: I32, size: I32) -> None:
    _send_edit(_begin_edit(module, b"set_class_layout").write_number(type_).write_number(packing).write_number(size))


@implements("TypeBuilder_DefineGenericParam")
def define_generic_parameter(
    module: ModuleHandle, name: Name, owner: I32, flags: I32, number: I32, constraints: Ptr[I32]
) -> I32:
    message = (
        _begin_edit(module, b"define_generic_parameter")
        .write_wide_string(name)
        .write_number(owner)
        .write_number(flags)
        .write_number(number)
    )
    return _send_edit(_write_tokens(message, constraints))


@implements("TypeBuilder_DefineField")
def define_field(module: ModuleHandle, owner: I32, name: Name, signature: int, size: I32, flags: I32) -> I32:
    return _send_edit(
        _begin_edit(module, b"define_field")
        .write_number(owner)
        .write_wide_string(name)
        .write_bytes(signature, size)
        .write_number(flags)
    )


@implements("TypeBuilder_SetFieldLayoutOffset")
def set_field_offset(module: ModuleHandle, field: I32, offset: I32) -> None:
    _send_edit(_begin_edit(module, b"set_field_offset").write_number(field).write_number(offset))


@implements("ModuleBuilder_SetFieldRVAContent")
def set_field_data(module: ModuleHandle, field: I32, content: int, size: I32) -> None:
    _send_edit(
        _begin_edit(module, b"set_field_data")
        .write_number(field)
        .write_bytes(content, size if content else 0)
        .write_number(size)
    )


@implements("TypeBuilder_SetConstantValue")
def set_constant(module: ModuleHandle, parent: I32, element: I32, value: int) -> None:
    message = _begin_edit(module, b"set_constant").write_number(parent).write_number(element)
    if element == E.STRING:
        _send_edit(message.write_wide_string(cast(Name, value)))
    else:  # `value` points into a box or at a `long`, so reading a whole word is safe.
        _send_edit(message.write_bytes(value, WORD_BYTES if value else 0))


@implements("TypeBuilder_DefineMethod")
def define_method(module: ModuleHandle, owner: I32, name: Name, signature: int, size: I32, flags: I32) -> I32:
    return _send_edit(
        _begin_edit(module, b"define_method")
        .write_number(owner)
        .write_wide_string(name)
        .write_bytes(signature, size)
        .write_number(flags)
    )


@implements("TypeBuilder_SetMethodImpl")
def set_implementation_flags(module: ModuleHandle, method: I32, flags: I32) -> None:
    _send_edit(_begin_edit(module, b"set_implementation_flags").write_number(method).write_number(flags))


@implements("TypeBuilder_SetParamInfo")
def define_parameter(module: ModuleHandle, method: I32, sequence: I32, flags: I32, name: Name) -> I32:
    return _send_edit(
        _begin_edit(module, b"define_parameter")
        .write_number(method)
        .write_number(sequence)
        .write_number(flags)
        .write_wide_string(name)
    )


@implements("TypeBuilder_SetPInvokeData")
def set_pinvoke_map(module: ModuleHandle, library: Name, name: Name, method: I32, flags: I32) -> None:
    _send_edit(
        _begin_edit(module, b"set_pinvoke_map")
        .write_number(method)
        .write_wide_string(library)
        .write_wide_string(name)
        .write_number(flags)
    )


@implements("TypeBuilder_SetMethodIL")
def set_method_body(
    module: ModuleHandle,
    method: I32,
    init_locals: I32,
    code: int,
    code_size: I32,
    variables: int,
    variables_size: I32,
    max_stack: I32,
    handlers: int,
    handler_count: I32,
) -> None:
    message = (
        _begin_edit(module, b"set_method_body")
        .write_number(method)
        .write_number(init_locals)
        .write_number(max_stack)
        .write_bytes(code, code_size)
    )
    _send_edit(
        message.write_bytes(variables, variables_size).write_bytes(
            handlers, handler_count * get_struct_size(ExceptionHandler)
        )
    )


@implements("TypeBuilder_DefineMethodImpl")
def define_override(module: ModuleHandle, owner: I32, body: I32, declaration: I32) -> None:
    _send_edit(_begin_edit(module, b"define_override").write_number(owner).write_number(body).write_number(declaration))


@implements("TypeBuilder_DefineProperty")
def define_property(module: ModuleHandle, owner: I32, name: Name, flags: I32, signature: int, size: I32) -> I32:
    return _send_edit(
        _begin_edit(module, b"define_property")
        .write_number(owner)
        .write_wide_string(name)
        .write_number(flags)
        .write_bytes(signature, size)
    )


@implements("TypeBuilder_DefineEvent")
def define_event(module: ModuleHandle, owner: I32, name: Name, flags: I32, type_: I32) -> I32:
    return _send_edit(
        _begin_edit(module, b"define_event")
        .write_number(owner)
        .write_wide_string(name)
        .write_number(flags)
        .write_number(type_)
    )


@implements("TypeBuilder_DefineMethodSemantics")
def define_accessor(module: ModuleHandle, association: I32, role: I32, method: I32) -> None:
    _send_edit(
        _begin_edit(module, b"define_accessor").write_number(association).write_number(role).write_number(method)
    )


@implements("TypeBuilder_DefineCustomAttribute")
def define_attribute(module: ModuleHandle, parent: I32, constructor: I32, value: int, size: I32) -> None:
    _send_edit(
        _begin_edit(module, b"define_attribute").write_number(parent).write_number(constructor).write_bytes(value, size)
    )


@implements("TypeBuilder_TermCreateClass")
def finish_type(module: ModuleHandle, type_: I32, result: Ptr[object]) -> None:
    """Create the type of `module` with the token `type_`, and store its type object in `result`.

    `TypeResolve` is raised once for each unfinished dependency.
    """
    token, resolved_name = _send_edit(_begin_edit(module, b"finish_type").write_number(type_)), cast(str, NULL)
    while (name := query_unfinished_dependency(module, token)) is not NULL and name is not resolved_name:
        _raise_type_resolve(get_assembly_object(module), name)
        resolved_name = name
    result[0] = query_created_type(module, token)
