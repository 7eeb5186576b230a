"""Caching, images and worker compilation of emitted code. programs/emit_*.cs test its behaviour."""

import shutil
import sys

import pytest

from domicile.corelib.emit.collection_trigger import MIN_ARENAS_BETWEEN_COLLECTIONS
from domicile.corelib.emit.dynamic_methods import MAX_COPIES_PER_CONTENT
from support.harness import run_domicile, run_process

PROGRAM = """
using System;
using System.Collections.Generic;
using System.Reflection;
using System.Reflection.Emit;

static class Program
{
    static void Emit(ILGenerator il, int value)
    {
        il.Emit(OpCodes.Ldc_I4, value);
        il.Emit(OpCodes.Ret);
    }

    static Func<int> Method(int value)
    {
        var method = new DynamicMethod("Emitted", typeof(int), []);
        Emit(method.GetILGenerator(), value);
        return method.CreateDelegate<Func<int>>();
    }

    static Func<int> Built(int value)
    {
        var assembly = AssemblyBuilder.DefineDynamicAssembly(new AssemblyName("Made"), AssemblyBuilderAccess.Run);
        var type = assembly.DefineDynamicModule("Made").DefineType("Made");
        Emit(type.DefineMethod("Emitted", (MethodAttributes)0x16, typeof(int), []).GetILGenerator(), value);
        return type.CreateType().GetMethod("Emitted").CreateDelegate<Func<int>>();
    }

    static void Main(string[] args)
    {
        int value = int.Parse(args[1]), calls = int.Parse(args[2]), result = 0;
        if (args[0] == "churn")
        {
            var entries = new HashSet<object>();
            var entry = typeof(Delegate).GetField("_methodPtrAux", BindingFlags.NonPublic | BindingFlags.Instance);
            for (int count = 0; count < calls; count++)
                entries.Add(entry.GetValue(Method(value)));
            Console.WriteLine(entries.Count);
            return;
        }
        var emitted = args[0] == "method" ? Method(value) : Built(value);
        for (int count = 0; count < calls; count++)
            result = emitted();
        Console.WriteLine(result);
    }
}
"""


@pytest.fixture
def program(toolchain, tmp_path):
    """A copy of the program at a unique path, which gives it a separate image."""
    return shutil.copy(toolchain.compile(PROGRAM), tmp_path)


def run_program(program, *arguments):
    """Run `program` with `arguments`, and return its integer output and whether the engine was imported."""
    result = run_process(sys.executable, "-X", "importtime", "-m", "domicile", "run", program, *map(str, arguments))
    assert result.status == 0, result.stderr[-2000:]
    return int(result.stdout), "domicile.engine" in result.stderr


def test_image_keys_dynamic_methods_by_content(program):
    assert run_program(program, "method", 1, 1) == (1, True)
    assert run_program(program, "method", 1, 1) == (1, False)
    assert run_program(program, "method", 2, 1) == (2, True)
    assert [run_program(program, "method", value, 1) for value in (1, 2)] == [(1, False), (2, False)]


def test_late_attached_engine_compiles_uncalled_dynamic_method(program):
    assert run_program(program, "method", 3, 0) == (0, True)
    assert run_program(program, "method", 3, 1) == (3, True)


def test_changed_dynamic_assembly_invalidates_cached_code(program):
    assert [run_program(program, "built", value, 1)[0] for value in (1, 2, 1)] == [1, 2, 1]


@pytest.mark.parametrize("kind", ["method", "built"])
def test_second_run_compiles_no_methods(program, kind):
    first, second = (run_domicile("run", "--log", "--tier", "0", program, kind, "4", "1") for _ in range(2))
    assert (first.stdout, second.stdout) == ("4\n", "4\n")
    assert "Emitted" in second.stderr
    assert "domicile: compiling" not in second.stderr


@pytest.mark.parametrize("kind", ["method", "built"])
def test_worker_optimizes_emitted_code(program, kind):
    result = run_domicile("warm", "--log", program, kind, "5", "100000")
    assert result.stdout == "5\n"
    assert "Emitted" in "".join(line for line in result.stderr.splitlines() if "optimized" in line)
    assert "lost the worker" not in result.stderr


def test_collected_method_entries_are_reused(program):
    max_live_entries = MAX_COPIES_PER_CONTENT + 2 * MIN_ARENAS_BETWEEN_COLLECTIONS
    assert run_program(program, "churn", 6, 2 * max_live_entries)[0] <= max_live_entries
