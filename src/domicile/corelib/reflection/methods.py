"""`RuntimeMethodHandle`, and enumeration of a type's methods."""

from typing import cast

from domicile.corelib.reflection.objects import (
    append_types,
    create_byte_array,
    create_method_object,
    create_type_array,
    extend_type_list,
    get_method_handle,
    get_type_handle,
)
from domicile.native.declarations import implements, managed, native, query
from domicile.native.objects import Entry, MethodHandle, MethodTable, TypeHandle, TypeList, get_core_method_table
from domicile.native.primitives import I32, NULL, U8, Inline, Items, Managed, Ptr, Struct, external
from domicile.runtime.casts import is_type_desc
from domicile.runtime.gc.allocation import allocate_array, allocate_object


class MethodMetadata(Struct):
    handle: MethodHandle
    next: MethodHandle  # The next method of the declaring type.
    generic: MethodHandle  # This method without its method type arguments.
    definition: MethodHandle  # This method without any type arguments.
    owner: MethodTable
    name: bytes
    copy: int  # The `MethodCopy` of a dynamic method, which `corelib/emit/dynamic_methods.py` sets.
    token: I32
    attributes: I32
    impl_attributes: I32
    slot: I32  # Past the end of the vtable if it has none.
    arity: I32
    is_constructor: bool


class VirtualSlots(Struct):
    methods: Items[MethodHandle]  # The vtable, and then an interface's static virtual methods.
    instance_count: int


class LocalMetadata(Struct):
    type: object
    is_pinned: bool


class ClauseMetadata(Struct):
    kind: I32
    try_offset: I32
    try_length: I32
    handler_offset: I32
    handler_length: I32
    caught_token: I32
    filter_offset: I32


class BodyMetadata(Struct):
    code: Items[U8]
    locals: Items[Inline[LocalMetadata]]
    clauses: Items[Inline[ClauseMetadata]]
    locals_token: I32
    max_stack: I32
    init_locals: bool


@managed("System.Reflection.RuntimeMethodBody")
class RuntimeMethodBody(Managed):
    _IL: object
    _exceptionHandlingClauses: list[object]
    _localVariables: list[object]
    _localSignatureMetadataToken: I32
    _maxStackSize: I32
    _initLocals: bool


@managed("System.Reflection.RuntimeLocalVariableInfo")
class RuntimeLocalVariableInfo(Managed):
    _type: object
    _localIndex: I32
    _isPinned: bool


@managed("System.Reflection.RuntimeExceptionHandlingClause")
class RuntimeExceptionHandlingClause(Managed):
    _methodBody: RuntimeMethodBody
    _flags: I32
    _tryOffset: I32
    _tryLength: I32
    _handlerOffset: I32
    _handlerLength: I32
    _catchMetadataToken: I32
    _filterOffset: I32


@query
def query_method_metadata(method: MethodHandle) -> MethodMetadata:
    external()


@query
def query_declared_methods(type_: MethodTable) -> Items[Inline[MethodMetadata]]:
    external()


@query
def query_virtual_slots(type_: MethodTable) -> VirtualSlots:
    external()


@query
def query_entry_method(entry: Entry) -> MethodHandle:
    """Return the managed method whose stub is `entry`, or NULL if the stub belongs to runtime code."""
    external()


@query
def query_method_on_type(method: MethodHandle, owner: TypeHandle) -> MethodHandle:
    """Return `method`, without method type arguments, as a member of the type `owner`.

    `owner` is another instantiation of the declaring type of `method`.
    """
    external()


@query
def query_instantiated_method(method: MethodHandle, arguments: TypeList) -> MethodHandle:
    external()


@query
def query_method_type_arguments(method: MethodHandle) -> Items[object]:
    external()


@query
def query_formatted_arguments(method: MethodHandle, format_: int) -> str:
    external()


@query
def query_declaring_method(parameter: TypeHandle) -> MethodHandle:
    external()


@query
def require_interface(type_: TypeHandle, interface: TypeHandle) -> bool:
    external()


@query
def query_interface_implementation(type_: TypeHandle, interface_method: MethodHandle) -> MethodHandle:
    """Return the implementation of `interface_method` in `type_`, or NULL if the implementation is abstract."""
    external()


@query
def query_function_pointer(method: MethodHandle) -> int:
    external()


@query
def require_code(method: MethodHandle, arguments: TypeList) -> bool:
    external()


@query
def query_body_metadata(method: MethodHandle) -> BodyMetadata:
    external()


@native
def get_method_metadata(method: MethodHandle) -> MethodMetadata:
    if not method.metadata:
        method.metadata = cast(int, query_method_metadata(method))
    return cast(MethodMetadata, method.metadata)


@implements("System.RuntimeTypeHandle::GetFirstIntroducedMethod")
def get_first_method(type_: object) -> MethodHandle:
    if is_type_desc(get_type_handle(type_)):
        return cast(MethodHandle, NULL)
    methods = query_declared_methods(cast(MethodTable, get_type_handle(type_)))
    for metadata in methods:  # Avoids one query per method.
        metadata.handle.metadata = cast(int, metadata)
    return methods[0].handle if len(methods) else NULL


@implements("System.RuntimeTypeHandle::GetNextIntroducedMethod")
def advance_to_next_method(method: Ptr[MethodHandle]) -> None:
    method[0] = get_method_metadata(method[0]).next


@implements("System.RuntimeTypeHandle::GetNumVirtuals")
def count_virtual_slots(type_: object) -> I32:
    handle = get_type_handle(type_)
    return 0 if is_type_desc(handle) else query_virtual_slots(cast(MethodTable, handle)).instance_count


@implements("RuntimeTypeHandle_GetNumVirtualsAndStaticVirtuals")
def count_all_slots(interface: MethodTable) -> I32:
    return len(query_virtual_slots(interface).methods)


@implements("RuntimeTypeHandle_GetMethodAt")
def get_slot_method(type_: MethodTable, slot: I32) -> MethodHandle:
    methods = query_virtual_slots(type_).methods
    return methods[slot] if slot < len(methods) else NULL


@implements("RuntimeTypeHandle_VerifyInterfaceIsImplemented")
def verify_interface(type_: TypeHandle, interface: TypeHandle) -> None:
    require_interface(type_, interface)


@implements("RuntimeTypeHandle_GetInterfaceMethodImplementation")
def get_implementation(type_: TypeHandle, interface: TypeHandle, method: MethodHandle) -> MethodHandle:
    return query_interface_implementation(type_, method)


@implements("RuntimeTypeHandle_GetDeclaringMethodForGenericParameter")
def get_declaring_method(parameter: TypeHandle, result: Ptr[object]) -> None:
    if method := query_declaring_method(parameter):
        result[0] = create_method_object(method)


@implements("System.RuntimeMethodHandle::GetAttributes(RuntimeMethodHandleInternal)")
def get_attributes(method: MethodHandle) -> I32:
    return get_method_metadata(method).attributes


@implements("System.RuntimeMethodHandle::GetImplAttributes")
def get_impl_attributes(method: object) -> I32:
    return get_method_metadata(get_method_handle(method)).impl_attributes


@implements("System.RuntimeMethodHandle::GetMethodTable")
def get_declaring_type(method: MethodHandle) -> MethodTable:
    return get_method_metadata(method).owner


@implements("System.RuntimeMethodHandle::GetSlot(RuntimeMethodHandleInternal)")
def get_slot(method: MethodHandle) -> I32:
    return get_method_metadata(method).slot


@implements("System.RuntimeMethodHandle::GetMethodDef(RuntimeMethodHandleInternal)")
def get_token(method: MethodHandle) -> I32:
    return get_method_metadata(method).token


@implements("System.RuntimeMethodHandle::GetUtf8NameInternal")
def get_name(method: MethodHandle) -> bytes:
    return get_method_metadata(method).name


@implements("System.RuntimeMethodHandle::IsConstructor")
def is_constructor(method: MethodHandle) -> bool:
    return get_method_metadata(method).is_constructor


@implements("System.RuntimeMethodHandle::GetGenericParameterCount(RuntimeMethodHandleInternal)")
def get_arity(method: MethodHandle) -> I32:
    return get_method_metadata(method).arity


@implements("System.RuntimeMethodHandle::HasMethodInstantiation(RuntimeMethodHandleInternal)")
def is_generic(method: MethodHandle) -> bool:
    return get_method_metadata(method).arity > 0


@implements("System.RuntimeMethodHandle::IsGenericMethodDefinition(RuntimeMethodHandleInternal)")
def is_generic_definition(method: MethodHandle) -> bool:
    return is_generic(method) and get_method_metadata(method).generic is method


@implements("System.RuntimeMethodHandle::IsTypicalMethodDefinition")
def is_definition(method: object) -> bool:
    metadata = get_method_metadata(get_method_handle(method))
    return metadata.definition is metadata.handle


@implements("RuntimeMethodHandle_GetTypicalMethodDefinition")
def get_definition(method: MethodHandle, result: Ptr[object]) -> None:
    result[0] = create_method_object(get_method_metadata(method).definition)


@implements("RuntimeMethodHandle_StripMethodInstantiation")
def strip_method_instantiation(method: MethodHandle, result: Ptr[object]) -> None:
    result[0] = create_method_object(get_method_metadata(method).generic)


@implements("RuntimeMethodHandle_GetMethodInstantiation")
def get_type_arguments(method: MethodHandle, result: Ptr[object], is_internal: I32) -> None:
    result[0] = create_type_array(query_method_type_arguments(method), is_internal)


@implements("RuntimeMethodHandle_ConstructInstantiation")
def construct_instantiation(method: MethodHandle, format_: I32, result: Ptr[str]) -> None:
    result[0] = query_formatted_arguments(method, format_)


@implements("System.RuntimeMethodHandle::GetMethodFromCanonical")
def get_method_on_type(method: MethodHandle, owner: object) -> MethodHandle:
    return query_method_on_type(method, get_type_handle(owner))


@implements("System.RuntimeMethodHandle::GetStubIfNeededInternal")
def get_exact_method(method: MethodHandle) -> MethodHandle:
    """Return `method` unchanged: every method handle is exact, since generic instantiations share no code."""
    return method


@implements("RuntimeMethodHandle_GetStubIfNeededSlow")
def instantiate_method(method: MethodHandle, owner: TypeHandle, arguments: Ptr[list[object]]) -> MethodHandle:
    types = cast(TypeList, NULL)
    for argument in arguments[0]:
        types = extend_type_list(types, get_type_handle(argument))
    return query_instantiated_method(method, types) if types else method


@implements("RuntimeMethodHandle_GetFunctionPointer")
def get_function_pointer(method: MethodHandle) -> int:
    return query_function_pointer(method)


@implements("ReflectionInvocation_PrepareMethod")
def prepare_method(method: MethodHandle, arguments: Ptr[TypeHandle], count: I32) -> None:
    """Check that `method` can be compiled with the `count` type arguments in `arguments`.

    Compilation is deferred until the method's first call.
    """
    require_code(method, append_types(NULL, arguments, count))


@implements("RuntimeMethodHandle_GetMethodBody")
def get_body(method: MethodHandle, owner: TypeHandle, result: Ptr[object]) -> None:
    metadata = query_body_metadata(method)
    if not metadata:
        return
    body = cast(RuntimeMethodBody, allocate_object(get_core_method_table(RuntimeMethodBody)))
    body._IL = create_byte_array(metadata.code)
    body._localSignatureMetadataToken = metadata.locals_token
    body._maxStackSize = metadata.max_stack
    body._initLocals = metadata.init_locals
    variables = cast(
        list[object],
        allocate_array(get_core_method_table("System.Reflection.LocalVariableInfo[]"), len(metadata.locals)),
    )
    for index in range(len(variables)):
        variables[index] = _create_local_info(metadata.locals[index], index)
    clause_array = get_core_method_table("System.Reflection.ExceptionHandlingClause[]")
    clauses = cast(list[object], allocate_array(clause_array, len(metadata.clauses)))
    for index in range(len(clauses)):
        clauses[index] = _create_clause_info(metadata.clauses[index], body)
    body._localVariables, body._exceptionHandlingClauses = variables, clauses
    result[0] = body


@native
def _create_local_info(metadata: LocalMetadata, index: int) -> object:
    variable = cast(RuntimeLocalVariableInfo, allocate_object(get_core_method_table(RuntimeLocalVariableInfo)))
    variable._type, variable._localIndex, variable._isPinned = metadata.type, index, metadata.is_pinned
    return variable


@native
def _create_clause_info(metadata: ClauseMetadata, body: RuntimeMethodBody) -> object:
    clause = cast(
        RuntimeExceptionHandlingClause, allocate_object(get_core_method_table(RuntimeExceptionHandlingClause))
    )
    clause._methodBody, clause._flags = body, metadata.kind
    clause._tryOffset, clause._tryLength = metadata.try_offset, metadata.try_length
    clause._handlerOffset, clause._handlerLength = metadata.handler_offset, metadata.handler_length
    clause._catchMetadataToken, clause._filterOffset = metadata.caught_token, metadata.filter_offset
    return clause
