"""The verifier's rules, verdicts and diagnostics."""

from enum import Enum, StrEnum
from typing import NamedTuple

from domicile.typesystem.members import Method
from domicile.typesystem.types import NamedType


class Verdict(StrEnum):
    INVALID = "invalid"  # ECMA-335 does not define the code's behaviour.
    UNVERIFIABLE = "unverifiable"  # The code is valid, but cannot be proved type-safe.
    UNRESOLVED = "unresolved"  # The code references something that fails to load.
    UNTRUSTED = "untrusted"  # The code is verifiable, but calls an API that requires trust.


class Rule(Enum):
    MALFORMED = "malformed", Verdict.INVALID
    STACK_KIND = "stack-kind", Verdict.INVALID
    MAX_STACK = "max-stack", Verdict.INVALID
    OPERAND = "operand", Verdict.INVALID
    TAIL_CALL = "tail-call", Verdict.INVALID
    CONSTRAINT = "constraint", Verdict.INVALID
    INIT_ONLY = "init-only", Verdict.INVALID
    DECLARATION = "declaration", Verdict.INVALID
    OVERRIDE = "override", Verdict.INVALID
    VARIANCE = "variance", Verdict.INVALID
    TYPE_MISMATCH = "type-mismatch", Verdict.UNVERIFIABLE
    ACCESS = "access", Verdict.UNVERIFIABLE
    POINTER = "pointer", Verdict.UNVERIFIABLE
    UNCHECKED = "unchecked", Verdict.UNVERIFIABLE
    INIT_LOCALS = "init-locals", Verdict.UNVERIFIABLE
    CONSTRUCTION = "construction", Verdict.UNVERIFIABLE
    NON_VIRTUAL = "non-virtual", Verdict.UNVERIFIABLE
    DELEGATE = "delegate", Verdict.UNVERIFIABLE
    READ_ONLY = "read-only", Verdict.UNVERIFIABLE
    LIFETIME = "lifetime", Verdict.UNVERIFIABLE
    CONTRACT = "contract", Verdict.UNVERIFIABLE
    BOUNDS = "bounds", Verdict.UNVERIFIABLE
    LAYOUT = "layout", Verdict.UNVERIFIABLE
    LOAD = "load", Verdict.UNRESOLVED
    UNSAFE_API = "unsafe-api", Verdict.UNTRUSTED

    def __init__(self, label: str, verdict: Verdict) -> None:
        self.label = label
        self.verdict = verdict


class Violation(NamedTuple):
    """A violation of a rule, without its location."""

    rule: Rule
    reason: str
    expected: str | None = None
    found: str | None = None


def create_mismatch(rule: Rule, expected: object, found: object) -> Violation:
    return Violation(rule, f"expected {expected}, found {found}", str(expected), str(found))


class Diagnostic(NamedTuple):
    entity: Method | NamedType
    offset: int | None  # None if the violation is in the declaration.
    violation: Violation
