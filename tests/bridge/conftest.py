from pathlib import Path
from types import SimpleNamespace

import pytest

import domicile
from domicile.shim.sdk import compile_csharp


@pytest.fixture(scope="session")
def library(toolchain, tmp_path_factory):
    """The path of Shop.dll, compiled with its XML documentation and PDB."""
    path = tmp_path_factory.mktemp("shop") / "Shop.dll"
    options = ["-target:library", f"-doc:{path.with_suffix('.xml')}"]
    compile_csharp([str(Path(__file__).with_name("Shop.cs"))], str(path), options)
    return path


@pytest.fixture(scope="session")
def members_library(toolchain):
    return toolchain.compile_library(Path(__file__).with_name("Members.cs"))


@pytest.fixture(scope="session")
def domain(library):
    with domicile.Domain() as shared:
        shared.load(library)
        yield shared


@pytest.fixture(scope="session")
def shop(domain):
    """The library's classes, by their short names."""
    assembly = domain.load("Shop")
    return SimpleNamespace(**{name.removeprefix("Shop."): assembly.type(name) for name in assembly.type_names()})


@pytest.fixture
def private_domain(library):
    with domicile.Domain() as fresh_domain:
        fresh_domain.load(library)
        yield fresh_domain


@pytest.fixture(scope="session")
def values_library(toolchain, tmp_path_factory):
    path = tmp_path_factory.mktemp("values") / "Values.dll"
    compile_csharp([str(Path(__file__).with_name("Values.cs"))], str(path), ["-target:library"])
    return path


@pytest.fixture(scope="session", params=[{}, {"isolation": "process"}], ids=["in_process", "isolated"])
def value_types(request, values_library):
    with domicile.Domain(**request.param) as domain:
        assembly = domain.load(values_library)
        yield SimpleNamespace(domain=domain, **{name: assembly.type(name) for name in assembly.type_names()})
