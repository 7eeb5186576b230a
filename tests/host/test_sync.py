"""The `sync` manager."""

import queue
import re
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import domicile
from domicile.managers.sync import DeadlockDetector, Wait, find_wait_cycle
from domicile.managers.tasks import SeededScheduler
from support.managers import run_example
from support.scheduling import TIMEOUT_SECONDS, open_scheduling_domain


@pytest.fixture(scope="module")
def detector_domain(toolchain):
    detector = DeadlockDetector()
    with open_scheduling_domain(toolchain, sync=detector) as types:
        yield types, detector


@pytest.fixture
def cycles(detector_domain):
    detector_domain[1].cycles.clear()
    return detector_domain[1].cycles


@pytest.mark.parametrize(
    ("kind", "held"),
    [("monitor", r"the monitor of a Scheduling\.(?:Account|Ledger)"), ("lock", "a Lock"), ("mutex", "a Mutex")],
)
def test_deadlock_is_reported_and_broken(detector_domain, cycles, kind, held):
    assert (detector_domain[0].Waits.TakeBoth(kind, False), cycles) == ("", [])
    message = detector_domain[0].Waits.TakeBoth(kind, True)
    pattern = rf"Deadlock: thread (\d+) \(([ab])\) waits for {held}, held by thread (\d+); thread \3 \([ab]\) waits"
    assert re.fullmatch(rf"{pattern} for {held}, held by thread \1\.", message)
    assert [sorted((wait.name, wait.kind) for wait in cycle) for cycle in cycles] == [[("a", kind), ("b", kind)]]


def test_deadlock_through_join_is_detected(detector_domain, cycles):
    try:
        detector_domain[0].Waits.JoinUnderLock()
    except domicile.ManagedError as error:  # Either thread may complete the cycle.
        message = str(error)
    else:
        message = "; ".join(map(str, cycles[0]))
    assert "waits for the end of thread" in message
    assert "(child) waits for the monitor of a Scheduling.Account" in message


def test_uninterruptible_wait_makes_other_thread_fail(detector_domain, cycles):
    assert detector_domain[0].Waits.InitializeUnderLock() == 2
    ((first, second),) = cycles
    assert {(first.kind, first.can_fail), (second.kind, second.can_fail)} == {("initializer", False), ("monitor", True)}


def test_deadlock_replays_with_same_seed(toolchain):
    def run_deadlock():
        with open_scheduling_domain(toolchain, sync=DeadlockDetector(), tasks=SeededScheduler(3)) as types:
            return types.Waits.TakeBoth("monitor", True)

    first = run_deadlock()
    assert first.startswith("Deadlock: ")
    assert run_deadlock() == first


def test_only_cycle_without_timeouts_is_deadlock():
    def make_wait(thread, owner, timeout=None):
        return Wait(thread, None, "mutex", None, owner, timeout, True)

    waits = [
        make_wait(1, 2),
        make_wait(2, 3),
        make_wait(3, 2),
        make_wait(4, 5),
        make_wait(5, 4, 1.0),
        make_wait(6, None),
        make_wait(7, 7),
    ]
    cycles_by_thread = {
        thread: [cycle_wait.thread for cycle_wait in find_wait_cycle(thread, waits)] for thread in range(1, 8)
    }
    assert cycles_by_thread == {1: [], 2: [2, 3], 3: [3, 2], 4: [], 5: [], 6: [], 7: [7]}


def test_host_can_list_and_interrupt_waits(toolchain):
    notifications = queue.SimpleQueue()
    with open_scheduling_domain(
        toolchain, sync=SimpleNamespace(on_wait=lambda *arguments: notifications.put(arguments))
    ) as types:
        monitor, account = types.domain.type("System.Threading.Monitor"), types.Account()
        own_id = types.domain.type("System.Environment").CurrentManagedThreadId
        monitor.Enter(account)
        with ThreadPoolExecutor(1) as executor:
            entered = executor.submit(monitor.Enter, account)
            wait, waits, fail = notifications.get(timeout=TIMEOUT_SECONDS)
            assert waits() == [wait] == [Wait(wait.thread, None, "monitor", "Scheduling.Account", own_id, None, True)]
            assert not fail(own_id, "it is not waiting")
            assert fail(wait.thread, "Not today.")
            error = entered.exception(TIMEOUT_SECONDS)
        assert (type(error).__name__, str(error), waits()) == ("ThreadInterruptedException", "Not today.", [])


class SemaphoreSyncManager:
    """Blocks threads on semaphores. A wait of 60 seconds or more times out immediately."""

    def __init__(self):
        self.by_thread, self.asleep = defaultdict(lambda: threading.Semaphore(0)), threading.Event()
        self.lock, self.wake_count = threading.Lock(), 0

    def get_semaphore(self, thread):
        with self.lock:
            return self.by_thread[thread]

    def sleep(self, thread, timeout):
        self.asleep.set()
        return (timeout or 0) >= 60 or not self.get_semaphore(thread).acquire(timeout=timeout)

    def wake(self, thread):
        self.wake_count += 1
        self.get_semaphore(thread).release()


def test_threads_block_on_host_primitives(toolchain):
    semaphores = SemaphoreSyncManager()
    with open_scheduling_domain(toolchain, sync=semaphores) as types:
        assert types.Waits.PingPong(300) == 300
        assert semaphores.wake_count > 0
        assert types.Waits.Bell.WaitOne(24 * 3600 * 1000) is False


def test_timeout_and_close_wake_host_blocked_thread(toolchain):
    with (
        open_scheduling_domain(toolchain, timeout=0.3, sync=SemaphoreSyncManager()) as types,
        pytest.raises(domicile.Timeout),
    ):
        types.Waits.Bell.WaitOne()
    semaphores = SemaphoreSyncManager()
    with ThreadPoolExecutor(1) as executor:
        with open_scheduling_domain(toolchain, sync=semaphores) as types:
            waiting = executor.submit(types.Waits.Bell.WaitOne)
            assert semaphores.asleep.wait(TIMEOUT_SECONDS)
        assert isinstance(waiting.exception(TIMEOUT_SECONDS), domicile.Closed)


def test_manager_error_leaves_wait_handle_usable(toolchain):
    def raise_error(*_):
        raise KeyError("broken")

    for manager in SimpleNamespace(on_wait=raise_error), SimpleNamespace(sleep=raise_error, wake=lambda thread: None):
        with open_scheduling_domain(toolchain, sync=manager) as types:
            event = types.Waits.Bell
            with pytest.raises(KeyError):
                event.WaitOne(200)
            assert event.Set()
            assert event.WaitOne(0)


def test_sleep_without_wake_raises_type_error():
    with pytest.raises(TypeError, match="needs both sleep and wake"):
        domicile.Domain(host=SimpleNamespace(sync=SimpleNamespace(sleep=print)))


def test_deadlock_example_runs(toolchain, capsys):
    run_example("deadlock.py")
    (line,) = capsys.readouterr().out.splitlines()
    assert line.startswith("Deadlock: thread ")
    assert "the monitor of a System.Version, held by thread" in line
