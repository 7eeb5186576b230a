"""The `thread_pool` manager."""

import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import pytest

import domicile
from domicile.managers.thread_pool import PoolLimit, SharedExecutor
from support.managers import run_example
from support.scheduling import TIMEOUT_SECONDS, open_scheduling_domain


def test_work_items_run_on_the_executor(toolchain):
    names = set()
    with ThreadPoolExecutor(2, "hosts") as executor, open_scheduling_domain(toolchain, thread_pool=executor) as types:
        assert types.Pool.Sum(200, lambda _: names.add(threading.current_thread().name)) == sum(range(200))
        assert types.domain.type("System.Threading.ThreadPool").ThreadCount == 0
    assert {name.partition("_")[0] for name in names} == {"hosts"}


def test_host_controls_when_each_work_item_runs(toolchain):
    pending_items, done = queue.SimpleQueue(), []
    with open_scheduling_domain(toolchain, thread_pool=SimpleNamespace(submit=pending_items.put)) as types:
        pool, callback = (types.domain.type(f"System.Threading.{name}") for name in ("ThreadPool", "WaitCallback"))
        for number in range(3):
            pool.QueueUserWorkItem(callback(done.append), number)
        for count in range(3):
            assert done == list(range(count))
            (run := pending_items.get_nowait())()
            run()  # A second call does nothing.
        assert done == [0, 1, 2]
        assert not types.domain.type("System.Threading.Thread").CurrentThread.IsThreadPoolThread


def test_pool_thread_count_is_bounded(toolchain):
    with open_scheduling_domain(toolchain) as types:
        assert types.Pool.Crowd(4, 1000 * TIMEOUT_SECONDS) == 4
    with open_scheduling_domain(toolchain, thread_pool=PoolLimit(1)) as types:
        assert types.Pool.Crowd(4, 50) == 1
    with (
        ThreadPoolExecutor(4) as executor,
        open_scheduling_domain(toolchain, thread_pool=SharedExecutor(executor, 1)) as types,
    ):
        assert types.Pool.Crowd(4, 50) == 1


def test_work_rejected_by_executor_runs_on_domain_pool(toolchain):
    executor, done = ThreadPoolExecutor(), threading.Event()
    executor.shutdown()
    # Each rejected submission is reported as a `RuntimeError`.
    with suppress(RuntimeError), open_scheduling_domain(toolchain, thread_pool=executor) as types:
        work = types.domain.type("System.Threading.WaitCallback")(lambda _: done.set())
        with pytest.raises(RuntimeError, match="after shutdown"):
            types.domain.type("System.Threading.ThreadPool").QueueUserWorkItem(work)
        done.wait(TIMEOUT_SECONDS)
    assert done.is_set()


@pytest.mark.parametrize("error", [domicile.Exited, domicile.StackOverflow])
def test_failing_work_item_closes_domain_but_not_executor(toolchain, error):
    with ThreadPoolExecutor(1) as executor:
        with open_scheduling_domain(toolchain, thread_pool=executor) as types, pytest.raises(error):
            types.Pool.Fail(error is domicile.StackOverflow)
        assert executor.submit(int, "7").result(TIMEOUT_SECONDS) == 7


def test_call_timeout_does_not_apply_to_work_items(toolchain):
    pending_items, done = queue.SimpleQueue(), []
    with open_scheduling_domain(toolchain, timeout=1, thread_pool=SimpleNamespace(submit=pending_items.put)) as types:
        types.Pool.SleepOnThePool(1500, lambda: done.append(True))
        pending_items.get_nowait()()
    assert done


def test_zero_pool_limit_raises_value_error():
    with pytest.raises(ValueError, match="most_threads must be an integer of at least 1, not 0"):
        domicile.Domain(host=SimpleNamespace(thread_pool=PoolLimit(0)))


def test_executor_pool_example_runs(toolchain, capsys):
    run_example("executor_pool.py")
    assert capsys.readouterr().out == "running on shared\n"
