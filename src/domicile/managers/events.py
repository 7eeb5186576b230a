"""The `events` manager, which is notified of events in a domain."""

from typing import Protocol

from domicile.managers.failures import Failure


class EventManager(Protocol):
    """The protocol of the `events` manager. Every method is optional.

    Methods that run on the compiler's thread cannot call into the domain.
    """

    def assembly_loaded(self, name: str, path: str) -> None:
        """Handle the loading of the non-framework assembly `name` from `path`, which is empty for a load from bytes."""
        return

    def method_compiled(self, method: str, is_optimized: bool) -> None:
        """Handle the compilation of `method`. The new code is optimised if `is_optimized` is true.

        This method is called on the compiler's thread, for code that the saved image did not contain.
        """
        return

    def exception_thrown(self, type_name: str, message: str) -> None:
        """Handle the event that an exception of `type_name` was thrown with `message`.

        This method is called on the throwing thread, before any handler or filter runs.
        """
        return

    def limit_hit(self, failure: Failure, description: str) -> None:
        """Handle the event for `failure` and its `description`, before the `failures` manager selects an action."""
        return

    def context_unloaded(self, assemblies: tuple[str, ...]) -> None:
        """Handle the unloading of a plugin or other collectible load context that contained `assemblies`.

        This method is called on the compiler's thread.
        """
        return

    def domain_unloaded(self) -> None:
        """Handle the termination of the domain, for any reason. This method is called on the compiler's thread."""
        return
