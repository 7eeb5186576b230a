"""Accessibility of types and members (ECMA-335 I.8.5.3), and well-formedness of constructed types."""

from collections.abc import Iterator

from domicile.metadata.flags import ElementType as E
from domicile.metadata.flags import MemberAccess as Access
from domicile.metadata.flags import TypeAttributes
from domicile.typesystem.casting import satisfies_constraints
from domicile.typesystem.dynamic_methods import DynamicModule
from domicile.typesystem.members import Field, GenericContext, Method
from domicile.typesystem.memo import memoized
from domicile.typesystem.modules import Module
from domicile.typesystem.trust import get_required_trust_level
from domicile.typesystem.types import ArrayType, GenericParameter, NamedType, PointerType, Type
from domicile.verifier.diagnostics import Rule, Violation
from domicile.verifier.names import format_name
from domicile.verifier.stack_values import has_lifetime, is_unmanaged_pointer

# Member access, indexed by type visibility. A top-level type is treated as a member of its assembly.
_TYPE_ACCESS = (
    *(Access.ASSEMBLY, Access.PUBLIC, Access.PUBLIC, Access.PRIVATE),
    *(Access.FAMILY, Access.ASSEMBLY, Access.FAM_AND_ASSEM, Access.FAM_OR_ASSEM),
)


def _can_access_internals(declaring_module: Module, accessing_module: Module) -> bool:
    """Return whether `accessing_module` may access the internals of `declaring_module`.

    Assembly names are not authenticated, so `InternalsVisibleTo` never grants access to a more trusted assembly.
    """
    if declaring_module is accessing_module:
        return True
    if (
        declaring_module.is_framework > accessing_module.is_framework
        or declaring_module.is_trusted > accessing_module.is_trusted
    ):
        return False
    return accessing_module.file.name.name.lower() in declaring_module.file.friend_assemblies


def _can_skip_visibility(accessing_module: DynamicModule, declaring_module: Module) -> bool:
    """Return whether the dynamic method `accessing_module` skips the access checks of `declaring_module`.

    Serializers and expression trees require this exemption. A compiled expression tree also calls the helper methods of
    System.Linq.Expressions.
    """
    is_helper = declaring_module.is_framework and declaring_module.file.name.name == "System.Linq.Expressions"
    return is_helper or accessing_module.descriptor.trust_level >= get_required_trust_level(declaring_module)


def _is_derived_from(type_: Type, definition: NamedType) -> bool:
    if isinstance(type_, GenericParameter):
        return any(_is_derived_from(bound, definition) for bound in type_.constraints)
    supertypes = (*type_.ancestry, *type_.interfaces) if definition.is_interface else type_.ancestry
    return any(isinstance(supertype, NamedType) and supertype.definition is definition for supertype in supertypes)


def _get_component_types(type_: Type) -> tuple[Type, ...]:
    if isinstance(type_, ArrayType):
        return (type_.item,)
    return (type_.target,) if isinstance(type_, PointerType) else type_.arguments


class AccessContext:
    """The access rights of the code in one type. A nested type has all the rights of its enclosing types."""

    def __init__(self, definition: NamedType) -> None:
        self._module = module = definition.module
        self._nesting_chain = [module.get_type_definition(token) for token in module.file.nesting_of(definition.token)]
        self._accessible_types: dict[Type, bool] = {}

    def can_access_type(self, type_: Type) -> bool:
        if type_ not in self._accessible_types:
            is_visible = all(map(self.can_access_type, _get_component_types(type_)))
            if is_visible and isinstance(type_, NamedType):
                access, outer = _TYPE_ACCESS[type_.row.flags & TypeAttributes.VISIBILITY_MASK], type_.enclosing
                is_visible = self._is_access_allowed(access, outer or type_.definition, ()) and (
                    not outer or self.can_access_type(outer)
                )
            self._accessible_types[type_] = is_visible
        return self._accessible_types[type_]

    def can_access_member(self, member: Method | Field, instances: tuple[Type, ...] = ()) -> bool:
        """Return whether `member` is accessible from this context.

        For a member with `family` accessibility, the types in `instances` must derive from the accessing class.
        """
        return self._is_access_allowed(member.row.flags & Access.MASK, member.owner.definition, instances)

    def _is_access_allowed(self, access: int, owner: NamedType, instances: tuple[Type, ...]) -> bool:
        if access == Access.PUBLIC or owner in self._nesting_chain:
            return True
        if isinstance(self._module, DynamicModule) and _can_skip_visibility(self._module, owner.module):
            return True
        if access == Access.COMPILER_CONTROLLED or (access == Access.PRIVATE and owner is owner.module.global_type):
            return owner.module is self._module
        if access == Access.PRIVATE:
            return False
        has_assembly_access = access != Access.FAMILY and _can_access_internals(owner.module, self._module)
        if access == Access.ASSEMBLY or access == (
            Access.FAM_OR_ASSEM if has_assembly_access else Access.FAM_AND_ASSEM
        ):
            return has_assembly_access
        return any(
            _is_derived_from(accessing_type, owner)
            and all(_is_derived_from(instance, accessing_type) for instance in instances)
            for accessing_type in self._nesting_chain
        )


@memoized
def get_access_context(definition: NamedType) -> AccessContext:
    return AccessContext(definition)


def _check_generic_arguments(
    parameters: tuple[Type, ...], arguments: tuple[Type, ...], context: GenericContext
) -> Iterator[Violation]:
    for parameter, argument in zip(parameters, arguments, strict=True):
        assert isinstance(parameter, GenericParameter)
        if violation := find_type_violation(argument):
            yield violation
        elif argument.is_void or argument.element is E.BYREF or is_unmanaged_pointer(argument):
            yield Violation(Rule.CONSTRAINT, f"{format_name(argument)} cannot be a generic argument")
        elif context != parameter.owner.context and not satisfies_constraints(parameter, argument, context):
            description = f"{parameter} of {format_name(parameter.owner)}"
            yield Violation(
                Rule.CONSTRAINT, f"{format_name(argument)} does not satisfy the constraints on {description}"
            )


@memoized
def find_type_violation(type_: Type) -> Violation | None:
    if isinstance(type_, NamedType):
        return next(_check_generic_arguments(type_.definition.arguments, type_.arguments, type_.context), None)
    for part in _get_component_types(type_):
        is_invalid = has_lifetime(part) if isinstance(type_, ArrayType) else part.element is E.BYREF
        if is_invalid or (part.is_void and type_.element is not E.PTR):
            return Violation(Rule.OPERAND, f"{format_name(type_)} is not a valid type")
        return find_type_violation(part)
    return None


@memoized
def find_method_violation(method: Method) -> Violation | None:
    if method.is_static == method.signature.has_this:
        return Violation(
            Rule.DECLARATION, f"the flags and the signature of {format_name(method)} disagree about `this`"
        )
    if method.is_constructor and (method.is_virtual or method.arguments):
        return Violation(Rule.DECLARATION, f"the constructor {format_name(method)} is virtual or generic")
    return next(_check_generic_arguments(method.definition.arguments, method.arguments, method.context), None)
