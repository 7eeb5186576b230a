"""The compiler's entry point into the verifier."""

from domicile.typesystem.members import Method
lazy from domicile.verifier.verification import find_verification_error


def require_trust(method: Method) -> None:
    """Raise the verification error of `method` if its assembly is untrusted and the method is unverifiable."""
    if not method.module.is_trusted and (error := find_verification_error(method.definition)):
        raise error.with_traceback(None)
