"""Rejects a change to a temporary copy of a struct, such as `shape.Origin.X = 1` or `shape.Origin.Offset(1)`."""

import sys
from typing import Any
lazy from opcode import opmap

from domicile.shim import ffi
lazy from domicile.bridge.errors import AssignmentError

_TEMPORARY_REFERENCE_COUNT = 2  # The assigning frame's operand stack, and the special method's `self`.
_VIEWED_REFERENCE_COUNT = 2  # The view, and the argument of `getrefcount`.
_NB_SUBSCR = 26  # The argument of `BINARY_OP` for a subscript.
_HELP = "\n  help: put the struct in a variable, change that, and assign it back"


def is_temporary(receiver: object) -> bool:
    """Return whether only the current operation refers to `receiver`.

    The caller must be `receiver`'s `__setattr__` or `__setitem__`, or a descriptor's `__get__`. CPython does not count
    an operand that it borrows from a variable, so a low reference count is confirmed against the frame's variables.
    """
    if sys.getrefcount(receiver) > _TEMPORARY_REFERENCE_COUNT or not (frame := sys._getframe(1).f_back):
        return False
    receiver_id = id(receiver)
    return receiver_id not in map(id, frame.f_locals.values()) and receiver_id not in map(id, frame.f_globals.values())


def require_effective_assignment(temporary: Any, member_name: str) -> None:
    """Raise `AssignmentError` if assigning to `member_name` may write to a struct that only `temporary` refers to.

    `temporary` is a struct's wrapper or an interface view. A setter that writes through a reference is accepted.
    """
    class_: Any = type(temporary)
    lookup_class = class_
    if "_clr_target_class" in vars(class_):  # An interface view.
        if sys.getrefcount(temporary._clr_target) > _VIEWED_REFERENCE_COUNT:
            return
        class_, interface = temporary._clr_target_class, temporary._clr_interface
        lookup_class = interface if member_name in interface._clr_bridge.get_members(interface._clr_key) else class_
    if getattr(class_, "_clr_category", None) != "struct":
        return
    groups = [class_._clr_bridge.get_method_group(lookup_class._clr_key, member_name, role) for role in ("set", "add")]
    if any(overload.mutates_receiver for group in groups for overload in group._binder.overloads):
        target = f"{class_.__name__}[...]" if member_name == "[]" else f"{class_.__name__}.{member_name}"
        raise AssignmentError(f"setting {target} would only change a copy of the struct{_HELP}")


def find_loaded_member() -> str | None:
    """Return the attribute name that produced the instance of the calling `__get__`, "[]" for a subscript, or None.

    A call's result is not a copy of a variable, so `items.GetEnumerator().MoveNext()` discards no write.
    """
    if not (frame := sys._getframe(1).f_back):
        return None
    code, offset = frame.f_code.co_code, frame.f_lasti - 2
    skipped_opcodes = opmap["CACHE"], opmap["EXTENDED_ARG"]
    while offset > 0 and code[offset] in skipped_opcodes:
        offset -= 2
    if code[offset] == opmap["LOAD_ATTR"]:
        high_byte = code[offset - 1] if code[offset - 2] == opmap["EXTENDED_ARG"] else 0
        return frame.f_code.co_names[(high_byte << 8 | code[offset + 1]) >> 1]
    return "[]" if code[offset] == opmap["BINARY_OP"] and code[offset + 1] == _NB_SUBSCR else None


class MutatingMethod:
    """The descriptor of a struct's `method` that may write to its fields."""

    def __init__(self, method: Any) -> None:
        self.method, self._bind = method, method.__get__

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is not None and (source_name := find_loaded_member()) and is_temporary(instance):
            return TemporaryMethod(self._bind(instance, owner), source_name)
        return self._bind(instance, owner)


class TemporaryMethod:
    """A `method` that is bound to a temporary copy of a struct, which was loaded from the member `source_name`.

    A call that changes the copy raises an exception. As in C#, the call is allowed if the copy is a property's result
    and the call returns a value.
    """

    def __init__(self, method: Any, source_name: str) -> None:
        self.__wrapped__, self._source_name = method, source_name

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __getitem__(self, types: Any) -> TemporaryMethod:
        return TemporaryMethod(self.__wrapped__[types], self._source_name)

    def __call__(self, /, *arguments: Any, **kwargs: Any) -> Any:
        method = self.__wrapped__
        before = _read_box(method.__self__)
        result = method(*arguments, **kwargs)
        if _read_box(method.__self__) != before and (self._is_copy_of_variable() or self._is_void(result)):
            raise AssignmentError(f"{method._binder.display_name} would only change a copy of the struct{_HELP}")
        return result

    def _is_copy_of_variable(self) -> bool:
        """Return whether the struct came from a subscript or a field. The bytecode gives only the member's name."""
        class_ = type(self.__wrapped__.__self__)
        type_name = class_._clr_bridge.get_metadata(class_._clr_key).display_name
        return self._source_name == "[]" or (self._source_name, type_name) in class_._clr_bridge.struct_fields

    def _is_void(self, result: object) -> bool:
        binder = self.__wrapped__._binder
        return result is None and any(
            binder.bridge.get_metadata(overload.result).core_name == "System.Void" for overload in binder.overloads
        )


def _read_box(wrapper: Any) -> bytes:
    """Return the memory of the boxed struct of `wrapper`, or empty bytes if its plugin has been unloaded."""
    functions = wrapper._clr_bridge.retention.functions
    if not (address := functions.get_object_address(id(wrapper))):
        return b""
    return bytes(ffi.view_memory(address, functions.get_base_size(id(wrapper))))


def guard_assignments(set_attribute: Any, set_item: Any) -> dict[str, Any]:
    """Return a struct class's `__setattr__` and `__setitem__`, which wrap `set_attribute` and `set_item`.

    They check each assignment to a temporary copy. `__setitem__` is omitted if `set_item` is None.
    """

    def set_checked_attribute(self: Any, name: str, value: Any) -> None:
        if is_temporary(self):
            require_effective_assignment(self, name)
        set_attribute(self, name, value)

    def set_checked_item(self: Any, index: Any, value: Any) -> None:
        if is_temporary(self):
            require_effective_assignment(self, "[]")
        set_item(self, index, value)

    return {"__setattr__": set_checked_attribute} | ({"__setitem__": set_checked_item} if set_item else {})
