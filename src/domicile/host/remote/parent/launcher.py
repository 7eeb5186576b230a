"""Launch of the child and its compiler workers, which are sandboxed and are killed when the parent exits."""

import fcntl
import os
import resource
import signal
import socket
import subprocess
import sys
from contextlib import suppress

from domicile.host.remote import by_value, wire
from domicile.host.remote.caches import PrivateCache
from domicile.host.remote.sandbox import SandboxConfig
from domicile.shim.ffi import PAGE_BYTES

# Imports no user code: neither `__main__` nor modules in the working directory.
_BOOTSTRAP = (
    "import sys; sys.path[:] = sys.argv[2:]; from domicile.host.remote.child.main import main; main(sys.argv[1])"
)
_MAX_WORKERS = 4
_OOM_SCORE_ADJUSTMENT = "1000"  # The maximum, so that the OOM killer selects the child first.
_RESIDENT, _DATA = 1, 5  # Fields of `/proc/PID/statm`.


class ChildProcess:
    """A subprocess in its own session.

    It receives no terminal signals, and can be killed with all its descendants.
    """

    def __init__(
        self, arguments: tuple[object, ...], environment: dict[str, str], descriptors: list[int], stdin: int | None
    ):
        encoded_arguments = wire.serialize_frame(0, arguments, by_value.serialize_error).hex()
        command = [
            sys.executable,
            "-P",
            "-c",
            _BOOTSTRAP,
            encoded_arguments,
            *map(os.path.abspath, filter(None, sys.path)),
        ]
        self._liveness_pipe = [open(end, "rb", buffering=0) for end in os.pipe()]  # noqa: SIM115
        self._popen = subprocess.Popen(
            command, stdin=stdin, env=environment, pass_fds=descriptors, start_new_session=True
        )
        # When either end of this pipe closes, as on the parent's exit, the kernel signals the other's owner.
        for end in self._liveness_pipe:
            fcntl.fcntl(end, fcntl.F_SETOWN, -self._popen.pid)
            fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)
        with suppress(OSError), open(f"/proc/{self._popen.pid}/oom_score_adj", "w") as file:
            file.write(_OOM_SCORE_ADJUSTMENT)

    def _read_statm_bytes(self, field_index: int) -> int:
        with suppress(FileNotFoundError, ProcessLookupError), open(f"/proc/{self._popen.pid}/statm", "rb") as file:
            return int(file.read().split()[field_index]) * PAGE_BYTES
        return 0

    def get_resident_bytes(self) -> int:
        return self._read_statm_bytes(_RESIDENT)

    def is_stopped(self) -> bool:
        with suppress(FileNotFoundError, ProcessLookupError), open(f"/proc/{self._popen.pid}/stat", "rb") as file:
            return file.read().rpartition(b") ")[2].startswith(b"T")
        return False

    def set_data_limit(self, extra_bytes: int, stack_bytes: int = 0) -> None:
        """Limit `RLIMIT_DATA` to `extra_bytes` above the current mappings, which are mostly the heap's reservation.

        The hard limit is `stack_bytes` higher, so that the process can raise its soft limit for thread stacks.
        """
        with suppress(ProcessLookupError):
            _, hard = resource.prlimit(self._popen.pid, resource.RLIMIT_DATA)
            max_limit, soft = (
                sys.maxsize if hard == resource.RLIM_INFINITY else hard,
                self._read_statm_bytes(_DATA) + extra_bytes,
            )
            resource.prlimit(
                self._popen.pid, resource.RLIMIT_DATA, (min(soft, max_limit), min(soft + stack_bytes, max_limit))
            )

    def close_liveness_pipe(self) -> None:
        for end in self._liveness_pipe:
            end.close()

    def kill_and_wait(self) -> int:
        """Kill the process group, and return the `subprocess` return code.

        A process that was exiting keeps its own status.
        """
        with suppress(ProcessLookupError):
            os.killpg(self._popen.pid, signal.SIGKILL)
        self.close_liveness_pipe()
        return self._popen.wait()


class Launcher:
    """Starts the child, and starts its compiler workers on demand.

    The child must not start workers, since any code in the child could then start programs. The child receives sockets
    instead, and the parent starts a worker for each socket that the child writes to.
    """

    def __init__(self, sandbox_config: SandboxConfig, environment: dict[str, str], cache: PrivateCache | None) -> None:
        self._sandbox_config, self._environment, self._cache = sandbox_config, environment, cache
        self.worker_sockets: list[socket.socket] = []

    def start_child(self, control: socket.socket) -> ChildProcess:
        pairs = [socket.socketpair() for _ in range(max(1, min(len(os.sched_getaffinity(0)) - 1, _MAX_WORKERS)))]
        self.worker_sockets = [parent_socket for parent_socket, _ in pairs]
        descriptors = [control.fileno(), *[child_socket.fileno() for _, child_socket in pairs]]
        stdin = subprocess.DEVNULL if "files" in self._sandbox_config.denied else None
        try:
            return ChildProcess((tuple(self._sandbox_config), *descriptors), self._environment, descriptors, stdin)
        finally:
            for _, child_socket in pairs:
                child_socket.close()

    def start_worker(self, connection: socket.socket) -> ChildProcess:
        with connection:
            connection.setblocking(True)
            return ChildProcess((tuple(self._sandbox_config),), self._environment, [], connection.fileno())

    def close_cache(self) -> None:
        if self._cache:
            self._cache.close()
