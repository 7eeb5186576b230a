"""Native memory and C calls through `_ctypes` alone: importing `ctypes` would take a fifth of a warm start."""

import _ctypes

from domicile.errors import Error
from domicile.shim.platforms import require_supported_platform

TYPE_CHECKING = False
if TYPE_CHECKING:
    _Scalar = _ctypes._SimpleCData[object]
else:
    _Scalar = _ctypes._SimpleCData

PAGE_BYTES = 4096
_ULIMIT_HELP = "  help: raise the limit of `ulimit -v` or `ulimit -d`"
NO_HEAP_MESSAGE = f"cannot reserve address space for the heap\n{_ULIMIT_HELP}"
READ_WRITE, READ_WRITE_EXECUTE = 0x3, 0x7

_PRIVATE, _FIXED, _ANONYMOUS, _UNRESERVED = 0x2, 0x10, 0x20, 0x4000


class _Word(_Scalar):
    _type_ = "l"


class _CString(_Scalar):
    _type_ = "z"


class _Function(_ctypes.CFuncPtr):
    _flags_ = _ctypes.FUNCFLAG_CDECL
    _restype_ = _Word


class _GilHoldingFunction(_ctypes.CFuncPtr):
    _flags_ = _ctypes.FUNCFLAG_CDECL | _ctypes.FUNCFLAG_PYTHONAPI
    _restype_ = _Word


require_supported_platform()  # Everything that runs native code imports this module.
_ctypes.dlopen("libm.so.6", _ctypes.RTLD_GLOBAL)
LIBC = _ctypes.dlopen(None)  # type: ignore[arg-type]  # The global namespace, including CPython.


def find_c_symbol(name: str) -> int:
    return _ctypes.dlsym(LIBC, name)


def call_function(function: int | str, *arguments: object, keeps_gil: bool = False) -> int:
    """Call the C `function`, given by address or name, with `arguments` that are words, bytes or arrays.

    The GIL is released during the call unless `keeps_gil` is true.
    """
    address = find_c_symbol(function) if isinstance(function, str) else function
    callee = (_GilHoldingFunction if keeps_gil else _Function)(address)
    result: int = callee(*[_Word(argument) if isinstance(argument, int) else argument for argument in arguments])
    return result


def make_c_string_array(strings: list[bytes]) -> object:
    """Return `strings` as a `char **`, which is valid while the result is referenced."""
    return (_CString * len(strings))(*strings)


def view_memory(address: int, size: int) -> memoryview:
    return memoryview((_Word * -(-size // 8)).from_address(address)).cast("B")[:size]


def get_buffer_address(view: memoryview) -> int:
    """Return the address of `view`, which must be writable and contiguous."""
    return _ctypes.addressof((_Word * 0).from_buffer(view))


def _map_anonymous_memory(size: int) -> int:
    return call_function("mmap", 0, size, READ_WRITE, _PRIVATE | _ANONYMOUS | _UNRESERVED, -1, 0)


def _get_boundary_offset(base: int, size: int) -> int:
    """Return the offset of a 4 GB address boundary within the `size` bytes at `base`, or 0 if no boundary exists.

    A small `int` stored over the low half of a stale pointer forms an address just past such a boundary. Stacks contain
    many such addresses, and each would retain a plugin that is linked there. No plugin is linked at the start of a
    region.
    """
    gap = -base % (1 << 32)
    return gap if gap < size else 0


def reserve_memory(size: int, executable_bytes: int) -> int:
    """Reserve `size` zeroed bytes that are committed on first use, and return their address.

    The first `executable_bytes` bytes are executable.
    """
    size += -size % PAGE_BYTES
    if (base := _map_anonymous_memory(size)) == -1:
        raise Error(f"cannot reserve {size >> 20} MB of address space\n{_ULIMIT_HELP}")
    if _get_boundary_offset(base, size) and (oversized_base := _map_anonymous_memory(2 * size)) != -1:
        release_memory(base, size)
        base = oversized_base + (gap := _get_boundary_offset(oversized_base, size))
        release_memory(oversized_base, gap)
        release_memory(base + size, size - gap)
    if call_function("mprotect", base, executable_bytes, READ_WRITE_EXECUTE):
        raise Error(
            f"cannot create executable memory: the system denied mprotect with PROT_EXEC for {executable_bytes:,} bytes"
        )
    return base


def map_file(address: int, size: int, protection: int, descriptor: int, offset: int) -> bool:
    """Map `size` bytes of `descriptor` from `offset` at `address`, copy-on-write, with the mode `protection`.

    Return whether the mapping succeeded.
    """
    return call_function("mmap", address, size, protection, _PRIVATE | _FIXED, descriptor, offset) == address


def release_memory(base: int, size: int) -> None:
    call_function("munmap", base, size)
