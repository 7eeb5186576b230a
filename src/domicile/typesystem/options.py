"""The options that affect type layout and generated code."""

from dataclasses import dataclass, replace
from functools import cached_property


@dataclass(frozen=True)
class CompilationOptions:
    """The options of one type system. They are fixed at its creation, since layouts and code are memoised.

    The `repr` of each field is part of the cache key, so it must be complete, and equal in all processes.
    """

    processor_features: tuple[str, ...] = ()  # By LLVM name, and any `VECTOR_RESTRICTIONS`, sorted.
    denied_methods: tuple[str, ...] = ()  # Framework methods, as the host names them.
    # The `Substitutions` of an AOT build. That protocol is declared by the compiler, which is a higher layer.
    substitutions: object | None = None
    # These apply only to non-framework code.
    counts_steps: bool = False
    is_debugged: bool = False

    @cached_property
    def cache_key(self) -> bytes:
        return ascii(self).encode()

    @property
    def framework_cache_key(self) -> bytes:
        """The cache key of only the options that affect framework code.

        Compiled framework units are shared between configurations that differ only in the remaining options.
        """
        return replace(self, counts_steps=False, is_debugged=False).cache_key
