"""Replacing a program, Domicile or LLVM never makes a process run stale code."""

import os
import re
import shutil
import subprocess
import sys
from itertools import takewhile
from pathlib import Path

import llvmlite
import pytest

import domicile as package
from domicile.engine.units.provider import UnitProvider
from domicile.linker.cache import Cache
from domicile.shim.application import resolve_application
from domicile.shim.run_options import RunOptions
from support.harness import TESTS, run_domicile, run_process
from support.installations import make_deps_json, write_file

SEARCHING = """
using System;
using System.Collections.Generic;
class Order : IComparer<short> { public int Compare(short item, short wanted) => item - wanted * FACTOR; }
class Program
{
    static short[] items = [0, 1, 2, 3, 4, 5, 6, 7];
    static int Find() => Array.BinarySearch(items, (short)3, new Order());
    static void Main()
    {
        Console.Write("at " + Find() + "\\n");
        Console.ReadLine();
        for (int i = 0; i < 20000; i++) Find();
        Console.ReadLine();
        Console.Write("at " + Find() + "\\n");
    }
}
"""


@pytest.mark.parametrize("replacement", ["a new version", "half a file"])
def test_replaced_program_keeps_running_original_code(toolchain, tmp_path, replacement):
    old, new = (toolchain.compile(SEARCHING.replace("FACTOR", factor)).read_bytes() for factor in "12")
    program = tmp_path / "Program.dll"
    program.write_bytes(old + os.urandom(8))  # Unique content, so that no cached profile applies.
    command = [sys.executable, "-m", "domicile", "warm", "--log", program]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, text=True) as process:
        lines = list(takewhile(lambda line: line != "at 3\n", process.stdout))
        if replacement == "a new version":
            program.write_bytes(new)
            assert run_domicile("warm", program).stdout == "at 6\nat 6\n"
        else:
            program.write_bytes(new[: len(new) // 2])
        print(file=process.stdin, flush=True)
        lines += takewhile(
            lambda line: not re.match("domicile: swapping in .*InternalBinarySearch", line), process.stdout
        )
        lines += process.communicate("\n")[0].splitlines(keepends=True)
    assert [line for line in lines if not line.startswith("domicile: ")] == ["at 3\n"]


def test_overridden_framework_assembly_changes_keys_of_dependents(toolchain, tmp_path):
    def compute_key(suffix):
        directory = tmp_path / suffix
        listed = {"System.IO.Pipelines.dll": {"assemblyVersion": "10.0.0.0", "fileVersion": "99.0.0.0"}}
        write_file(directory / "App.deps.json", make_deps_json(Package={"runtime": listed}))
        program = str(shutil.copy(toolchain.compile(TESTS / "programs/core_hello.cs"), directory / "App.dll"))
        original = Path(resolve_application(program).assemblies["system.io.pipelines"])
        (directory / original.name).write_bytes(original.read_bytes() + suffix.encode())
        # System.Net.Http.Json references the copy only through System.Text.Json.
        return UnitProvider(resolve_application(program), RunOptions(), Cache(None)).keys.compute_key(
            "m{system.net.http.json}2:1"
        )

    assert compute_key("first") != compute_key("second")


def test_changed_llvm_invalidates_image(toolchain, tmp_path):
    installed = Path(llvmlite.__file__).parent
    (copy := tmp_path / "llvmlite").mkdir()
    for path in installed.iterdir():
        shutil.copy(path, copy) if path.is_file() else (copy / path.name).symlink_to(path)

    def uses_compiler():
        search = os.pathsep.join([str(tmp_path), str(Path(package.__file__).parents[1])])
        result = run_process(sys.executable, "-X", "importtime", "-m", "domicile", "run", hello, PYTHONPATH=search)
        assert result.status == 0
        return "domicile.compiler" in result.stderr

    hello = shutil.copy(toolchain.compile(TESTS / "programs/core_hello.cs"), tmp_path)
    assert [uses_compiler(), uses_compiler()] == [True, False]
    for path in copy.glob("*.py"):
        path.touch()
    assert uses_compiler()


@pytest.mark.usefixtures("toolchain")
def test_cache_is_disabled_after_domicile_is_replaced(tmp_path):
    copy = shutil.copytree(Path(package.__file__).parent, tmp_path / "source/domicile")
    code = f"""
import os, pathlib, tempfile
from domicile.engine.driver import Engine
from domicile.shim.application import resolve_libraries
from domicile.shim.run_options import RunOptions

def uses_cache(cache_directory):
    engine = Engine(resolve_libraries({{}}, None, {{}}, bool), RunOptions(), cache_directory)
    engine.close()
    return engine.image.is_savable, bool(os.listdir(cache_directory))

print(*uses_cache(tempfile.mkdtemp(dir=".")))
pathlib.Path({str(copy / "compiler/backend.py")!r}).touch()
print(*uses_cache(tempfile.mkdtemp(dir=".")))
"""
    result = run_process(sys.executable, "-c", code, cwd=tmp_path, PYTHONPATH=copy.parent)
    assert result.stdout == "True True\nFalse False\n", result.stderr
