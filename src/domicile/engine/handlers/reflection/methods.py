"""Handlers for a method's metadata, and for the methods of a type."""

from domicile.compiler.interop.pinvoke import get_function_pointer_symbol
from domicile.corelib.reflection import methods, stack_traces
from domicile.engine.handler_registry import query_handler
from domicile.engine.handlers.reflection.errors import BadArgument, InvalidOperation, Unverifiable
from domicile.engine.handlers.reflection.names import encode_name, format_argument_list
from domicile.linker.data import Record
from domicile.metadata import signatures as sig
from domicile.metadata.body import Clause, ClauseKind
from domicile.metadata.flags import ElementType as E
from domicile.metadata.flags import MemberAccess, MethodAttributes, MethodImplAttributes
from domicile.metadata.schema import Table, make_token
from domicile.native.symbols import Symbol, get_method_symbol
from domicile.typesystem.casting import can_cast, find_constraint_violation
from domicile.typesystem.dispatch import get_vtable, get_vtable_slot, resolve_virtual
from domicile.typesystem.dynamic_methods import DynamicModule
from domicile.typesystem.errors import AmbiguousImplementation, NoImplementation
from domicile.typesystem.members import ArrayMethod, Method
from domicile.typesystem.types import ArrayType, GenericParameter, NamedType, Type

AnyMethod = Method | ArrayMethod

# The types whose frames CoreCLR skips when it looks for a caller, and the helpers that it has inlined into those.
_INVOCATION_TYPES = frozenset(
    {
        "System.Activator",
        "System.Array",
        "System.Delegate",
        "System.MulticastDelegate",
        "System.Reflection.Assembly",
        "System.Reflection.ConstructorInfo",
        "System.Reflection.Emit.DynamicMethod",
        "System.Reflection.EventInfo",
        "System.Reflection.FieldInfo",
        "System.Reflection.MethodBase",
        "System.Reflection.MethodBaseInvoker",
        "System.Reflection.MethodInfo",
        "System.Reflection.PropertyInfo",
        "System.Reflection.RtFieldInfo",
        "System.Reflection.RuntimeAssembly",
        "System.Reflection.RuntimeConstructorInfo",
        "System.Reflection.RuntimeEventInfo",
        "System.Reflection.RuntimeMethodInfo",
        "System.Reflection.RuntimePropertyInfo",
        "System.Reflection.TypeDelegator",
        "System.Runtime.CompilerServices.RuntimeHelpers",
        "System.RuntimeFieldHandle",
        "System.RuntimeMethodHandle",
        "System.RuntimeType",
        "System.RuntimeType+ActivatorCache",
        "System.RuntimeTypeHandle",
        "System.Type",
    }
)


def _get_declared_methods(type_: Type) -> list[AnyMethod]:
    return list(type_.methods) if isinstance(type_, NamedType | ArrayType) else []


def _create_method_record(method: AnyMethod, next_method: AnyMethod | None) -> Record:
    record = Record(
        methods.MethodMetadata,
        handle=method,
        next=next_method,
        owner=method.owner,
        name=encode_name(method.name),
        slot=len(get_vtable(method.owner)),
        is_constructor=method.name in (".ctor", ".cctor"),
    )
    if isinstance(method, ArrayMethod):
        record.fields.update(
            generic=method,
            definition=method,
            token=make_token(Table.METHOD_DEF, 0),
            attributes=MemberAccess.PUBLIC | MethodAttributes.RT_SPECIAL_NAME * (method.name == ".ctor"),
        )
        return record
    record.fields.update(
        generic=method.generic,
        definition=method.definition,
        token=method.token,
        attributes=method.row.flags,
        impl_attributes=method.row.impl_flags,
        arity=len(method.arguments),
    )
    if method.is_virtual and not method.is_static:
        record.fields.update(slot=get_vtable_slot(method))
    return record


@query_handler(methods.query_method_metadata)
def _get_method_metadata(method: AnyMethod) -> Record:
    if isinstance(method, ArrayMethod):
        later_methods = method.owner.methods[method.owner.methods.index(method) + 1 :]
        return _create_method_record(method, later_methods[0] if later_methods else None)
    if isinstance(method.module, DynamicModule):
        record = _create_method_record(method, None)
        record.fields.update(owner=method.module.host.global_type, token=make_token(Table.METHOD_DEF, 0))
        return record
    tokens = method.module.file.methods_of(method.owner.token)
    next_index = tokens.index(method.token) + 1
    return _create_method_record(
        method, method.owner.get_method_by_token(tokens[next_index]) if next_index < len(tokens) else None
    )


@query_handler(methods.query_declared_methods)
def _get_declared_method_metadata(type_: Type) -> list[Record]:
    declared = _get_declared_methods(type_)
    return [
        _create_method_record(method, next_method)
        for method, next_method in zip(declared, [*declared[1:], None], strict=False)
    ]


@query_handler(methods.query_virtual_slots)
def _get_virtual_slots(type_: Type) -> Record:
    declared_methods = type_.methods if isinstance(type_, NamedType) and type_.is_interface else []
    statics = [method for method in declared_methods if method.is_static and method.is_virtual]
    return Record(methods.VirtualSlots, methods=get_vtable(type_) + statics, instance_count=len(get_vtable(type_)))


@query_handler(methods.query_entry_method)
def _get_entry_method(method: AnyMethod | None) -> AnyMethod | None:
    return method


@query_handler(methods.query_method_on_type)
def _get_method_on_owner(method: Method, owner: NamedType) -> Method:
    return owner.get_method_by_token(method.token)


@query_handler(methods.query_instantiated_method)
def _instantiate_method(method: Method, arguments: tuple[Type, ...]) -> Method:
    instance, parameters = method.instantiate_method(*arguments), method.generic.arguments
    position = find_constraint_violation(method.generic, instance)
    if position is not None:
        raise Unverifiable(
            f"Method {method.owner}.{method.name}: type argument '{arguments[position]}' violates the constraint of "
            f"type parameter '{parameters[position]}'."
        )
    return instance


@query_handler(methods.query_method_type_arguments)
def _get_type_arguments(method: AnyMethod) -> tuple[Type, ...]:
    return method.arguments if isinstance(method, Method) else ()


@query_handler(methods.query_formatted_arguments)
def _format_type_arguments(method: AnyMethod, format_: int) -> str:
    return format_argument_list(_get_type_arguments(method), format_)


@query_handler(methods.query_declaring_method)
def _find_declaring_method(parameter: GenericParameter) -> Method | None:
    return parameter.owner if isinstance(parameter.owner, Method) else None


@query_handler(methods.require_interface)
def _require_interface(type_: Type, interface: Type) -> bool:
    if type_.is_interface:
        raise BadArgument("'this' type cannot be an interface itself.")
    if not interface.is_interface:
        raise BadArgument("Type passed must be an interface.")
    if not can_cast(type_, interface):
        raise BadArgument("Interface not found.")
    return True


@query_handler(methods.query_interface_implementation)
def _find_mapped_method(type_: Type, method: Method) -> Method | None:
    try:
        return resolve_virtual(type_, method).generic
    except NoImplementation, AmbiguousImplementation:
        return None


@query_handler(methods.query_function_pointer)
def _get_function_pointer(method: AnyMethod) -> Symbol:
    if isinstance(method, Method) and method.is_open:
        raise InvalidOperation(
            "Could not execute the method because either the method itself or the containing type is not fully "
            "instantiated."
        )
    return get_function_pointer_symbol(method) if isinstance(method, Method) else get_method_symbol(method)


@query_handler(methods.require_code)
def _require_code(method: AnyMethod, arguments: tuple[Type, ...] | None) -> bool:
    if isinstance(method, ArrayMethod):
        return True
    if method.is_abstract:
        raise BadArgument("Abstract methods cannot be prepared.")
    count = len(method.owner.arguments) + len(method.arguments)
    is_closed = (
        (len(arguments) == count and not any(argument.is_open for argument in arguments))
        if arguments
        else not method.is_open
    )
    if not is_closed:
        raise BadArgument("The given generic instantiation was invalid.")
    return True


@query_handler(methods.query_body_metadata)
def _get_method_body(method: AnyMethod) -> Record | None:
    if (
        isinstance(method, ArrayMethod)
        or method.row.impl_flags & MethodImplAttributes.CODE_TYPE_MASK
        or not method.body
    ):
        return None
    variables = [
        Record(
            methods.LocalMetadata,
            type=type_,
            is_pinned=isinstance(syntax, sig.WrapperSig) and syntax.element is E.PINNED,
        )
        for type_, syntax in zip(method.local_types, method.local_syntax, strict=True)
    ]
    return Record(
        methods.BodyMetadata,
        code=method.body.code,
        locals=variables,
        clauses=list(map(_create_clause_record, method.body.clauses)),
        locals_token=method.body.locals_token,
        max_stack=method.body.max_stack,
        init_locals=method.body.init_locals,
    )


def _create_clause_record(clause: Clause) -> Record:
    return Record(
        methods.ClauseMetadata,
        kind=clause.kind,
        try_offset=clause.protected.start,
        try_length=len(clause.protected),
        handler_offset=clause.handler.start,
        handler_length=len(clause.handler),
        **{"filter_offset" if clause.kind is ClauseKind.FILTER else "caught_token": clause.token_or_filter},
    )


@query_handler(stack_traces.is_invocation_frame)
def _is_invocation_frame(method: AnyMethod) -> bool:
    if isinstance(method, Method) and isinstance(module := method.module, DynamicModule):
        return module.descriptor.host == module.system.corelib.key and method.name.startswith("InvokeStub_")
    return method.owner.core_name in _INVOCATION_TYPES
