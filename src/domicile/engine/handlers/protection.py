"""Handlers of the access checker's queries: a caller's trust, and the trust level that reflecting on a member
requires.
"""

from domicile.compiler.protection.access_checks import get_full_name
from domicile.compiler.protection.protected_apis import EXEMPTIONS
from domicile.corelib.protection import access_checks, caller_trust
from domicile.corelib.protection.caller_trust import CallerKind
from domicile.engine.handler_registry import query_handler
from domicile.linker.data import Record
from domicile.typesystem.members import ArrayMethod, Field, Method
from domicile.typesystem.trust import TrustLevel
from domicile.typesystem.types import NamedType, Type
lazy from domicile.verifier.reflection import get_call_trust_level, get_field_trust_level


@query_handler(caller_trust.query_caller_info)
def _classify_caller(method: Method | ArrayMethod) -> Record:
    if isinstance(method, ArrayMethod):
        return Record(caller_trust.CallerInfo, exemptions=[])
    module, owner = method.module, method.owner
    if not module.is_framework:
        return Record(
            caller_trust.CallerInfo,
            caller_kind=CallerKind.TRUSTED_CODE if module.is_trusted else CallerKind.UNTRUSTED_CODE,
            exemptions=[],
        )
    # A host thread that runs the pool's work items is not the caller.
    if owner.core_name == "System.Threading.ThreadPoolWorkQueue":
        return Record(caller_trust.CallerInfo, caller_kind=CallerKind.NONE, exemptions=[])
    exemptions = EXEMPTIONS.get(get_full_name(method)) or EXEMPTIONS.get(owner.full_name, ())
    return Record(caller_trust.CallerInfo, module=None if owner.core_name else module, exemptions=list(exemptions))


def _create_restriction(member: Method | Field, trust_level: TrustLevel) -> Record | None:
    if trust_level is TrustLevel.UNTRUSTED:
        return None
    name = f"{member.owner.full_name}::{member.name}"
    return Record(
        access_checks.Restriction, name=name, required_trust=trust_level, declaring_module=member.owner.module
    )


@query_handler(access_checks.query_method_restriction)
def _get_method_restriction(method: Method | ArrayMethod, has_target: bool) -> Record | None:
    return (
        _create_restriction(method, get_call_trust_level(method, has_target=has_target))
        if isinstance(method, Method)
        else None
    )


@query_handler(access_checks.query_field_restriction)
def _get_field_restriction(field: Field, writes: bool) -> Record | None:
    return _create_restriction(field, get_field_trust_level(field, writes=writes))


@query_handler(access_checks.query_activation_restriction)
def _get_activation_restriction(type_: Type) -> Record | None:
    constructor = type_.default_constructor if isinstance(type_, NamedType) else None
    return _get_method_restriction(constructor, has_target=False) if constructor else None
