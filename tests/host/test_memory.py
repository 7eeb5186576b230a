"""`memory_limit` and the `memory` manager."""

import ctypes
import gc
import itertools
import os
from types import SimpleNamespace

import pytest

import domicile
from domicile.managers.memory import Budget
from support.managers import MB, open_managed_domain, run_example, wait_until

LIMIT = 16 * MB
UNLIMITED_COUNT = 2**31 - 1


def expect_memory_limit_error():
    return pytest.raises(domicile.MemoryLimitExceeded)


def get_malloc_usage():
    class Statistics(ctypes.Structure):
        _fields_ = [("words", ctypes.c_size_t * 10)]

    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = Statistics
    counters = mallinfo2().words
    return counters[4] + counters[7]  # `hblkhd` plus `uordblks`: mmapped blocks and arena blocks.


def test_close_frees_memory_owned_by_finalizable_objects():
    def measure_after_close():
        with domicile.Domain() as domain:
            event, thread = (domain.type(f"System.Threading.{name}") for name in ("ManualResetEvent", "Thread"))
            start = domain.type("System.Threading.ThreadStart")(print)
            kept = [(event(False), thread(start)) for _ in range(10_000)]
        del kept, start, event, thread, domain
        for _ in range(3):
            gc.collect()
        return get_malloc_usage()

    usages = [measure_after_close() for _ in range(4)]
    assert min(after - before for before, after in itertools.pairwise(usages)) < MB // 2


@pytest.fixture(scope="module")
def limited_domain(toolchain):
    with open_managed_domain(toolchain, "Hogs", LIMIT) as domain_and_class:
        yield domain_and_class


@pytest.mark.parametrize("size", [100, 5000, MB])
def test_heap_grows_up_to_memory_limit(limited_domain, size):
    domain, hogs = limited_domain
    with expect_memory_limit_error():
        hogs.Heap(size)
    assert 0.5 * LIMIT < hogs.Count * size < LIMIT
    hogs.Churn(50)
    assert sum(domain.memory_usage()) <= LIMIT
    assert hogs.Available == LIMIT


@pytest.mark.parametrize(
    ("allocator_name", "size"),
    [("Alloc", 8), ("Alloc", MB), ("AllocZeroed", 4096), ("AlignedAlloc", 4096), ("Realloc", MB), ("AllocHGlobal", MB)],
)
def test_native_allocations_count_toward_limit(limited_domain, allocator_name, size):
    domain, hogs = limited_domain
    before = domain.memory_usage().outside
    with expect_memory_limit_error():
        hogs.Native(allocator_name, size, UNLIMITED_COUNT)
    assert 0.5 * LIMIT < hogs.Count * (size + 64) < LIMIT
    hogs.FreeNative()
    assert domain.memory_usage().outside == before


def test_heap_and_native_blocks_share_limit(limited_domain):
    _, hogs = limited_domain
    hogs.Native("Alloc", MB, 10)
    with expect_memory_limit_error():
        hogs.Keep(10)
    hogs.Drop()
    hogs.FreeNative()
    hogs.Keep(10)
    with expect_memory_limit_error():
        hogs.Native("Alloc", MB, 10)
    hogs.Drop()
    hogs.FreeNative()


def test_repeated_allocation_failures_keep_domain_open(limited_domain):
    domain, hogs = limited_domain
    with expect_memory_limit_error():
        hogs.Native("Alloc", 1 << 16, UNLIMITED_COUNT)
    failures = []
    for _ in range(100):
        with expect_memory_limit_error() as failure:
            hogs.Heap(1000)
        failures.append(failure)  # Each failure retains its exception, which occupies a heap block.
    hogs.FreeNative()
    assert not domain.closed


def test_realloc_and_free_keep_usage_exact(limited_domain):
    domain, hogs = limited_domain
    before = domain.memory_usage().outside
    assert hogs.Shuffle(1)
    assert domain.memory_usage().outside == before


def test_finalizers_free_native_memory_before_limit_error(limited_domain):
    domain, hogs = limited_domain
    hogs.LeaveToFinalizers(100)
    domain.signal_memory_pressure(0)
    assert domain.memory_usage().outside < 3 * MB


def test_threads_count_toward_limit(limited_domain):
    domain, hogs = limited_domain
    with expect_memory_limit_error():
        hogs.Threads()
    assert 30 < hogs.Count < 64
    hogs.EndThreads()
    assert domain.memory_usage().outside < 3 * MB


def test_stack_growth_counts_toward_limit(toolchain):
    with open_managed_domain(toolchain, "Hogs", LIMIT) as (domain, hogs):
        hogs.DeepThread(5)
        assert 5 * MB < domain.memory_usage().outside < 7 * MB
        hogs.EndThreads()
        assert domain.memory_usage().outside < MB
        with expect_memory_limit_error():
            hogs.DeepThread(20)
        assert domain.closed


def test_memory_pressure_trims_array_pools(limited_domain):
    domain, hogs = limited_domain
    hogs.Pool()
    domain.signal_memory_pressure(0)
    assert hogs.IsPooled
    domain.signal_memory_pressure()
    assert not hogs.IsPooled
    domain.signal_memory_pressure(0)
    with pytest.raises(ValueError, match="between 0 and 1"):
        domain.signal_memory_pressure(90)


def test_default_limit_is_below_physical_memory(toolchain):
    """Check that the default memory limit is at most 75% of physical memory.

    The arrays are never written, so the test consumes only address space.
    """
    with open_managed_domain(toolchain, "Hogs") as (_, hogs):
        with expect_memory_limit_error():
            hogs.Heap(1 << 30)
        assert hogs.Count << 30 <= 0.75 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        hogs.Keep(100)


def test_close_frees_remaining_native_blocks(toolchain):
    with open_managed_domain(toolchain, "Hogs") as (_, hogs):
        hogs.Native("Alloc", MB, 200)
        before = get_malloc_usage()
    assert before - get_malloc_usage() > 150 * MB


def test_close_does_not_double_free_blocks_freed_by_c(toolchain):
    with open_managed_domain(toolchain, "Hogs", LIMIT) as (domain, hogs):
        hogs.LetCFree(100_000)
        assert domain.memory_usage().outside < MB


def test_domains_share_budget_and_release_it(toolchain):
    budget = Budget(32 * MB)
    with (
        open_managed_domain(toolchain, "Hogs", memory=budget) as (first, hogs),
        open_managed_domain(toolchain, "Hogs", memory=budget) as (second, other),
    ):
        hogs.Keep(20)
        assert sum(first.memory_usage()) + sum(second.memory_usage()) <= budget.used
        with expect_memory_limit_error():
            other.Native("Alloc", MB, 20)
        hogs.Drop()
        first.signal_memory_pressure(0)
        other.FreeNative()
        other.Keep(20)
        other.Churn(50)
    assert budget.used == 0


def test_unreferenced_domain_releases_budget(toolchain):
    budget = Budget(32 * MB)
    with open_managed_domain(toolchain, "Hogs") as (domain, _):
        path = domain.load("Hogs").path
    domicile.Domain(host=SimpleNamespace(memory=budget)).load(path).type("Hogs").Keep(5)
    gc.collect()
    wait_until(lambda: budget.used == 0)


def test_allocation_during_grant_is_added_to_next_request(toolchain):
    class AllocatingBudget(Budget):
        def grant(self, size):
            assert not is_deciding
            is_deciding.append(True)
            for allocator in allocators:
                allocator.Churn(1)
            is_deciding.clear()
            return super().grant(size)

    allocators, is_deciding, budget = [], [], AllocatingBudget(LIMIT)
    with open_managed_domain(toolchain, "Hogs", memory=budget) as (domain, hogs):
        hogs.Churn(1)
        allocators.append(hogs)
        hogs.Keep(6)
        allocators.clear()
        with expect_memory_limit_error():
            hogs.Keep(20)
        assert domain.memory_usage().heap <= budget.used + 2 * MB
    assert budget.used == 0


def test_limit_applies_with_manager_and_manager_error_propagates(toolchain):
    class FailingBudget(Budget):
        def grant(self, size):
            if failures:
                raise failures.pop()
            return super().grant(size)

    failures = []
    with open_managed_domain(toolchain, "Hogs", LIMIT, memory=FailingBudget(1 << 30)) as (_, hogs):
        with expect_memory_limit_error():
            hogs.Native("Alloc", MB, 20)
        hogs.FreeNative()
        failures.append(KeyError("no ledger"))
        with pytest.raises(KeyError, match="no ledger"):
            hogs.Keep(8)
        hogs.Churn(20)


def test_invalid_memory_settings_raise():
    with pytest.raises(ValueError, match="in bytes"):
        domicile.Domain(memory_limit=256)
    with pytest.raises(TypeError, match="memory_limit must be an integer"):
        domicile.Domain(memory_limit="256M")
    with pytest.raises(TypeError, match="grant and release"):
        domicile.Domain(host=SimpleNamespace(memory=object()))


def test_shared_budget_example_runs(toolchain, capsys):
    run_example("shared_budget.py")
    assert capsys.readouterr().out.splitlines() == ["the second must wait", "now it has 40 MB"]
