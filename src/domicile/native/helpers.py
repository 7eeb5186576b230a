"""The runtime helpers: the native functions that the compiler emits calls to."""

from enum import StrEnum, auto


class Helper(StrEnum):
    """The names of the `@helper` functions, which are defined in layers that the compiler cannot import."""

    # Allocation and write barriers.
    ALLOCATE_JAGGED_ARRAY = auto()
    ALLOCATE_MD_ARRAY = auto()
    ALLOCATE_OBJECT = auto()
    ALLOCATE_SIZED_OBJECT = auto()
    ALLOCATE_VECTOR = auto()
    CHECKED_WRITE_BARRIER = auto()
    CONCATENATE_STRINGS = auto()
    FORMAT_DECIMAL = auto()
    GET_ELEMENT_ADDRESS = auto()
    LOAD_LITERAL = auto()
    MOVE_REFERENCES = auto()
    WRITE_BARRIER = auto()

    # Casts, dispatch and statics.
    BIND_ACCESSOR = auto()
    CHECK_ARRAY_STORE = auto()
    CONSTRUCT_DELEGATE = auto()
    ENSURE_TYPE_INITIALIZED = auto()
    FIND_IMPLEMENTATION = auto()
    GET_THREAD_STATICS = auto()
    REQUIRE_BOX = auto()
    REQUIRE_CAST = auto()
    REQUIRE_INTERFACE = auto()
    RESOLVE_DYNAMIC_CALLEE = auto()
    RESOLVE_DYNAMIC_INTERFACE_METHOD = auto()
    TRY_CAST_TO_ANY_TYPE = auto()
    TRY_CAST_TO_CLASS = auto()
    TRY_CAST_TO_EXACT_TYPE = auto()

    # Exceptions.
    ABORT_ON_UNHANDLED_EXCEPTION = auto()
    REPORT_FATAL_ERROR = auto()
    RETHROW_ABORT = auto()
    RETHROW_EXCEPTION = auto()
    THROW = auto()
    THROW_ARRAY_TYPE_MISMATCH = auto()
    THROW_DIVIDE_BY_ZERO = auto()
    THROW_FAILURE = auto()
    THROW_INDEX_OUT_OF_RANGE = auto()
    THROW_NULL_REFERENCE = auto()
    THROW_OVERFLOW = auto()
    THROW_PLATFORM_NOT_SUPPORTED = auto()
    UNWRAP_EXCEPTION = auto()

    # Polls, threads and host control.
    CHECK_PROTECTED_CALL = auto()
    COUNT_STEP = auto()
    ENTER_MANAGED_STATE = auto()
    ENTER_MONITOR = auto()
    ENTER_NATIVE_STATE = auto()
    EXIT_MONITOR = auto()
    GET_OR_ATTACH_CONTEXT = auto()
    HANDLE_ABORTABLE_POLL = auto()
    HANDLE_POLL = auto()
    LEAVE_MANAGED_STATE = auto()
    LEAVE_NATIVE_STATE = auto()
    RECORD_LOCK_OWNER_CHANGE = auto()
    RECORD_SWALLOWED_ABORT = auto()
    REQUIRE_STACK = auto()
    REQUIRE_STACK_ABORTABLY = auto()

    # Queries, profiling and debugging.
    ACTIVATE_EVENT_SOURCES = auto()
    COUNT_AND_POLL = auto()
    COUNT_AND_POLL_ABORTABLY = auto()
    DISPOSE_EVENT_SOURCES = auto()
    INCREMENT_HOTNESS = auto()
    PREPARE_CALL = auto()
    RECORD_BRANCH_AND_HOTNESS = auto()
    REGISTER_EVENT_SOURCE = auto()
    RUN_QUERY = auto()
    SAMPLE_CALL_TARGET = auto()
    SEND_REQUEST = auto()

    # Interop.
    CLEAR_SYSTEM_ERROR = auto()
    GET_CUSTOM_MARSHALER = auto()
    GET_PINVOKE_TARGET = auto()
    GET_SLOT_DELEGATE = auto()
    MARSHAL_DELEGATE = auto()
    SAVE_SYSTEM_ERROR = auto()
    UNMARSHAL_DELEGATE = auto()

    # Defined only if the bridge or the AOT runtime is loaded.
    CALL_PYTHON = auto()
    THROW_OMITTED_METHOD = auto()
