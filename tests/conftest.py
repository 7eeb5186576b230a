import functools
import os
import resource
import signal
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support.harness")

from domicile.cli.launch import OPTIONS  # noqa: E402
from domicile.shim.sdk import find_sdk  # noqa: E402
from domicile.typesystem.system import TypeSystem  # noqa: E402
from support.harness import MODES, Toolchain  # noqa: E402
from support.installations import isolate_environment  # noqa: E402


@pytest.fixture(scope="session", autouse=True)
def session_environment(tmp_path_factory):
    """Share one code cache between the session's workers, unless DOMICILE_CACHE names a persistent one."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Some programs are meant to abort.
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell ignores SIGINT in background jobs.
    base_directory = tmp_path_factory.getbasetemp()
    shared_directory = base_directory.parent if "PYTEST_XDIST_WORKER" in os.environ else base_directory
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DOMICILE_CACHE", os.environ.get("DOMICILE_CACHE") or str(shared_directory / "cache"))
        for name in ["DOTNET_ROLL_FORWARD", *(option.environment_variable for option in OPTIONS)]:
            patch.delenv(name, raising=False)
        yield patch


@pytest.fixture(scope="session")
def toolchain(session_environment):
    """The installed or downloaded SDK. DOTNET_ROOT points to it, so that both runtimes use the same class library."""
    sdk = find_sdk()
    session_environment.delenv("DOTNET_ROOT_X64", raising=False)
    session_environment.setenv("DOTNET_ROOT", sdk.root)
    return Toolchain(sdk)


@pytest.fixture(scope="session")
def on_dotnet(toolchain):
    """A memoized function that runs a command line on `dotnet` and returns its `ProcessResult`."""
    return functools.cache(toolchain.run_dotnet)


@pytest.fixture(params=MODES)
def mode(request):
    """The `domicile run` options for each tiering mode."""
    return MODES[request.param]


@pytest.fixture
def empty_root(monkeypatch, tmp_path):
    """An empty DOTNET_ROOT, with all other .NET installations hidden."""
    return isolate_environment(monkeypatch, tmp_path)


@pytest.fixture(scope="session")
def system(toolchain):
    """A type system that contains only the framework assemblies."""
    (framework_directory,) = sorted(Path(toolchain.sdk.root).glob("shared/Microsoft.NETCore.App/10.*"))[-1:]
    paths = {dll.stem.lower(): str(dll) for dll in framework_directory.glob("*.dll")}
    return TypeSystem(paths, paths)
