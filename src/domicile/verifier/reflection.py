"""The trust level required to use a member through reflection, which must not bypass the verifier's rules."""

from domicile.metadata.flags import FieldAttributes, MemberAccess, TypeAttributes
from domicile.typesystem.dynamic_methods import DynamicModule
from domicile.typesystem.members import Field, Method
from domicile.typesystem.trust import TrustLevel, get_required_trust_level
from domicile.typesystem.types import NamedType, PointerType, Type
from domicile.verifier import inline_arrays
from domicile.verifier.call_targets import requires_trust
from domicile.verifier.stack_values import is_unmanaged_pointer
from domicile.verifier.verification import verify_type_hierarchy

_PUBLIC_TYPES = (TypeAttributes.PUBLIC, TypeAttributes.NESTED_PUBLIC)


def _is_public(type_: NamedType) -> bool:
    is_public = type_.row.flags & TypeAttributes.VISIBILITY_MASK in _PUBLIC_TYPES
    return is_public and (not type_.enclosing or _is_public(type_.enclosing))


def _is_pointer(type_: Type) -> bool:
    return is_unmanaged_pointer(type_) or (isinstance(type_, PointerType) and _is_pointer(type_.target))


def _has_invalid_declaration(owner: NamedType) -> bool:
    """Return whether `owner` is untrusted and its declaration fails verification.

    The declaration is otherwise verified only when a method of `owner` is compiled.
    """
    return not owner.module.is_trusted and bool(verify_type_hierarchy(owner))


def _is_publicly_callable(method: Method) -> bool:
    """Return whether `method` is public API. A non-public class exposes its default constructor and its public
    overrides.
    """
    owner = method.owner
    if not method.is_public:
        return False
    if _is_public(owner) or owner.is_delegate or (method.is_constructor and not method.signature.parameters):
        return True
    supertypes = [supertype for supertype in (*owner.ancestry, *owner.interfaces) if isinstance(supertype, NamedType)]
    declared = [
        candidate for type_ in filter(_is_public, supertypes) for candidate in type_.get_methods_by_name(method.name)
    ]
    return method.is_virtual and any(candidate.is_public and candidate.is_virtual for candidate in declared)


def get_call_trust_level(method: Method, *, has_target: bool) -> TrustLevel:
    """Return the trust level required to invoke `method`.

    With `has_target`, a constructor runs again on an existing object.
    """
    owner, signature = method.owner, method.signature
    if isinstance(method.module, DynamicModule):
        return TrustLevel.UNTRUSTED
    takes_address = (owner.is_delegate and method.is_constructor) or any(map(_is_pointer, signature.parameters))
    if (
        requires_trust(method.definition)
        or takes_address
        or inline_arrays.is_inline_array_accessor(method)
        or _has_invalid_declaration(owner)
    ):
        return TrustLevel.TRUSTED
    is_unrestricted = _is_publicly_callable(method) and not (method.is_constructor and has_target)
    return TrustLevel.UNTRUSTED if is_unrestricted else get_required_trust_level(method.module)


def get_field_trust_level(field: Field, *, writes: bool) -> TrustLevel:
    if _has_invalid_declaration(field.owner) or (writes and _is_pointer(field.type)):
        return TrustLevel.TRUSTED
    is_public = field.row.flags & MemberAccess.MASK == MemberAccess.PUBLIC and _is_public(field.owner)
    is_unrestricted = is_public and not (writes and field.row.flags & FieldAttributes.INIT_ONLY)
    return TrustLevel.UNTRUSTED if is_unrestricted else get_required_trust_level(field.owner.module)
