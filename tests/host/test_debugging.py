"""The `debugging` manager, and the stacks of any domain."""

import traceback
from types import SimpleNamespace

import pytest

import domicile
from support.harness import TESTS
from support.managers import open_managed_domain, run_example

SOURCE = TESTS / "host/Watched.cs"


def find_line_number(text):
    return next(number for number, line in enumerate(SOURCE.read_text().splitlines(), 1) if text in line)


def test_stacks_are_available_without_debugging_manager(toolchain):
    with open_managed_domain(toolchain, "Watched") as (domain, watched):
        assert watched.Talk() == "False False"
        assert domain.stacks() == []
        watched.Begin()
        waiter, spinner = domain.stacks()
        watched.End()
    assert (waiter.name, spinner.name) == ("waiter", "spinner")
    waits = [frame.line for frame in waiter.frames if frame.method == "Watched.Wait"]
    assert waits[1:] == 2 * [find_line_number("Wait(depth - 1)")]
    assert "Watched.Spin" in [frame.method for frame in spinner.frames]
    assert f"thread {waiter.thread_id} (waiter)\n   at " in str(waiter)


def test_manager_receives_debugger_events_and_names_threads(toolchain):
    events = []
    debugger = SimpleNamespace(
        log=lambda *details: events.append(details),
        breakpoint=events.append,
        name_task=lambda thread_id, name: name and f"é {name}",
    )
    with open_managed_domain(toolchain, "Watched", debugging=debugger) as (_, watched):
        assert watched.Talk() == "True True"
        assert (watched.NameOfNewThread("worker"), watched.NameOfNewThread(None)) == ("é worker", None)
    assert events[:2] == [(3, "orders", "é😀"), (0, None, None)]
    assert ("Watched.Talk", find_line_number("Debugger.Break")) in [
        (frame.method, frame.line) for frame in events[2].frames
    ]


def test_symbols_are_requested_on_each_run(toolchain):
    library = toolchain.compile_library(SOURCE)
    symbols, other = library.with_suffix(".pdb").read_bytes(), toolchain.compile_library(TESTS / "host/Hogs.cs")
    cases = [
        (library.read_bytes(), symbols, find_line_number("on purpose")),
        (library.read_bytes(), other.with_suffix(".pdb").read_bytes(), 0),
        (library, b"", 0),
        (library, None, find_line_number("on purpose")),
    ]
    for source, pdb_bytes, line in cases:
        requests = []

        def find_symbols(assembly, build, requests=requests, pdb_bytes=pdb_bytes):
            requests.append((assembly, bytes.fromhex(build) in symbols))
            return pdb_bytes

        with domicile.Domain(host=SimpleNamespace(debugging=SimpleNamespace(symbols=find_symbols))) as domain:
            watched = domain.load(source).type("Watched")
            assert (f"Watched.cs:line {line}" if line else "Watched.Fail()\n") in watched.Trace()
            with pytest.raises(domicile.ManagedError) as raised:
                watched.Fail()
        assert traceback.extract_tb(raised.tb)[-1].lineno == line
        assert requests == [("Watched", True)]


def test_debugger_log_example_runs(toolchain, capsys):
    run_example("debugger_log.py")
    logged, title, *frames = capsys.readouterr().out.splitlines()
    assert logged == "[orders] starting a thread"
    assert title.endswith("(tenant 7: unnamed)")
    assert "Debugger.Break" in frames[0]
