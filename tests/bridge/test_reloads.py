"""The behaviour of a plugin's classes, results and exceptions across `Plugin.reload()`, in both isolation modes."""

import asyncio
import random
import shutil

import pytest

import domicile
from support.harness import TESTS

SOURCE = TESTS / "plugins/Versioned.cs"


@pytest.fixture(scope="module", params=[{}, {"isolation": "process"}], ids=["in_process", "isolated"])
def plugin_domain(request):
    with domicile.Domain(**request.param) as domain:
        yield domain


@pytest.fixture
def plugin(plugin_domain, toolchain, tmp_path):
    with plugin_domain.plugin(shutil.copy(toolchain.compile_library(SOURCE), tmp_path)) as loaded:
        yield loaded


def test_held_class_has_the_members_of_the_current_version(plugin, toolchain):
    rules = plugin.type("Rules")
    assert (rules.Version, rules.Limit(), rules.GetRemoved()) == (1, 10, 1)
    shutil.copy(toolchain.compile_library(SOURCE, "-define:SECOND_VERSION"), plugin.path)
    with plugin.hold():
        plugin.reload()
        assert (rules.Version, rules.GetRemoved()) == (1, 1)
    rules.Threshold = 3
    assert (rules.Version, rules.Limit, rules.GetAdded(), plugin.type("Rules").Threshold) == (2, 20, 10, 3)
    assert not hasattr(rules, "GetRemoved")
    assert {"GetAdded", "GetRemoved"} & set(dir(rules)) == {"GetAdded"}
    assert isinstance(rules(), rules)
    assert len(plugin.domain.type("System.Array")[rules]([rules()])) == 1


def test_call_pending_during_reload_raises_original_exception(plugin):
    rules, error_class = plugin.type("Rules"), plugin.type("PluginError")
    action_class = plugin.domain.type("System.Action")
    for callback in (lambda: None, lambda: plugin.reload(timeout=0)):  # The second call takes the native fast path.
        with pytest.raises(error_class, match="thrown"):
            rules.ThrowAfter(action_class(callback))


def test_task_pending_during_reload_raises_original_exception(plugin):
    gate = plugin.domain.type("System.Threading.Tasks.TaskCompletionSource")()
    error_class, task = plugin.type("PluginError"), plugin.type("Rules").ThrowAfterAsync(gate.Task)
    plugin.reload()
    gate.SetResult()
    with pytest.raises(error_class, match="faulted") as raised:
        task.GetAwaiter().GetResult()
    assert raised.type.__name__ == "LateError"


def test_plugin_typed_task_pending_during_reload_raises_original_exception(plugin):
    async def await_across_reload():
        gate = plugin.domain.type("System.Threading.Tasks.TaskCompletionSource")()
        task = plugin.type("Rules").CreateAfterAsync(gate.Task)
        plugin.reload()
        gate.SetResult()
        await task

    with pytest.raises(plugin.type("PluginError"), match="faulted"):
        asyncio.run(await_across_reload())


def test_held_exception_classes_catch_the_exceptions_of_later_versions(plugin, toolchain):
    rules, held_classes = plugin.type("Rules"), []
    completed_task = plugin.domain.type("System.Threading.Tasks.Task").CompletedTask
    shutil.copy(toolchain.compile_library(SOURCE, "-define:SECOND_VERSION"), plugin.path)
    for _ in range(2):
        held_classes += plugin.type("PluginError"), plugin.type("LateError")
        assert plugin.reload().unloaded
        for held_class in held_classes:
            try:  # `pytest.raises` would use `issubclass`, which an `except` clause does not.
                rules.ThrowAfterAsync(completed_task).GetAwaiter().GetResult()
            except held_class as error:
                details = type(error), error.Message, error.HelpLink, hasattr(type(error), "Removed")
            assert details == (plugin.type("LateError"), "faulted", None, False)


@pytest.mark.parametrize("plugin_domain", [{}], ids=["in_process"], indirect=True)
def test_no_class_is_cached_by_the_address_of_an_unloaded_type(plugin):
    def create_task():
        gate = plugin.domain.type("System.Threading.Tasks.TaskCompletionSource")()
        assert type(rules.ThrowAfterAsync(gate.Task)).__name__.startswith("Task")

    def create_invoice():
        assert type(rules.CreateInvoice()).__name__ == "Invoice"

    rules, rng, classes_by_address = plugin.type("Rules"), random.Random(1), plugin.domain._bridge._by_table
    for _ in range(4):
        for operation in rng.sample([create_task, create_invoice], 2):
            operation()
        task_addresses = {
            address for address, class_ in classes_by_address.items() if "VoidTaskResult" in class_.__name__
        }
        assert plugin.reload().unloaded
        assert task_addresses.isdisjoint(classes_by_address)
        assert task_addresses
