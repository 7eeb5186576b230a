"""Allocating and interning strings."""

from typing import cast

from domicile.corelib.reflection.stack_traces import find_compiled_method, get_frame_method
from domicile.native.declarations import implements, inline, native, query
from domicile.native.objects import MethodHandle, MethodTable, ModuleHandle
from domicile.native.primitives import NULL, Items, Ptr, Struct, allocate_local, external, get_frame_address
from domicile.runtime.gc.allocation import allocate_string
from domicile.runtime.gc.handles import HandleKind, allocate_handle
from domicile.runtime.interning import load_literal, lookup_interned_string
from domicile.runtime.stacks import StackWalk, advance_stack_walk, begin_walk, find_innermost_frame, get_outer_frame

_MAX_SEARCHED_FRAMES = 32  # Bounds the cost of interning a new string on a deep stack.


class LiteralList(Struct):
    literals: Items[str]
    is_interned: bool  # Set at run time.


@query
def get_method_literals(method: MethodHandle) -> LiteralList:
    """Return the string literals of `method`, or NULL if `method` has no literals."""
    external()


@query
def get_module_literals(module: ModuleHandle) -> LiteralList:
    external()


@implements("System.String::FastAllocateString(MethodTable*,IntPtr)")
@inline
def allocate_uninitialized_string(type_: MethodTable, length: int) -> str:
    return allocate_string(length)


@native
def intern_literals(literal_list: LiteralList) -> None:
    if literal_list and not literal_list.is_interned:
        for literal in literal_list.literals:
            load_literal(literal)
        literal_list.is_interned = True


@native
def intern_active_literals() -> None:
    """Intern all string literals of the methods on the stack, including literals whose `ldstr` has not run yet.

    CoreCLR interns a method's literals when it compiles the method, and programs rely on that behaviour.
    """
    walk, frame_count = allocate_local(StackWalk), 0
    begin_walk(walk, get_frame_address())
    while frame_count < _MAX_SEARCHED_FRAMES and (address := advance_stack_walk(walk)):
        compiled_method, frame = find_compiled_method(address), find_innermost_frame(address)
        while True:
            if method := get_frame_method(frame, compiled_method):
                intern_literals(get_method_literals(method))
                frame_count += 1
            if not (frame := get_outer_frame(frame)):
                break


@implements("String_IsInterned")
def find_interned_string(text: Ptr[str]) -> None:
    interned = lookup_interned_string(text[0], False) if len(text[0]) else ""
    if interned is NULL:
        intern_active_literals()
        interned = lookup_interned_string(text[0], False)
    text[0] = interned


@implements("String_Intern")
def intern_string(text: Ptr[str]) -> None:
    candidate = text[0]
    find_interned_string(text)
    if text[0] is NULL:
        text[0] = lookup_interned_string(candidate, True)
        allocate_handle(HandleKind.STRONG, text[0], cast(object, NULL))
