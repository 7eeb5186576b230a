"""The check that precedes each call of a protected API. `corelib/protection/` makes the decision."""

from domicile.native.declarations import helper, inline
from domicile.native.primitives import call_indirect_void, unlikely
from domicile.runtime.domain import domain


@helper
@inline
def check_protected_call(category: str, api: str, target_kind: int, writes: int, first: int, second: int) -> None:
    """Throw if the host denies the call of `api`, which belongs to `category`.

    `target_kind` specifies the meaning of `first` and `second`, and `writes` is nonzero if the call modifies its
    target. The checker is called through a function pointer, so that binaries can omit the checker.
    """
    if unlikely(domain.program.access_checker):
        call_indirect_void(domain.program.access_checker, category, api, target_kind, writes, first, second)
