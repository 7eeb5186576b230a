"""The emitter, which builds one function by the runtime's conventions: context, throw flag, helpers and handler
records.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cache, cached_property
from inspect import get_annotations
from typing import NamedTuple, Protocol

from domicile.compiler.ir.builder import IRBuilder
from domicile.compiler.ir.nodes import (
    I8,
    I64,
    NULL,
    PTR,
    UNKNOWN_SITE,
    VOID,
    Access,
    Address,
    AliasTag,
    Block,
    Constant,
    ForeignCall,
    Function,
    ManagedCall,
    Module,
    Site,
    Slot,
    Value,
    calls_managed_code,
    get_base_address,
    get_provenance,
    make_return_type,
)
from domicile.importer.flow import BasicBlock
from domicile.importer.stack import StackKind
from domicile.native.context import Context, HandlerRecord
from domicile.native.declarations import REGISTRY, Declaration
from domicile.native.helpers import Helper
from domicile.native.objects import ArrayHeader, ObjectHeader, StringHeader
from domicile.native.symbols import Symbol, SymbolKind, get_handle_symbol, get_native_symbol
from domicile.native.types import get_member_offset, get_struct_layout
from domicile.typesystem.members import Method
from domicile.typesystem.system import TypeSystem
from domicile.typesystem.types import Type

_NULL_PAGE_BYTES = 64 << 10
_SMALL_SLOT_BYTES = 128  # LLVM keeps most of these in registers.
_MAX_UNCHECKED_FRAME_BYTES = 16 << 10
# Framework assemblies that can compute for a long time, and change shared state only under a lock.
_ABORTABLE_FRAMEWORK_ASSEMBLIES = ("System.Linq", "System.Runtime.Numerics", "System.Text.RegularExpressions")

# Where the framework adds its caller's offset to its caller's address, as `Marshal.ReadInt32` and `LoadUnsafe` do.
_OFFSET_FORWARDERS = ("System.Runtime.InteropServices.Marshal", "System.Runtime.Intrinsics.", "System.Numerics.Vector")


class Tier(IntEnum):
    BASELINE = 0
    EAGER = 1  # The initial tier of a method with a loop: optimised around loops, and counted.
    OPTIMIZED = 2
    COMPACT = 3  # For a binary's cold code: quick to compile like the baseline, but small, and not counted.
    DEBUG = 4  # Like the baseline, but never recompiled, and each variable stays in the frame.

    @property
    def optimizes(self) -> bool:
        return self in (Tier.EAGER, Tier.OPTIMIZED)

    @property
    def runs_llvm_passes(self) -> bool:
        """Whether LLVM may do anything other than emit each memory access as it is written."""
        return self.optimizes or self is Tier.COMPACT


class Profile(Protocol):
    """The data that instrumented code has collected, looked up by the name of the symbol that stores it."""

    def get_likely_targets(self, site: str) -> list[tuple[object, float]]:
        """Return the types or methods that were most often observed at `site`, each with its probability."""

    def get_branch_counts(self, name: str) -> Sequence[int]:
        """Return the branch counters of the symbol `name`, or an empty sequence if the method has too few samples."""


class NativeCaller(Protocol):
    """The native Python front end's call entry point. It is injected because that front end imports the emitter."""

    def __call__(
        self, emitter: Emitter, callee: Declaration, values: Sequence[Value], *, is_inlined: bool = ...
    ) -> Value: ...


@dataclass
class Compilation:
    """The state of one unit's compilation."""

    system: TypeSystem
    symbol: Symbol
    tier: Tier
    emit_native_call: NativeCaller
    may_inline: bool = True
    is_bootstrap: bool = False
    is_debugged: bool = False  # Statement and variable locations are emitted.
    module: Module = field(default_factory=Module)
    inline_stack: list[Method] = field(default_factory=list)  # The methods being imported, outermost first.
    inlined_bytes: int = 0
    never_inlined: set[Method] = field(default_factory=set)
    is_in_loop: bool = False
    site: Site = UNKNOWN_SITE
    il_offset: int = 0  # Of the instruction whose lowering started last.
    profile: Profile | None = None
    frequency: float = 1  # How often the code being built runs, for each call of the function.
    depends_on_profile: bool = False  # Another application's calls may reach other targets.
    back_edge_kinds: dict[BasicBlock, dict[int, StackKind]] = field(default_factory=dict)  # See `MergePoint`.
    dispatched_methods: set[str] = field(default_factory=set)  # The handles of the methods that it calls virtually.
    allocated_types: set[str] = field(default_factory=set)  # The types of which it may create objects.


class LandingPad:
    """The exception target of a part of a function. Its block is emitted only if something there can throw."""

    def __init__(self, emitter: Emitter, emit_body: Callable[[], None]) -> None:
        self._emitter = emitter
        self._emit_body = emit_body
        self.throw_blocks: dict[tuple[Helper, Site], Block] = {}

    @cached_property
    def block(self) -> Block:
        with self._emitter.enter_cold_block() as block:
            self._emit_body()
        return block


class DeferredHelperCall(NamedTuple):
    """A helper call that remains one instruction until escape analysis has decided whether it is needed."""

    helper: Helper
    context: Value  # A function that C calls loads its own context.
    landing_pad: LandingPad
    site: Site
    size: int = 0  # Of the object that it allocates.


@cache
def get_struct_access(struct: type, name: str) -> Access:
    """Return the alias information for the field `name` of the runtime's `struct`."""
    declaring = next(base for base in struct.__mro__ if name in get_annotations(base))
    return Access(AliasTag.HEADER if declaring in (ObjectHeader, ArrayHeader, StringHeader) else declaring.__name__)


def _is_abortable(method: Method | None) -> bool:
    return method is not None and (
        not method.module.is_framework or method.module.file.name.name in _ABORTABLE_FRAMEWORK_ASSEMBLIES
    )


class Emitter(IRBuilder):
    def __init__(self, compilation: Compilation, function: Function) -> None:
        super().__init__(compilation.module, function)
        self.compilation = compilation
        self.system = compilation.system
        self.optimizes = compilation.tier.optimizes
        self.is_debugged = compilation.is_debugged
        self.context: Value = NULL if function.c_result else function.parameters[0]
        self.result_buffer: Value | None = None
        self.landing_pad = LandingPad(self, self._emit_unwind)
        # Facts that hold at the insertion point: non-null pointers and initialised types.
        self.facts: set[Value | Type] = set()
        # Objects allocated since the last safepoint. Stores into them need no barrier.
        self.fresh_objects: set[Value] = set()
        self._has_polled_abortably = False  # At the start of the function, or of an inlined method around this point.
        self._calling_blocks: list[Block] = []  # One for each call of managed code.

    def _emit_unwind(self) -> None:
        if self.function.c_result:  # An exception cannot unwind into C.
            with self.use_landing_pad(LandingPad(self, lambda: self.emit_terminator("unreachable"))):
                self.call_helper(Helper.ABORT_ON_UNHANDLED_EXCEPTION)
        else:
            self.emit_terminator("unwind")

    @contextmanager
    def enter_cold_block(self) -> Iterator[Block]:
        block, facts, fresh = self.create_block(is_cold=True), self.facts, self.fresh_objects
        block.is_reached, self.facts, self.fresh_objects = True, set(), set()
        with self.use_block(block):
            yield block
        self.facts, self.fresh_objects = facts, fresh

    @contextmanager
    def emit_if(self, condition: Value, *, is_cold: bool = False) -> Iterator[None]:
        """Emit the `with` body so that it runs only if `condition` is true."""
        body, after, facts = self.create_block(is_cold=is_cold), self.create_block(), set(self.facts)
        self.emit_branch(condition, body, after)
        self.block = body
        yield
        self.continue_in_block(after)
        self.facts = facts

    @contextmanager
    def emit_counted_loop(self, count: Value) -> Iterator[Value]:
        """Emit the `with` body as a loop, and yield its index, from 0 up to the `i64` `count`."""
        counter, header, after = self.spill_value(Constant(I64, 0)), self.create_block(), self.create_block()
        self.continue_in_block(header)
        self.fresh_objects.clear()
        index, facts = self.emit_load(counter, I64), set(self.facts)
        self.emit_guard(self.emit_icmp("slt", index, count), lambda: after)
        yield index
        self.emit_store(counter, self.emit_binary("add", index, 1))
        self.emit_jump(header)
        self.block, self.facts = after, facts

    # The memory model.

    def is_shared(self, address: Value) -> bool:
        """Whether accesses at `address` need protection from LLVM's assumption that there are no data races."""
        if not (self.function.has_immutable_headers and self.compilation.tier.runs_llvm_passes):
            return False
        origin = get_provenance(address)
        return not isinstance(origin, Slot) and origin not in self.function.frame_parameters

    def emit_unchecked_offset(self, base: Value, distance: Value | int, scale: int = 1) -> Value:
        """Return `base + distance * scale` for the pointer arithmetic of the method that is being imported.

        An application's result may lie in any object. The framework's own arithmetic stays within the object of `base`.
        """
        callers = reversed(self.compilation.inline_stack)
        author = next((method for method in callers if not method.owner.core_name.startswith(_OFFSET_FORWARDERS)), None)
        return self.emit_offset(base, distance, scale, is_unbounded=not (author and author.module.is_framework))

    # Runtime structs.

    def load_field(self, record: Value, struct: type, name: str, type_: str = PTR) -> Value:
        address = self.emit_offset(record, get_member_offset(struct, name), is_inside=True)
        return self.emit_load(address, type_, get_struct_access(struct, name))

    def store_field(self, record: Value, struct: type, name: str, value: Value) -> None:
        self.emit_store(
            self.emit_offset(record, get_member_offset(struct, name), is_inside=True),
            value,
            get_struct_access(struct, name),
        )

    def get_type_handle(self, type_: Type) -> Value:
        return self.get_symbol_address(get_handle_symbol(type_))

    def load_method_table(self, instance: Value) -> Value:
        table = self.load_field(instance, ObjectHeader, "method_table")
        table.is_nonnull = True
        return table

    # Calls.

    def emit_call(
        self,
        target: Value,
        arguments: Sequence[Value],
        results: Sequence[str],
        *,
        throws: bool = True,
        is_cold: bool = False,
    ) -> list[Value]:
        self.fresh_objects.clear()
        detail = ManagedCall(self.module.get_site_number(self.compilation.site), len(results), is_cold=is_cold)
        landing_blocks = [self.landing_pad.block] if throws and self.is_live else []
        outcome = self.emit_instruction(
            "call", make_return_type(results), [target, self.context, *arguments], detail, landing_blocks
        )
        if self.is_live and calls_managed_code(outcome):
            self._calling_blocks.append(self.block)
        return [self.emit_extract(outcome, index, type_) for index, type_ in enumerate(results)]

    def emit_c_call(
        self, target: Value, arguments: Sequence[Value], result: str, convention: ForeignCall | None = None
    ) -> Value:
        self.fresh_objects.clear()
        return super().emit_c_call(target, arguments, result, convention)

    def call_helper(self, helper: Helper, *arguments: Value | int) -> Value:
        """Emit a call of `helper` with `arguments`. The result is an `i1`, an `i64`, a `double` or a `ptr`."""
        values = [Constant(I64, argument) if isinstance(argument, int) else argument for argument in arguments]
        return self.compilation.emit_native_call(self, REGISTRY.helpers[helper], values)

    def emit_allocation(self, helper: Helper, size: int, *arguments: Value) -> Value:
        """Emit an allocation of `size` bytes by `helper`. The first of `arguments` is the type handle."""
        if not self.optimizes or not self.is_live:
            return self.call_helper(helper, *arguments)
        self.fresh_objects.clear()
        detail = DeferredHelperCall(helper, self.context, self.landing_pad, self.compilation.site, size)
        return self.emit_instruction("new", PTR, arguments, detail, [self.landing_pad.block])

    def emit_write_barrier(self, address: Value, *, is_in_object: bool) -> None:
        helper = Helper.WRITE_BARRIER if is_in_object else Helper.CHECKED_WRITE_BARRIER
        if self.optimizes:
            self.emit_instruction(
                "barrier",
                VOID,
                [address],
                DeferredHelperCall(helper, self.context, self.landing_pad, self.compilation.site),
            )
        else:
            self.call_helper(helper, address)

    def emit_call_counter(self) -> None:
        """Emit an increment of the counter that triggers this unit's recompilation."""
        if self.compilation.tier not in (Tier.COMPACT, Tier.DEBUG):
            self.call_helper(Helper.INCREMENT_HOTNESS, self.get_symbol_address(self.compilation.symbol))

    def emit_poll(self, method: Method | None = None, *, is_prologue: bool = False) -> None:
        """Emit a safepoint poll, which also checks for stack overflow and, if `method` is abortable, for an abort."""
        self.fresh_objects.clear()
        may_abort = _is_abortable(method)
        self._has_polled_abortably |= may_abort and is_prologue
        if self.compilation.tier is not Tier.BASELINE:
            poll_handler = self.get_symbol_address(
                get_native_symbol(REGISTRY.helpers[Helper.HANDLE_ABORTABLE_POLL if may_abort else Helper.HANDLE_POLL])
            )
            detail = ManagedCall(self.module.get_site_number(self.compilation.site), 0, may_abort, is_prologue)
            self.emit_instruction("poll", VOID, [self.context, poll_handler], detail, targets=[self.landing_pad.block])
        else:
            self.call_helper(
                Helper.COUNT_AND_POLL_ABORTABLY if may_abort else Helper.COUNT_AND_POLL,
                self.get_symbol_address(self.compilation.symbol),
            )

    @contextmanager
    def enter_inlined_body(self, callee: Method) -> Iterator[None]:
        """Emit a poll before the inlined body of `callee`, if one is needed.

        Without the poll, recursion could overflow the stack without an abort.
        """
        if self._has_polled_abortably or not (self.optimizes and _is_abortable(callee)):
            yield
            return
        self.emit_poll(callee)
        start, poll, calls_before = self.block, self.block.instructions[-1], len(self._calling_blocks)
        self._has_polled_abortably = True
        try:
            yield
        finally:
            self._has_polled_abortably = False
        if all(block.is_dead_end for block in self._calling_blocks[calls_before:]):
            start.instructions.remove(poll)

    def emit_stack_check(self, size: Value | int, method: Method | None) -> None:
        self.call_helper(Helper.REQUIRE_STACK_ABORTABLY if _is_abortable(method) else Helper.REQUIRE_STACK, size)

    def probe_large_frame(self, method: Method | None) -> None:
        """Move the finished function's large slots behind a stack check, if they could overrun the stack reserve."""
        function = self.function
        large = [slot for slot in function.slots if slot.size > _SMALL_SLOT_BYTES]
        if (size := sum(slot.size for slot in large)) > _MAX_UNCHECKED_FRAME_BYTES:
            function.slots = [slot for slot in function.slots if slot.size <= _SMALL_SLOT_BYTES]
            body, function.entry = function.entry, self.create_block()
            self.block, function.entry.is_reached = function.entry, True
            self.emit_stack_check(size, method)
            self.emit_instruction("extend_frame", VOID, [], large)
            self.emit_jump(body)

    # Throwing.

    def emit_propagate(self) -> None:
        if self.is_live:
            self.emit_jump(self.landing_pad.block)

    def get_throw_block(self, throw_helper: Helper) -> Block:
        """Return the block that calls `throw_helper`. The checks of one statement share it."""
        throw_blocks, key = self.landing_pad.throw_blocks, (throw_helper, self.compilation.site)
        if key not in throw_blocks:
            with self.enter_cold_block() as throw_blocks[key]:
                self.call_helper(throw_helper)
        return throw_blocks[key]

    def emit_check(self, condition: Value, throw_helper: Helper) -> None:
        """Emit a check that calls `throw_helper` unless `condition` is true."""
        if self.is_live:
            self.emit_guard(condition, lambda: self.get_throw_block(throw_helper))

    def emit_null_check(self, pointer: Value, *, is_unmanaged: bool = False) -> None:
        """Emit a null check of `pointer`.

        If `is_unmanaged`, it may be null plus an offset, so the null page is rejected.
        """
        root = get_base_address(pointer)
        if isinstance(root, Slot | Address):  # It is not null, but an unbounded offset from it may be.
            root = get_provenance(pointer)
        if pointer.is_nonnull or root.is_nonnull or pointer in self.facts or root in self.facts:
            return

        def is_past_null(address: Value) -> Value:
            return self.emit_icmp("uge", self.emit_convert(address, I64), _NULL_PAGE_BYTES)

        is_valid = is_past_null(root) if is_unmanaged else self.emit_icmp("ne", root, NULL)
        if pointer is not root:
            # Null plus an address is an address. Testing the root first lets loops hoist the test.
            is_valid = self.emit_binary("or", is_valid, is_past_null(pointer))
        self.emit_check(is_valid, Helper.THROW_NULL_REFERENCE)
        self.facts.add(pointer)

    def emit_throw(self, exception: str, message: str) -> None:
        """Emit a throw of the CoreLib exception type `exception` with `message`."""
        self.call_helper(
            Helper.THROW_FAILURE, self.get_symbol_address(SymbolKind.FAILURE.make_symbol(exception, message))
        )

    def emit_invalid_il_throw(self, method: object, il_offset: int, reason: str) -> None:
        """Emit a throw of `InvalidProgramException` for `il_offset` in `method`, a method or its name."""
        self.emit_throw("System.InvalidProgramException", f"{method} IL_{il_offset:04x}: {reason}")

    # Catching.

    def push_handler_record(self, selector: Value, extra_bytes: int = 0) -> Value:
        record = self.allocate_slot(get_struct_layout(HandlerRecord).size + extra_bytes, 16)
        self.store_field(record, HandlerRecord, "previous", self.load_field(self.context, Context, "handlers"))
        self.store_field(record, HandlerRecord, "selector", selector)
        self.store_field(record, HandlerRecord, "is_aborted", Constant(I8, 0))
        self.store_field(self.context, Context, "handlers", record)
        return record

    def pop_handler_record(self, record: Value) -> None:
        self.store_field(self.context, Context, "handlers", self.load_field(record, HandlerRecord, "previous"))

    def take_exception(self) -> Value:
        exception = self.load_field(self.context, Context, "exception")
        self.store_field(self.context, Context, "exception", NULL)
        exception.is_nonnull = True
        return exception

    def save_throw_state(self) -> tuple[Value, Value]:
        """Load the pending exception and its catcher, which a `finally` block may overwrite and must restore."""
        return self.load_field(self.context, Context, "exception"), self.load_field(self.context, Context, "catcher")

    def restore_throw_state(self, exception: Value, catcher: Value) -> None:
        self.store_field(self.context, Context, "exception", exception)
        self.store_field(self.context, Context, "catcher", catcher)

    @contextmanager
    def use_landing_pad(self, landing_pad: LandingPad) -> Iterator[None]:
        outer, self.landing_pad = self.landing_pad, landing_pad
        try:
            yield
        finally:
            self.landing_pad = outer

    @contextmanager
    def emit_try_finally(self, emit_cleanup: Callable[[], object], *, on_fault_only: bool = False) -> Iterator[None]:
        """Protect the `with` body by a `finally`.

        `emit_cleanup` is called for the exceptional exit and for the normal one.
        """
        outer = self.landing_pad

        def emit_unwind() -> None:
            with self.use_landing_pad(outer):
                pending = self.save_throw_state()
                emit_cleanup()
                self.restore_throw_state(*pending)
                self.emit_propagate()

        with self.use_landing_pad(LandingPad(self, emit_unwind)):
            yield
        if not on_fault_only:
            emit_cleanup()

    @contextmanager
    def emit_try_catch_all(self, handler: Block) -> Iterator[Value]:
        """Route every throw in the `with` body to `handler`. Yield the handler record, which an early exit must pop."""
        record = self.push_handler_record(NULL)

        def emit_catch() -> None:
            self.pop_handler_record(record)
            self.emit_jump(handler)

        with self.use_landing_pad(LandingPad(self, emit_catch)):
            yield record
        self.pop_handler_record(record)
