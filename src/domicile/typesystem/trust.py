"""Trust levels, which control access to the private members of other assemblies."""

from enum import IntEnum

lazy from domicile.typesystem.modules import Module


class TrustLevel(IntEnum):
    UNTRUSTED = 0
    UNKNOWN = 1  # Only the framework's methods are on the stack, as in the continuation of one of its tasks.
    TRUSTED = 2


def get_required_trust_level(module: Module) -> TrustLevel:
    """Return the trust level required to access the private members of `module`.

    Untrusted code is verified, so no access to its private members can break type safety.
    """
    if module.is_framework:
        return TrustLevel.TRUSTED
    return TrustLevel.UNKNOWN if module.is_trusted else TrustLevel.UNTRUSTED
