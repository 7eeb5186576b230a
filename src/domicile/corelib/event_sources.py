"""Defers the initialization of every `EventSource` until the program can observe it.

CoreLib initializes a source in its constructor, by reflection, and creates two sources before `Main`. That is hundreds
of methods to compile, although no source can be enabled until an `EventListener` exists. So a constructor only
registers its source as pending. The first call that needs an initialized source *activates* them all: it creates the
default sources and initializes the pending ones. After that, a constructor initializes its source at once.
"""

from typing import cast

from domicile.compiler import calls as managed_calls
from domicile.compiler import objects, value_access
from domicile.compiler.emitter import Compilation, Emitter
from domicile.compiler.intrinsic_registry import DECLINED, IntrinsicCall, register_intrinsic
from domicile.compiler.operands import Operand
from domicile.compiler.thunks import begin_thunk, register_thunk
from domicile.native.context import Initializer
from domicile.native.declarations import bootstrap, calls, declare_state, helper, implements, managed, native
from domicile.native.helpers import Helper
from domicile.native.objects import get_core_method_table, get_method_table
from domicile.native.primitives import (
    NULL,
    Inline,
    Managed,
    Struct,
    atomic_load,
    call_indirect_void,
    external,
    get_function_address,
    take_address,
)
from domicile.native.symbols import SymbolKind, get_method_symbol
from domicile.runtime.address_list import AddressList, append_address
from domicile.runtime.gc.handles import GcHandle, HandleKind, allocate_handle, free_handle
from domicile.runtime.libc import Mutex, pthread_mutex_lock, pthread_mutex_unlock
from domicile.runtime.statics import run_initializer
from domicile.typesystem.types import NamedType

_TRACING = "System.Diagnostics.Tracing"
_SOURCE = f"{_TRACING}.EventSource"
_INITIALIZING_THUNK = "initialize event source"


@managed(_SOURCE)
class EventSource(Managed):
    m_constructionException: object
    m_etwProvider: object
    m_eventSourceDisposed: bool


class EventSources(Struct):
    pending: Inline[AddressList]  # Weak handles, in the order of construction. Constant once `is_active` is set.
    is_active: bool
    lock: Inline[Mutex]  # Guards the two fields above.
    # Activation runs as a class initializer does, so that it cannot deadlock with those that it triggers.
    activation: Inline[Initializer]
    # The thunk's address comes from the code that activates, so that a binary without such code omits the thunk.
    initialize_source: int


event_sources = declare_state(EventSources)


@calls(f"{_SOURCE}::InitializeDefaultEventSources")
def _create_default_sources() -> None:
    external()


@calls(f"{_SOURCE}::Dispose()")
def _dispose_source(source: EventSource) -> None:
    external()


@implements(f"{_TRACING}.XplatEventLogger::InitializePersistentListener")
def get_lttng_listener() -> object:
    """Return NULL: there is no LTTng session to forward events to."""
    return NULL


def _set_field(emitter: Emitter, source: Operand, name: str, value: Operand | None) -> None:
    assert value
    field = emitter.system.get_core_type(_SOURCE).get_field(name)
    address, tag = objects.emit_field_address(emitter, source, field)
    value_access.store_value(emitter, address, value, field.type, tag)


@register_intrinsic(
    f"{_SOURCE}::.ctor(EventSourceSettings,String[])", f"{_SOURCE}::.ctor(Guid,String,EventSourceSettings,String[])"
)
def construct_source(emitter: Emitter, call: IntrinsicCall) -> None:
    """Expand the `EventSource` constructor `call` to code that stores the arguments and registers the source.

    Every other `EventSource` constructor calls one of the two constructors that this function expands.
    """
    source, *identity, settings, traits = call.arguments
    is_supported = managed_calls.emit_corelib_call(emitter, f"{_SOURCE}::get_IsSupported")
    assert is_supported
    with emitter.emit_if(emitter.emit_icmp("ne", is_supported.value, 0)):
        _set_field(
            emitter,
            source,
            "m_config",
            managed_calls.emit_corelib_call(emitter, f"{_SOURCE}::ValidateSettings", settings),
        )
        _set_field(emitter, source, "m_traits", traits)
        for name, value in zip(("m_guid", "m_name"), identity, strict=False):
            _set_field(emitter, source, name, value)
        emitter.call_helper(Helper.REGISTER_EVENT_SOURCE, source.value)


@register_thunk(_INITIALIZING_THUNK)
def build_source_initializer(compilation: Compilation, source_type: NamedType) -> None:
    """Build in `compilation` the thunk that runs the deferred part of the constructors of `source_type`.

    `source_type` is CoreLib's `EventSource`.
    """
    void = compilation.system.get_core_type("System.Void")
    emitter, (source,) = begin_thunk(compilation, [source_type], void)

    def get_field(name: str) -> Operand:
        return objects.emit_load_field(emitter, source, source_type.get_field(name))

    handle_table = managed_calls.emit_default_newobj(
        emitter, emitter.system.get_core_type(f"{_TRACING}.TraceLoggingEventHandleTable")
    )
    _set_field(emitter, source, "m_eventHandleTable", handle_table)
    with emitter.emit_if(emitter.emit_is_null(get_field("m_name").value)):
        derived_type = managed_calls.emit_corelib_call(emitter, "System.Object::GetType", source)
        assert derived_type
        _set_field(
            emitter, source, "m_guid", managed_calls.emit_corelib_call(emitter, f"{_SOURCE}::GetGuid", derived_type)
        )
        _set_field(
            emitter,
            source,
            "m_name",
            managed_calls.emit_corelib_call(emitter, f"{_SOURCE}::GetName(Type)", derived_type),
        )
    managed_calls.emit_corelib_call(
        emitter, f"{_SOURCE}::Initialize", source, *map(get_field, ("m_guid", "m_name", "m_traits"))
    )
    value_access.emit_return(emitter, None, void)


@register_intrinsic(
    *(f"{_SOURCE}::{name}" for name in ("get_Name", "get_Guid", "get_ConstructionException", "GetSources")),
    f"{_SOURCE}::SendCommand",
    f"{_TRACING}.EventListener::CallBackForExistingEventSources",
    f"{_TRACING}.EventListener::EventSourceIndex",
)
def emit_source_activation(emitter: Emitter, call: IntrinsicCall) -> Operand:
    """Activate the pending sources before `call`, whose result would differ for a pending source."""
    initializer = SymbolKind.THUNK.make_symbol(_INITIALIZING_THUNK, emitter.system.get_core_type(_SOURCE).key)
    emitter.call_helper(Helper.ACTIVATE_EVENT_SOURCES, emitter.get_symbol_address(initializer))
    return DECLINED


@register_intrinsic(f"{_TRACING}.EventListener::DisposeOnShutdown")
def emit_source_disposal(emitter: Emitter, call: IntrinsicCall) -> Operand | None:
    """Expand `call` to a call of `dispose_event_sources`.

    The body of the called method is not replaced, since `dispose_event_sources` may call that method.
    """
    entry = get_method_symbol(call.method)
    if emitter.compilation.symbol == entry:
        return DECLINED
    emitter.call_helper(Helper.DISPOSE_EVENT_SOURCES, emitter.get_symbol_address(entry))
    return None


@bootstrap
def _add_pending_source(source: object) -> bool:
    """Add `source` to the pending list and return True, or return False if event sources are already activated."""
    pthread_mutex_lock(event_sources.lock)
    pending, is_pending = event_sources.pending, not event_sources.is_active
    if is_pending:
        if pending.count == pending.capacity:  # Before the list grows, drop the sources that have been collected.
            pending.count = 0
            for index in range(pending.capacity):
                handle = cast(GcHandle, pending.items[index])
                if handle.target:
                    append_address(pending, cast(int, handle))
                else:
                    free_handle(handle)
        append_address(pending, cast(int, allocate_handle(HandleKind.WEAK, source, NULL)))
    pthread_mutex_unlock(event_sources.lock)
    return is_pending


@helper
def register_event_source(source: object) -> None:
    if not _add_pending_source(source):
        call_indirect_void(event_sources.initialize_source, source)


@bootstrap
def _get_pending_source(index: int) -> EventSource:
    """Return the pending event source at `index`, or NULL if no live source has that index."""
    pthread_mutex_lock(event_sources.lock)
    pending = event_sources.pending
    source = cast(EventSource, cast(GcHandle, pending.items[index]).target if index < pending.count else 0)
    pthread_mutex_unlock(event_sources.lock)
    return source


@helper
def activate_event_sources(initialize_source: int) -> None:
    activation = event_sources.activation
    if not atomic_load(take_address(activation.is_done)):
        event_sources.initialize_source = initialize_source
        activation.code, activation.type_name = get_function_address(_activate_sources), _SOURCE
        run_initializer(activation)


@native
def _activate_sources() -> None:
    _create_default_sources()
    pthread_mutex_lock(event_sources.lock)
    event_sources.is_active = True
    pthread_mutex_unlock(event_sources.lock)
    for rank in range(3):
        for index in range(event_sources.pending.count):
            if (source := _get_pending_source(index)) and _get_rank(source) == rank:
                _initialize_pending_source(source)


@native
def _get_rank(source: EventSource) -> int:
    """Return the sort rank of `source`: 0 or 1 for the two default sources, and 2 for any other source.

    The default sources are reported to listeners first, in rank order.
    """
    if get_method_table(source) is get_core_method_table("System.Diagnostics.Tracing.NativeRuntimeEventSource"):
        return 0
    return (
        1 if get_method_table(source) is get_core_method_table("System.Diagnostics.Tracing.RuntimeEventSource") else 2
    )


@native
def _initialize_pending_source(source: EventSource) -> None:
    try:
        call_indirect_void(event_sources.initialize_source, source)
    except Exception as error:  # The constructor has returned, so the failure is reported through this field.
        source.m_constructionException = error
    if source.m_eventSourceDisposed:
        source.m_etwProvider = NULL  # As `Dispose` leaves it, so that the source ignores commands.


@helper
def dispose_event_sources(dispose_initialized_sources: int) -> None:
    """Dispose of every event source at exit, by calling `dispose_initialized_sources` if the sources are active.

    Otherwise `Dispose` is called on each pending source, whose class may override that method.
    """
    if event_sources.is_active:
        call_indirect_void(dispose_initialized_sources)
        return
    for index in range(event_sources.pending.count):
        if source := _get_pending_source(index):
            _dispose_source(source)
