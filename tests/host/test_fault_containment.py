"""Containment of each kind of fault in each isolation mode. `make bench` measures the latency of each error."""

import gc
import itertools
import os
import threading
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

import domicile
from domicile import Exited, ManagedError, MemoryLimitExceeded, StackOverflow, Timeout
from domicile.managers.failures import FailurePolicy
from support.managers import MB

# The expected error, and whether the domain survives.
FAULTS = {
    "TightLoop": (Timeout, True),
    "CountedLoop": (Timeout, True),
    "NestedLoops": (Timeout, True),
    "Sleep": (Timeout, True),
    "WaitForTask": (Timeout, True),
    "Deadlock": (Timeout, False),
    "CatchAllRetry": (Timeout, True),
    "LoopingFinally": (Timeout, True),
    "RunawayRegex": (Timeout, True),
    "HeapHog": (MemoryLimitExceeded, True),
    "NativeHog": (MemoryLimitExceeded, True),
    "ThreadBomb": ((MemoryLimitExceeded, ManagedError), None),
    "ForkBomb": (Timeout, None),
    "Recursion": (StackOverflow, True),
    "Exit": (Exited, False),
    "FailFast": (Exited, False),
}
ISOLATIONS = [None, "process"]
FAULTS_PER_ROUND = 250 if os.environ.get("DOMICILE_TEST_ALL") else len(FAULTS)


@pytest.fixture(scope="module")
def library(toolchain):
    return toolchain.compile_library(Path(__file__).with_name("Faults.cs"))


@pytest.fixture(scope="module")
def other_domain_function():
    with domicile.Domain() as domain:
        yield domain.type("System.Math").Max


class FaultRunner:
    """Owns a domain with limits, and replaces the domain when a fault has terminated it."""

    def __init__(self, library, isolation):
        self.library, self.isolation, self.domains = library, isolation, {}

    def get_domain_for_error(self, error):
        """Return a domain in which only the limit that raises `error` is reachable, and the domain's `Faults` class."""
        timeout, memory_limit = (0.05, 1024 * MB) if error is Timeout else (600, 32 * MB)
        if timeout not in self.domains or self.domains[timeout][0].closed:
            host = SimpleNamespace(failures=FailurePolicy(timeout, grace=0.2))
            domain = domicile.Domain(host=host, memory_limit=memory_limit, isolation=self.isolation)
            self.domains[timeout] = domain, domain.load(self.library).type("Faults")
        return self.domains[timeout]

    def trigger_fault(self, fault):
        error, survives = FAULTS[fault]
        domain, faults = self.get_domain_for_error(error)
        with pytest.raises(error):
            getattr(faults, fault)()
        if survives is None:  # The fault's threads keep running.
            domain.close()
        return domain, faults

    def close(self):
        while self.domains:
            self.domains.popitem()[1][0].close()


@pytest.fixture(scope="module", params=ISOLATIONS)
def fault_runner(request, library):
    yield (runner := FaultRunner(library, request.param))
    runner.close()


@contextmanager
def call_in_background(function):
    results, stop_event = [], threading.Event()

    def call_function_until_stopped():
        while not stop_event.wait(0.005) or not results:
            results.append(function(1, 2))

    (thread := threading.Thread(target=call_function_until_stopped)).start()
    try:
        yield results
    finally:
        stop_event.set()
        thread.join()


@pytest.mark.parametrize("fault", FAULTS)
def test_fault_raises_expected_error_and_other_domain_survives(fault_runner, other_domain_function, fault):
    with call_in_background(other_domain_function) as results:
        domain, faults = fault_runner.trigger_fault(fault)
    assert set(results) == {2}
    if FAULTS[fault][1]:
        assert faults.Ping(1) == 2
    else:
        assert domain.closed


def test_repeated_faults_leak_no_resources(fault_runner):
    def measure_usage_after_faults(count):
        for fault in itertools.islice(itertools.cycle(FAULTS), count):
            fault_runner.trigger_fault(fault)
        fault_runner.close()
        for _ in range(3):  # One collection frees a closed domain's classes, and a later one its region.
            gc.collect()
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        return resident, len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd"))

    # A leak raises the usage in every round, whereas compilation raises it only while the image grows.
    usages = [measure_usage_after_faults(len(FAULTS) if not number else FAULTS_PER_ROUND) for number in range(5)]
    resident, threads, descriptors = (
        min(b - a for a, b in itertools.pairwise(samples)) for samples in zip(*usages, strict=True)
    )
    assert resident < 8 * MB
    assert threads <= 0
    assert descriptors <= 0
