"""Tracks the requests that are suspended until an assembly is bound.

The waiting thread runs the resolve callbacks, reports the result, and retries the request.
"""

from typing import NamedTuple

from domicile.corelib.loading.binding import bind_reference
from domicile.engine.records import view_struct
from domicile.linker.region import Region
from domicile.native.context import Request
from domicile.native.declarations import get_declaration
from domicile.native.symbols import get_handle_symbol, get_native_symbol
from domicile.typesystem.load_contexts import BindFailures, BindRequired
from domicile.typesystem.modules import Module


class _PendingBind(NamedTuple):
    module: Module
    reference: int
    bind_failures: BindFailures


class PendingBinds:
    """The bind that each suspended request waits for.

    A bind failure applies to one request only. As on CoreCLR, the next request runs the callbacks again.
    """

    def __init__(self, region: Region) -> None:
        self._region = region
        self._pending: dict[int, _PendingBind] = {}  # By the request's address.

    def pop_bind_failures(self, request: int) -> BindFailures:
        if request not in self._pending:
            return {}
        pending_bind, record = self._pending.pop(request), view_struct(Request, request)
        # Otherwise the request was abandoned, and its address reused.
        is_retry, record["resolver"] = record["resolver"], 0
        return pending_bind.bind_failures if is_retry else {}

    def request_bind(self, request: int, required_bind: BindRequired, bind_failures: BindFailures) -> None:
        required_bind.module.load_context.record_requested_reference(
            required_bind.module.file.references[required_bind.index]
        )
        self._pending[request] = _PendingBind(required_bind.module, required_bind.index, bind_failures)
        record, link = view_struct(Request, request), self._region.resolve_symbol
        record["needed_by"], record["reference"] = (
            link(get_handle_symbol(required_bind.module).name),
            required_bind.index,
        )
        record["resolver"] = link(get_native_symbol(get_declaration(bind_reference)).name)

    def record_outcome(self, request: int, outcome: Module | str) -> None:
        module, index, bind_failures = self._pending[request]
        context, reference = module.load_context, module.file.references[index]
        if isinstance(outcome, Module):
            context.record_binding(reference, outcome)
        else:
            bind_failures[context.number, reference] = outcome
