"""`DynamicMethod`, whose code is cached by its content.

`docs/internals/emit.md` explains persistent and transient methods.
"""

from typing import Annotated, cast

from domicile.corelib.emit.collection_trigger import release_emitted_arena
from domicile.corelib.emit.resolvers import Resolver, resolve_token_handle, serialize_method
from domicile.corelib.emit.serialization import Message
from domicile.corelib.protection.caller_trust import get_new_code_trust
from domicile.corelib.reflection.methods import get_method_metadata, query_function_pointer
from domicile.corelib.reflection.objects import get_module_object
from domicile.native.context import QueryResult
from domicile.native.declarations import calls, declare_state, helper, implements, native, query, request
from domicile.native.objects import MethodHandle, ModuleHandle
from domicile.native.primitives import (
    I32,
    NULL,
    U8,
    WORD_BYTES,
    Embedded,
    Inline,
    Items,
    Ptr,
    Struct,
    allocate_local,
    external,
    get_struct_size,
    shift_right,
    take_address,
)
from domicile.runtime.arenas import allocate_with_owner, find_arena, get_arena_anchor
from domicile.runtime.gc.handles import GcHandle, HandleKind, allocate_handle, set_slot
from domicile.runtime.hashing import GOLDEN_RATIO
from domicile.runtime.libc import Mutex, pthread_mutex_lock, pthread_mutex_unlock
from domicile.runtime.queries import cache_query_result, lookup_query_result

TRANSIENT = -1  # As the `attempt` of `define_content`: define a transient method.
MAX_COPIES_PER_CONTENT = 256
MAX_TOTAL_COPIES = 4096


class MethodContent(Struct):
    """The serialised form shared by identical persistent methods, or the record of one transient method."""

    message: Items[int]  # NULL for a transient method.
    module: ModuleHandle  # The module of the first copy.
    callee_capacity: int
    copy_count: int
    free_list: MethodCopy


class MethodCopy(Struct):
    """The record of one live `DynamicMethod`, which has a distinct handle and entry point."""

    content: MethodContent
    method: MethodHandle
    weak_resolver: GcHandle  # Used by a persistent method.
    strong_resolver: int  # Used by a transient method. This word is a root of the method's arena.
    next_free: MethodCopy
    callees: Annotated[Ptr[int], Embedded(0)]  # By token: the code of each other dynamic method, once it is called.


class DynamicMethods(Struct):
    """The domain's dynamic method state.

    Its address is the query kind under which each persistent `MethodContent` is cached by hash.
    """

    lock: Inline[Mutex]
    copy_count: int


dynamic_methods = declare_state(DynamicMethods)


@request
def define_content(message: Message, hash_: int, attempt: int) -> QueryResult:
    external()


@query
def query_method_copy(first_module: ModuleHandle, copy_index: int) -> MethodHandle:
    external()


@query
def query_anonymous_host() -> ModuleHandle:
    external()


@calls("System.GC::SuppressFinalize")
def _suppress_finalizer(instance: object) -> None:
    external()


@calls("System.RuntimeMethodInfoStub::.ctor")
def _create_method_info(method: MethodHandle, kept_alive: object) -> object:
    external()


@implements("System.Reflection.Emit.DynamicMethod::GetDynamicMethodsModule")
def get_anonymous_host() -> object:
    """Return the module that contains anonymously hosted dynamic methods.

    CoreLib would build this module at run time, and an image cannot store such a module.
    """
    return get_module_object(query_anonymous_host())


@implements("ModuleHandle_GetDynamicMethod")
def create_dynamic_method(
    host: ModuleHandle, name: bytes, signature: Ptr[U8], size: I32, resolver: Ptr[Resolver], result: Ptr[object]
) -> None:
    message = allocate_local(Message)
    try:
        serialize_method(
            message.write_handle(host).write_number(get_new_code_trust()).write_c_string(name),
            signature,
            size,
            resolver[0],
        )
        content = _intern_content(message)
        copy = cast(MethodCopy, NULL) if content.message is NULL else _acquire_copy(content)
        if not copy and content.message is not NULL:
            content = cast(MethodContent, define_content(message, 0, TRANSIENT).value)
    finally:
        message.free_buffer()
    if copy:
        result[0] = _create_method_info(_attach_resolver(copy, resolver[0]), resolver[0])
        return
    copy, arena = _create_copy(content, 0), find_arena(cast(int, content))
    copy.strong_resolver = cast(int, resolver[0])
    _suppress_finalizer(resolver[0])  # The finalizer would wait for the arena to die, while keeping the arena alive.
    result[0] = _create_method_info(copy.method, get_arena_anchor(arena))
    release_emitted_arena(arena)


@native
def _intern_content(message: Message) -> MethodContent:
    """Return the `MethodContent` for `message`, defining a new `MethodContent` if none matches.

    The hash only selects a candidate, which is compared in full, so a collision never runs another method's code.
    """
    kind, hash_, attempt = cast(int, dynamic_methods), 0, 0
    for index in range(message.count):
        hash_ = (hash_ ^ shift_right(hash_, 29) ^ message.words[index]) * GOLDEN_RATIO
    while True:
        query_result = lookup_query_result(kind, hash_, attempt, 0) or define_content(message, hash_, attempt)
        content = cast(MethodContent, query_result.value)
        if content.message is NULL:
            return content
        cache_query_result(kind, hash_, attempt, 0, query_result)
        if _matches_message(content, message):
            return content
        attempt += 1


@native
def _matches_message(content: MethodContent, message: Message) -> bool:
    if len(content.message) != message.count:
        return False
    for index in range(message.count):
        if content.message[index] != message.words[index]:
            return False
    return True


@native
def _acquire_copy(content: MethodContent) -> MethodCopy:
    """Return a free or newly created `MethodCopy` of `content`, or NULL if a limit on the copy count is reached."""
    pthread_mutex_lock(dynamic_methods.lock)
    copy, copy_index = content.free_list, content.copy_count
    is_new = not copy and copy_index < MAX_COPIES_PER_CONTENT and dynamic_methods.copy_count < MAX_TOTAL_COPIES
    if copy:
        content.free_list = copy.next_free
    content.copy_count += is_new
    dynamic_methods.copy_count += is_new
    pthread_mutex_unlock(dynamic_methods.lock)
    return _create_copy(content, copy_index) if is_new else copy


@native
def _create_copy(content: MethodContent, copy_index: int) -> MethodCopy:
    copy = cast(
        MethodCopy,
        allocate_with_owner(cast(int, content), get_struct_size(MethodCopy) + content.callee_capacity * WORD_BYTES, 0),
    )
    copy.content, copy.method = content, query_method_copy(content.module, copy_index)
    get_method_metadata(copy.method).copy = cast(int, copy)
    return copy


@native
def _attach_resolver(copy: MethodCopy, resolver: Resolver) -> MethodHandle:
    if not copy.weak_resolver:
        copy.weak_resolver = allocate_handle(HandleKind.WEAK_TRACKING_RESURRECTION, NULL, NULL)
    set_slot(copy.weak_resolver, take_address(copy.weak_resolver.target), resolver)
    return copy.method


@implements("System.RuntimeMethodHandle::IsDynamicMethod")
def is_dynamic(method: MethodHandle) -> bool:
    return bool(get_method_metadata(method).copy)


@implements("System.RuntimeMethodHandle::GetResolver")
def get_resolver(method: MethodHandle) -> Resolver:
    copy = cast(MethodCopy, get_method_metadata(method).copy)
    return cast(Resolver, copy.weak_resolver.target if copy.weak_resolver else copy.strong_resolver)


@implements("RuntimeMethodHandle_Destroy")
def destroy_dynamic_method(method: MethodHandle) -> None:
    """Add the `MethodCopy` of the unreachable persistent `method` to the free list.

    The compiled code remains valid for active frames.
    """
    copy = cast(MethodCopy, get_method_metadata(method).copy)
    pthread_mutex_lock(dynamic_methods.lock)
    copy.next_free, copy.content.free_list = copy.content.free_list, copy
    pthread_mutex_unlock(dynamic_methods.lock)


@implements("ReflectionInvocation_CompileMethod")
def compile_method() -> None:
    """Ignore a request to compile a method, since every method is compiled on its first call."""


@helper
def resolve_dynamic_callee(caller: MethodHandle, token: int) -> int:
    copy = cast(MethodCopy, get_method_metadata(caller).copy)
    if not copy.callees[token]:
        copy.callees[token] = query_function_pointer(
            cast(MethodHandle, resolve_token_handle(get_resolver(caller), token))
        )
    return copy.callees[token]
