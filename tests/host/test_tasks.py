"""The `tasks` manager and the default thread limit."""

import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import domicile
from domicile.compiler.emitter import Tier
from domicile.host import embedded_engine
from domicile.managers.tasks import SeededScheduler, TaskManager, ThreadLimit
from domicile.shim.run_options import RunOptions
from support.managers import run_example
from support.scheduling import open_scheduling_domain


def test_default_thread_limit_stops_unbounded_creation(toolchain):
    with open_scheduling_domain(toolchain) as types:
        assert types.Threads.Bomb() == max(512, 4 * types.domain.type("System.Environment").ProcessorCount)
        assert types.Threads.Try("later", lambda: None) == "later 1"


def test_manager_sets_thread_limit(toolchain):
    with open_scheduling_domain(toolchain, tasks=ThreadLimit(3)) as types:
        assert [types.Threads.Bomb(), types.Threads.Bomb()] == [3, 3]
    with open_scheduling_domain(toolchain, tasks=ThreadLimit(0)) as types:
        assert (
            types.Threads.Try("one", lambda: None)
            == "Cannot start a thread: the domain has reached its limit of 0 threads."
        )


class RecordingTaskManager(TaskManager):
    def __init__(self):
        self.log = []

    def admit(self, thread):
        if thread.name == "broken":
            raise KeyError("no list")
        self.log.append(("admit", thread.name, thread.kind))
        return thread.name != "unwelcome"

    def on_end(self, thread):
        self.log.append(("end", thread.name))


def test_manager_admits_and_observes_threads(toolchain):
    manager = RecordingTaskManager()
    with open_scheduling_domain(toolchain, tasks=manager) as types:
        assert (
            types.Threads.Try("unwelcome", lambda: None)
            == "Cannot start a thread: the host's tasks manager rejected it."
        )
        assert types.Threads.Try("welcome", lambda: None) == "welcome 1"
        assert manager.log == [("admit", "unwelcome", "program"), ("admit", "welcome", "program"), ("end", "welcome")]
        with pytest.raises(KeyError, match="no list"):
            types.Threads.Try("broken", lambda: None)
        assert types.Pool.Sum(3, lambda _: None) == 3
        assert ("admit", ".NET TP Worker", "pool") in manager.log


def test_host_can_supply_threads(toolchain):
    """Check that two managed threads stay distinct when the `tasks` manager runs both on one Python thread."""
    names = []
    with ThreadPoolExecutor(1, "hosts") as executor:
        manager = SimpleNamespace(start=lambda thread, run: executor.submit(run))
        with open_scheduling_domain(toolchain, tasks=manager) as types:
            seen = [types.Threads.Try(name, lambda: names.append(threading.current_thread().name)) for name in "ab"]
    assert (seen, names) == (["a 1", "b 1"], ["hosts_0", "hosts_0"])


def test_running_thread_inside_start_raises_runtime_error(toolchain):
    manager = SimpleNamespace(start=lambda thread, run: run())
    with (
        open_scheduling_domain(toolchain, tasks=manager) as types,
        pytest.raises(RuntimeError, match="on the thread that is starting it"),
    ):
        types.Threads.Try("inline", lambda: None)


def run_with_seed(toolchain, seed, method, *arguments):
    with open_scheduling_domain(toolchain, tasks=SeededScheduler(seed)) as types:
        return getattr(types.Races, method)(*arguments)


def test_race_replays_with_same_seed(toolchain):
    """Check that a data race has the same result in every run with the same seed.

    The first run includes JIT compilation, and is long enough for optimised code to be installed during the run.
    """
    results = [run_with_seed(toolchain, seed, "Count", 100_000) for seed in (1, 1, 1, 2, 3)]
    assert results[0] == results[1] == results[2]
    assert len(set(results)) == 3
    assert all(int(result.split()[0]) < 200_000 for result in results)


def test_pool_timers_and_random_numbers_replay(toolchain):
    results = [run_with_seed(toolchain, seed, "Story") for seed in (1, 1, 1, 2)]
    assert results[0] == results[1] == results[2] != results[3]


if os.environ.get("DOMICILE_TEST_ALL"):

    @pytest.mark.parametrize("tier", [Tier.BASELINE, Tier.OPTIMIZED])
    def test_replay_is_identical_at_every_tier(toolchain, tier, monkeypatch):
        calls = [("Count", 20_000), ("Story",)]
        expected = [run_with_seed(toolchain, 5, *call) for call in calls]
        monkeypatch.setattr(embedded_engine, "RunOptions", lambda: RunOptions(tier=tier))
        monkeypatch.setattr("domicile.host.runtime_instance.open_image", lambda key: None)
        monkeypatch.setattr(embedded_engine.EmbeddedEngine, "save_image", lambda *_: None)
        assert [run_with_seed(toolchain, 5, *call) for call in calls] == expected


@pytest.mark.parametrize(
    ("choose_fiber", "letters"),
    [
        (lambda ready, number: ready[0], "aaabbb"),
        (lambda ready, number: ready[0] if ready[0].kind == "host" else ready[-1], "bbbaaa"),
        (lambda ready, number: ready[0] if ready[0].kind == "host" else ready[number % 2], "(ab){3}|(ba){3}"),
    ],
)
def test_host_controls_fiber_order(toolchain, choose_fiber, letters):
    scheduler = SimpleNamespace(choose=lambda ready, number: (choose_fiber(ready, number).id, 1000))
    with open_scheduling_domain(toolchain, tasks=scheduler) as types:
        assert re.fullmatch(letters, types.Races.Letters())


def test_spinning_or_blocked_fiber_does_not_starve_others(toolchain):
    with open_scheduling_domain(toolchain, tasks=SeededScheduler(1)) as types:
        types.Races.SpinOnAFlag()
        assert types.Races.BlockInForeignCode() == 42


def test_invalid_scheduler_choice_raises_and_domain_recovers(toolchain):
    choices = iter([(12345, 1)])
    scheduler = SimpleNamespace(choose=lambda ready, number: next(choices, (ready[0].id, 1000)))
    with open_scheduling_domain(toolchain, tasks=scheduler) as types:
        with pytest.raises(ValueError, match=r"choose must return one of \[1, \d+\]"):
            types.Races.Letters()
        assert types.Races.Letters() == "aaabbb"


def test_starved_call_times_out(toolchain):
    scheduler = SimpleNamespace(choose=lambda ready, number: (ready[-1].id, 100_000))
    with open_scheduling_domain(toolchain, timeout=0.5, tasks=scheduler) as types:
        with pytest.raises(domicile.Timeout):
            types.Races.Starve()
        assert not types.domain.closed


@pytest.mark.parametrize(
    ("manager", "error", "message"),
    [
        (object(), TypeError, "implements no method of TaskManager"),
        (ThreadLimit(-1), ValueError, "most_threads must be an integer of at least 0, not -1"),
        (SimpleNamespace(start=print, choose=print), TypeError, "cannot both start threads and choose"),
        (SeededScheduler("seven"), TypeError, "seed must be an integer"),
    ],
)
def test_invalid_task_manager_raises(manager, error, message):
    with pytest.raises(error, match=message):
        domicile.Domain(host=SimpleNamespace(tasks=manager))


def test_replay_race_example_runs(toolchain, capsys):
    run_example("replay_race.py")
    assert capsys.readouterr().out.endswith("overdraws the account: [-100, -100, -100, -100, -100]\n")
