"""`deny=`, the `protection` manager and `trusted=False`, tested on temporary files and loopback servers."""

import os
import shutil
import socket
import sys
from types import SimpleNamespace

import pytest

import domicile
from domicile import Denied, VerificationError
from domicile.compiler.protection import protected_apis
from domicile.compiler.protection.access_checks import find_matching_methods, get_access_checks
from domicile.managers.protection import Access, AllowList
from domicile.metadata import schema
from support.harness import TESTS, assert_error_exit, run_process
from support.harness import run_domicile as command

RUNS_ALL_TESTS = bool(os.environ.get("DOMICILE_TEST_ALL"))
SOURCE_DIRECTORY = TESTS / "host"
VARIABLE = "PATH"
READS = ["Read", "ReadByReflection", "ReadByDelegate", "ReadByEmitting", *["ReadOnThePool"] * RUNS_ALL_TESTS]
REFLECTION = {
    "PrivateField": "List`1::_size",
    "PrivateFieldThroughLinq": "List`1::_size",
    "PrivateFieldOnThePool": "List`1::_size",
    "PrivateMethod": "Object::MemberwiseClone",
    "PrivateConstructor": "DBNull::.ctor",
    "SecondConstruction": "List`1::.ctor",
    "UnsafeByReflection": "Unsafe::As",
    "UnsafeByDelegate": "Unsafe::As",
    "MarshalByName": "Marshal::StringToHGlobalUni",
}
EMITTING = {
    "UnsafeByEmitting": "is unsafe",
    "UnsafeByBuilding": "is unsafe",
    "PrivateFieldByEmitting": "not accessible",
}
UNSAFE_METHODS = ["Pointer", "Native", "Accessor", "Cast", "Descriptor", "Overlap"]
SAFE_METHOD_RESULTS = {
    "Linq": "4,16,36",
    "Clock": "True 09:00:00",
    "Culture": "1.234,5",
    "Async": 42,
    "OwnPrivates": "b3",
}
if RUNS_ALL_TESTS:  # Each of these methods takes at least 10 s to compile.
    SAFE_METHOD_RESULTS |= {
        "Json": '[{"Item":"a","Count":2,"Price":1.5}]',
        "JsonFields": 2,
        "Pattern": "home:me",
        "Tree": 42,
    }


class RecordingProtectionManager:
    """Records each access, and denies it unless `rule` allows it."""

    def __init__(self):
        self.rule, self.accesses = AllowList(), []

    def allows(self, access):
        self.accesses.append(access)
        return self.rule.allows(access)


@pytest.fixture(scope="module")
def guest_library(toolchain):
    return toolchain.compile_library(SOURCE_DIRECTORY / "Guest.cs", "-nowarn:CA1416")


@pytest.fixture(scope="module")
def unsafe_library(toolchain):
    return toolchain.compile_library(SOURCE_DIRECTORY / "Raw.cs", "-nowarn:414,649")


@pytest.fixture(scope="module")
def dependent_library(toolchain, unsafe_library):
    source = "public class User { public static int M() => Raw.Pointer(); }"
    return toolchain.compile_library(source, name="User", references=[unsafe_library])


@pytest.fixture(scope="module")
def shared(guest_library, unsafe_library):
    manager = RecordingProtectionManager()
    with domicile.Domain(deny="all", host=SimpleNamespace(protection=manager)) as domain:
        domain.load(guest_library), domain.load(unsafe_library)
        yield SimpleNamespace(
            domain=domain, manager=manager, **{name: domain.type(name) for name in ("Ordinary", "Ways", "Raw")}
        )


@pytest.fixture
def locked(shared):
    shared.manager.__init__()
    return shared


@pytest.fixture(scope="module")
def mixed(guest_library, unsafe_library):
    """A domain and its test classes. The domain denies no category, and only the guest library is untrusted."""
    with domicile.Domain() as domain:
        domain.load(unsafe_library), domain.load(guest_library, trusted=False)
        yield SimpleNamespace(domain=domain, Ways=domain.type("Ways"), Raw=domain.type("Raw"))


@pytest.fixture
def secret_path(tmp_path):
    (tmp_path / "open").mkdir()
    (tmp_path / "open/note").write_text("note")
    (path := tmp_path.resolve() / "opening").write_text("secret")  # The name has "open" as a prefix.
    return path


@pytest.mark.parametrize("name", SAFE_METHOD_RESULTS)
def test_safe_code_runs_without_access_checks(locked, name):
    assert getattr(locked.Ordinary, name)() == SAFE_METHOD_RESULTS[name]
    assert locked.manager.accesses == []


def test_console_is_allowed(locked, capsys):
    locked.Ordinary.Print()
    assert capsys.readouterr().out == "printed\n"


@pytest.mark.parametrize("method_name", READS)
def test_every_file_access_path_is_checked(locked, secret_path, method_name):
    with pytest.raises(Denied, match=f"denies 'files': SystemNative_Open was called for '{secret_path}'"):
        getattr(locked.Ways, method_name)(secret_path)
    assert locked.manager.accesses == [Access("files", "SystemNative_Open", str(secret_path))]
    locked.manager.rule = AllowList(read=[secret_path])
    assert getattr(locked.Ways, method_name)(secret_path) == "secret"


def test_readable_directory_denies_writes_and_path_traversal(locked, secret_path):
    directory, ways = secret_path.with_name("open"), locked.Ways
    locked.manager.rule = AllowList(read=[directory])
    assert (ways.List(directory), ways.Read(directory / "note")) == ("note", "note")
    (directory / "link").symlink_to(secret_path)
    for path in (secret_path, directory / "../opening", directory / "link"):
        with pytest.raises(Denied):
            ways.Read(path)
    for change in (ways.Write, ways.Delete, ways.ChangeModeWhileReading):
        with pytest.raises(Denied):
            change(directory / "note")
    assert (directory / "note").read_text() == "note"


def test_move_and_delete_check_both_paths_and_symlinks(locked, secret_path):
    directory, ways = secret_path.with_name("open"), locked.Ways
    locked.manager.rule = AllowList(read=[secret_path.parent], write=[directory])
    ways.Write(directory / "new")
    ways.Move(directory / "new", directory / "newer")
    assert (directory / "newer").read_text() == "written"
    (link := secret_path.with_name("link")).symlink_to(directory / "note")
    for source, target in (secret_path, directory / "taken"), (directory / "note", secret_path.with_name("given")):
        with pytest.raises(Denied):
            ways.Move(source, target)
    with pytest.raises(Denied):
        ways.Delete(link)
    assert sorted(path.name for path in secret_path.parent.rglob("*")) == ["link", "newer", "note", "open", "opening"]


def test_named_mutexes_and_assembly_loads_count_as_files(locked, unsafe_library):
    locked.Ways.Lock(None)
    with pytest.raises(Denied, match="'files': PAL_CreateMutexW"):
        locked.Ways.Lock(f"protection-test-{os.getpid()}")
    with pytest.raises(Denied, match="'files'"):
        locked.Ways.Load(unsafe_library)


def test_host_can_load_plugins_when_files_are_denied(locked, unsafe_library):
    plugin = locked.domain.plugin(unsafe_library)
    assert plugin.type("Raw").Safe() == 1
    with pytest.raises(VerificationError):
        plugin.type("Raw").Pointer()


@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM])
def test_only_allowed_address_is_reachable(locked, kind):
    with socket.socket(type=kind) as server:
        server.bind(("127.0.0.1", 0))
        port, is_datagram = server.getsockname()[1], kind == socket.SOCK_DGRAM
        if not is_datagram:
            server.listen()
        with pytest.raises(Denied, match="'network': SystemNative_Socket"):
            locked.Ways.Send(port, is_datagram)
        locked.manager.rule = AllowList(addresses=["127.0.0.1:1"])
        with pytest.raises(Denied, match=f"for '127.0.0.1:{port}'"):
            locked.Ways.Send(port, is_datagram)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.recv(1) if is_datagram else server.accept()
        locked.manager.rule = AllowList(addresses=[f"127.0.0.1:{port}"])
        locked.Ways.Send(port, is_datagram)
        server.settimeout(60)
        with server if is_datagram else server.accept()[0] as receiver:
            assert receiver.recv(1) == b"*"


def test_process_start_requires_host_permission(locked, tmp_path):
    with pytest.raises(Denied, match=r"'processes': SystemNative_ForkAndExecProcess was called for '.*/touch'"):
        locked.Ways.Touch(tmp_path / "made")
    assert not (tmp_path / "made").exists()
    locked.manager.rule = AllowList(apis=["SystemNative_ForkAndExecProcess"])
    locked.Ways.Touch(tmp_path / "made")
    assert (tmp_path / "made").exists()


def test_only_pool_threads_are_allowed(locked):
    for method_name in (locked.Ways.StartThread, locked.Ways.WidenPool):
        with pytest.raises(Denied, match="'threads'"):
            method_name()
    with pytest.raises(domicile.ManagedError) as caught:
        locked.Ways.StartLongTask()
    assert isinstance(caught.value.__cause__, Denied)


@pytest.mark.parametrize("method_name", ["Variable", "VariableThroughLinq", "Expand", "Variables", "SetVariable"])
def test_environment_access_is_denied(locked, method_name):
    with pytest.raises(Denied, match="'environment'"):
        getattr(locked.Ways, method_name)(VARIABLE)


def test_allowed_variable_is_read_only(locked):
    locked.manager.rule = AllowList(variables=[VARIABLE])
    with pytest.raises(Denied):
        locked.Ways.SetVariable(VARIABLE)
    assert locked.Ways.Variable(VARIABLE) == os.environ[VARIABLE]


def test_native_library_load_is_denied_even_for_host(locked):
    with pytest.raises(Denied, match="'native'"):
        locked.domain.type("System.Runtime.InteropServices.NativeLibrary").Load("libm.so.6")


def test_manager_exception_denies_access(locked, secret_path):
    locked.manager.rule = SimpleNamespace(allows=lambda access: 1 // 0)
    with pytest.raises(ZeroDivisionError):
        locked.Ways.Write(secret_path)
    assert secret_path.read_text() == "secret"


@pytest.mark.parametrize("name", UNSAFE_METHODS)
def test_unsafe_code_runs_only_with_trust(locked, mixed, name):
    assert getattr(mixed.Raw, name)() == locked.Raw.Safe()
    with pytest.raises(VerificationError):
        getattr(locked.Raw, name)()


def test_reflection_cannot_instantiate_unverifiable_type(locked):
    with pytest.raises(Denied, match="Overlapping"):
        locked.Raw.OverlapByReflection()


@pytest.fixture(params=["locked", "mixed"])
def untrusted(request):
    return request.getfixturevalue(request.param).Ways


@pytest.mark.parametrize("method_name", REFLECTION)
def test_reflection_cannot_bypass_access_checks(untrusted, method_name):
    with pytest.raises(Denied, match=f"may not reflect on .*{REFLECTION[method_name]}"):
        getattr(untrusted, method_name)()


@pytest.mark.parametrize("method_name", EMITTING)
def test_il_emitted_by_untrusted_code_is_verified(untrusted, method_name):
    with pytest.raises(VerificationError, match=EMITTING[method_name]):
        getattr(untrusted, method_name)()


def test_assembly_loaded_by_untrusted_code_is_verified(locked, mixed, unsafe_library):
    for ways in (locked.Ways, mixed.Ways):
        with pytest.raises(VerificationError):
            ways.PointerByLoading(unsafe_library.read_bytes())


def test_host_can_allow_single_member(locked):
    locked.manager.rule = AllowList(apis=["System.Collections.Generic.List`1::_size"])
    assert locked.Ways.PrivateField() == 1


def test_access_depends_on_caller_trust(locked, mixed, secret_path):
    assert mixed.Raw.PrivateField() == 1
    assert mixed.Ways.Read(secret_path) == "secret"
    with pytest.raises(Denied, match="Raw::secret"):
        mixed.Ways.FieldOf(mixed.Raw(), "secret")
    assert locked.Ways.FieldOf(locked.Raw(), "secret") == 7  # Both assemblies have the same trust level.


@pytest.mark.parametrize("load", ["load", "plugin"])
def test_private_dependency_is_verified(dependent_library, unsafe_library, tmp_path, load):
    path = shutil.copy(dependent_library, tmp_path)
    shutil.copy(unsafe_library, tmp_path)
    with domicile.Domain() as domain:
        with pytest.raises(VerificationError, match=r"Raw.dll without trust: Raw"):
            getattr(domain, load)(path, trusted=False)
        assert getattr(domain, load)(path).type("User").M() == 1


@pytest.mark.parametrize("load", ["load", "plugin"])
def test_late_untrusted_load_enables_access_checks(guest_library, load):
    with domicile.Domain() as domain:
        domain.type("System.Object")
        with pytest.raises(Denied):
            getattr(domain, load)(guest_library, trusted=False).type("Ways").PrivateField()


def test_manager_provided_dependency_inherits_trust_level(dependent_library, unsafe_library):
    files = {"User": dependent_library, "Raw": unsafe_library}
    store = SimpleNamespace(provide=lambda name, *_: files[name].read_bytes())
    with domicile.Domain(host=SimpleNamespace(assemblies=store)) as domain, pytest.raises(VerificationError):
        domain.load("User", trusted=False)


def test_loaded_trusted_library_cannot_become_untrusted(guest_library):
    with domicile.Domain() as domain:
        assert domain.load(guest_library).type("Ways").PrivateField() == 1
        with pytest.raises(domicile.Error, match="already uses it with trust"):
            domain.load(guest_library, trusted=False)


def test_images_are_not_shared_between_policies(guest_library, secret_path):
    for deny in [(), "files", ["network"], "files"]:
        with domicile.Domain(deny=deny) as domain:
            read = domain.load(guest_library).type("Ways").Read
            if deny == "files":
                with pytest.raises(Denied):
                    read(secret_path)
            else:
                assert read(secret_path) == "secret"


def test_isolated_domain_uses_same_manager_and_errors(guest_library, secret_path):
    host = SimpleNamespace(protection=AllowList(read=[secret_path.with_name("open")]))
    with domicile.Domain(deny="all", host=host, isolation="process") as domain:
        ways = domain.load(guest_library).type("Ways")
        assert ways.Read(str(secret_path.with_name("open") / "note")) == "note"
        with pytest.raises(Denied):
            ways.Read(str(secret_path))
        with pytest.raises(VerificationError):
            ways.UnsafeByEmitting()


def test_one_method_can_be_denied_by_name(guest_library):
    with domicile.Domain(deny=["System.GC::Collect"]) as domain, pytest.raises(Denied, match=r"System.GC::Collect"):
        domain.load(guest_library).type("Ways").Collect()


def test_invalid_policy_raises_error():
    with pytest.raises(
        ValueError, match=r"cannot deny 'file': each entry of deny must be 'all', a category \(files, network"
    ):
        domicile.Domain(deny=["file"])
    with pytest.raises(TypeError, match="allows"):
        domicile.Domain(host=SimpleNamespace(protection=object()))
    with pytest.raises(TypeError, match="takes a list"):
        AllowList(read="/tmp")
    with pytest.raises(domicile.Error, match=r"cannot deny System.GC::Colect"):
        domicile.Domain(deny=["System.GC::Colect"]).type("System.GC")


def test_deny_option_is_enforced(toolchain, secret_path):
    program = toolchain.compile(
        "try { System.Console.Write(System.IO.File.ReadAllText(args[0])); }"
        "catch (System.Security.SecurityException) { System.Console.Write(System.DateTime.Now.Kind); }"
    )
    for deny, printed in ("all", "Local"), ("all", "Local"), ("network,threads", "secret"):
        assert command("run", "--deny", deny, program, secret_path).stdout == printed
    assert_error_exit(command("run", "--deny", "System.GC::Colect", program), "cannot deny System.GC::Colect")


def test_protection_example_runs(toolchain):
    result = run_process(sys.executable, TESTS.parent / "examples/host/protection.py")
    rejections = ["refused to read salaries.txt", "denied", "refused to write order.txt", "denied"]
    assert result.stdout.splitlines() == ["3 apples", *rejections], result.stderr


def test_protected_api_lists_match_framework(system):
    modules = map(system.default_context.load, system.default_context.paths)
    imports = [module.resolve_method(row.member) for module in modules for row in module.tables[schema.ImplMapRow]]
    entry_points = {method.pinvoke.import_name for method in imports}
    names = {*protected_apis.CHECKS_BY_API, *protected_apis.UNCHECKED_APIS}
    assert {name for name in names if "::" not in name} <= entry_points
    members = [name for name in names if "::" in name] + [
        name + "::*" * ("::" not in name) for name in protected_apis.EXEMPTIONS
    ]
    assert [name for name in members if not find_matching_methods(system, name)] == []
    unlisted = {
        method.pinvoke.import_name for method in imports if get_access_checks(method) == [protected_apis.UNLISTED_CHECK]
    } - names
    assert unlisted == {"SystemNative_GetDefaultSearchOrderPseudoHandle"}
