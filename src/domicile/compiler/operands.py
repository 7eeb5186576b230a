"""An operand of the IL evaluation stack: its IR values, its type, and what is known about it at compile time."""

from collections.abc import Callable, Sequence
from typing import Any

from domicile.compiler.ir.nodes import Value
from domicile.importer.stack import StackKind, get_stack_kind
from domicile.metadata.instructions import InvalidProgram
from domicile.typesystem.types import Type


class Operand:
    """A value on the IL evaluation stack.

    `parts` follow the type's `ValueLayout`. A value in memory has a single part, the address of a private copy.
    """

    __slots__ = ("deferred", "is_exact", "kind", "known_value", "parts", "tag", "type")

    def __init__(
        self,
        kind: StackKind,
        parts: Sequence[Value],
        type_: Type | None = None,
        *,
        is_exact: bool = False,
        known_value: Any = None,
        tag: str | None = None,
        deferred: Callable[[], Operand] | None = None,
    ) -> None:
        self.kind = kind
        self.parts = parts
        self.type = type_  # None if unknown. A small integer with a type is within that type's range.
        self.is_exact = is_exact  # The object has exactly `type`, not a subtype.
        # The entity that a handle, `Type` or pointer denotes; the content of a box; the text of a literal.
        self.known_value = known_value
        self.tag = tag  # The alias tag of the heap location to which a byref points.
        self.deferred = deferred  # Emits the value's allocation, which its consumer may not need.

    @classmethod
    def from_type(cls, type_: Type, *parts: Value) -> Operand:
        return cls(get_stack_kind(type_), parts, type_)

    @property
    def value(self) -> Value:
        if self.kind is StackKind.VALUE:
            raise InvalidProgram(f"invalid stack operand: expected a number, a pointer or an object, found {self.type}")
        return self.materialize_value().parts[0]

    def materialize_value(self) -> Operand:
        """Emit this operand's allocation if the allocation was deferred, and return the operand."""
        return self.deferred() if self.deferred else self
