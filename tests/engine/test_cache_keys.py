"""A cache key covers exactly the source files and options that can affect a compiled unit."""

import ast
import dataclasses
import tomllib
from pathlib import Path

import llvmlite
import pytest

from domicile.aot.substitutions import ClosedWorld
from domicile.compiler.backend import Processor
from domicile.engine.units import cache_keys
from domicile.engine.units.cache_keys import CLIENT_LAYERS, PACKAGE_DIRECTORY, CacheKeys, is_code_generator_source
from domicile.linker.cache import Cache
from domicile.typesystem.options import CompilationOptions
from domicile.typesystem.system import TypeSystem
from support.harness import TESTS

CODE_GENERATOR_LAYERS = {
    *("errors", "shim", "metadata", "ilasm", "typesystem", "importer", "verifier", "native", "linker", "compiler"),
    *("runtime", "corelib", "engine", "bridge", "aot"),
}
ENTRY_MODULES = {"__init__", "__main__"}  # Hashed, although they import the clients.
# For each option: a value other than the default, and whether it affects framework code.
CHANGED_OPTIONS = {
    "processor_features": (("avx2",), True),
    "denied_methods": (("System.Console::WriteLine",), True),
    "substitutions": (ClosedWorld({}), True),
    "counts_steps": (True, False),
    "is_debugged": (True, False),
}


def get_layer(path):
    return path.relative_to(PACKAGE_DIRECTORY).parts[0].removesuffix(".py")


def test_each_package_is_classified():
    sources = list(PACKAGE_DIRECTORY.rglob("*.py"))
    hashed = {get_layer(path) for path in sources if is_code_generator_source(path)}
    unhashed = {get_layer(path) for path in sources if not is_code_generator_source(path)}
    assert (hashed, unhashed) == (CODE_GENERATOR_LAYERS | ENTRY_MODULES, set(CLIENT_LAYERS))
    assert is_code_generator_source(Path(llvmlite.__file__))


def test_unhashed_packages_are_the_top_layers():
    """Check that the packages excluded from the cache key are the top layers of the import contract.

    import-linter then guarantees that no hashed layer imports those packages.
    """
    contracts = tomllib.loads((TESTS.parent / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    (rows,) = [contract["layers"] for contract in contracts if contract.get("containers") == ["domicile"]]
    layers = [layer.strip(" ()") for row in rows for layer in row.split("|")]
    assert set(layers[: len(CLIENT_LAYERS)]) == set(CLIENT_LAYERS)
    assert set(layers[len(CLIENT_LAYERS) :]) == CODE_GENERATOR_LAYERS


def test_unhashed_packages_register_no_code():
    """Check that the packages excluded from the cache key register nothing that affects generated code.

    A request handler is allowed, since its result is never cached.
    """
    registering_modules = {
        node.module: path
        for path in PACKAGE_DIRECTORY.rglob("*.py")
        if not is_code_generator_source(path)
        for node in ast.parse(path.read_text()).body
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
        if alias.name.startswith(("register_intrinsic", "register_thunk", "register_lowering", "query_handler"))
        or (
            node.module == "domicile.native.declarations"
            and not alias.name.startswith(("get_", "REGISTRY", "Declaration", "Linkage"))
        )
    }
    assert not registering_modules


@pytest.mark.parametrize(("source", "changes_units"), [("compiler/backend.py", True), ("host/domain.py", False)])
def test_edited_source_changes_image_digest(create_keys, monkeypatch, source, changes_units):
    def compute_digests():
        cache_keys.compute_compiler_digest.cache_clear()
        cache_keys._compute_client_digest.cache_clear()
        keys = create_keys(CompilationOptions())
        return keys.compute_key("m2:1"), keys.compute_image_digest()

    read_bytes = Path.read_bytes
    with monkeypatch.context() as patch:
        patch.setattr(Path, "read_bytes", lambda path: read_bytes(path) + b"#" * (path == PACKAGE_DIRECTORY / source))
        edited_key, edited_image_digest = compute_digests()
    key, image_digest = compute_digests()
    assert (edited_key != key, edited_image_digest != image_digest) == (changes_units, True)


@pytest.fixture(scope="module")
def create_keys(system):
    """A function that creates the `CacheKeys` for given options, with System.Linq as the application assembly."""
    paths, store = system.default_context.paths, Cache(None)
    framework = paths.keys() - {"system.linq"}
    return lambda options: CacheKeys(TypeSystem(paths, framework, options), store, (), Processor("x86-64", ""))


@pytest.mark.parametrize("name", [field.name for field in dataclasses.fields(CompilationOptions)])
def test_option_changes_keys_of_affected_code(create_keys, name):
    value, affects_framework = CHANGED_OPTIONS[name]
    default, changed = create_keys(CompilationOptions()), create_keys(CompilationOptions(**{name: value}))
    assert default.compute_key("m{system.linq}2:1") != changed.compute_key("m{system.linq}2:1")
    assert (default.compute_key("m2:1") != changed.compute_key("m2:1")) == affects_framework


def test_substitutions_are_keyed_by_their_switches():
    first, second, third = (
        CompilationOptions(substitutions=ClosedWorld({"Switch": value})).cache_key for value in (True, True, False)
    )
    assert first == second != third
