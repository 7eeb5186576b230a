"""The bridge's finalizers run no bytecode on the collecting thread, where they would swallow a signal."""

import gc
import queue
import sys

from domicile.host.deferred_errors import DeferredErrors
from domicile.host.finalizers import WeakValueTable
from domicile.host.remote.handles import ImportTable


def collect_and_list_calls(objects):
    """Release `objects` in a garbage collection, and return the names of the Python functions that this runs."""
    gc.collect()
    cycle, names = [objects.copy()], []
    cycle.append(cycle)
    objects.clear()
    sys.setprofile(lambda frame, event, argument: event == "call" and names.append(frame.f_code.co_qualname))
    del cycle
    gc.collect()
    sys.setprofile(None)
    return names


def test_weak_value_table_and_pins_run_no_bytecode():
    table, imports = WeakValueTable(), ImportTable()
    objects = [set(), imports.pin_handle(1)]
    table["key"] = objects[0]
    objects[1].deferred_entries.append("entry")
    assert table.get("key") is objects[0]
    assert collect_and_list_calls(objects) == []
    assert (table.get("key"), list(imports.dead_entries)) == (None, ["entry"])


def test_unreported_error_is_printed_outside_the_collector(monkeypatch):
    printed, objects = queue.SimpleQueue(), [DeferredErrors(lambda error: False)]
    monkeypatch.setattr(sys, "excepthook", lambda class_, error, traceback: printed.put(error))
    objects[0].report_error(error := ValueError("unreported"))
    assert collect_and_list_calls(objects) == []
    assert printed.get(timeout=60) is error
