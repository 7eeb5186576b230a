"""A mock of an isolated domain's child process that executes the script in `DOMICILE_TEST_SCRIPT`.

It runs in the real sandbox, replies to the start request, and executes the script on the next request.
"""

import os
import socket
import sys
from typing import NamedTuple

from domicile.host.remote import by_value, wire
from domicile.host.remote.protocol import MAX_CONTROL_BYTES, Kind, Notification, Tag
from domicile.host.remote.sandbox import SandboxConfig, enter_sandbox


class Raw(NamedTuple):
    tag: int
    fields: tuple


def encode_frame(kind, *values):
    return wire.serialize_frame(kind, (*values, None), tuple)


def send_reply(value, changes=()):
    lane.sendall(encode_frame(Kind.RETURNED, value, changes, None))


def raises_os_error(action, *arguments):
    try:
        action(*arguments)
    except OSError:
        return True
    return False


plan, descriptor, *_ = wire.deserialize_frame(bytes.fromhex(sys.argv[1]), by_value.deserialize_value)
enter_sandbox(confinement := SandboxConfig(*plan))
control = socket.socket(fileno=descriptor)
lane = socket.socket(fileno=socket.recv_fds(control, MAX_CONTROL_BYTES, 1)[1][0])
wire.receive_frame(lane)
send_reply(None)
request = wire.deserialize_frame(wire.receive_frame(lane), Raw)
exec(os.environ["DOMICILE_TEST_SCRIPT"], globals() | {"Notification": Notification, "Tag": Tag})
control.recv(MAX_CONTROL_BYTES)
