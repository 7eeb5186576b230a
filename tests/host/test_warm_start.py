"""A first call on a warm cache imports few modules, and loads no library that it does not need."""

import sys

import pytest

from support.harness import run_process

MAX_DOMICILE_MODULE_COUNT = 54
SLOW_MODULES = {"asyncio", "ctypes", "dataclasses", "decimal", "inspect", "llvmlite", "math", "opcode", "pathlib", "re"}
SCRIPT = """
import sys
initial_modules = set(sys.modules)
import domicile
domain = domicile.Domain()
assert domain.type("System.Math").Abs(-2) == 2
print(*sys.modules.keys() - initial_modules)
print(open("/proc/self/maps").read())
"""


@pytest.fixture(scope="module")
def warm_output():
    run_process(sys.executable, "-c", SCRIPT)
    modules, _, memory_maps = run_process(sys.executable, "-c", SCRIPT).stdout.partition("\n")
    return set(modules.split()), memory_maps


def test_first_call_imports_few_modules(warm_output):
    modules, _ = warm_output
    own_modules = sorted(name for name in modules if name.startswith("domicile"))
    assert "domicile.bridge.binding" in own_modules
    assert len(own_modules) <= MAX_DOMICILE_MODULE_COUNT, own_modules
    assert not modules & {*SLOW_MODULES, "domicile.engine", "domicile.metadata", "domicile.runtime"}


def test_first_call_does_not_load_icu(warm_output):
    _, memory_maps = warm_output
    assert "libc.so" in memory_maps
    assert "libicu" not in memory_maps
