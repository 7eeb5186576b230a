"""The ELF initializer of a binary. It is compiled for baseline x86-64, and calls only C."""

from typing import Annotated, cast

from domicile.native.context import Program
from domicile.native.declarations import bootstrap, c_entry, c_function, declare_state, inline
from domicile.native.primitives import I32, U32, Embedded, Inline, Items, Ptr, Struct, external
from domicile.runtime.libc import STANDARD_ERROR, dprintf
from domicile.runtime.libraries import dlopen, dlsym

RTLD_LAZY = 1
_CANNOT_RUN = 126


class CpuFeature(Struct):
    """A CPU feature that the code requires, identified by its bit in the C library's copy of `cpuid`."""

    leaf: int
    register: int
    bit: int
    name: bytes


class MathImport(Struct):
    """A libm function that is bound with `dlsym`, so that users of a static library need not link with `-lm`."""

    address_slot: Ptr[int]
    name: bytes


class EmbeddedLibrary(Struct):
    file_name: bytes
    content: int
    size: int
    handle: int


class Binary(Struct):
    """The runtime configuration that the build embeds in a binary."""

    name: bytes
    program: Program
    features: Items[Inline[CpuFeature]]
    math_imports: Items[Inline[MathImport]]
    libraries: Items[Inline[EmbeddedLibrary]]
    start: int  # For a library, the `c_entry` that its first call must run.
    argument_count: int
    arguments: Ptr[bytes]


class RelativePointerTable(Struct):
    """The offsets from `binary`, which starts the data section, of the words that contain self-relative pointers.

    The table takes a sixth of the space of the equivalent ELF relocations.
    """

    count: U32
    offsets: Annotated[Ptr[U32], Embedded(0)]


class FeatureLeaf(Struct):
    reported: Annotated[Ptr[U32], Embedded(4)]
    usable: Annotated[Ptr[U32], Embedded(4)]


binary = declare_state(Binary)
pointers = declare_state(RelativePointerTable)


@c_function
def __x86_get_cpuid_feature_leaf(leaf: U32) -> FeatureLeaf:
    external()


@c_function
def _exit(status: I32) -> None:
    external()


@inline
def _require_features() -> None:
    for feature in binary.features:
        if not __x86_get_cpuid_feature_leaf(feature.leaf).usable[feature.register] >> feature.bit & 1:
            dprintf(
                STANDARD_ERROR,
                b"%s cannot run on this processor, which lacks %s. Build it with a lower --cpu.\n",
                binary.name,
                feature.name,
            )
            _exit(_CANNOT_RUN)


@c_entry
@bootstrap
def initialize_binary(argument_count: I32, arguments: Ptr[bytes]) -> None:
    for index in range(pointers.count):
        address = cast(int, binary) + pointers.offsets[index]
        cast(Ptr[int], address)[0] += address
    _require_features()
    binary.argument_count, binary.arguments = argument_count, arguments
    library = dlopen(b"libm.so.6", RTLD_LAZY) if len(binary.math_imports) else 0
    for math_import in binary.math_imports:
        math_import.address_slot[0] = dlsym(library, math_import.name)
