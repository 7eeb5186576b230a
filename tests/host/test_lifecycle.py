"""Shutdown, forks, signals during Python's garbage collection, and address space limits."""

import gc
import sys
import threading
from pathlib import Path

import pytest

import domicile
from support.harness import run_process
from support.managers import wait_until

both_isolation_modes = pytest.mark.parametrize("isolation", [None, "process"])


@pytest.fixture(scope="module")
def program(toolchain):
    return toolchain.compile(Path(__file__).with_name("Shutdown.cs"))


def run_script(script, *arguments, **variables):
    outcome = run_process(sys.executable, "-W", "ignore", "-c", script, *map(str, arguments), **variables)
    assert (outcome.status, outcome.stderr) == (0, "")
    return outcome.stdout.splitlines()


@both_isolation_modes
def test_close_raises_unloading_and_process_exit_once(program, isolation, capsys):
    domain, events = domicile.Domain(isolation=isolation), []
    shutdown = domain.load(program).type("Shutdown")
    shutdown.OnExit(lambda: events.append(shutdown.IsCallerAlive()))
    shutdown.PrintOnExit("flushed")
    shutdown.OnUnloading(lambda: events.append("unloading"))
    shutdown.OnExit(domain.close)
    domain.close()
    domain.close()
    assert (events, capsys.readouterr()) == (["unloading", True], ("flushed\n", ""))


def test_close_raises_unloading_without_a_process_exit_handler(program):
    events = []
    with domicile.Domain() as domain:
        domain.load(program).type("Shutdown").OnUnloading(lambda: events.append("unloading"))
    assert events == ["unloading"]


def test_close_runs_no_managed_code_without_a_handler(program, monkeypatch):
    with domicile.Domain() as domain:
        assert domain.load(program).type("Shutdown").IsCallerAlive()
        assert not domain.type("System.Runtime.Loader.AssemblyLoadContext").Default.IsCollectible
        monkeypatch.setattr(domain, "_process_exit", None)
    assert domain.closed


@both_isolation_modes
@pytest.mark.parametrize(("method", "message"), [("BlockOnExit", "were abandoned"), ("ThrowOnExit", "disk full")])
def test_failing_handler_is_reported_and_domain_closes(program, isolation, method, message, monkeypatch, capsys):
    if method == "BlockOnExit":
        monkeypatch.setattr("domicile.bridge.shutdown.HANDLER_TIMEOUT_SECONDS", 0.2)
    with domicile.Domain(isolation=isolation) as domain:
        getattr(domain.load(program).type("Shutdown"), method)()
    assert domain.closed
    assert message in capsys.readouterr().err


@both_isolation_modes
def test_unreachable_domain_raises_process_exit(program, isolation):
    raised = threading.Event()
    domicile.Domain(isolation=isolation).load(program).type("Shutdown").OnExit(raised.set)
    gc.collect()
    wait_until(raised.is_set)


@both_isolation_modes
def test_interpreter_exit_closes_domains_after_threads_and_atexit_handlers(program, isolation):
    script = """
import atexit, gc, sys, threading
atexit.register(lambda: shutdown.PrintOnExit("first handler"))
import domicile
shutdown = domicile.Domain(isolation=sys.argv[2] or None).load(sys.argv[1]).type("Shutdown")
shutdown.PrintOnExit("main")
atexit.register(shutdown.PrintOnExit, "last handler")
all_objects = gc.get_objects()
threading.Thread(target=lambda: threading.main_thread().join() or shutdown.PrintOnExit("thread")).start()
"""
    assert run_script(script, program, isolation or "") == ["main", "thread", "last handler", "first handler"]


def test_domains_of_an_atexit_handler_and_of_a_forked_worker_raise_process_exit(program):
    script = """
import atexit, domicile, multiprocessing, sys

def start_domain(text):
    domicile.Domain().load(sys.argv[1]).type("Shutdown").OnExit(lambda: print(text, flush=True))

def fork_worker():
    start_domain("parent")
    (worker := multiprocessing.get_context("fork").Process(target=start_domain, args=("worker",))).start()
    worker.join()

atexit.register(fork_worker)
"""
    assert sorted(run_script(script, program)) == ["parent", "worker"]


@both_isolation_modes
def test_run_waits_for_the_foreground_threads_of_its_program(program, isolation):
    with domicile.Domain(isolation=isolation) as domain:
        shutdown = domain.load(program).type("Shutdown")
        shutdown.StartEndlessThread()
        assert domain.run(program, ["join"]) == 7
        assert shutdown.IsCallerAlive()


def test_timeout_aborts_wait_for_foreground_threads(program):
    with domicile.Domain(timeout=0.5) as domain:
        with pytest.raises(domicile.Timeout):
            domain.run(program, ["endless"])
        assert domain.load(program).type("Shutdown").IsCallerAlive()


def test_concurrent_forks_during_compilation_do_not_deadlock(tmp_path):
    """Check that concurrent forks during compilation do not deadlock with a manager that uses `logging`.

    The manager needs the lock that the fork hook of `logging` acquires before Domicile's fork hook runs.
    """
    script = """
import domicile, os, threading, types
from domicile.shim.forking import install_fork_hooks

install_fork_hooks()
import logging

def fork_repeatedly():
    while not finished.wait(0.02):
        os.waitpid(os.fork() or os._exit(0), 0)

def log_once(*event):
    if not logged.is_set():
        logged.set()
        finished.wait(0.1)
        logging.getLogger("compiler")

finished, logged = threading.Event(), threading.Event()
domain = domicile.Domain(host=types.SimpleNamespace(events=types.SimpleNamespace(method_compiled=log_once)))
version_type = domain.type("System.Version")
logged.clear()
for _ in range(2):
    threading.Thread(target=fork_repeatedly).start()
print(version_type.Parse("1.2").ToString(), logged.is_set())
finished.set()
"""
    assert run_script(script, DOMICILE_CACHE=tmp_path) == ["1.2 True"]


@both_isolation_modes
def test_signal_during_collection_is_not_swallowed(isolation):
    """Check that a signal during garbage collection is still raised, with a domain in the mode `isolation`.

    The signal arrives in a weak reference's callback that is written in C, so it stays pending.
    """
    script = """
import ctypes, domicile, functools, gc, signal, sys, time, weakref

class Cycle:
    def __init__(self):
        self.itself = self

def collect_with_signal():
    send_signal = functools.partial(ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.py_object)(
        ("raise", ctypes.CDLL(None))), int(signal.SIGINT))
    reference = weakref.ref(Cycle(), send_signal)
    try:
        gc.collect()
        time.sleep(0.01)
    except KeyboardInterrupt:
        print("raised")

gc.disable()
domain = domicile.Domain(memory_limit=1 << 28, isolation=sys.argv[1] or None)
domain.type("System.Math")
collect_with_signal()
del domain
for _ in range(3):  # These close the domain, and then free its types.
    collect_with_signal()
    time.sleep(0.1)
"""
    assert run_script(script, isolation or "") == ["raised"] * 4


LIMIT_PROLOGUE = """
import domicile, resource, sys
resource.setrlimit(getattr(resource, sys.argv[3]), (int(sys.argv[2]) << 20,) * 2)

def start_domain():
    (domain := domicile.Domain()).load(sys.argv[1])
    domain.collect()
    return domain
"""


@pytest.mark.parametrize("resource", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_successive_domains_start_under_address_space_limit(program, resource):
    script = """
try:
    start_domain().type("Shutdown").FillHeap()
except domicile.MemoryLimitExceeded:
    print("full")
for _ in range(3):
    start_domain().close()
    start_domain()
"""
    assert run_script(LIMIT_PROLOGUE + script, program, 6 << 10, resource) == ["full"]


@pytest.mark.parametrize(("limit_megabytes", "minimum_count"), [(1 << 10, 0), (2600, 0), (16 << 10, 3)])
def test_exhausted_address_space_raises_error(program, limit_megabytes, minimum_count):
    script = """
domains = []
try:
    while True:
        domains.append(start_domain())
except domicile.Error as error:
    print(len(domains), "ulimit -v" in str(error), sep="\\n")
for domain in domains:
    domain.collect()
"""
    domain_count, names_limit = run_script(LIMIT_PROLOGUE + script, program, limit_megabytes, "RLIMIT_AS")
    assert int(domain_count) >= minimum_count
    assert names_limit == "True"


@pytest.mark.parametrize("resource", ["as", "data"])
def test_program_fills_its_heap_under_address_space_limit(program, resource):
    outcome = run_process(
        "prlimit", f"--{resource}={4 << 30}", sys.executable, "-m", "domicile", "run", program, "fill"
    )
    assert (outcome.status, outcome.stdout) == (7, "True\n"), outcome.stderr


def test_importing_the_host_installs_no_hook():
    script = """
import atexit, gc, importlib, os, pkgutil, sys

def print_domicile_caller(*arguments, **keywords):
    if (caller := sys._getframe(1).f_globals["__name__"]).startswith("domicile"):
        print(caller)

atexit.register = os.register_at_fork = print_domicile_caller
import domicile.host
for module in pkgutil.walk_packages(domicile.host.__path__, "domicile.host."):
    importlib.import_module(module.name)
print(gc.callbacks)
domicile.Domain()
"""
    assert run_script(script) == ["[]", "domicile.bridge.shutdown", "domicile.shim.forking"]
