"""Adapters between the host's managers and the runtime, in one module for each manager."""

from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any, Protocol

from domicile.host.settings import Control, Libraries, Settings
lazy from domicile.host.deferred_errors import DeferredErrors
lazy from domicile.host.native_exports import NativeExports
lazy from domicile.managers.failures import Failure
lazy from domicile.metadata import AssemblyFile
lazy from domicile.native.host_abi import Callback

type CallbackHandler = tuple[Callable[..., int | None], int]  # A bound method, and the count of words that it takes.

CALLBACK_METHODS: dict[Callback, Callable[..., int | None]] = {}


def handles_callback[F: Callable[..., int | None]](callback: Callback) -> Callable[[F], F]:
    """Declare an adapter's method as the handler of `callback`.

    The method takes the callback's leading words, and returns a word, a bool for a `CallbackResult`, or None for 0.
    """

    def register_method(method: F) -> F:
        if callback in CALLBACK_METHODS:
            raise ValueError(f"the callback {callback.name} has two handlers, expected exactly one")
        CALLBACK_METHODS[callback] = method
        return method

    return register_method


class AdapterContext(Protocol):
    """The services of the dispatcher that an adapter uses."""

    options: Control
    exports: NativeExports
    errors: DeferredErrors

    def has_adapter(self, manager_name: str) -> bool: ...

    def notify_limit_hit(self, failure: Failure, description: str) -> None: ...


class LibraryLoader(Protocol):
    """The part of a `Domain` through which an adapter loads the dependencies of a library."""

    _libraries: Libraries
    _settings: Settings

    def load(self, source: str | bytes, *, trusted: bool = True) -> object: ...


class BaseAdapter[M]:
    """Base class of adapters.

    An adapter is created if the host has its manager, or passes the equivalent keyword argument.
    """

    def __init__(self, context: AdapterContext, manager: M | None, members: dict[str, Any]) -> None:
        """Attach the adapter to `context`, and validate the settings of `manager` and the related limits.

        This method runs when the `Domain` is constructed. `members` are the protocol members that `manager` implements.
        An inherited default is never called.
        """
        self.context, self.exports, self.errors = context, context.exports, context.errors
        self.manager, self.members = manager, members

    def get_handlers(self) -> dict[Callback, CallbackHandler]:
        """Return the handler of each callback that this adapter handles."""
        methods = {member for member in vars(type(self)).values() if isinstance(member, FunctionType)}
        return {
            callback: (MethodType(method, self), method.__code__.co_argcount - 1)
            for callback, method in CALLBACK_METHODS.copy().items()
            if method in methods
        }

    def configure_settings(self, settings: Settings) -> Settings:
        """Return `settings` with the changes that this adapter's manager requires.

        This method runs before startup, since the settings are part of the image key.
        """
        return settings

    def on_runtime_attached(self) -> None:
        """Set up native state, after the runtime has started and before any managed code runs."""

    def on_corelib_started(self) -> None:
        """Finish the setup, after the class library has started and `exports.bridge` is set."""

    def on_library_loaded(self, domain: LibraryLoader, file: AssemblyFile) -> None:
        """Handle the loading of the assembly `file` into `domain` by the host.

        `file` may have been loaded before, and `domain` may not have started.
        """

    def close(self) -> None:
        """Release resources after the domain terminates for any reason.

        This may run on any thread, and cannot call .NET.
        """
