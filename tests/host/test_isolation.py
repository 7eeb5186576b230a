"""Process isolation: marshalling and termination. test_malicious_child.py covers protocol violations."""

# ruff: noqa: N802

import asyncio
import datetime
import gc
import inspect
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
import traceback
import weakref
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace
from uuid import UUID

import numpy as np
import pytest

import domicile
from domicile.host.remote import wire
from domicile.host.remote.parent.domain import IsolatedDomain
from domicile.managers.failures import FailurePolicy
from domicile.managers.memory import Budget
from domicile.managers.protection import AllowList
from support.managers import MB, is_running, run_example, wait_until

ROUNDS = 1000 if os.environ.get("DOMICILE_TEST_ALL") else 6


@pytest.fixture(scope="module")
def library(toolchain):
    return toolchain.compile_library(Path(__file__).with_name("Isolated.cs"))


@pytest.fixture(scope="module")
def domain(library):
    with domicile.Domain(isolation="process") as shared:
        shared.load(library)
        yield shared


@pytest.fixture(scope="module")
def remote(domain):
    return domain.type("Far")


@pytest.fixture
def start_domain(library):
    domains = []

    def open_domain(**options):
        domains.append(domain := domicile.Domain(isolation="process", **options))
        return domain, domain.load(library).type("Far")

    yield open_domain
    for opened_domain in domains:
        opened_domain.close()


def test_isolated_domain_implements_domain_interface(domain, remote):
    public = {name for name in dir(domicile.Domain) if not name.startswith("_")}
    inherited = public - set(vars(IsolatedDomain)) - {"close", "closed"}  # Both delegate to `_backend`.
    hook_names = {"type": "_find_type", "run": "_run_main", "interrupt": "_interrupt_calls", "plugin": "_load_plugin"}
    assert {hook_names[name] for name in inherited} <= set(vars(IsolatedDomain))
    assert isinstance(domain, domicile.Domain)
    assert remote.Process != os.getpid()
    assert "Box" in domain.load("Isolated").type_names()
    assert domain.memory_usage().heap > 0
    with pytest.raises(LookupError, match="no public type Near"):
        domain.type("Near")
    with pytest.raises(ValueError, match="isolation must be"):
        domicile.Domain(isolation="thread")


def test_values_round_trip_exactly(remote):
    for value in (None, True, -(2**63), 2**64 - 1, 0.1, "a\0é😀\udc00", np.int16(-3)):
        assert remote.Echo(value) == value
    zone = datetime.timezone(datetime.timedelta(hours=2))
    for value in (Decimal("0.10"), UUID(int=7), datetime.datetime(2024, 2, 29, tzinfo=zone), 10**30):
        assert domicile.to_python(remote.Echo(value)) == value
    for value in (object(), [1], print):
        assert remote.Echo(value) is value


def test_overloads_generics_and_out_parameters_work(domain, remote):
    assert [remote.Which(value) for value in (1, 2**40, np.int16(1))] == ["int", "long", "short"]
    assert remote.Which.Overloads[domain.type("System.Int64")](1) == "long"
    assert (remote.Name(1.5), remote.Name[float](1), remote.Halve(whole=8)) == ("Double", "Double", (True, 4))
    assert list(inspect.signature(remote.Halve).parameters) == ["whole"]
    with pytest.raises(TypeError, match=r"Far\.Which cannot take \(str\)"):
        remote.Which("a")


def test_object_members_are_accessible(domain, remote):
    box_class, shade = domain.type("Box"), domain.type("Shade")
    with box_class(label="mine") as box:
        box.Label += "!"
        box_class.Made = 3
    assert (box.Label, box.Made, box.IsDisposed, remote.Echo(box) is box) == ("mine!", 3, True, True)
    assert isinstance(box, domain.type("System.IDisposable"))
    assert ((box.Corner + 2).X, int(shade.Light | shade.Dark), shade(2)) == (2, 3, shade.Dark)
    with pytest.raises(AttributeError, match="Did you mean 'Label'"):
        box.Lable = ""
    with pytest.raises(TypeError, match="only change a copy"):
        box.Corner.X = 1


def test_collections_support_python_protocols(domain, remote):
    numbers = domain.type("System.Collections.Generic.List")[int]([3, 1, 2])
    numbers[-1] = 4
    assert isinstance(numbers, Sequence)
    assert (list(numbers), len(numbers), 4 in numbers, numbers[::-1]) == ([3, 1, 4], 3, True, [4, 1, 3])
    with pytest.raises(IndexError):
        numbers[3]
    ended = []
    for number in remote.Counting(lambda: ended.append(True)):
        if number == 2:
            break
    assert ended == [True]


def test_changes_are_written_back(domain, remote):
    values, grid, rows = np.arange(4.0), np.zeros((2, 3), np.int32), {"gone": [1], "kept": [2, 3]}
    remote.Scale(values[::2], 10)
    remote.Mark(values[::-1], values)
    remote.Corner(grid)
    remote.Edit(rows)
    assert (values.tolist(), grid[1, 2], rows) == ([0, 2, 20, 1], 7, {"kept": [9, 3], "new": None})
    with pytest.raises(domicile.ManagedError):
        remote.FillAndFail(cells := [0])
    assert cells == [5]
    copy = np.asarray(domain.type("System.Array")[float]([1, 2]))
    assert (copy.tolist(), copy.flags.writeable) == ([1, 2], False)


def test_unmarshallable_value_raises_descriptive_error(domain, remote, start_domain):
    (cyclic_list := []).append(cyclic_list)
    for use, phrase in [
        (lambda: setattr(remote, "Kept", np.zeros(3)), r"Memory\[Double\] in an isolated domain cannot keep a buffer"),
        (lambda: remote.Echo(np.zeros(2, complex)), "a buffer of 'Zd' cannot cross"),
        (lambda: remote.Echo(cyclic_list), "contains itself"),
        (lambda: remote.Echo(start_domain()[0].type("Box")()), "Box belongs to another domain"),
        (lambda: type("Crate", (domain.type("Box"),), {}), "Crate cannot derive from the class Box"),
        (lambda: pickle.dumps(remote), "cannot pickle Far"),
        (lambda: remote.Echo(np.zeros(wire.MAX_FRAME_BYTES // 8 + 1)), "more than 256 MB cannot cross"),
    ]:
        with pytest.raises((TypeError, domicile.Error), match=phrase):
            use()
    assert remote.Echo(1) == 1


def test_exception_preserves_class_frames_and_cause(domain, remote):
    with pytest.raises(domain.type("Spoilt"), match=r"^milk$") as caught:
        remote.Fail()
    assert isinstance(caught.value.__cause__, domain.type("System.InvalidOperationException"))
    _, frame = traceback.extract_tb(caught.tb)
    assert (frame.name, Path(frame.filename).name) == ("Far.Fail", "Isolated.cs")


def test_callbacks_run_in_parent(domain, remote):
    def raise_error(*arguments):
        raise error

    error, threads, received_events, box = KeyError("lost"), [], [], domain.type("Box")()
    assert remote.Apply(lambda value: value + remote.Apply(abs, -value), 2) == 4
    with pytest.raises(KeyError) as caught:
        remote.Apply(raise_error, 1)
    assert (caught.value is error, remote.Catch(raise_error)) == (True, "KeyError: 'lost'")
    with pytest.raises(TypeError, match="called with 1 arguments"):
        remote.Apply(lambda: 1, 1)
    for call in (remote.Catch, remote.OnThread):
        call(lambda: threads.append((threading.current_thread() is threading.main_thread(), remote.Echo(1))))
    assert threads == [(True, 1), (False, 1)]
    box.Shaken += (handler := lambda *details: received_events.append(details))
    box.Shake(1)
    box.Shaken -= handler
    box.Shake(2)
    assert received_events == [(box, 1)]


def test_infinite_callback_recursion_keeps_domain_open(remote):
    def recurse_through_callback(depth):
        return remote.Apply(recurse_through_callback, depth + 1)

    with pytest.raises(RecursionError):
        recurse_through_callback(0)
    assert remote.Apply(abs, -1) == 1


def test_python_class_implements_interface(domain, remote):
    class Scale(domain.type("IScale")):
        def __init__(self):
            self.Unit = "g"

        def Weigh(self, count):
            return 10 * count

    assert remote.Use(scale := Scale()) == "20g"
    assert (remote.Echo(scale) is scale, isinstance(scale, domain.type("IScale"))) == (True, True)


def test_tasks_are_awaitable_and_cancellable(domain, remote):
    async def double_async(number):
        await asyncio.sleep(0)
        return number * 2

    async def main():
        assert await remote.Through(double_async) == 41
        assert [number async for number in remote.Count(3)] == [0, 1, 2]
        signal = domain.type("System.Threading.Tasks.TaskCompletionSource")()
        task = remote.Fill(content := bytearray(2), signal.Task)
        content[1] = 1
        signal.SetResult()
        await task
        assert content == bytes([7, 1])
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(remote.Forever(), 0.05)

    asyncio.run(main())
    wait_until(lambda: remote.WasCancelled)


def test_each_parent_thread_maps_to_one_child_thread(remote):
    def wait_at_barrier(number):
        remote.Mine = number
        return remote.Meet(), remote.Mine

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(wait_at_barrier, [1, 2])) == [(True, 1), (True, 2)]


def test_unreferenced_proxies_are_released_on_both_sides(domain, remote):
    class Token:
        pass

    boxes, remote.Held = remote.Watch(), (token := Token())
    kept, dropped = weakref.ref(token), [weakref.ref(remote.Echo(Token())) for _ in range(50)]
    del token
    domain.collect()
    assert (remote.Watched.IsAlive, remote.Held is kept()) == (True, True)
    assert sum(bool(reference()) for reference in dropped) < 5  # Stale stack words may retain a few objects.
    del boxes
    wait_until(lambda: domain.collect() or not remote.Watched.IsAlive)


def test_ctrl_c_aborts_the_call_and_runs_its_finally_blocks(remote, capsys):
    later = threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start
    for count, started in enumerate([later, lambda: signal.raise_signal(signal.SIGINT)], 1):
        with pytest.raises(KeyboardInterrupt):
            remote.Spin(started)
        wait_until(lambda: str(count) in capsys.readouterr().out)  # noqa: B023
    assert remote.Finallies == 2


def test_ctrl_c_in_nested_call_does_not_repeat_callback(start_domain):
    def sleep_until_interrupted():
        threads.append(threading.current_thread())
        if len(threads) == 1:
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            sleep(-1)

    (domain, remote), threads = start_domain(), []
    (sleep := domain.type("System.Threading.Thread").Sleep)(1)
    with pytest.raises(KeyboardInterrupt):
        remote.Catch(sleep_until_interrupted)
    wait_until(lambda: "Far.Catch" not in str(domain.stacks()))
    assert threads == [threading.current_thread()]


def test_abort_propagated_through_manager_is_raised_once(start_domain):
    def exception_thrown(name, message):
        if name == "System.FormatException":
            remote.Spin(lambda: None)
        elif name == "System.OverflowException":
            signal.raise_signal(signal.SIGINT)

    events = SimpleNamespace(exception_thrown=exception_thrown)
    domain, remote = start_domain(host=SimpleNamespace(events=events, failures=FailurePolicy(0.5, grace=600)))
    for text, error in [("x", domicile.Timeout), ("9" * 20, KeyboardInterrupt)]:
        with pytest.raises(error):
            domain.type("System.Int32").Parse(text)
        wait_until(lambda: "Parse" not in str(domain.stacks()))
        assert remote.Apply(abs, -1) == 1


def test_programs_and_plugins_run_in_child(toolchain, start_domain, tmp_path, capsys):
    domain, _ = start_domain()
    source = "public static class Rule {{ public static int Get() => {}; }}"
    first, second = (toolchain.compile_library(source.format(number), name="Rule") for number in (1, 2))
    states = []
    plugin = domain.plugin(path := shutil.copy(first, tmp_path), on_state=states.append)
    rule = plugin.type("Rule")
    with plugin.hold() as version:
        assert version.type("Rule").Get() == rule.Get() == 1
    shutil.copy(second, path)
    assert (plugin.reload().unloaded, rule.Get(), plugin.unload().unloaded) == (True, 2, True)
    assert states[-1] is plugin.state is domicile.PluginState.UNLOADED
    assert domain.load(second).type("Rule").Get() == 2  # `rule` still references the unloaded version.
    program = toolchain.compile("System.Console.Write(args[0]); System.Environment.Exit(3);")
    assert (domain.run(program, ["é"]), domain.closed, capsys.readouterr().out) == (3, True, "é")


def test_child_crash_terminates_only_its_domain(start_domain, remote):
    budget_usages, budget = [], Budget(256 * MB)
    events = SimpleNamespace(domain_unloaded=lambda: budget_usages.append(budget.used))
    domain, crashing_remote = start_domain(host=SimpleNamespace(memory=budget, events=events))
    assert budget.used > 0
    for use in (crashing_remote.Crash, lambda: crashing_remote.Echo(1)):
        with pytest.raises(domicile.Exited, match="killed by SIGSEGV") as caught:
            use()
    assert (caught.value.code, domain.closed, budget_usages, remote.Echo(1)) == (128 + signal.SIGSEGV, True, [0], 1)


@pytest.mark.parametrize("fault", ["Block", "Freeze"])
def test_unabortable_call_kills_child_process(start_domain, fault):
    domain, remote = start_domain(host=SimpleNamespace(failures=FailurePolicy(timeout=1, grace=0.05)))
    process = remote.Process
    with pytest.raises(domicile.Timeout, match="more than 1 s"):
        getattr(remote, fault)()
    wait_until(lambda: not os.path.exists(f"/proc/{process}"))
    with pytest.raises(domicile.Closed, match="could not be aborted"):
        domain.type("Far")


def test_untracked_native_memory_is_limited(start_domain):
    domain, remote = start_domain(memory_limit=64 * MB)
    assert (remote.CanMap(MB), remote.CanMap(2048 * MB)) == (True, False)
    assert remote.StartThreads(70) == 70  # The kernel charges more stack memory than the runtime does.
    domain.collect()
    with pytest.raises(domicile.MemoryLimitExceeded, match="exceeded its memory limit"):
        remote.Hog()


def test_managers_run_in_parent(toolchain, start_domain, tmp_path):
    (allowed := tmp_path / "allowed.txt").write_text("yes")
    compiled = []
    events = SimpleNamespace(method_compiled=lambda *method: compiled.append(method))
    domain, remote = start_domain(deny="all", host=SimpleNamespace(protection=AllowList(read=[allowed]), events=events))
    assert domain.type("System.IO.File").ReadAllText(allowed) == "yes"
    remote.Heat()  # Optimisation needs a worker, which the sandboxed child cannot start itself.
    wait_until(lambda: any("Hot" in name and is_optimized for name, is_optimized in compiled))
    with pytest.raises(domicile.Error, match="may not read that directory"):
        domain.load(other := toolchain.compile_library("public class Late { }", name="Late"))
    assert domain.load(other.read_bytes()).type_names() == ["Late"]
    with (
        ThreadPoolExecutor() as pool,
        pytest.raises(domicile.Error, match="a thread_pool manager that implements submit"),
    ):
        domicile.Domain(isolation="process", host=SimpleNamespace(thread_pool=pool))


def test_child_survives_creating_thread_and_exits_with_parent(library, tmp_path):
    """Check that the child process outlives the thread that created it, and exits when its parent is killed.

    The script has no `__main__` guard, so it would print twice if the child process imported it.
    """
    (script := tmp_path / "script.py").write_text(
        "import sys, time, domicile\n"
        "from concurrent.futures import ThreadPoolExecutor\n"
        "print('started', flush=True)\n"
        "with ThreadPoolExecutor() as pool:\n"
        "    far = pool.submit(domicile.Domain(isolation='process').load(sys.argv[1]).type, 'Far').result()\n"
        "time.sleep(0.1)\n"
        "print(far.Process, flush=True)\n"
        "far.Freeze()\n"
    )
    with subprocess.Popen([sys.executable, script, library], stdout=subprocess.PIPE, text=True) as parent:
        try:
            assert parent.stdout.readline() == "started\n"
            child = int(parent.stdout.readline())
            wait_until(lambda: ") T " in Path(f"/proc/{child}/stat").read_text())
        finally:
            parent.kill()
    wait_until(lambda: not is_running(child))


def test_forked_process_cannot_use_isolated_domain(remote):
    if not (process := os.fork()):
        try:
            remote.Echo(1)
        except domicile.Closed:
            os._exit(7)
        finally:
            os._exit(1)
    assert (os.waitstatus_to_exitcode(os.waitpid(process, 0)[1]), remote.Echo(1)) == (7, 1)


def test_children_leak_no_resources(library):
    def start_and_end_domain(number):
        domain = domicile.Domain(isolation="process")
        remote = domain.load(library).type("Far")
        processes.append(remote.Process)
        remote.OnThread(lambda: None)
        if number % 3 == 1:
            os.kill(processes[-1], signal.SIGKILL)
        elif number % 3 == 0:
            domain.close()

    def count_threads_and_descriptors():
        gc.collect()
        return len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd"))

    def have_children_exited():
        gc.collect()  # This closes the unreferenced domains.
        return not any(os.path.exists(f"/proc/{pid}") for pid in processes)

    processes = []
    start_and_end_domain(0)
    before, blocks = count_threads_and_descriptors(), sys.getallocatedblocks()
    for number in range(ROUNDS):
        start_and_end_domain(number)
        wait_until(have_children_exited)
        processes.clear()
    wait_until(lambda: all(now <= then for now, then in zip(count_threads_and_descriptors(), before, strict=True)))
    assert sys.getallocatedblocks() - blocks < 2000


def test_isolation_example_runs(toolchain, capsys):
    run_example("isolation.py")
    assert capsys.readouterr().out.splitlines() == [
        "42",
        "Exited: the domain's process was killed by SIGSEGV",
        "the host goes on",
    ]
