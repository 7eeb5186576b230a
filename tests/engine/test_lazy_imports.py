"""Under `-X lazy_imports=all`, no module runs until one of its names is used, and globals hold proxies until then."""

import sys

import pytest

from support.harness import run_domicile, run_process

# Imports the entry modules, then prints each module of the given packages whose import still adds to a registry.
FIND_LATE_REGISTRATIONS = """
import importlib, pkgutil, sys
from domicile.aot.runtime.substitution_registry import SUBSTITUTES
from domicile.compiler.il.method import LOWERINGS
from domicile.compiler.python.expressions import PRIMITIVES
from domicile.compiler.intrinsic_registry import INTRINSICS
from domicile.compiler.thunks import THUNKS
from domicile.engine.handler_registry import HANDLERS
from domicile.engine.registry import load_registrations
from domicile.native.declarations import REGISTRY
from domicile.verifier.method import CHECKS

def count_entries():
    registries = [SUBSTITUTES, LOWERINGS, PRIMITIVES, INTRINSICS, THUNKS, HANDLERS, CHECKS, *vars(REGISTRY).values()]
    return sum(map(len, registries))

for name in sys.argv[1].split():
    importlib.import_module(f"domicile.{name}")
if "verifier" not in sys.argv:
    load_registrations()
for package in [f"domicile.{name}" for name in sys.argv[2:]]:
    for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
        entry_count = count_entries()
        importlib.import_module(module.name)
        if count_entries() != entry_count:
            print(module.name)
"""
HOST = """
import asyncio, decimal, sys
import domicile

async def wait_for_task(domain):
    return await domain.type("System.Threading.Tasks.Task").FromResult[int](7)

with domicile.Domain(isolation=sys.argv[1] or None) as domain:
    print(domain.type("System.Math").Abs(-2), domain.type("System.Decimal").Negate(decimal.Decimal("1.5")))
    print(domain.type("System.Func")[int, int](lambda number: number + 1)(2), asyncio.run(wait_for_task(domain)))
    print(type(domain.gc_statistics()).__name__)
    try:
        domain.type("System.Int32").Parse("x")
    except domicile.ManagedError as error:
        print(type(error).__name__)
"""
CLR = """
from domicile import clr
clr.AddReference("System.Linq")
import System.IO
from System.Linq import Enumerable, Expressions
from System.Collections.Generic import List
print(list(Enumerable.Range(1, 3)))
print(System.IO.Path.GetExtension("a.txt"), List[int]().Count, Expressions.Expression.__name__)
"""


def run_with_lazy_imports(source, *arguments):
    outcome = run_process(sys.executable, "-c", source, *arguments, PYTHON_LAZY_IMPORTS="all")
    assert (outcome.status, outcome.stderr) == (0, "")
    return outcome.stdout.splitlines()


@pytest.mark.parametrize(
    ("entry_modules", "packages", "expected"),
    [
        ("verifier.verification", ["verifier"], []),
        ("", ["native", "compiler", "runtime", "corelib"], []),
        (
            "aot.analysis aot.substitutions aot.reachability.query_precomputation aot.reachability.query_rules",
            ["aot.output", "aot.reachability", "aot.runtime"],
            ["domicile.aot.runtime.wheel"],  # Only a wheel has these functions.
        ),
    ],
    ids=["verifier", "jit", "aot"],
)
def test_registrations_are_complete(entry_modules, packages, expected):
    assert run_with_lazy_imports(FIND_LATE_REGISTRATIONS, entry_modules, *packages) == expected


def test_program_compiles_and_then_resumes(toolchain, tmp_path):
    program = toolchain.compile('System.Console.WriteLine("Hello");')
    for _ in range(2):
        outcome = run_domicile("run", program, PYTHON_LAZY_IMPORTS="all", DOMICILE_CACHE=tmp_path)
        assert (outcome.stdout, outcome.stderr) == ("Hello\n", "")


@pytest.mark.parametrize("isolation", ["", "process"])
def test_domain_runs_under_lazy_imports(toolchain, isolation):
    assert run_with_lazy_imports(HOST, isolation) == ["2 -1.5", "3 7", "GcStatistics", "FormatException"]


def test_clr_imports_namespaces(toolchain):
    assert run_with_lazy_imports(CLR) == ["[1, 2, 3]", ".txt 0 Expression"]
