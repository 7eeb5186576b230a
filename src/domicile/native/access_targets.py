"""The kinds of argument that an access check inspects, shared by the compiler and the runtime."""

from enum import IntEnum, auto


class AccessTarget(IntEnum):
    NONE = auto()
    TEXT = auto()  # UTF-8.
    STRING = auto()
    WIDE_TEXT = auto()
    PATH = auto()
    LINK = auto()  # A path whose last component is not dereferenced.
    OPENED_PATH = auto()  # A path, with the flags of `open` after it.
    ASSEMBLY = auto()  # A path in UTF-16.
    DESCRIPTOR = auto()
    MUTEX = auto()  # Its name in UTF-16, if it has one.
    ADDRESS = auto()  # A `sockaddr`, with its length after it.
    MESSAGE = auto()  # libSystem's `MessageHeader`.
    # The remaining kinds are targets of reflection.
    METHOD = auto()
    FIELD = auto()
    FIELD_INFO = auto()
    ACTIVATED_TYPE = auto()  # A `RuntimeType`, with whether its constructor must be public after it.

    @property
    def argument_count(self) -> int:
        return (
            0
            if self is AccessTarget.NONE
            else 1 + (self in (AccessTarget.OPENED_PATH, AccessTarget.ADDRESS, AccessTarget.ACTIVATED_TYPE))
        )
