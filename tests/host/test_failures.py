"""Aborts, their escalation, and the `failures` manager. `make bench` measures the latency of each error."""

import os
import signal
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from types import SimpleNamespace

import pytest

import domicile
from domicile.managers.failures import Action, Failure, FailurePolicy
from support.managers import run_example, wait_until

SHORT_TIMEOUT, LONG_TIMEOUT = 0.05, 600


@pytest.fixture(scope="module")
def library(toolchain):
    return toolchain.compile_library(Path(__file__).with_name("Faults.cs"))


@pytest.fixture
def start_domain(library):
    """A function that opens a domain with a `failures` manager, and returns the domain and its `Faults` class."""
    domains = []

    def open_domain(failures=None, **limits):
        domains.append(domain := domicile.Domain(host=SimpleNamespace(failures=failures), **limits))
        return domain, domain.load(library).type("Faults")

    yield open_domain
    for opened_domain in domains:
        opened_domain.close()


def test_manager_without_action_for_gets_default_action(start_domain):
    domain, faults = start_domain(SimpleNamespace(timeout=SHORT_TIMEOUT, grace=LONG_TIMEOUT))
    with pytest.raises(domicile.Timeout):
        faults.TightLoop()
    assert domain.type("System.Math").Abs(-2) == 2


class RecordingFailureManager:
    def __init__(self, *actions, timeout=SHORT_TIMEOUT, grace=SHORT_TIMEOUT):
        self.actions, self.timeout, self.grace, self.failures = list(actions), timeout, grace, []

    def action_for(self, failure, description):
        self.failures.append(failure)
        return self.actions.pop(0) if self.actions else None


def test_abort_runs_finally_blocks_and_no_catch_block(start_domain):
    _, faults = start_domain(FailurePolicy(SHORT_TIMEOUT, LONG_TIMEOUT))
    with pytest.raises(domicile.Timeout, match=r"more than 0\.05 s") as raised:
        faults.CatchAllRetry()
    assert (faults.Finallies, faults.Catches) == (1, 0)
    assert [frame.name for frame in traceback.extract_tb(raised.tb)][-2:] == [
        "Faults.CatchAllRetry",
        "Faults.TightLoop",
    ]


def test_abort_wrapped_by_framework_is_not_catchable(start_domain):
    _, faults = start_domain(FailurePolicy(SHORT_TIMEOUT, LONG_TIMEOUT))
    with pytest.raises(domicile.Timeout):
        faults.RetryThroughReflection()
    assert faults.Catches == 0


def test_callee_of_finally_block_can_catch(start_domain):
    _, faults = start_domain(FailurePolicy(SHORT_TIMEOUT, LONG_TIMEOUT))
    with pytest.raises(domicile.Timeout):
        faults.CatchInsideFinally()
    assert faults.Finallies == 1


def test_finally_block_catches_only_in_try_entered_after_abort(start_domain):
    _, faults = start_domain(FailurePolicy(SHORT_TIMEOUT, LONG_TIMEOUT))
    for fault in (faults.CatchInFinallyItself, faults.CatchInRunningFinally):
        with pytest.raises(domicile.Timeout):
            fault()
    assert (faults.Finallies, faults.Catches) == (2, 0)


def test_callback_from_finally_block_can_call_domain(start_domain):
    _, faults = start_domain(FailurePolicy(SHORT_TIMEOUT, LONG_TIMEOUT))
    results = []
    with pytest.raises(domicile.Timeout):
        faults.CallInFinally(lambda: results.append(faults.Ping(1)))
    assert (results, faults.Finallies) == ([2], 1)


def test_abort_swallowed_by_framework_is_rethrown(start_domain):
    _, faults = start_domain(FailurePolicy(SHORT_TIMEOUT, LONG_TIMEOUT))
    with pytest.raises(domicile.Timeout):
        faults.LoopInTasks()
    assert faults.Finallies <= 1


@pytest.mark.parametrize(
    ("fault", "error"), [("LoopInContinuation", domicile.Timeout), ("HogInContinuation", domicile.MemoryLimitExceeded)]
)
def test_aborted_continuation_faults_task_and_keeps_domain_open(start_domain, fault, error):
    manager = RecordingFailureManager(timeout=0.5 if error is domicile.Timeout else None, grace=LONG_TIMEOUT)
    domain, faults = start_domain(manager, memory_limit=32 << 20)
    with pytest.raises(error):
        getattr(faults, fault)()
    assert (faults.Resumed.IsFaulted, faults.Catches) == (True, 0)
    pool = domain.type("System.Threading.ThreadPool")
    # The `async void` method rethrows the exception on the thread pool.
    wait_until(lambda: pool.CompletedWorkItemCount)
    assert len(manager.failures) == 1


def test_garbage_collections_do_not_suppress_abort(start_domain):
    _, faults = start_domain(FailurePolicy(SHORT_TIMEOUT, LONG_TIMEOUT))
    with pytest.raises(domicile.Timeout):
        faults.CollectForever()


def test_abort_is_deferred_until_locks_are_released(start_domain):
    _, faults = start_domain(FailurePolicy(SHORT_TIMEOUT, LONG_TIMEOUT))
    with pytest.raises(domicile.Timeout):
        faults.LoopAroundLocks()
    assert faults.Ping(1) == 2


@pytest.mark.parametrize(
    "fault", ["LoopInMonitor", "LoopInLock", "LoopInWriteLock", "LoopInInitializer", "LoopInFramework"]
)
def test_unsafe_abort_closes_domain(start_domain, fault):
    domain, faults = start_domain(manager := RecordingFailureManager())
    with pytest.raises(domicile.Timeout, match="domain has been closed"):
        getattr(faults, fault)()
    assert manager.failures == [Failure.TIMEOUT, Failure.UNSAFE_ABORT]
    assert domain.closed
    with pytest.raises(domicile.Closed, match="could not be aborted"):
        faults.Ping(1)


def test_slow_abort_escalates_to_rude_abort(start_domain):
    _, faults = start_domain(manager := RecordingFailureManager())
    with pytest.raises(domicile.Timeout):
        faults.LoopingFinally()
    assert manager.failures[:2] == [Failure.TIMEOUT, Failure.SLOW_ABORT]


def test_timeout_resets_for_each_call(start_domain):
    _, faults = start_domain(timeout=1)
    for _ in range(30):
        faults.SleepFor(50)


def test_manager_can_extend_timeout(start_domain):
    _, faults = start_domain(manager := RecordingFailureManager(Action.IGNORE, Action.IGNORE, grace=LONG_TIMEOUT))
    with pytest.raises(domicile.Timeout):
        faults.Sleep()
    assert manager.failures == [Failure.TIMEOUT] * 3


def test_manager_can_close_domain_on_timeout(start_domain):
    domain, faults = start_domain(FailurePolicy(SHORT_TIMEOUT, actions={Failure.TIMEOUT: Action.CLOSE}))
    with pytest.raises(domicile.Timeout):
        faults.TightLoop()
    assert domain.closed


def test_manager_can_turn_exit_into_call_abort(start_domain):
    _, faults = start_domain(FailurePolicy(actions={Failure.EXIT: Action.ABORT}))
    with pytest.raises(domicile.Exited) as raised:
        faults.Exit()
    assert (raised.value.code, faults.Finallies) == (3, 1)


def test_manager_can_ignore_unhandled_thread_exception(start_domain):
    descriptions = []
    manager = SimpleNamespace(action_for=lambda failure, description: descriptions.append(description) or Action.IGNORE)
    _, faults = start_domain(manager)
    faults.ThrowOnThread()
    assert descriptions[0].startswith("System.InvalidOperationException: nobody catches this")


@pytest.mark.parametrize(
    ("get_action", "error"), [(lambda: 1 / 0, ZeroDivisionError), (lambda: Action.THROW, ValueError)]
)
def test_failing_manager_uses_default_action_and_reports_error(start_domain, get_action, error):
    _, faults = start_domain(
        SimpleNamespace(action_for=lambda *_: get_action(), timeout=SHORT_TIMEOUT, grace=LONG_TIMEOUT)
    )
    with pytest.raises(domicile.Timeout):
        faults.TightLoop()
    with pytest.raises(error):
        faults.Ping(1)
    assert faults.Ping(1) == 2


def test_blocked_manager_does_not_suspend_timeout(start_domain):
    def action_for(failure, description):
        with pytest.raises(domicile.Timeout):
            faults.Sleep()

    _, faults = start_domain(SimpleNamespace(action_for=action_for, timeout=SHORT_TIMEOUT, grace=LONG_TIMEOUT))
    with pytest.raises(domicile.Timeout):
        faults.TightLoop()
    assert faults.Ping(1) == 2


def test_manager_can_call_domain_during_stack_overflow(start_domain):
    results = []
    _, faults = start_domain(SimpleNamespace(action_for=lambda *_: results.append(faults.Ping(1))))
    with pytest.raises(domicile.StackOverflow):
        faults.Recursion()
    assert (results, faults.Ping(1)) == ([2], 2)


def test_aborted_manager_call_is_not_reported_as_manager_error(library):
    events = SimpleNamespace(exception_thrown=lambda name, _: name.endswith("FormatException") and faults.TightLoop())
    with domicile.Domain(
        host=SimpleNamespace(failures=FailurePolicy(SHORT_TIMEOUT, LONG_TIMEOUT), events=events)
    ) as domain:
        faults = domain.load(library).type("Faults")
        with pytest.raises(domicile.Timeout):
            domain.type("System.Int32").Parse("x")
        assert faults.Ping(1) == 2


@pytest.mark.parametrize("fault", ["", "WithCleanUp", "ThroughSort", "WithBuffers", "WithLargeFrames", "InAsync"])
def test_stack_overflow_aborts_only_the_call(start_domain, fault):
    _, faults = start_domain(FailurePolicy(grace=LONG_TIMEOUT))
    for _ in range(2):
        with pytest.raises(domicile.StackOverflow):
            getattr(faults, f"Recursion{fault}")()
    assert (faults.Catches, faults.Finallies) == (0, 0)


def test_stack_overflow_inside_lock_closes_domain(start_domain):
    domain, faults = start_domain()
    with pytest.raises(domicile.StackOverflow):
        faults.RecursionInLock()
    assert domain.closed


def test_abort_propagates_through_callback_that_catches_it(start_domain):
    _, faults = start_domain(FailurePolicy(SHORT_TIMEOUT, LONG_TIMEOUT))

    def swallow_timeout():
        try:
            faults.TightLoop()
        except domicile.Timeout:
            return

    with pytest.raises(domicile.Timeout):
        faults.CallForever(swallow_timeout)
    assert faults.Ping(1) == 2


def test_slow_callback_does_not_close_domain(start_domain):
    def run_slow_cleanup():
        try:
            faults.TightLoop()
        finally:
            time.sleep(1)

    _, faults = start_domain(manager := RecordingFailureManager(grace=0.4))
    for callback in (lambda: time.sleep(1), run_slow_cleanup):
        with pytest.raises(domicile.Timeout):
            faults.CallOnce(callback)
    assert (manager.failures, faults.Catches) == ([Failure.TIMEOUT] * 2, 0)


def test_rapid_interrupts_raise_only_interrupted(start_domain):
    domain, faults = start_domain(FailurePolicy(actions={Failure.UNSAFE_ABORT: Action.IGNORE}))

    def call_until_interrupted():
        for _ in range(300):
            with pytest.raises(domicile.Interrupted):
                faults.TightLoop()

    with ThreadPoolExecutor(3) as executor:
        calls = [executor.submit(call_until_interrupted) for _ in range(3)]
        while wait(calls, 0.0005).not_done:
            domain.interrupt()
    assert [future.result() for future in calls] == [None] * 3


@pytest.mark.parametrize("fault", ["TightLoop", "Sleep", "CatchAllRetry"])
def test_ctrl_c_interrupts_a_call(start_domain, fault):
    _, faults = start_domain(
        SimpleNamespace(action_for=lambda failure, _: Action.IGNORE if failure is Failure.UNSAFE_ABORT else None)
    )
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        getattr(faults, fault)()
    assert faults.Ping(1) == 2


def test_ctrl_c_in_a_callback_cannot_be_caught_by_the_program(start_domain):
    _, faults = start_domain()
    with pytest.raises(KeyboardInterrupt):
        faults.CallForever(lambda: signal.raise_signal(signal.SIGINT))


def test_signal_handler_runs_without_aborting_call(start_domain):
    domain, _ = start_domain()
    event = domain.type("System.Threading.ManualResetEvent")(False)
    previous = signal.signal(signal.SIGUSR1, lambda *_: event.Set())
    try:
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGUSR1)).start()
        assert event.WaitOne()
    finally:
        signal.signal(signal.SIGUSR1, previous)


def test_interrupt_from_another_thread_aborts_call(start_domain):
    domain, faults = start_domain()
    raised = []

    def call_until_interrupted():
        with pytest.raises(domicile.Interrupted) as caught:
            faults.Sleep()
        raised.append(caught.value)

    (caller := threading.Thread(target=call_until_interrupted)).start()
    while caller.is_alive():
        time.sleep(0.3)
        domain.interrupt(caller)
        caller.join(2)
    assert len(raised) == 1


def test_excess_cpu_bound_threads_are_throttled(start_domain):
    def count_running_threads():
        states = [
            (task_directory / "stat").read_text().rpartition(")")[2].split()[0]
            for task_directory in Path("/proc/self/task").iterdir()
        ]
        return states.count("R")

    domain, faults = start_domain()
    faults.StartSpinners(count := 16 + 16 * len(os.sched_getaffinity(0)))
    time.sleep(1.5)  # The threads start after the watchdog goes idle; a call would wake it.
    assert any(count_running_threads() < count // 2 or time.sleep(0.05) for _ in range(1000))
    domain.close()


@pytest.mark.parametrize("timeout", [0, -1, "2", float("nan"), True])
def test_non_positive_timeout_is_rejected(timeout):
    with pytest.raises(ValueError, match="timeout must be a positive number of seconds"):
        domicile.Domain(timeout=timeout)


def test_host_without_managers_raises_type_error():
    with pytest.raises(TypeError, match="the host has no manager"):
        domicile.Domain(host=FailurePolicy())


def test_failures_example_runs(capsys):
    run_example("failures.py")
    assert capsys.readouterr().out.splitlines() == [
        "more time",
        "more time",
        "Timeout: the call took more than 0.1 s",
        "42",
    ]
