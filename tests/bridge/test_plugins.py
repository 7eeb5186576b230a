import asyncio
import json
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit
from xml.etree import ElementTree

import pytest

import domicile
from domicile import Closed, PluginState
from domicile.metadata import AssemblyFile, schema
from support.harness import TESTS
from support.managers import wait_until


@pytest.fixture(scope="module")
def assemblies(toolchain):
    def compile_plugin_library(name, *options, **keywords):
        return toolchain.compile_library(TESTS / f"plugins/{name}.cs", *options, **keywords)

    contract, old = compile_plugin_library("Contract"), compile_plugin_library("Helper")
    return SimpleNamespace(
        contract=contract,
        next_contract=compile_plugin_library("Contract", "-define:NEW"),
        old=old,
        new=compile_plugin_library("Helper", "-define:NEW"),
        plugin=compile_plugin_library("Plugin", references=[contract, old]),
    )


@pytest.fixture(scope="module")
def host_domain(assemblies):
    with domicile.Domain() as domain:
        domain.load(assemblies.contract)
        yield domain


@pytest.fixture
def directory(assemblies, tmp_path):
    for file in (assemblies.plugin, assemblies.contract, assemblies.old):
        shutil.copy(file, tmp_path)
    return tmp_path


@pytest.fixture
def plugin(host_domain, directory):
    """A loaded plugin, which must unload completely after the test."""
    loaded = host_domain.plugin(directory / "Plugin.dll", shared=["Contract.dll"])
    yield loaded
    report = loaded.unload()
    assert report.unloaded, str(report)
    assert [context.Name for context in host_domain.type("System.Runtime.Loader.AssemblyLoadContext").All] in (
        [],
        ["Default"],
    )


def test_unload_invalidates_all_python_references(host_domain, directory):
    states = []
    plugin = host_domain.plugin(directory / "Plugin.dll", shared=["Contract.dll"], on_state=states.append)
    entry, rule = plugin.type("Entry"), plugin.type("Rule")()
    seven, delegate, type_, text = entry.Seven, entry.Delegate(), entry.Type(), entry.Text()
    with pytest.raises(domicile.ManagedError) as thrown:
        entry.Throw()
    assert isinstance(rule, host_domain.type("IRule"))
    assert (rule.Describe(), seven(), delegate(), plugin.state) == ("old 1 1", 7, 7, PluginState.ACTIVE)
    assert str(plugin.unload()).endswith("has unloaded")
    assert states == ["draining", "idle", "unreferenced", "unloaded"]
    uses = [rule.Describe, seven, delegate, lambda: type_.Name, lambda: entry.Work(1), lambda: plugin.type("Entry")]
    for use in [*uses, lambda: host_domain.type("Bus").Kept.Add(rule), plugin.reload]:
        with pytest.raises(Closed):
            use()
    assert text == "a literal"
    assert "not valid" in str(thrown.value)
    assert plugin.unload().unloaded


def test_reload_rebinds_classes_and_invalidates_objects(plugin, directory, assemblies):
    rule_class, find = plugin.type("Rule"), plugin.type("Entry").Find
    rule = rule_class()
    assert (rule.Describe(), find()) == ("old 1 1", "1.0.0.0")
    shutil.copy(assemblies.new, directory)
    assert plugin.reload().unloaded
    assert (rule_class().Describe(), rule_class.Name, find()) == ("new 2 1", "new", "2.0.0.0")
    with pytest.raises(Closed):
        rule.Describe()


def test_failed_reload_keeps_old_version(plugin, directory, assemblies):
    original_bytes = assemblies.plugin.read_bytes()
    file = AssemblyFile(original_bytes, "")
    body = file.pe.get_file_offset(max(file.tables[schema.MethodDefRow].column("rva")))
    unfinished = original_bytes[: file.pe.sections[1].file_offset].ljust(len(original_bytes), b"\0")
    zeroed_body = original_bytes[:body] + bytes(4) + original_bytes[body + 4 :]
    for content in (b"", original_bytes[: len(original_bytes) // 2], b"text" * 1000, unfinished, zeroed_body):
        (directory / "Plugin.dll").write_bytes(content)
        with pytest.raises(domicile.BadImage):
            plugin.reload()
    (directory / "Plugin.dll").write_bytes(original_bytes)
    os.remove(directory / "Helper.dll")
    with pytest.raises(domicile.Error, match=r"it needs Helper 1\.0\.0\.0, and there is no Helper\.dll"):
        plugin.reload()
    assert plugin.type("Rule")().Describe() == "old 1 1"


def test_incompatible_contract_is_rejected(assemblies, directory):
    with domicile.Domain() as domain, pytest.raises(domicile.Error, match=r"Contract 1\.0\.0\.0.* Contract 2\.0\.0\.0"):
        domain.plugin(directory / "Plugin.dll", shared=[assemblies.next_contract])


def test_watched_plugin_reloads_on_file_change(host_domain, directory, assemblies):
    with host_domain.plugin(directory / "Plugin.dll", shared=["Contract"], watch=True) as plugin:
        entry = plugin.type("Entry")
        (directory / "Helper.dll").write_bytes(assemblies.new.read_bytes()[:500])
        wait_until(lambda: plugin.error)
        assert entry.Find() == "1.0.0.0"
        shutil.copy(assemblies.new, directory)
        wait_until(lambda: entry.Find() == "2.0.0.0")
        assert plugin.error is None
    assert plugin.state is PluginState.UNLOADED


def test_unload_waits_for_active_call(host_domain, plugin):
    bus, entry = host_domain.type("Bus"), plugin.type("Entry")
    bus.Entered.Reset(), bus.MayLeave.Reset()
    with ThreadPoolExecutor() as pool:
        call = pool.submit(entry.Wait)
        bus.Entered.Wait()
        report = plugin.unload(timeout=0.01)
        assert (report.state, plugin.state) == (PluginState.DRAINING, PluginState.DRAINING)
        assert any("Entry::Wait" in root.stack for root in report.roots)
        with pytest.raises(Closed):
            entry.Seven()
        bus.MayLeave.Set()
        call.result()


def test_held_version_unloads_after_release(plugin):
    with plugin.hold() as version:
        entry = version.type("Entry")
        entry.StartTimer(), entry.StopAtUnloading()
        # `reload` does not wait for the calling thread.
        assert plugin.reload(timeout=3600).state is PluginState.DRAINING
        assert entry.Seven() == 7
    wait_until(lambda: version.state is PluginState.UNLOADED)


def test_unload_clears_only_its_own_component_model_entries(host_domain, plugin, directory):
    other = host_domain.plugin(directory / "Plugin.dll", shared=["Contract.dll"])
    for entry in (plugin.type("Entry"), other.type("Entry")):
        entry.Annotate()
        assert (entry.Validate(), entry.Annotation()) == (True, "mine")
    report = other.unload(timeout=0)
    assert report.unloaded, str(report)
    assert plugin.type("Entry").Annotation() == "mine"


def test_newtonsoft_retains_plugin_only_if_shared(toolchain, tmp_path):
    library = shutil.copy(
        os.path.join(toolchain.sdk.directory, "Newtonsoft.Json.dll"), tmp_path / "Newtonsoft.Json.dll"
    )
    source = "public class Item { public string Json() => Newtonsoft.Json.JsonConvert.SerializeObject(this); }"
    path = shutil.copy(toolchain.compile_library(source, name="Items", references=[library]), tmp_path)
    with domicile.Domain() as domain:
        private, shared = domain.plugin(path), domain.plugin(path, shared=["Newtonsoft.Json.dll"])
        assert private.type("Item")().Json() == shared.type("Item")().Json() == "{}"
        assert private.unload().unloaded
        roots = {root.name.removeprefix("static field "): root for root in shared.unload(timeout=0).roots}
        assert all(name.startswith("Newtonsoft.") for name in roots)
        root = roots["Newtonsoft.Json.Serialization.DefaultContractResolver._instance"]
        assert (root.kind, root.path[1].via, root.path[-1].target) == ("cache", "._contractCache", "typeof(Item)")


def test_pending_task_completes_after_reload(host_domain, plugin):
    async def main():
        signal = host_domain.type("System.Threading.Tasks.TaskCompletionSource")()
        task = plugin.type("Entry").Later(signal.Task)
        assert not plugin.reload().unloaded
        signal.SetResult()
        return await task

    assert asyncio.run(main()) == 3


def test_unloading_handler_can_release_roots(plugin):
    plugin.type("Entry").StartTimer()
    plugin.type("Entry").StopAtUnloading()
    assert plugin.unload().unloaded


@pytest.mark.parametrize(
    ("method", "kind", "name", "held"),
    [
        ("Keep", "reflection", "static field Bus.Kept", "System.Reflection.RuntimeMethodInfo of Entry::Seven"),
        ("Cache", "cache", "static field Bus.Cache", "typeof(Item)"),
        ("Items", "python", "an object that Python holds", "Item"),
    ],
)
def test_unload_report_names_roots(host_domain, plugin, method, kind, name, held):
    result = getattr(plugin.type("Entry"), method)()
    report = plugin.unload(timeout=0)
    (root,) = report.roots
    assert (report.state, root.kind, root.name, root.path[-1].target) == (PluginState.IDLE, kind, name, held)
    assert root.advice in str(report)
    assert name in "".join(ElementTree.fromstring(report._repr_svg_()).itertext())
    del result
    host_domain.type("Bus").Kept.Clear(), host_domain.type("Bus").Cache.Clear()


@pytest.mark.parametrize("repetition", range(3))  # Later repetitions run on a stack that holds stale references.
def test_context_unloaded_by_program_invalidates_its_classes(host_domain, directory, repetition):
    context = host_domain.type("System.Runtime.Loader.AssemblyLoadContext")("own", True)
    helper = context.LoadFromAssemblyPath(str(directory / "Helper.dll")).CreateInstance("Helper")
    class_ = type(helper)
    assert (helper.Number, class_.Name) == (1, "old")
    context.Unload()
    del helper
    host_domain.collect()
    with pytest.raises(Closed):
        class_.Name  # noqa: B018


def test_concurrent_reloads_lose_no_calls_and_leak_no_contexts(host_domain, plugin):
    stop_event, rule_interface = threading.Event(), host_domain.type("IRule")

    def call_plugin_until_stopped():
        count = 0
        while not stop_event.wait(0.001):
            assert plugin.type("Entry").Json(count) == f'{{"Number":{count}}}'
            with plugin.hold() as version:
                assert rule_interface.Describe(version.type("Rule")()).startswith("old 1")
            count += 1
        return count

    assert plugin.type("Entry").Json(1) == '{"Number":1}'
    with ThreadPoolExecutor() as pool:
        callers = [pool.submit(call_plugin_until_stopped) for _ in range(3)]
        try:
            for _ in range(30):
                plugin.type("Entry").Json(0)
                plugin.reload()
        finally:
            stop_event.set()
        assert all(caller.result() for caller in callers)
    assert plugin.unload().unloaded
    assert not [
        assembly
        for assembly in host_domain.type("System.AppDomain").CurrentDomain.GetAssemblies()
        if assembly.IsCollectible
    ]


def test_rules_example_reloads_edited_rules(toolchain, tmp_path):
    example = shutil.copytree(TESTS.parent / "examples/rules", tmp_path / "rules")
    command = [sys.executable, example / "service.py", "0"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=os.environ | {"TMPDIR": str(tmp_path)}
    ) as service:
        try:
            port = urlsplit(service.stdout.readline().strip()).port

            def request_quote():
                with closing(HTTPConnection("127.0.0.1", port)) as connection:
                    connection.request("GET", "/?country=NO&quantity=10&price=20")
                    return json.load(connection.getresponse())

            assert request_quote() == {"discount": 7.5, "total": 185}
            (example / "Rules.cs").write_text((example / "Rules.cs").read_text().replace("7.5", "50"))
            wait_until(lambda: request_quote()["total"] == 100)
        finally:
            service.kill()


@pytest.mark.parametrize("is_running", [False, True])
@pytest.mark.parametrize("file_change", ["delete", "delete the folder", "empty", "replace"])
def test_loaded_library_does_not_depend_on_its_file(toolchain, tmp_path, is_running, file_change):
    source = "namespace Kept; public static class Value {{ public static int Get() => {}; }}"
    first, second = (toolchain.compile_library(source.format(n), name="Kept") for n in (1, 2))
    (tmp_path / "lib").mkdir()
    path = Path(shutil.copy(first, tmp_path / "lib"))
    with domicile.Domain() as domain:
        if is_running:
            domain.type("System.Math")
        library = domain.load(path)
        match file_change:
            case "delete":
                path.unlink()
            case "delete the folder":
                shutil.rmtree(path.parent)
            case _:
                path.write_bytes(b"" if file_change == "empty" else second.read_bytes())
        assert library.type("Kept.Value").Get() == 1
        assert domain.load(path).namespaces == {"Kept"}
    if file_change == "replace":
        with domicile.Domain() as domain:
            assert domain.load(path).type("Kept.Value").Get() == 2
