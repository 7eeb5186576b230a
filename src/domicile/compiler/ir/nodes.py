"""The IR's nodes. The IR is close to LLVM's, with two differences that make it cheap to build and transform.

There are no phis: values merge through a `Slot`. And a block has side exits, at a `guard` that fails or a call that
throws, so that checks do not split blocks.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from domicile.native.symbols import (
    NATIVE_KINDS,
    Symbol,
    get_symbol_kind,
)

I1, I8, I16, I32, I64 = "i1", "i8", "i16", "i32", "i64"
FLOAT, DOUBLE, PTR, VOID = "float", "double", "ptr", "void"

INTEGER_BITS = {I1: 1, I8: 8, I16: 16, I32: 32, I64: 64}
SIZES = {I8: 1, I16: 2, I32: 4, I64: 8, FLOAT: 4, DOUBLE: 8, PTR: 8}


def make_vector_type(scalar: str, length: int) -> str:
    return f"<{length} x {scalar}>"


SIZES |= {make_vector_type(scalar, size // SIZES[scalar]): size for scalar in SIZES for size in (16, 32, 64)}
SIZES[make_vector_type(FLOAT, 2)] = 8
VECTOR = make_vector_type(I64, 2)  # How a value that fits a vector register is held between operations.


class Value:
    __slots__ = ("is_nonnull", "text", "type")

    def __init__(self, type_: str, text: str, *, is_nonnull: bool = False) -> None:
        self.type = type_
        self.text = text
        self.is_nonnull = is_nonnull

    def __repr__(self) -> str:
        return self.text


class Constant(Value):
    """An integer, kept signed unless it is an `i1`, or the null pointer."""

    __slots__ = ("number",)

    def __init__(self, type_: str, number: int) -> None:
        bits = INTEGER_BITS.get(type_, 64)
        number &= (1 << bits) - 1
        self.number = number - (1 << bits) if bits > 1 and number >> bits - 1 else number
        self.type = type_
        self.text = "null" if type_ == PTR else str(self.number)
        self.is_nonnull = False

    @property
    def unsigned(self) -> int:
        return self.number & (1 << INTEGER_BITS.get(self.type, 64)) - 1


class Address(Value):
    __slots__ = ("symbol",)

    def __init__(self, symbol: Symbol, text: str) -> None:
        super().__init__(PTR, text, is_nonnull=True)
        self.symbol = symbol


class Slot(Value):
    """The address of storage in the frame."""

    __slots__ = ("alignment", "size")

    def __init__(self, text: str, size: int, alignment: int) -> None:
        super().__init__(PTR, text, is_nonnull=True)
        self.size = size
        self.alignment = alignment


NULL = Constant(PTR, 0)
FALSE, TRUE = Constant(I1, 0), Constant(I1, 1)


class AliasTag:
    """Accesses with different tags never alias. These are coarse enough to survive `Unsafe.As`.

    Each struct of the runtime is a tag too, and what goes through a pointer or an unknown byref has none.
    """

    HEADER = "header"  # A type word or a length, which never changes.
    REFERENCE = "reference"
    ELEMENT = "element"
    FIELD = "field"


class Access(NamedTuple):
    tag: str | None = None
    is_ordered: bool = False  # A load acquires and a store releases.
    is_volatile: bool = False
    is_signed: bool = False  # In a header, where any other `i32` is a length.
    is_shared: bool = False  # Another thread may access the location, so LLVM must not split or repeat the access.
    is_vectorizable: bool = False  # Though shared, it must not be an atomic instruction, which LLVM never vectorises.


PLAIN, SHARED = Access(), Access(is_shared=True)


class Offset(NamedTuple):
    scale: int = 1
    is_inside: bool = False  # The base and the result lie in one object, so neither is null.
    is_unbounded: bool = False  # The result may lie in another object than the base, as in `a + (b - a)`.


class BlockAccess(NamedTuple):
    """How a `copy` or a `fill` accesses memory."""

    may_overlap: bool = False
    is_volatile: bool = False  # LLVM must not split it, shorten it or forward its source to a later copy.
    pieces: tuple[tuple[int, str], ...] = ()  # If not empty, a copy is one shared move for each offset and type.


PLAIN_BLOCK = BlockAccess()


class ForeignCall(NamedTuple):
    attributes: tuple[str, ...] = ()  # For each argument, if there are any: `byval(...)`, `signext` and the like.
    fixed_count: int | None = None  # Of a variadic function's parameters.


# Where code came from: for the unit's own method and then each that it inlines, a handle's name and an IL offset.
Site = tuple[tuple[str, int], ...]
ROOT_METHOD, UNKNOWN_OFFSET = "", -1
UNKNOWN_SITE: Site = ((ROOT_METHOD, UNKNOWN_OFFSET),)


class ManagedCall(NamedTuple):
    site: int
    result_count: int = 0
    may_abort: bool = False
    is_prologue: bool = False
    is_cold: bool = False


class Instruction(Value):
    """`ir/printer.py` lists the operations, and what `detail` is for each."""

    __slots__ = ("detail", "op", "operands", "targets")

    def __init__(
        self, type_: str, text: str, op: str, operands: Sequence[Value], detail: Any, targets: Sequence[Block]
    ) -> None:
        self.type = type_
        self.text = text
        self.is_nonnull = False
        self.op = op
        self.operands = operands
        self.detail = detail
        self.targets = targets


class Block:
    __slots__ = ("instructions", "is_cold", "is_reached", "number", "weight")

    def __init__(self, number: int, *, is_cold: bool = False) -> None:
        self.number = number
        self.instructions: list[Instruction] = []
        self.is_cold = is_cold
        self.is_reached = False
        self.weight = 0  # How often its one predecessor chooses it, beside the other targets; 0 if unknown.

    def __repr__(self) -> str:
        return f"b{self.number}"

    @property
    def is_dead_end(self) -> bool:
        """Only a throw leaves it."""
        return bool(self.instructions) and self.instructions[-1].op == "unreachable"

    @property
    def successors(self) -> list[Block]:
        return [target for instruction in self.instructions for target in instruction.targets]


class Function:
    """A managed function returns `results` and a flag that says whether it threw. A C function has `c_result`."""

    def __init__(self, name: str, parameters: Sequence[str], results: Sequence[str]) -> None:
        self.name = name
        self.parameters = [Value(type_, f"%p{number}") for number, type_ in enumerate(parameters)]
        self.parameter_attributes: tuple[str, ...] = ()
        self.frame_parameters: set[Value] = set()  # Those that address a struct argument in the caller's frame.
        self.results = tuple(results)
        self.c_result: str | None = None
        self.attributes = ""  # Beyond those that all have, each after a space.
        self.is_cold = False  # It keeps the integer registers that other functions may change.
        self.has_immutable_headers = False  # No object that it references changes type, unlike in the collector.
        self.zeroes_stack = False  # It zeroes the stack below it before it makes its frame.
        self.slots: list[Slot] = []  # Those that its frame starts with.
        self.entry = Block(0)
        self.entry.is_reached = True
        self.last_number = 0

    def get_reachable_blocks(self) -> list[Block]:
        """Return the reachable blocks in creation order, with the cold ones last."""
        seen, worklist = {self.entry}, [self.entry]
        while worklist:
            for successor in worklist.pop().successors:
                if successor not in seen:
                    seen.add(successor)
                    worklist.append(successor)
        return sorted(seen, key=lambda block: (block.is_cold, block.number))


class Module:
    """The functions of one unit, its entry first.

    Symbols are spelt by number. So no name from an assembly reaches LLVM, and code that differs only in what it names
    has the same text, and is compiled once.
    """

    def __init__(self) -> None:
        self.functions: list[Function] = []
        self.symbols: dict[str, int] = {}
        self.sites: dict[Site, int] = {UNKNOWN_SITE: 0}
        self.variable_offsets: list[int] = []  # For a debugger: how far into its slot each variable lies.
        self._addresses: dict[Symbol, Address] = {}

    def get_site_number(self, site: Site) -> int:
        return self.sites.setdefault(site, len(self.sites))

    def add_function(self, parameters: Sequence[str], results: Sequence[str]) -> Function:
        self.functions.append(Function(f"@f{len(self.functions)}", parameters, results))
        return self.functions[-1]

    def get_symbol_address(self, symbol: Symbol) -> Address:
        if symbol not in self._addresses:
            text = f"@s{self.symbols.setdefault(symbol.name, len(self.symbols))}"
            if symbol.addend:
                text = f"getelementptr(i8, ptr {text}, i64 {symbol.addend})"
            self._addresses[symbol] = Address(symbol, text)
        return self._addresses[symbol]


def get_base_address(address: Value) -> Value:
    """Return the value from which `address` is derived by offsets."""
    while isinstance(address, Instruction) and address.op == "offset":
        address = address.operands[0]
    return address


def is_unbounded_offset(value: Value) -> bool:
    return isinstance(value, Instruction) and value.op == "offset" and value.detail.is_unbounded


def get_provenance(address: Value) -> Value:
    """Return the earliest value from which `address` was derived that is certain to point into the same object."""
    while isinstance(address, Instruction) and address.op == "offset" and not address.detail.is_unbounded:
        address = address.operands[0]
    return address


def calls_managed_code(instruction: Instruction) -> bool:
    """Return whether `instruction` calls managed code, which may recurse, rather than the runtime."""
    if instruction.op not in ("call", "tail_call"):
        return False
    target = instruction.operands[0]
    return not (isinstance(target, Address) and get_symbol_kind(target.symbol.name) in NATIVE_KINDS)


def make_aggregate_type(types: Sequence[str]) -> str:
    return f"{{{','.join(types)}}}"


def make_return_type(results: Sequence[str]) -> str:
    """Return the LLVM return type of a managed function: `results`, followed by the throw flag."""
    return make_aggregate_type([*results, I1]) if results else I1
