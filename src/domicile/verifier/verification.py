"""Verification of a method, a type or an assembly."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from domicile.errors import BadImage, Error, VerificationError
from domicile.metadata import schema
from domicile.metadata.flags import MethodImplAttributes
from domicile.metadata.instructions import InvalidProgram
from domicile.typesystem.errors import LoadError
from domicile.typesystem.members import Method
from domicile.typesystem.memo import memoized
from domicile.typesystem.modules import Module
from domicile.typesystem.types import NamedType
from domicile.verifier import delegates, raw_memory
from domicile.verifier.access import find_method_violation
from domicile.verifier.call_targets import requires_trust
from domicile.verifier.checks import arithmetic, calls, control, memory, objects
from domicile.verifier.declarations import check_declaration
from domicile.verifier.diagnostics import Diagnostic, Rule, Violation
from domicile.verifier.inline_arrays import track_loop_counters
from domicile.verifier.method import MethodVerifier
from domicile.verifier.names import format_name

# Importing these registers their checks. Naming them here makes that happen even where imports are lazy.
_REGISTERED = arithmetic, calls, control, delegates, memory, objects, raw_memory

_NATIVE = Violation(Rule.UNSAFE_API, "the method is native")


class VerificationFailed(LoadError):
    exception = "System.Security.VerificationException"


class _VerificationResult(NamedTuple):
    diagnostics: list[Diagnostic]
    owners: set[NamedType]
    error: Error | None  # The error that prevented verification of part of the code. Compilation would raise it too.


def _convert_error(error: Error | RecursionError) -> Violation:
    if isinstance(error, RecursionError):
        return Violation(Rule.LOAD, "a type that it uses is defined in terms of itself")
    return Violation(Rule.MALFORMED if isinstance(error, InvalidProgram | BadImage) else Rule.LOAD, str(error))


def _run_verifier(method: Method) -> _VerificationResult:
    verifier, error = None, None
    diagnostics: list[Diagnostic] = []
    try:
        if violation := find_method_violation(method):
            return _VerificationResult([Diagnostic(method, None, violation)], set(), None)
        if not method.row.rva or method.row.impl_flags & MethodImplAttributes.CODE_TYPE_MASK:
            return _VerificationResult([], set(), None)
        (verifier := MethodVerifier(method)).verify_body()
        if verifier.needs_counter_tracking:
            track_loop_counters(verifier := MethodVerifier(method))
            verifier.verify_body()
    except (Error, RecursionError) as caught:
        offset = caught.offset if isinstance(caught, InvalidProgram) else None
        diagnostics.append(
            Diagnostic(
                method, verifier.instruction.offset if verifier and offset is None else offset, _convert_error(caught)
            )
        )
        error = caught if isinstance(caught, Error) else None
    if not verifier:
        return _VerificationResult(diagnostics, set(), error)
    diagnostics += [Diagnostic(method, offset, violation) for (offset, _), violation in verifier.violations.items()]
    return _VerificationResult(
        sorted(diagnostics, key=lambda diagnostic: diagnostic.offset or 0),
        verifier.owners,
        error or verifier.load_error,
    )


def verify_method(definition: Method) -> list[Diagnostic]:
    """Return the diagnostics of the method `definition`. Unsafe API calls are reported only in untrusted methods."""
    is_trusted = definition.module.is_trusted
    return [
        diagnostic
        for diagnostic in _run_verifier(definition).diagnostics
        if diagnostic.violation.rule is not Rule.UNSAFE_API or not is_trusted
    ]


@memoized
def verify_type(definition: NamedType) -> list[Diagnostic]:
    """Return the diagnostics of the declaration of `definition`, excluding its method bodies."""
    violations: dict[Violation, None] = {}
    try:
        for violation in check_declaration(definition):
            violations[violation] = None
    except (Error, RecursionError) as error:
        violations[_convert_error(error)] = None
    return [Diagnostic(definition, None, violation) for violation in violations]


def verify_module(module: Module) -> Iterator[Diagnostic]:
    """Yield the diagnostics of every type and method of `module`, in metadata order."""
    for token in module.tables[schema.TypeDefRow].tokens:
        definition = module.get_type_definition(token)
        yield from verify_type(definition)
        for method in definition.methods:
            yield from verify_method(method)


def format_location(diagnostic: Diagnostic) -> str:
    return format_name(diagnostic.entity) + ("" if diagnostic.offset is None else f" IL_{diagnostic.offset:04x}")


def _format_diagnostic(diagnostic: Diagnostic) -> str:
    return f"{format_location(diagnostic)}: {diagnostic.violation.reason}"


def verify_type_hierarchy(type_: NamedType) -> list[Diagnostic]:
    """Return the declaration diagnostics of `type_` and of its supertypes outside the framework."""
    supertypes = [supertype for supertype in (*type_.ancestry, *type_.interfaces) if isinstance(supertype, NamedType)]
    return [
        diagnostic
        for supertype in supertypes
        if not supertype.module.is_framework
        for diagnostic in verify_type(supertype.definition)
    ]


@memoized
def find_verification_error(method: Method) -> Error | None:
    """Return the error that prevents the untrusted `method` from running, or None.

    The declarations of the types whose members it uses are verified too.
    """
    diagnostics, owners, error = _run_verifier(method)
    if error:
        return error
    if requires_trust(method):
        diagnostics.append(Diagnostic(method, None, _NATIVE))
    for owner in sorted({method.owner, *owners}, key=lambda type_: type_.key):
        diagnostics += verify_type_hierarchy(owner)
    return VerificationFailed(_format_diagnostic(diagnostics[0])) if diagnostics else None


def require_verifiable(modules: Iterable[Module]) -> None:
    """Raise `VerificationError` unless the untrusted `modules` pass verification.

    A missing dependency causes an error only in the code that uses the dependency.
    """
    for module in modules:
        diagnostics = [diagnostic for diagnostic in verify_module(module) if diagnostic.violation.rule is not Rule.LOAD]
        methods = map(module.resolve_method, module.tables[schema.MethodDefRow].tokens)
        diagnostics += [Diagnostic(method, None, _NATIVE) for method in methods if requires_trust(method)]
        if diagnostics:
            raise VerificationError(
                f"cannot load {module.file.path} without trust: {_format_diagnostic(diagnostics[0])}\n"
                "  help: `domicile verify --untrusted` lists all findings"
            )
