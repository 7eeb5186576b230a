"""Concurrent domains, closing a domain, pickling and forking."""

import gc
import os
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import domicile
from support.harness import TESTS, run_process
from support.managers import wait_until


def run_python(script, *arguments):
    result = run_process(sys.executable, "-c", script, *map(str, arguments))
    assert result.status == 0, result.stderr
    return result.stdout


def count_threads():
    return len(os.listdir("/proc/self/task"))


def is_open(path):
    return path in [descriptor.resolve() for descriptor in Path("/proc/self/fd").iterdir()]


def test_two_versions_run_side_by_side(toolchain, domain, shop, private_domain):
    other = toolchain.compile_library("namespace Shop; public class Cart { public const int Limit = 2; }", name="Shop")
    with domicile.Domain(gc="server") as second:
        assert (second.load(other.read_bytes()).type("Shop.Cart").Limit, shop.Cart.Limit) == (2, 9)
        assert second.type("System.Runtime.GCSettings").IsServerGC
    with pytest.raises(domicile.Error, match="load it in another Domain"):
        domain.load(other)
    shop.Cart()
    assert private_domain.type("Shop.Cart").Opened == 0
    with pytest.raises(TypeError, match="belongs to another domain"):
        shop.Echo.Object(private_domain.type("Shop.Cart")())


def test_running_domain_loads_and_runs_program(toolchain, private_domain, capsys):
    program = toolchain.compile('System.Console.WriteLine("é😀" + args[0]); System.Console.Error.Write(1); return 3;')
    assert private_domain.type("Shop.Cart").Limit == 9
    assemblies = private_domain.type("System.Reflection.Assembly")
    assert assemblies.GetEntryAssembly() is None
    with pytest.raises(TypeError, match="list of strings"):
        private_domain.run(program, "ab")
    assert private_domain.run(program, ["!"]) == 3
    assert assemblies.GetEntryAssembly().EntryPoint.Name == "<Main>$"
    assert capsys.readouterr() == ("é😀!\n", "1")


def test_calls_on_two_threads_overlap(shop):
    """Check that calls on two threads run concurrently: each call spins in managed code until both have started."""
    with ThreadPoolExecutor(2) as pool:
        assert [future.result() for future in [pool.submit(shop.Till.Meet) for _ in range(2)]] == [True, True]


def test_load_error_names_its_cause(domain):
    with pytest.raises(domicile.BadImage):
        domain.load(b"MZ")
    with pytest.raises(domicile.Error, match=r"cannot read .*Absent\.dll"):
        domain.load("Absent.dll")
    with pytest.raises(LookupError, match=r"did you mean Shop\.Cart"):
        domain.type("Shop.Kart")
    with pytest.raises(domicile.Error, match=r"10\.0\.999"):
        domicile.Domain(framework="10.0.999").type("System.Math")


def test_close_terminates_threads_and_calls(library):
    before, errors = count_threads(), []
    domain = domicile.Domain()
    till = domain.load(library).type("Shop.Till")
    view = np.asarray(domain.type("System.Array")[int]([7]))

    def spin_until_closed():
        with pytest.raises(domicile.Closed) as caught:
            till.Spin()
        errors.append(caught.value)

    caller = threading.Thread(target=spin_until_closed)
    caller.start()
    wait_until(lambda: till.Spins)
    till.StartThreads()
    domain.close()
    caller.join()
    assert (len(errors), view[0]) == (1, 7)
    wait_until(lambda: count_threads() <= before)
    for use in (lambda: till.Spins, till.Fail, lambda: domain.type("System.Math")):
        with pytest.raises(domicile.Closed):
            use()


def test_close_releases_open_files(private_domain, tmp_path):
    private_domain.type("System.IO.File").Create(tmp_path / "left open")
    private_domain.close()
    assert not is_open(tmp_path / "left open")


def test_closing_from_callback_does_not_wait_for_callback(library, tmp_path, monkeypatch):
    """Check that `Domain.close`, when called from a callback, does not wait for that callback to return.

    The wait would time out and leave the domain's files open.
    """
    monkeypatch.setattr("domicile.host.engine_thread._SHUTDOWN_TIMEOUT_SECONDS", 30)
    with domicile.Domain() as domain:
        till = domain.load(library).type("Shop.Till")
        till.Held = domain.type("System.IO.File").Create(tmp_path / "left open")
        with pytest.raises(domicile.Closed):
            till.Catch(domain.close)
    assert not is_open(tmp_path / "left open")


def test_unreferenced_domain_closes():
    before = count_threads()
    text = domicile.Domain().type("System.Text.StringBuilder")("a")
    gc.collect()
    assert str(text) == "a"
    del text
    gc.collect()
    wait_until(lambda: count_threads() <= before)


def test_exit_terminates_only_its_domain(private_domain):
    with pytest.raises(domicile.Exited) as caught:
        private_domain.type("System.Environment").Exit(3)
    assert (caught.value.code, private_domain.closed) == (3, True)


def test_unhandled_exception_terminates_only_its_domain(private_domain, capfd):
    with pytest.raises(domicile.Exited, match="unhandled exception"):
        private_domain.type("Shop.Till").FailOnThread()
    assert "System.Exception: lost" in capfd.readouterr().err


def test_types_and_static_methods_pickle_by_reference(shop):
    assert pickle.loads(pickle.dumps(shop.Cart)) is shop.Cart
    assert pickle.loads(pickle.dumps(shop.Which.Generic[str]))(None) == "String"
    with pytest.raises(TypeError, match="cannot pickle"):
        pickle.dumps(shop.Cart())


def test_late_loaded_library_stays_untrusted_after_unpickling(toolchain):
    source = """using static System.Reflection.BindingFlags;
    public class Nosy {
        public static object Peek() => typeof(string).GetField("_stringLength", NonPublic | Instance).GetValue("");
    }"""
    with domicile.Domain() as domain:
        early = pickle.dumps(domain.type("System.Math"))
        late = pickle.dumps(domain.load(toolchain.compile_library(source, name="Nosy"), trusted=False).type("Nosy"))
    script = """
import domicile, pickle, sys
_, nosy = (pickle.loads(bytes.fromhex(each)) for each in sys.argv[1:])
try:
    nosy.Peek()
except domicile.Denied:
    print("denied")
"""
    assert run_python(script, early.hex(), late.hex()) == "denied\n"


def test_forked_child_raises_closed_or_starts_new_domain(library):
    script = """
import domicile, multiprocessing, os, sys
which = domicile.Domain().load(sys.argv[1]).type("Shop.Which")
which.Number(1)
if not os.fork():
    try:
        which.Number(1)
    except domicile.Closed as error:
        print(error)
    sys.exit()
os.wait()
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(*pool.map(which.Number, [1, 2.0]), which.Number(2**40))
"""
    assert (
        run_python(script, library)
        == "the domain belongs to the parent process and cannot be used after a fork\nint double long\n"
    )


def test_warm_domains_skip_compiler_and_leak_nothing(monkeypatch):
    monkeypatch.setenv("MALLOC_ARENA_MAX", "1")  # glibc keeps the 64 MB that it reserves for a concurrent thread.
    script = """
import ctypes, domicile, gc, os, sys, time

def state():
    gc.collect()
    while len(os.listdir("/proc/self/task")) > 1:  # Finalizers unmap the regions.
        time.sleep(0.01)
    action = ctypes.create_string_buffer(256)
    handlers = [ctypes.CDLL(None).sigaction(number, None, action) or action.raw[:8] for number in range(1, 32)]
    size = int(open("/proc/self/statm").read().split()[0]) >> 16
    return len(os.listdir("/proc/self/fd")), size, handlers

def use(count):
    for _ in range(count):
        with domicile.Domain() as domain:
            domain.type("System.Console").Write(domain.type("System.Math").Abs(-1))

use(2)
before = state()
use(30)
after = state()
print("", before[::2] == after[::2] and after[1] <= before[1] + 1, "llvmlite" in sys.modules)
"""
    run_python(script)
    assert run_python(script) == "1" * 32 + " True False\n"


def test_waiting_for_child_process_installs_no_signal_handler():
    script = """
import domicile, re
caught = lambda: int(re.search(r"SigCgt:\\s*(\\w+)", open("/proc/self/status").read())[1], 16) & 0x7FFFFFFF
before = caught()
child = domicile.Domain().type("System.Diagnostics.Process").Start("false")
child.WaitForExit()
print(child.ExitCode, caught() == before)
"""
    assert run_python(script) == "1 True\n"


def test_invalid_argument_error_names_expected_type(domain):
    with pytest.raises(TypeError, match="framework must be a version string"):
        domicile.Domain(framework=10)
    with pytest.raises(TypeError, match="full_name must be a string"):
        domain.type(int)
    with pytest.raises(domicile.BadImage, match=r"source text\n  help: .* `dotnet build`"):
        domain.load(TESTS / "bridge/Shop.cs")
