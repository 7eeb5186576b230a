"""Reads the environment variables that restrict the instruction sets of JIT-compiled code."""

import os

# Code is told that no vector type is accelerated. x86-64 still requires SSE2 for floating-point arithmetic.
NO_VECTORS = "no-vectors"
NO_VECTOR256 = "no-vector256"  # `Vector256` is not accelerated, and `Vector<T>` has 128 bits.
NARROW_VECTOR_T = "narrow-vector-t"  # `Vector<T>` has 128 bits.
VECTOR_RESTRICTIONS = frozenset({NO_VECTORS, NO_VECTOR256, NARROW_VECTOR_T})

# The LLVM features that each variable disables. Each also disables those of the variables before it.
_FEATURES_BY_VARIABLE = {
    "EnableAVX512": ("avx512f",),
    "EnableAVX2": ("avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe"),
    "EnableAVX": ("avx",),
    "EnableSSE42": ("sse3", "ssse3", "sse4.1", "sse4.2", "popcnt"),
    "EnableHWIntrinsic": (NO_VECTORS,),
}
_RESTRICTIONS_BY_WIDTH_VARIABLE = {"MaxVectorTBitWidth": NARROW_VECTOR_T, "PreferredVectorBitWidth": NO_VECTOR256}


def _read_number(name: str, base: int) -> int | None:
    try:
        return int(os.environ.get(f"DOTNET_{name}") or os.environ.get(f"COMPlus_{name}", ""), base)
    except ValueError:
        return None


def read_restrictions() -> frozenset[str]:
    """Return the LLVM features that the environment disables, and the `VECTOR_RESTRICTIONS` that it imposes."""
    restrictions: set[str] = set()
    dependent_features: list[str] = []
    for name, features in _FEATURES_BY_VARIABLE.items():
        dependent_features += features
        if _read_number(name, 16) == 0:
            restrictions.update(dependent_features)
    for name, restriction in _RESTRICTIONS_BY_WIDTH_VARIABLE.items():
        if (_read_number(name, 10) or 0) // 128 == 1:
            restrictions.add(restriction)
    return frozenset(restrictions)
