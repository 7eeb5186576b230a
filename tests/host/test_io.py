"""The `io` manager."""

import asyncio
import queue
import socket
import threading
from types import SimpleNamespace

import pytest

from domicile.managers.io import OnEventLoop
from support.managers import run_example
from support.scheduling import TIMEOUT_SECONDS, open_scheduling_domain


class QueueingIoManager:
    """Queues each completion, unless `dispatch_override` is set."""

    def __init__(self):
        self.completions, self.dispatch_override = queue.SimpleQueue(), None

    def dispatch(self, source, complete):
        if self.dispatch_override:
            return self.dispatch_override(source)
        self.completions.put((source, complete))
        return True


@pytest.fixture(scope="module")
def io_domain(toolchain):
    holder = QueueingIoManager()
    with open_scheduling_domain(toolchain, io=holder) as guest:
        yield guest.Operations, holder


@pytest.mark.parametrize("source", ["socket", "file", "timer", "handle"])
def test_host_controls_completion_time_and_thread(io_domain, source, tmp_path):
    (operations, manager), threads = io_domain, []
    (path := tmp_path / "seven").write_bytes(b"\7")
    receiver, sender = socket.socketpair()
    with receiver, sender:
        begin, arguments = {
            "socket": (operations.Receive, [receiver.fileno()]),
            "file": (operations.File, [str(path)]),
            "timer": (operations.Timer, []),
            "handle": (operations.Handle, []),
        }[source]
        task = begin(*arguments, lambda: threads.append(threading.current_thread()))
        sender.send(b"\7")
        while not threads:
            reported_source, complete = manager.completions.get(timeout=TIMEOUT_SECONDS)
            assert not task.IsCompleted
            complete()
        assert (reported_source, threads, task.Result) == (source, [threading.current_thread()], 7)


def test_declined_or_failed_completion_runs_on_thread_pool(io_domain, monkeypatch):
    (operations, manager), sources, done = io_domain, [], threading.Semaphore(0)
    monkeypatch.setattr(manager, "dispatch_override", sources.append)
    assert operations.Timer(lambda: None).Result == 7
    assert "timer" in sources

    def wait_for_timer():
        task = operations.Timer(done.release)
        assert done.acquire(timeout=TIMEOUT_SECONDS)
        return task.Wait()

    monkeypatch.setattr(manager, "dispatch_override", {}.__getitem__)
    with pytest.raises(KeyError, match="timer"):
        wait_for_timer()


def test_completions_run_on_event_loop(toolchain):
    threads = []

    async def main():
        with open_scheduling_domain(toolchain, io=OnEventLoop(asyncio.get_running_loop())) as guest:
            return await guest.Operations.Timer(lambda: threads.append(threading.current_thread()))

    assert (asyncio.run(main()), threads) == (7, [threading.current_thread()])


def test_unknown_io_source_raises_value_error():
    with pytest.raises(ValueError, match="not 'pipe'"):
        OnEventLoop(SimpleNamespace(), ["pipe"])


def test_asyncio_completions_example_runs(toolchain, capsys):
    run_example("asyncio_completions.py")
    assert capsys.readouterr().out == "tick on the loop\n" * 3
