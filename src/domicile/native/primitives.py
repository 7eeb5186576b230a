"""The types and primitive operations of native Python. `docs/internals/native-python.md` describes the language.

CPython never executes these declarations. They let mypy check the runtime, and the compiler lowers each one.
"""

from collections.abc import Callable, Iterator
from typing import Annotated, Any, NamedTuple, NoReturn

from domicile.native.declarations import declare_methods


class Width(NamedTuple):
    bits: int
    signed: bool = True


class Embedded(NamedTuple):
    """Annotation for a field that is stored inline: a struct, or an array of `length` items typed as `Ptr`."""

    length: int = 0


# An `int` is a signed machine word. The narrower types differ from it only in memory and at calls.
I8 = Annotated[int, Width(8)]
I16 = Annotated[int, Width(16)]
I32 = Annotated[int, Width(32)]
U8 = Annotated[int, Width(8, signed=False)]
U16 = Annotated[int, Width(16, signed=False)]
U32 = Annotated[int, Width(32, signed=False)]
F32 = Annotated[float, Width(32)]
type Inline[T] = Annotated[T, Embedded()]

NULL: Any = None
WORD_BYTES = 8


def external() -> NoReturn:
    """Mark the calling function as a declaration whose body is defined elsewhere."""
    raise NotImplementedError(
        "external() was called by the Python interpreter, but native Python runs only when compiled"
    )


class Struct:
    """The address of a C struct. The annotations are its fields, which follow those of its base class."""

    def __init_subclass__(cls) -> None:
        declare_methods(cls)


class Managed:
    """A reference to an instance of a CoreLib class; see `managed`. The annotations name the fields that are
    accessed.
    """

    def __init__(self, *arguments: object) -> None:
        """Allocate an instance as `newobj` does, with the constructor that matches `arguments`."""
        external()

    def __init_subclass__(cls) -> None:
        declare_methods(cls)


class Ptr[T]:
    """A pointer to one or more `T`. Storing a reference through it applies the write barrier."""

    def __getitem__(self, index: int) -> T:
        external()

    def __setitem__(self, index: int, value: T) -> None:
        external()

    def __add__(self, count: int) -> Ptr[T]:
        external()


class Items[T]:
    """A pointer to a length-prefixed array of `T`. Queries return tables in this form."""

    def __len__(self) -> int:
        raise NotImplementedError

    def __getitem__(self, index: int) -> T:
        external()

    def __iter__(self) -> Iterator[T]:
        external()


def get_struct_size(struct: type) -> int:
    external()


def allocate_local[T](struct: type[T]) -> T:
    """Return a zeroed `struct` in the current frame. Every iteration of a loop reuses the same memory."""
    external()


def allocate_local_bytes(count: int) -> int:
    """Return `count` uninitialised bytes in the current frame, aligned to 16.

    If `count` is constant, every iteration of a loop reuses the same memory.
    """
    external()


def take_address[T](lvalue: T) -> Ptr[T]:
    """Return the address of `lvalue`: a field, an element or a variable."""
    external()


def get_data_pointer[T](sequence: list[T] | Items[T]) -> Ptr[T]:
    external()


def get_char_pointer(text: str) -> Ptr[U16]:
    external()


def get_static_field_address(name: str) -> int:
    """Return the address of CoreLib's static field `name` (`Namespace.Type::field`), after initialising its class."""
    external()


def is_below(left: int, right: int) -> bool:
    """Return `left < right`, compared as unsigned words."""
    external()


def shift_right(word: int, count: int) -> int:
    """Return `word >> count` as a logical shift."""
    external()


def count_trailing_zeros(word: int) -> int:
    external()


def count_leading_zeros(word: int) -> int:
    external()


def count_set_bits(word: int) -> int:
    external()


def unlikely(condition: object) -> bool:
    """Return `condition`, with a hint to the compiler that `condition` is rarely true.

    If the call is the entire test of an `if`, the body is marked as cold.
    """
    external()


def tso_load[T](field: T) -> T:
    """Load `field` with a plain load, for a caller that requires later loads to be ordered after this load.

    Only x86-64's total store order guarantees that ordering. Unlike `atomic_load`, the load can be hoisted from a loop.
    """
    external()


def atomic_load[T](address: Ptr[T]) -> T:
    """Load from `address` with acquire ordering."""
    external()


def atomic_store[T](address: Ptr[T], value: object) -> None:
    """Store `value` at `address` with release ordering. No atomic operation applies the write barrier."""
    external()


def atomic_exchange[T](address: Ptr[T], value: T) -> T:
    external()


def compare_exchange[T](address: Ptr[T], expected: object, value: object) -> T:
    """Atomically store `value` at `address` if the current value equals `expected`, and return the previous value."""
    external()


def fetch_add(address: Ptr[int], amount: int) -> int:
    external()


def memory_fence() -> None:
    external()


def pause_processor() -> None:
    """Emit the processor's spin-loop hint."""
    external()


def get_frame_address() -> int:
    """Return the frame pointer. It points to the caller's frame pointer, followed by the return address."""
    external()


def get_stack_pointer() -> int:
    external()


def prefetch_memory(address: int) -> None:
    """Prefetch the cache line at `address`, which need not be valid."""
    external()


def move_four_words(target: int, source: int) -> None:
    """Load four words from `source`, then store them at `target`, as vectors. No aligned word is torn."""
    external()


def spill_registers() -> None:
    """Save every callee-saved register in the current frame, so that a stack scan finds its value."""
    external()


def keep_alive(value: object) -> None:
    """Keep `value` live in a register or in the frame until this point."""
    external()


def get_function_address(function: Callable[..., object]) -> int:
    """Return the entry address of `function`, which may be native, managed or C."""
    external()


def call_indirect(code: int, *arguments: object) -> int:
    """Call the managed or native Python function at `code` with `arguments`, and return its one-word result."""
    external()


def call_indirect_void(code: int, *arguments: object) -> None:
    external()


def call_c(code: int, *arguments: object) -> int:
    external()
