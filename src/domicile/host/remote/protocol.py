"""The constants of the RPC protocol. They are plain integers, not enums, since each call reads about a dozen."""

MAX_CONTROL_BYTES = 1 << 16  # The maximum size of a message on the control socket.
MAX_ARGUMENTS = 17  # The 16 parameters of a `Func`, plus one value that represents any higher count.


class Kind:
    """The kind of a frame on a channel. `RETURNED` and `RAISED` are replies; all other kinds are requests."""

    RETURNED, RAISED = range(2)
    INVOKE, GET, SET = range(2, 5)  # Member access by name.
    SERVICE = 5  # A call of one of the endpoint's services.


class Command:
    """A message from the parent on the control socket."""

    SERVE, ADD_CALLBACK_CHANNEL, RELEASE, ABANDON, INTERRUPT, CLOSE = range(6)


class Notification:
    """A message from the child on the control socket."""

    NEEDS_CHANNEL, COMPILING, COMPILED, CHANNEL_CLOSED, STUCK, ENDED = range(6)


class Tag:
    # Marshalled by value.
    SUBCLASS, CONSTANT, SLICE, PATH, STDLIB_VALUE, RECORD, ERROR = range(7)
    SCALAR, LIST, SET, DICTIONARY, BUFFER, COPIED_ARGUMENT = range(7, 13)
    # An object that the receiver owns, or a method of one.
    RECEIVER_OBJECT, MEMBER = range(13, 15)
    # Objects of the child.
    CLASS, OBJECT, EXCEPTION = range(15, 18)
    # Objects of the parent.
    FUNCTION, AWAITABLE, ITERATOR, IMPLEMENTATION, FAILURE, OPAQUE, EVENT_LOOP = range(18, 25)


def _build_dunder_names(names: str) -> frozenset[str]:
    return frozenset([f"__{name}__" for name in names.split()])


_ARITHMETIC = "add sub mul truediv mod and or xor lshift rshift"
COMPARISONS = _build_dunder_names("eq ne lt le gt ge")
# The only special methods that the child can request for a proxy class.
SPECIAL_METHODS = (
    COMPARISONS
    | _build_dunder_names(f"{_ARITHMETIC} r{' r'.join(_ARITHMETIC.split())} iadd isub neg pos invert")
    | _build_dunder_names("bool int float index hash str repr call len contains getitem setitem delitem iter next")
    | _build_dunder_names("enter exit aenter aexit aiter anext await getattr")
)
