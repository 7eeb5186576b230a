"""The `failures` manager, which selects the action to take when a call fails or exceeds a limit."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple, Protocol

DEFAULT_GRACE = 0.5


class Action(Enum):
    IGNORE = auto()  # Restart the call's timeout, or ignore the thread's unhandled exception.
    THROW = auto()  # An ordinary exception, which the program may catch.
    ABORT = auto()  # End the call. `finally` blocks run, and the program's `catch` blocks do not.
    RUDE_ABORT = auto()  # Also terminate each of the program's `finally` blocks at its first loop, call or wait.
    CLOSE = auto()


class Failure(Enum):
    TIMEOUT = auto()
    INTERRUPT = auto()  # A signal handler has raised an exception, or the host has called `Domain.interrupt`.
    OUT_OF_MEMORY = auto()
    STACK_OVERFLOW = auto()
    EXIT = auto()
    UNHANDLED_EXCEPTION = auto()
    SLOW_ABORT = auto()  # The `finally` blocks have exceeded the grace period.
    UNSAFE_ABORT = auto()  # The call remains in code that an abort would corrupt or cannot interrupt.


# The permitted actions for each failure. The first is the default.
ACTIONS = {
    Failure.TIMEOUT: (Action.ABORT, Action.IGNORE, Action.RUDE_ABORT, Action.CLOSE),
    Failure.INTERRUPT: (Action.ABORT, Action.RUDE_ABORT, Action.CLOSE),
    Failure.OUT_OF_MEMORY: (Action.ABORT, Action.THROW, Action.RUDE_ABORT, Action.CLOSE),
    Failure.STACK_OVERFLOW: (Action.ABORT, Action.RUDE_ABORT, Action.CLOSE),
    Failure.EXIT: (Action.CLOSE, Action.ABORT, Action.RUDE_ABORT),
    Failure.UNHANDLED_EXCEPTION: (Action.CLOSE, Action.IGNORE),
    Failure.SLOW_ABORT: (Action.RUDE_ABORT, Action.IGNORE, Action.CLOSE),
    Failure.UNSAFE_ABORT: (Action.CLOSE, Action.IGNORE),
}


class FailureManager(Protocol):
    """The protocol of the `failures` manager. It may also have `timeout` and `grace` attributes, in seconds."""

    def action_for(self, failure: Failure, description: str) -> Action | None:
        """Return the action for `failure`: one of `ACTIONS[failure]`, or None for the default.

        `description` is the failure's error message. The failing call keeps running meanwhile.
        """


class FailurePolicy(NamedTuple):
    """A built-in `failures` manager that looks up the action in a fixed table."""

    timeout: float | None = None
    grace: float = DEFAULT_GRACE
    actions: Mapping[Failure, Action] = {}

    def action_for(self, failure: Failure, description: str) -> Action | None:
        return self.actions.get(failure)
