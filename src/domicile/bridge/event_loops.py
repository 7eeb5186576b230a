"""Records the event loop under which a callback is passed to .NET, so that its coroutines run on that loop."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

lazy from domicile.bridge.protocols import ClassSource


def find_running_loop() -> Any:
    events = sys.modules.get("asyncio.events")
    return events._get_running_loop() if events else None


@contextmanager
def flow_running_loop(bridge: ClassSource, peers: Sequence[Any]) -> Iterator[None]:
    """Associate `peers`, which have `async def` methods, with the running loop for one call and its continuations.

    A peer has the same managed object under every loop, so the loop is stored in the call's `ExecutionContext`. Outside
    that context a peer uses the first loop under which it was passed, until the peer is passed again after that loop
    has stopped.
    """
    loop, previous_values = find_running_loop(), []
    try:
        for peer in peers if loop else ():
            attributes = vars(peer)
            default_loop = peer._clr_loop if "_clr_flowed_loop" in attributes else None
            if default_loop is None or (default_loop is not loop and not default_loop.is_running()):
                attributes["_clr_loop"] = loop
            if "_clr_flowed_loop" not in attributes:
                local_class = bridge.get_core_class(
                    "System.Threading.AsyncLocal`1", bridge.get_core_key("System.Object")
                )
                attributes.setdefault("_clr_flowed_loop", local_class())
            flowed_loop = attributes["_clr_flowed_loop"]
            previous_values.append((flowed_loop, flowed_loop.Value))
            flowed_loop.Value = loop
        yield
    finally:
        for flowed_loop, value in reversed(previous_values):
            flowed_loop.Value = value


def get_callback_loop(peer: Any) -> Any:
    """Return the event loop on which to run the awaitable that `peer` has just returned, or None."""
    flowed_loop = vars(peer).get("_clr_flowed_loop")
    return (flowed_loop and flowed_loop.Value) or peer._clr_loop
