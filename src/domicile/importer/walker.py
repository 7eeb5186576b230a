"""The abstract IL walker, which the compiler and the verifier subclass."""

from abc import ABC, abstractmethod
from heapq import heappop, heappush

from domicile.importer.decoding import Instruction
from domicile.importer.flow import BasicBlock, get_flow_graph
from domicile.metadata.blob import TYPE_TABLES
from domicile.metadata.flags import ElementType
from domicile.metadata.instructions import InvalidProgram
from domicile.metadata.schema import table_of
from domicile.typesystem.members import ArrayMethod, Field, Method
from domicile.typesystem.types import Type


def require_same_depth(actual: int, expected: int) -> None:
    if actual != expected:
        raise InvalidProgram(f"paths meet with {actual} and {expected} values on the stack")


class ILWalker[Entry](ABC):
    """Visits the blocks that have been reached, in reverse postorder, with an evaluation stack of `Entry`.

    A block is reached only when the walker says so, which lets the compiler skip a branch that it has folded before
    any of its tokens is resolved.
    """

    def __init__(self, method: Method) -> None:
        self.method = method
        self.module = method.module
        self.system = method.module.system
        self.graph = get_flow_graph(method)
        self.stack: list[Entry] = []
        self.block = self.graph.entry
        self.instruction = self.block.instructions[0]
        self._reached: list[tuple[int, int]] = []

    @abstractmethod
    def enter_block(self, block: BasicBlock) -> None:
        """Set `stack` to what the block starts with."""

    @abstractmethod
    def visit_instruction(self, instruction: Instruction) -> bool:
        """Apply one instruction. Return whether control goes on to the next."""

    @abstractmethod
    def flow_to_block(self, block: BasicBlock) -> None:
        """Merge `stack` into what `block` starts with, and `reach` it if it needs a visit."""

    def enqueue_block(self, block: BasicBlock) -> None:
        heappush(self._reached, (block.order, block.offset))

    def run(self) -> None:
        while self._reached:
            self.block = self.graph.blocks[heappop(self._reached)[1]]
            self.instruction = self.block.instructions[0]
            try:
                self.enter_block(self.block)
                self._visit_block()
            except InvalidProgram as error:
                if error.offset is None:
                    error.offset = self.instruction.offset
                raise

    def _visit_block(self) -> None:
        if self.block.starts_try and self.stack:
            raise InvalidProgram("the stack is not empty at the start of a try block")
        for instruction in self.block.instructions:
            self.instruction = instruction
            if not self.visit_instruction(instruction):
                return
        self.flow_to_block(self.next_block)

    @property
    def next_block(self) -> BasicBlock:
        if not self.block.next:
            raise InvalidProgram("control falls through the end of the method")
        return self.block.next

    def push(self, entry: Entry) -> None:
        self.stack.append(entry)

    def pop(self) -> Entry:
        if not self.stack:
            raise InvalidProgram("the stack is empty")
        return self.stack.pop()

    def pop_many(self, count: int) -> list[Entry]:
        """In the order in which they were pushed."""
        return [self.pop() for _ in range(count)][::-1]

    def require_empty_stack(self) -> None:
        if self.stack:
            raise InvalidProgram(f"the stack is not empty at {self.instruction.op.mnemonic}")

    def get_argument_type(self, number: int) -> Type:
        if number >= len(self.method.argument_types):
            raise InvalidProgram(f"there is no argument {number}")
        return self.method.argument_types[number]

    def get_local_type(self, number: int) -> Type:
        if number >= len(self.method.local_types):
            raise InvalidProgram(f"there is no local {number}")
        return self.method.local_types[number]

    def resolve_type_operand(self, operand: int) -> Type:
        if isinstance(operand, ElementType):
            return self.system.get_primitive_type(operand)
        return self.module.resolve_type(operand, self.method.context)

    def resolve_field_operand(self, token: int) -> Field:
        return self.module.resolve_field(token, self.method.context)

    def resolve_method_operand(self, token: int) -> Method | ArrayMethod:
        found = self.module.resolve_member(token, self.method.context)
        if isinstance(found, Field):
            raise InvalidProgram(f"expected a method, found the field {found}")
        return found

    def resolve_function_operand(self, token: int) -> Method:
        method = self.resolve_method_operand(token)
        if isinstance(method, ArrayMethod):
            raise InvalidProgram(f"{self.instruction.op.mnemonic} cannot name a method of an array")
        return method

    def resolve_constructor_operand(self, token: int) -> Method | ArrayMethod:
        method = self.resolve_method_operand(token)
        if not method.signature.has_this or not method.signature.result.is_void:
            raise InvalidProgram(f"{method} is not a constructor")
        return method

    def resolve_jump_operand(self, token: int) -> Method:
        method = self.resolve_function_operand(token)
        if self.stack or method.signature[1:] != self.method.signature[1:] or method.is_static != self.method.is_static:
            raise InvalidProgram("jmp needs an empty stack, and a method with the same signature")
        return method

    def resolve_token_operand(self, token: int) -> Type | Method | ArrayMethod | Field:
        if table_of(token) in TYPE_TABLES:
            return self.module.resolve_type(token, self.method.context)
        return self.module.resolve_member(token, self.method.context)
