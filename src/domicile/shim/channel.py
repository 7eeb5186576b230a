"""The reading side of a domain's request pipe.

Each message is one word: the address of a `Request` whose sender is waiting, the address of a hot method's stub with
`HOT_TAG` set, or `WAKE_MESSAGE`. A warm start imports this module, so it must not import the compiler.
"""

import os
import time
lazy import select

from domicile.shim import ffi

HOT_TAG = 1
WAKE_MESSAGE = 0  # The host sends this to interrupt the engine thread's read.
MESSAGE_BYTES = 8
# In a shorter run, attaching the engine costs more than optimisation saves.
ATTACH_DELAY_SECONDS = 0.1

_READ_BYTES = 512 * MESSAGE_BYTES
_REQUEST_HEADER_BYTES = 4 * MESSAGE_BYTES


def is_hot_report(message: int) -> bool:
    return bool(message & HOT_TAG)


def is_request(message: int) -> bool:
    return message != WAKE_MESSAGE and not message & HOT_TAG


def read_request(address: int) -> list[int]:
    """Return the kind and the three argument words of the `Request` at `address`."""
    return ffi.view_memory(address, _REQUEST_HEADER_BYTES).cast("q").tolist()


def read_messages(descriptor: int) -> list[int]:
    """Block until the pipe `descriptor` has messages, and return them."""
    return memoryview(os.read(descriptor, _READ_BYTES)).cast("q").tolist()


def poll_messages(descriptor: int, timeout: float) -> list[int]:
    """Return the messages of the pipe `descriptor`, or an empty list if none arrives within `timeout` seconds."""
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    return read_messages(descriptor) if poller.poll(1000 * max(timeout, 0)) else []


def receive_until_engine_needed(descriptor: int, start_time: float | None = None) -> list[int]:
    """Read messages from the pipe `descriptor` until the engine must be attached, and return all messages read.

    Reading stops at a message that is not a hot-method report, or when the attach delay expires. The delay is measured
    from `start_time` (`time.monotonic`), or from the first message if `start_time` is None.
    """
    messages = read_messages(descriptor)
    deadline = (start_time or time.monotonic()) + ATTACH_DELAY_SECONDS
    while all(map(is_hot_report, messages)) and (batch := poll_messages(descriptor, deadline - time.monotonic())):
        messages += batch
    return messages
