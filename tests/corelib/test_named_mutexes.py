"""A named mutex is shared with other domains and with processes on `dotnet`, and does not outlive its domain."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

import domicile
from support.harness import TESTS
from support.managers import wait_until


@pytest.mark.parametrize("order", [1, -1], ids=["made-here", "made-by-dotnet"])
def test_mutex_is_exclusive_across_processes(toolchain, order):
    program = toolchain.compile(TESTS / "programs/libs_named_mutexes.cs")
    name = f"Global\\domicile-test-{os.getpid()}"
    maker, joiner = [[sys.executable, "-m", "domicile", "run"], [toolchain.sdk.dotnet]][::order]

    def start_process(runtime):
        return subprocess.Popen([*runtime, program, name], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def send_command(process, command):
        print(command, file=process.stdin, flush=True)
        return process.stdout.readline().split()[-1]

    with start_process(maker) as first:
        assert first.stdout.readline() == "new: True\n"
        with start_process(joiner) as second:
            assert second.stdout.readline() == "new: False\n"
            assert [send_command(first, "try"), send_command(second, "try"), send_command(first, "release")] == [
                "True",
                "False",
                "True",
            ]
            assert [send_command(second, "try"), send_command(first, "try")] == ["True", "False"]
            second.kill()
        assert send_command(first, "wait") == "AbandonedMutexException"


HOLDER = """
using System; using System.Runtime.InteropServices; using System.Threading;

public class Holder(string name, bool isOwned)
{
    readonly Mutex mutex = new(isOwned, name);

    public string Try()
    {
        try { return mutex.WaitOne(0) ? "taken" : "busy"; }
        catch (AbandonedMutexException) { return "abandoned"; }
    }

    public void Release() => mutex.ReleaseMutex();
    public void HoldOnThread()
    {
        using var held = new ManualResetEventSlim();
        new Thread(() => { mutex.WaitOne(); held.Set(); Thread.Sleep(-1); }).Start();
        held.Wait();
    }

    public void Spin() { mutex.WaitOne(); while (true) { } }
    public long MakePointer() => Marshal.GetFunctionPointerForDelegate<ThreadStart>(Release);
}
"""


@pytest.fixture
def name():
    return f"domicile-test-{os.getpid()}"


@pytest.fixture
def open_mutex_domain(toolchain, name):
    """A function that starts a domain, opens the mutex `name` in it, and returns the domain and the mutex holder."""
    with ExitStack() as stack:

        def start_domain(is_owned=False, **options):
            domain = stack.enter_context(domicile.Domain(**options))
            return domain, domain.load(toolchain.compile_library(HOLDER, name="Holder")).type("Holder")(name, is_owned)

        yield start_domain


def read_memory_maps():
    return Path("/proc/self/maps").read_text()


@pytest.mark.parametrize("owner", ["its creator", "this thread", "another thread of the host", "its own thread"])
def test_closing_a_domain_abandons_its_mutexes(open_mutex_domain, name, owner):
    with ThreadPoolExecutor(1) as pool:
        domain, first = open_mutex_domain(is_owned=owner == "its creator")
        other, second = open_mutex_domain()
        if owner == "this thread":
            assert [first.Try(), first.Release(), second.Try(), second.Release()] == ["taken", None, "taken", None]
            assert first.Try() == "taken"
        elif owner == "another thread of the host":
            assert pool.submit(first.Try).result() == "taken"
        elif owner == "its own thread":
            first.HoldOnThread()
        assert second.Try() == "busy"
        domain.close()
        assert second.Try() == "abandoned"
    other.close()
    assert name not in read_memory_maps()
    assert not list(Path("/tmp/.dotnet/shm").glob(f"*/{name}"))


def test_timeout_while_holding_mutex_closes_domain(open_mutex_domain):
    (_, first), (_, second) = open_mutex_domain(timeout=0.2), open_mutex_domain()
    with pytest.raises(domicile.Timeout):
        first.Spin()
    with pytest.raises(domicile.Closed):
        first.Try()
    wait_until(lambda: second.Try() == "abandoned")


def test_closing_a_domain_unmaps_the_entries_of_its_delegates(open_mutex_domain):
    """Check that closing a domain unmaps the entry points of its delegates.

    Like the files of named mutexes, these entry points are separate memory mappings.
    """
    domain, holder = open_mutex_domain()
    before = set(read_memory_maps().splitlines())
    holder.MakePointer()
    (entries,) = [line for line in set(read_memory_maps().splitlines()) - before if "domicile-entries" in line]
    domain.close()
    assert entries not in read_memory_maps()
