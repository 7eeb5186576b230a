"""Fibonacci hashing, for the tables that are keyed by address."""

from domicile.native.declarations import bootstrap, inline
from domicile.native.primitives import shift_right

GOLDEN_RATIO = 0x9E37_79B9_7F4A_7C15


@inline
@bootstrap
def hash_word(word: int) -> int:
    """Return a 32-bit hash of `word`. Any subset of its bits can serve as an index."""
    return shift_right(word * GOLDEN_RATIO, 32)
