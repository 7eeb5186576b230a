"""The per-thread context, and the records that compiled code maintains for the runtime."""

from typing import Annotated, NoReturn

from domicile.native.objects import Entry, MethodTable, ModuleHandle
from domicile.native.primitives import I32, U8, U32, Embedded, Inline, Items, Ptr, Struct, external

CLAUSE_SHIFT = 48
CARD_SHIFT = 9
BRANCH_COUNTER_BYTES = 4
# Limit in eager code, which threads may never leave. They would contend for the counter's cache line.
MAX_BRANCH_COUNT = 1 << 18
OVERFLOW_BYTES = 512
INTERRUPT = -1  # As a stack limit, this is above every frame, so the next poll takes its slow path.


class HandlerRecord(Struct):
    """A record in the frame of a function that can catch. The first pass of a throw calls each record's selector."""

    previous: HandlerRecord
    selector: int  # Takes the record and the exception, and returns a clause's number or 0. NULL catches all.
    region: int  # The number of the innermost catching clause that protects the current position, or 0.
    is_aborted: bool  # An abort is unwinding the frame. An application's frame then catches nothing.
    aborted_region: I32  # The value of `region` when the abort started.


class NativeFrame(Struct):
    """A record in the frame of a function that has left managed code. Stack walks use it to skip foreign frames."""

    previous: NativeFrame
    frame: int


class JitCounters(Struct):
    methods: int
    il_bytes: int
    ticks: int  # In units of 100 ns.


class Context(Struct):
    """Per-thread state. Every compiled function takes its thread's context as its first argument."""

    stack_limit: int  # Polls compare their frame with it: `stack_end`, or INTERRUPT.
    allocation_pointer: int
    allocation_limit: int
    hole_start: int  # Start of the hole that ends at `allocation_limit`. All objects in it are young.
    hole_bytes: int
    cards: int  # Biased, so that `cards + (address >> CARD_SHIFT)` is the card of a heap address.
    heap_start: int
    heap_bytes: int
    exception: object
    catcher: int  # The chosen handler's record, plus its clause's number shifted by CLAUSE_SHIFT.
    handlers: HandlerRecord
    native_frame: NativeFrame
    thread_statics: Ptr[int]
    thread_static_count: int
    stack_end: int  # Leaves a reserve for the runtime's own frames.
    stack_start: int
    last_pinvoke_error: I32
    keeps_trace: bool  # The next throw adds to its exception's trace, instead of starting one.
    jit_counters: Inline[JitCounters]  # Compilation that this thread waited for.
    overflow: Annotated[Ptr[U8], Embedded(OVERFLOW_BYTES)]  # The arguments of a call that do not fit in registers.


class Initializer(Struct):
    """The execution state of one type's `.cctor`."""

    is_done: bool
    running_thread: Context
    failure: object
    code: int
    type_name: str


class ThreadStaticBlock(Struct):
    """The descriptor of one type's thread statics. `index` is assigned when any thread first uses them."""

    index: int
    size: int


class Failure(Struct):
    """An exception that was detected at compile time and is thrown at run time."""

    type: MethodTable
    constructor: int
    message: str
    assembly: str  # The assembly that failed to load: a constructor argument. The resolve callbacks may find it later.


class QueryResult(Struct):
    value: int
    failure: Failure


class PInvokeImport(Struct):
    address: int  # 0 until it is bound.
    library: bytes
    entry_point: bytes
    module: ModuleHandle  # The module whose callbacks may resolve the library. NULL for the framework's libraries.
    search_path: int


class CodeRange(Struct):
    """The start of one unit's code, its stub and its display name, as offsets into the region."""

    start: U32
    stub: U32  # 0 for code that has none.
    display_name: U32


class CodeHeader(Struct):
    """The header of each unit that LLVM compiled. Offsets are relative to the header, unless noted otherwise."""

    sites: U32  # Offset of a `CallSites`, or 0 if the unit has no call site table.


class CallSite(Struct):
    call: U32
    frame: U32  # Offset of the innermost `InlineFrame`.


class CallSites(Struct):
    count: U32
    entries: Annotated[Ptr[Inline[CallSite]], Embedded(0)]  # Sorted by code offset.


class InlineFrame(Struct):
    method: I32  # Offset from this record to the method handle, or 0 for the unit's root method.
    il_offset: I32
    caller: I32  # Offset from this record to the enclosing frame's record, or 0.


class RegionHeader(Struct):
    """The bounds of the linked code and data, which the linker updates and the runtime reads."""

    base: int
    stubs: int
    code_end: int
    code_map: Ptr[Inline[CodeRange]]
    code_count: int
    roots: int  # Statics and other linked data that can hold references. Any word there may be one.
    roots_end: int


class SavedImport(Struct):
    cell: U32
    name: U32  # Offset from the start of the tables.


class SavedQueryResult(Struct):
    offsets: int  # A bit for each word that is an offset into the region, rather than a number.
    words: Annotated[Ptr[int], Embedded(4)]  # The query kind, followed by its arguments.
    result: int


class ImageTables(Struct):
    """The tables that are used to relocate and initialise a saved image.

    `header` holds offsets into the region. The other fields are offsets from this record.
    """

    header: Inline[RegionHeader]
    pointers: int
    imports: int
    query_results: int
    end: int


class Request(Struct):
    """A request whose address a thread sends to the engine. The engine sets `reply` and posts `semaphore`."""

    kind: int
    first: int
    second: int
    third: int
    reply: int
    semaphore: Annotated[Ptr[int], Embedded(4)]
    # Set instead of `reply`: native code to call with this request, which binds `reference` of `needed_by`.
    resolver: int
    needed_by: ModuleHandle
    reference: int
    caller: Context


class Program(Struct):
    """The launch parameters of a domain."""

    main: Entry
    returns_code: bool
    assembly: ModuleHandle
    path: str
    property_names: Items[str]
    property_values: Items[str]
    native_directories: Items[bytes]
    satellite_directories: Items[str]
    app_paths: Items[str]
    assembly_names: Items[bytes]  # Replaces the result of `query_bindable_names` once a host has added libraries.
    before_exit: int  # Native code to call last, or 0.
    access_checker: int  # Native code that checks protected calls, or 0 if nothing is denied and all code is trusted.
    denied: Items[str]


def get_context() -> Context:
    external()


def set_context(thread: Context) -> None:
    """Set the current thread context to `thread` for the remainder of a `c_entry` function."""
    external()


def propagate_exception() -> NoReturn:
    """Unwind the stack with the exception that is already stored in the thread context."""
    external()
