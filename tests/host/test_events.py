"""The `events` manager."""

import shutil
from types import SimpleNamespace

import pytest

import domicile
from domicile.managers.events import EventManager
from support.harness import TESTS
from support.managers import open_managed_domain, run_example, wait_until

EVENTS = [name for name in vars(EventManager) if not name.startswith("_")]


class EventLog(dict):
    def __init__(self):
        super().__init__({event: [] for event in EVENTS})
        for event in EVENTS:
            setattr(self, event, lambda *details, event=event: self[event].append(details))


def test_load_throw_compile_and_unload_events_are_raised(toolchain):
    hogs, log = toolchain.compile_library(TESTS / "host/Hogs.cs"), EventLog()
    with open_managed_domain(toolchain, "Watched", events=log) as (domain, watched):
        watched.Trace()
        assert log["exception_thrown"] == [("System.InvalidOperationException", "on purpose é😀")]

        watched.Load(hogs.read_bytes())
        plugin = domain.plugin(hogs)
        assert log["assembly_loaded"] == [("Watched", domain.load("Watched").path), ("Hogs", ""), ("Hogs", str(hogs))]

        plugin.type("Hogs").Drop()
        assert [method for method, _ in log["method_compiled"] if "Hogs::Drop" in method]
        assert log["context_unloaded"] == []
        assert plugin.unload(60).unloaded
        wait_until(lambda: log["context_unloaded"])
        assert (log["context_unloaded"], log["domain_unloaded"]) == ([(("Hogs",),)], [])
    assert log["domain_unloaded"] == [()]


def test_dependencies_raise_load_events_with_their_library(toolchain, tmp_path):
    money = toolchain.compile_library("public static class Money { public static int Rate() => 1; }", name="Money")
    pricing = toolchain.compile_library(
        "class Pricing { int rate = Money.Rate(); }", name="Pricing", references=[money]
    )
    log, paths = EventLog(), [shutil.copy(path, tmp_path) for path in (pricing, money)]
    with domicile.Domain(host=SimpleNamespace(events=log)) as domain:
        domain.load(paths[0])
        domain.load(paths[1])
    assert log["assembly_loaded"] == [("Pricing", paths[0]), ("Money", paths[1])]


def test_listener_error_propagates_to_host_only(toolchain):
    errors = [KeyError("full")]

    def raise_pending_error(type_name, message):
        if errors:
            raise errors.pop()

    with open_managed_domain(toolchain, "Watched", events=SimpleNamespace(exception_thrown=raise_pending_error)) as (
        _,
        watched,
    ):
        with pytest.raises(KeyError, match="full"):
            watched.Trace()
        assert "Watched.Fail" in watched.Trace()


def test_event_log_example_runs(toolchain, capsys):
    run_example("event_log.py")
    assert capsys.readouterr().out.splitlines() == [
        "thrown: System.InvalidOperationException: Stack empty.",
        "OUT_OF_MEMORY: the call exceeded the domain's memory limit",
        "thrown: System.OutOfMemoryException: Exception of type 'System.OutOfMemoryException' was thrown.",
        "closed",
    ]
