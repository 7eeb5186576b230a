"""`[UnsafeAccessorType]`: resolves the types that an accessor names, on its first call."""

from typing import cast

from domicile.corelib.reflection.methods import get_method_metadata, query_method_type_arguments
from domicile.corelib.reflection.objects import extend_type_list, get_assembly_object, get_type_handle
from domicile.corelib.reflection.types import query_component_types, query_type_metadata
from domicile.native.declarations import calls, helper, implements, query
from domicile.native.objects import MethodHandle, TypeHandle, TypeList
from domicile.native.primitives import I32, NULL, U16, U32, Items, Ptr, Struct, external, get_char_pointer


class Accessor(Struct):
    method: MethodHandle  # A binary would otherwise share one record among accessors that name the same types.
    type_names: Items[str]
    code: int  # 0 until it is bound.


@query
def query_accessor(method: MethodHandle) -> Accessor:
    external()


@query
def query_accessor_thunk(method: MethodHandle, resolved_types: TypeList) -> int:
    external()


@calls("System.Reflection.TypeNameResolver::GetTypeHelper(Char*,RuntimeAssembly,Boolean,Boolean,IntPtr)")
def _find_type(name: Ptr[U16], requester: object, throws: bool, needs_assembly: bool, accessor: MethodHandle) -> object:
    external()


@helper
def bind_accessor(method: MethodHandle) -> int:
    accessor = query_accessor(method)
    if not accessor.code:
        resolved_types, assembly = (
            cast(TypeList, NULL),
            get_assembly_object(query_type_metadata(get_method_metadata(method).owner).module),
        )
        for name in accessor.type_names:
            resolved_types = extend_type_list(
                resolved_types, get_type_handle(_find_type(get_char_pointer(name), assembly, True, False, method))
            )
        accessor.code = query_accessor_thunk(method, resolved_types)
    return accessor.code


@implements("UnsafeAccessors_ResolveGenericParamToTypeHandle")
def resolve_generic_argument(accessor: MethodHandle, is_method_parameter: I32, index: U32) -> TypeHandle:
    """Return the generic argument of `accessor` at `index`, or NULL if `index` is out of range.

    `is_method_parameter` selects the method's type arguments (`!!0` in a type name) instead of the declaring type's
    arguments (`!0`).
    """
    arguments = (
        query_method_type_arguments(accessor)
        if is_method_parameter
        else query_component_types(get_method_metadata(accessor).owner)
    )
    return get_type_handle(arguments[index]) if index < len(arguments) else NULL
