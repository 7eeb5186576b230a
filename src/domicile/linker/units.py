"""Units: code or data with relocations. A unit contains no addresses, so any process can link it at any address."""

from enum import IntEnum
from typing import Any, NamedTuple

SELF = ""  # As a relocation's symbol: the start of the unit itself.


class Area(IntEnum):
    """The sections of an image. Code is separate from everything that is written at run time, including the stubs."""

    STUBS = 0
    CODE = 1
    CODE_MAP = 2
    DISPLAY_NAMES = 3
    DATA = 4
    ZEROED = 5
    ROOTS = 6  # Zero-initialised, and scanned by the collector.


class RelocationKind(IntEnum):
    ABSOLUTE = 0  # 64 bits.
    RELATIVE = 1  # 32 bits, relative to the relocation site.
    CALL = 2  # Like RELATIVE, but the target may be any code that implements the symbol.


# Offset, kind, symbol, addend. Plain values throughout, so that `marshal` stores a unit as it is.
Relocation = tuple[int, int, str, int]


class Unit(NamedTuple):
    area: int
    size: int
    content: bytes = b""  # Padded with zeros to `size`.
    relocations: tuple[Relocation, ...] = ()
    alignment: int = 16
    entry: int = 0  # The offset that the unit's symbol refers to.
    display_name: str = ""  # Shown by profilers, debuggers and logs.
    is_final: bool = True  # False if code of a higher tier may replace it.
    # Dependencies of the code, beyond its relocations, that a closed-world build needs.
    dispatched: tuple[str, ...] = ()
    allocated: tuple[str, ...] = ()
    debug: tuple[Any, ...] = ()  # A `DebugMap`, if it was compiled for a debugger.
