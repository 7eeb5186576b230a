"""The verifier of one method body, with the operations that all instruction checks share."""

from collections.abc import Callable
from functools import cached_property

from domicile.importer.decoding import Instruction
from domicile.importer.flow import NO_FALL_THROUGH
from domicile.importer.stack import FLOATS, StackKind
from domicile.metadata.flags import ElementType as E
from domicile.metadata.opcodes import Op
from domicile.typesystem.errors import LoadError
from domicile.typesystem.members import ArrayMethod, Field, GenericContext, Method
from domicile.typesystem.types import NamedType, Type
from domicile.verifier.access import find_method_violation, find_type_violation, get_access_context
from domicile.verifier.dataflow import DataflowWalker
from domicile.verifier.diagnostics import Rule, create_mismatch
from domicile.verifier.names import format_name
from domicile.verifier.stack_values import (
    WORD_KINDS,
    KnownValue,
    StackValue,
    get_stack_value,
    is_assignable,
    is_unmanaged_pointer,
)

Check = Callable[["MethodVerifier", Instruction], None]
CHECKS: dict[Op, Check] = {}

_NULL_ADDRESS = StackValue(StackKind.NATIVE_INT, fact=KnownValue(0))  # C# initialises a ref field with this value.
_ADDRESSES = frozenset({StackKind.BYREF, StackKind.OBJECT})


def register_check(*ops: Op) -> Callable[[Check], Check]:
    def add_check(check: Check) -> Check:
        CHECKS.update(dict.fromkeys(ops, check))
        return check

    return add_check


class MethodVerifier(DataflowWalker):
    """The verifier of one method body.

    A failed check records a violation, and verification continues. `InvalidProgram` is raised only if the state of the
    evaluation stack cannot be determined.
    """

    def __init__(self, method: Method) -> None:
        super().__init__(method)
        self.access_context = get_access_context(method.owner)
        # The owners of the members that the method uses. It relies on their declarations.
        self.owners: set[NamedType] = set()
        self.load_error: LoadError | None = None
        self.needs_counter_tracking = False  # True if proving a bound requires tracking loop counters.
        self.span_allocations: set[int] = set()  # The offsets of each `localloc` whose memory became a span.

    def verify_body(self) -> None:
        if self.method.local_types and not self.graph.body.init_locals:
            self.report_violation(Rule.INIT_LOCALS, "the locals are not initialised")
        for type_ in self.method.local_types:
            self.check_type_access(type_)
        for type_ in self.variable_types:
            if violation := find_type_violation(type_):
                self.record_violation(violation)
            if type_.is_void:
                self.report_violation(Rule.OPERAND, "a variable cannot be void")
        self.flow_to_block(self.graph.entry)
        self.run()

    def visit_instruction(self, instruction: Instruction) -> bool:
        try:
            CHECKS[instruction.op](self, instruction)
        except LoadError as error:
            self.load_error = self.load_error or error
            self.report_violation(Rule.LOAD, str(error))
            return False
        if len(self.stack) > self.graph.body.max_stack:
            self.report_violation(
                Rule.MAX_STACK, f"the stack exceeds its declared maxstack of {self.graph.body.max_stack}"
            )
        return instruction.op not in NO_FALL_THROUGH

    def report_mismatch(self, value: StackValue, expected: object, kind: StackKind | None = None) -> None:
        """Report a type mismatch between the stack value `value` and `expected`.

        If the expected stack kind `kind` is an address kind, any other word-sized value is valid but unverifiable.
        """
        if {kind, value.kind} == {StackKind.BYREF, StackKind.NATIVE_INT}:
            rule = Rule.POINTER
        else:
            rule = (
                Rule.TYPE_MISMATCH if kind in _ADDRESSES and value.kind in _ADDRESSES | WORD_KINDS else Rule.STACK_KIND
            )
        self.record_violation(create_mismatch(rule, expected, value))

    def require_constructed(self, value: StackValue) -> None:
        if value.is_unconstructed:
            self.report_violation(Rule.CONSTRUCTION, "`this` is used before a constructor has been called on it")

    def allow_early_capture(self, value: StackValue) -> StackValue:
        """Return `value`, marking an unconstructed `this` as constructed if it may be captured early.

        A lambda in a field initializer captures `this` before the base constructor has run. The capture is allowed only
        if `object` is the only base class from the framework.
        """
        if not value.is_unconstructed:
            return value
        bases = [ancestor for ancestor in self.method.owner.ancestry[1:-1] if isinstance(ancestor, NamedType)]
        return value._replace(is_unconstructed=any(base.module.is_framework for base in bases))

    def check_assignable(self, value: StackValue, type_: Type) -> None:
        """Check that `value` can be stored, passed or returned as `type_`."""
        expected_value = get_stack_value(type_)
        if value is expected_value and expected_value.kind is not StackKind.NATIVE_INT:
            return
        self.require_constructed(value)
        if is_unmanaged_pointer(type_) and value.kind not in (*FLOATS, StackKind.VALUE):
            self.report_violation(Rule.POINTER, f"the unmanaged pointer {format_name(type_)} cannot be verified")
        elif not is_assignable(value, type_) and not (
            expected_value.kind is StackKind.BYREF and value == _NULL_ADDRESS
        ):
            self.report_mismatch(value, format_name(type_), expected_value.kind)

    def pop_kind(self, kinds: frozenset[StackKind], expected: str) -> StackValue:
        value = self.pop()
        if value.kind not in kinds:
            self.report_mismatch(value, expected)
        return value

    def pop_index(self) -> StackValue:
        return self.pop_kind(WORD_KINDS, "int32 or native int")

    def pop_object(self) -> StackValue:
        value = self.pop()
        self.require_constructed(value)
        if value.kind is not StackKind.OBJECT:
            self.report_mismatch(value, "an object", StackKind.OBJECT)
        return value

    def require_writable(self, pointer: StackValue) -> None:
        if pointer.is_readonly:
            self.report_violation(Rule.READ_ONLY, f"a read-only {pointer} is used where it could be written through")

    @cached_property
    def _closed_context(self) -> GenericContext:
        """The generic context that substitutes `object` for each generic parameter of the method and its owner.

        A token that resolves to an open type in this context references an uninstantiated generic definition.
        """
        object_argument: tuple[Type, ...] = (self.system.object,)
        return GenericContext(
            object_argument * len(self.method.owner.arguments), object_argument * len(self.method.arguments)
        )

    def check_type_access(self, type_: Type) -> None:
        if violation := find_type_violation(type_):
            self.record_violation(violation)
        if not self.access_context.can_access_type(type_):
            self.report_violation(Rule.ACCESS, f"the type {format_name(type_)} is not accessible")

    def check_member_access(self, member: Method | Field, instance: StackValue | None = None) -> None:
        if not self.access_context.can_access_member(
            member, instance.possible_types if instance and not member.is_static else ()
        ):
            self.report_violation(Rule.ACCESS, f"{format_name(member)} is not accessible")

    def resolve_type_operand(self, operand: int) -> Type:
        type_ = super().resolve_type_operand(operand)
        if not isinstance(operand, E):
            self.check_type_access(type_)
            if type_.is_void or type_.element is E.BYREF:
                self.report_violation(
                    Rule.OPERAND, f"{self.instruction.op.mnemonic} cannot take the type {format_name(type_)}"
                )
            if type_.is_open and type_.arguments and self.module.resolve_type(operand, self._closed_context).is_open:
                self.report_violation(Rule.OPERAND, f"{format_name(type_)} lacks its generic arguments")
        return type_

    def resolve_field_operand(self, token: int) -> Field:
        field = super().resolve_field_operand(token)
        self._check_owner(field, token)
        return field

    def resolve_method_operand(self, token: int) -> Method | ArrayMethod:
        method = super().resolve_method_operand(token)
        if isinstance(method, ArrayMethod):
            self.check_type_access(method.owner)
            return method
        self._check_owner(method, token)
        for argument in method.arguments:
            self.check_type_access(argument)
        if violation := find_method_violation(method):
            self.record_violation(violation)
        return method

    def _check_owner(self, member: Method | Field, token: int) -> None:
        owner = member.owner
        self.owners.add(owner)
        self.check_type_access(owner)
        lacks_method_arguments = isinstance(member, Method) and member.arguments and member.generic is member
        if lacks_method_arguments or (owner.is_open and owner.definition is owner):
            closed = self.module.resolve_member(token, self._closed_context)
            if closed.is_open if isinstance(closed, Method) else closed.owner.is_open:
                self.report_violation(Rule.OPERAND, f"{format_name(member)} lacks its generic arguments")
