"""The x86-64 target: feature levels, registers, relocation types, stubs, and the trampoline into the compiler."""

import struct

from domicile.linker.units import Area, RelocationKind, Unit
from domicile.native.objects import STUB_BYTES

TRIPLE = "x86_64-unknown-linux-gnu"
# The features that each microarchitecture level adds to the previous one, by LLVM name.
FEATURES_BY_LEVEL = {
    "x86-64": "",
    "x86-64-v2": "cx16 sahf popcnt sse3 ssse3 sse4.1 sse4.2",
    "x86-64-v3": "avx avx2 bmi bmi2 f16c fma lzcnt movbe",
    "x86-64-v4": "avx512f avx512bw avx512cd avx512dq avx512vl",
}
_EBX, _ECX = 1, 2
# The bit of each feature, by glibc's index for the `cpuid` leaf (1, 7 and 0x80000001) and by register.
CPUID_FEATURE_BITS = {
    (0, _ECX): {"sse3": 0, "pclmul": 1, "ssse3": 9, "fma": 12, "cx16": 13, "sse4.1": 19, "sse4.2": 20, "movbe": 22}
    | {"popcnt": 23, "aes": 25, "avx": 28, "f16c": 29},
    (1, _EBX): {"bmi": 3, "avx2": 5, "bmi2": 8, "avx512f": 16, "avx512dq": 17, "adx": 19, "avx512ifma": 21}
    | {"avx512cd": 28, "sha": 29, "avx512bw": 30, "avx512vl": 31},
    (1, _ECX): {"avx512vbmi": 1, "avx512vbmi2": 6, "gfni": 8, "vaes": 9, "vpclmulqdq": 10, "avx512vnni": 11}
    | {"avx512bitalg": 12, "avx512vpopcntdq": 14},
    (2, _ECX): {"sahf": 0, "lzcnt": 5, "sse4a": 6},
}
GENERAL_REGISTERS = "rax rbx rcx rdx rsi rdi r8 r9 r10 r11 r12 r13 r14 r15"  # All but the stack and frame pointers.

MACHINE = 62  # ELF's `EM_X86_64`.
R_X86_64_64, R_X86_64_PC32, R_X86_64_PLT32, R_X86_64_32, R_X86_64_PC64 = 1, 2, 4, 10, 24
RELOCATION_KINDS = {
    R_X86_64_64: RelocationKind.ABSOLUTE,
    R_X86_64_PC32: RelocationKind.RELATIVE,
    R_X86_64_PLT32: RelocationKind.CALL,
}
DISPLACEMENT_BYTES = 4
FETCH_BYTES = 32  # A displacement within one aligned block of this size is fetched atomically.
STUB_DISPLACEMENT, IMPORT_STUB_DISPLACEMENT = 1, 2
RETURN, TRAP = b"\xc3", b"\xcc"
ADDRESS_TYPES = {8: R_X86_64_64, 4: R_X86_64_32}  # Absolute relocation types, by size in bytes.
RBP, RSP, RETURN_ADDRESS = 6, 7, 16  # As DWARF numbers them.

_JUMP, _CALL, _JUMP_THROUGH = b"\xe9", b"\xe8", b"\xff\x25"
_POP_R11, _MAKE_FRAME = b"\x41\x5b", b"\x55\x48\x89\xe5"  # The second is push rbp; mov rbp, rsp.
_STUB_CALL_END = 10
_TRAMPOLINE_STACK_BYTES = 1536


def get_level_features(level: str) -> list[str]:
    """Return the CPU features that the microarchitecture `level` implies. A processor name implies no features."""
    levels = list(FEATURES_BY_LEVEL)
    implied_levels = levels[: levels.index(level) + 1] if level in levels else []
    return [feature for implied in implied_levels for feature in FEATURES_BY_LEVEL[implied].split()]


def encode_displacement(site: int, target: int) -> bytes:
    return struct.pack("<i", target - site - DISPLACEMENT_BYTES)


def encode_stub(offset: int, trampoline: int) -> bytes:
    """Return the stub at `offset`: a patchable jump that initially falls through to a call of `trampoline`.

    The return address of that call identifies the stub.
    """
    return (_JUMP + bytes(DISPLACEMENT_BYTES) + _CALL + encode_displacement(offset + 6, trampoline)).ljust(
        STUB_BYTES, TRAP
    )


def encode_import_stub(offset: int, import_slot: int) -> bytes:
    """Return the stub at `offset` that jumps through `import_slot`.

    C functions are out of range of a relative call.
    """
    return (_JUMP_THROUGH + encode_displacement(offset + IMPORT_STUB_DISPLACEMENT, import_slot)).ljust(STUB_BYTES, TRAP)


def encode_stack_zeroing(size: int) -> bytes:
    """Return code that zeroes `size` bytes below the stack pointer, so that stale slots keep no dead object alive."""
    return b"".join(
        [
            b"\x4c\x8d\x94\x24" + struct.pack("<i", -size),  # lea r10, [rsp - size]
            b"\x49\xc7\x02" + bytes(4),  # again: mov qword [r10], 0
            b"\x49\x83\xc2\x08\x49\x39\xe2\x72\xf0",  # add r10, 8; cmp r10, rsp; jb again
        ]
    )


def compute_unwind_rows(code: bytes) -> list[tuple[int, int, int, bool]]:
    """Return the unwind rows of `code`: code offset, CFA register, CFA offset, and whether rbp is saved."""
    # The trampoline starts with the stub's return address on top of its caller's.
    steps = [(0, RSP, 16, False), (len(_POP_R11), RSP, 8, False)] if code.startswith(_POP_R11) else [(0, RSP, 8, False)]
    if (start := code.find(_MAKE_FRAME)) >= 0:
        steps += [(start + 1, RSP, 16, True), (start + len(_MAKE_FRAME), RBP, 16, True)]
    return steps


def build_trampoline(resolver: str) -> Unit:
    """Return the unit that saves the argument registers, calls `resolver(context, stub)` and re-enters the stub."""
    vectors = [bytes([0x44 | register << 3, 0x24, 16 * register]) for register in range(8)]  # xmm<n>, [rsp + 16n]
    before = b"".join(
        [
            _POP_R11,
            b"\x49\x83\xeb" + bytes([_STUB_CALL_END]),  # sub r11, <to the stub's start>
            _MAKE_FRAME,
            b"\x57\x56\x52\x51\x41\x50\x41\x51\x41\x53\x50",  # push rdi, rsi, rdx, rcx, r8, r9, r11, rax
            b"\x41\x52\x41\x52",  # push r10, twice for alignment
            b"\x48\x83\xc4\x80",  # add rsp, -128
            *[b"\x0f\x11" + vector for vector in vectors],  # movups
            b"\x4c\x89\xef\x4c\x89\xde",  # mov rdi, r13; mov rsi, r11
            _CALL,
        ]
    )
    after = b"".join(
        [
            *[b"\x0f\x10" + vector for vector in vectors],
            b"\x48\x83\xec\x80",  # sub rsp, -128
            b"\x41\x5a\x41\x5a\x58\x41\x5b\x41\x59\x41\x58\x59\x5a\x5e\x5f",  # pop them all
            b"\x5d",  # pop rbp
            b"\x41\x52" + encode_stack_zeroing(_TRAMPOLINE_STACK_BYTES) + b"\x41\x5a",  # Between push r10 and pop r10.
            b"\x41\xff\xe3",  # jmp r11
        ]
    )
    code = before + bytes(DISPLACEMENT_BYTES) + after
    call = len(before), RelocationKind.CALL.value, resolver, -DISPLACEMENT_BYTES
    return Unit(Area.CODE.value, len(code), code, (call,), display_name="runtime trampoline")
