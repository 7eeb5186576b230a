"""Run a command in a child process under resource limits, and classify how it terminated."""

import atexit
import faulthandler
import importlib
import os
import re
import resource
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path
from typing import NamedTuple

from domicile import cli
from domicile.engine.registry import load_registrations

MAX_MEMORY_BYTES = 1 << 30
_PROGRAM_SECONDS = 5
_STALLED_SECONDS = 900
_PROGRAM_LOOPS = "the program itself loops"


class ChildResult(NamedTuple):
    status: int  # Negative for a signal.
    output: str
    seconds: float  # CPU time, which is independent of machine load.
    peak_bytes: int

    @property
    def is_crash(self):
        """Whether a signal killed the child, other than a managed abort that printed its reason."""
        has_abort_message = re.search(
            "Unhandled exception|Stack overflow|Process terminated|Out of memory", self.output
        )
        return self.status < 0 and not (self.status == -signal.SIGABRT and has_abort_message)

    @property
    def fault(self):
        """A stable one-line description of the failure, or None."""
        if self.peak_bytes > MAX_MEMORY_BYTES:
            return "too much memory"
        if re.search(r'File ".*", line \d+, in ', self.output):
            frames = re.findall(r'File ".*/domicile/(.*)", line \d+, in (.*)\n(?: .*\n)*?(?=  File|(\w+))', self.output)
            return "{2} in {0}, {1}".format(*frames[-1]) if frames else "a traceback"
        if self.status in (-signal.SIGXCPU, -signal.SIGKILL):
            return "too much time"
        return f"a crash with {signal.Signals(-self.status).name}" if self.is_crash else None


def _exit_if_program_loops(*_):
    """Exit with 0 if managed code exceeds its CPU budget: a mutated branch can form a valid infinite loop."""
    if time.process_time() - time.thread_time() > _PROGRAM_SECONDS:
        os.write(2, _PROGRAM_LOOPS.encode())
        os._exit(0)


def _run_in_child(action, output, directory, seconds):
    status = 1
    try:
        atexit._clear()  # The inherited handlers would remove the parent's temporary directories.
        os.setpgid(0, 0)
        os.chdir(directory)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(output, 1)
        os.dup2(output, 2)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds + 1))
        faulthandler.register(signal.SIGXCPU, chain=True)
        status = action()
    except SystemExit as ended:
        status = ended.code
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(status or 0)


def add_loop_watchdog(action):
    def run_with_watchdog():
        signal.signal(signal.SIGALRM, _exit_if_program_loops)
        signal.setitimer(signal.ITIMER_REAL, 1, 1)
        return action()

    return run_with_watchdog


def preload_modules():
    """Import the CLI and the engine once, before forking."""
    for module in (
        *[f"cli.{name}" for name in cli.COMMANDS],
        "host.runtime_instance",
        "host.embedded_engine",
        "bridge.context",
    ):
        importlib.import_module(f"domicile.{module}")
    load_registrations()


def run_supervised_action(action, directory, seconds):
    """Run `action` in a child process in `directory`, and return its `ChildResult`.

    Its CPU time is limited to `seconds`. Poll its RSS, since domains reserve too much address space for RLIMIT_AS.
    """
    sys.stdout.flush()
    with tempfile.TemporaryFile() as output:
        if not (child := os.fork()):
            _run_in_child(action, output.fileno(), directory, seconds)
        deadline, interval = time.monotonic() + _STALLED_SECONDS, 0.001
        while not os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            time.sleep(interval := min(1.5 * interval, 0.02))
            pages = int(Path(f"/proc/{child}/statm").read_text().split()[1])
            if pages * resource.getpagesize() > 1.1 * MAX_MEMORY_BYTES or time.monotonic() > deadline:
                os.killpg(child, signal.SIGKILL)
        _, status, usage = os.wait4(child, 0)
        output.seek(max(output.seek(0, os.SEEK_END) - 100_000, 0))
        text = output.read().decode(errors="backslashreplace")
    return ChildResult(os.waitstatus_to_exitcode(status), text, usage.ru_utime + usage.ru_stime, usage.ru_maxrss << 10)
