"""Exception classes that every layer may raise."""


class Error(Exception):
    """Base class of all errors that Domicile reports to its user. The message is complete without a traceback."""

    exit_status = 1  # The exit status of the `domicile` command.


class BadImage(Error):
    """A file is not a valid assembly."""


class ManagedError(Error):
    """Base class of all .NET exceptions. Each .NET exception type has a Python class of the same name."""


class Closed(Error):
    """The domain that an object belongs to has been closed."""


class Exited(Error):
    """The domain was terminated by `Environment.Exit`, `FailFast` or an unhandled exception on one of its threads."""

    def __init__(self, message: str, code: int) -> None:
        super().__init__(message, code)
        self.code = code

    def __str__(self) -> str:
        return str(self.args[0])


class StackOverflow(Error):
    """A call exhausted its thread's stack."""


class Timeout(Error):
    """A call exceeded its domain's timeout."""


class Interrupted(Error):
    """The host has aborted a call with `Domain.interrupt`."""


class MemoryLimitExceeded(Error):
    """A call exceeded its domain's memory limit."""


class Denied(Error):
    """Host protection denied access to an API."""


class VerificationError(Error):
    """Host protection rejected code that failed verification."""
