"""Handler that identifies the framework's work items that complete an asynchronous operation."""

from domicile.corelib.threading.thread_pool import query_completion_source
from domicile.engine.handler_registry import query_handler
from domicile.native.manager_abi import CompletionSource
from domicile.typesystem.types import NamedType, Type

_CORELIB = "System.Private.CoreLib"
# For each source: the assembly of its work item types, and a prefix of their names. The names are private to the
# framework, so `engine/contract.py` checks them.
COMPLETION_TYPES = {
    CompletionSource.SOCKET: ("System.Net.Sockets", "System.Net.Sockets."),
    CompletionSource.FILE: (_CORELIB, "Microsoft.Win32.SafeHandles.SafeFileHandle+"),
    CompletionSource.TIMER: (_CORELIB, "System.Threading.TimerQueue"),
    CompletionSource.HANDLE: (_CORELIB, "System.Threading.CompleteWaitThreadPoolWorkItem"),
}


@query_handler(query_completion_source)
def _get_completion_source(type_: Type) -> int:
    name = type_.full_name if isinstance(type_, NamedType) and type_.module.is_framework else ""
    sources = (source for source, (_, prefix) in COMPLETION_TYPES.items() if name.startswith(prefix))
    return int(next(sources, CompletionSource.NONE))
