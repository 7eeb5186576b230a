import shutil

import pytest

from domicile.ilasm import obfuscate
from domicile.metadata import AssemblyFile
from support.harness import assert_same_output

PROGRAM = """
using System;
using System.Reflection;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Text.Json;
using System.Threading.Tasks;

public class Api { public void Open() { } protected void Guarded() { } internal void Shared() { } void Closed() { } }
enum Colour { Crimson }
class Point { public int Across { get; set; } = 3; public int Down = 4; }
[Serializable] class Saved : SavedBase { int stored; }
class SavedBase { int inherited; }
class Vault<TSecret>
{
    TSecret treasure;
    int Visits { get; set; }
    internal TSecret Swap(TSecret replacement) { Visits++; (var old, treasure) = (treasure, replacement); return old; }
    public override string ToString() => "shut";
}
class Target { int peeked = 5; static int ByName() => 6; }
class Marked { }
class NoteAttribute(Type type) : Attribute { public Type Type => type; }

[Note(typeof(Marked))]
static class Program
{
    static ReadOnlySpan<long> Primes => [2, 3, 5, 7];
    [DllImport("libc")] static extern int abs(int value);
    [UnsafeAccessor(UnsafeAccessorKind.Field)] static extern ref int peeked(Target target);
    static async Task<int> Calculate() { await Task.Yield(); return 7; }

    static void Main()
    {
        var vault = new Vault<int>();
        vault.Swap(1);
        Console.WriteLine($"{vault.Swap(2)} {vault} {Colour.Crimson} {Primes[3]} {abs(-2)} {peeked(new Target())}");
        Console.WriteLine(JsonSerializer.Serialize(new Point(), new JsonSerializerOptions { IncludeFields = true }));
        Console.WriteLine(JsonSerializer.Serialize(new { Anonymous = Calculate().Result }));
        Console.WriteLine(Type.GetType("Target").GetMethod("ByName", (BindingFlags)40).Invoke(null, null));
        Console.WriteLine(typeof(Program).GetCustomAttribute<NoteAttribute>().Type == typeof(Marked));
        var calculate = ((Func<Task<int>>)Calculate).Method;
        Console.WriteLine(calculate.GetCustomAttribute<AsyncStateMachineAttribute>().StateMachineType.IsNested);
    }
}
"""


@pytest.fixture(scope="module")
def original(toolchain):
    return toolchain.compile(PROGRAM)


def test_obfuscated_program_has_same_output(toolchain, original, tmp_path):
    shutil.copytree(original.parent, tmp_path, dirs_exist_ok=True)
    (tmp_path / original.name).write_bytes(obfuscate(AssemblyFile.open(str(original))).image)
    expected = toolchain.run_dotnet(original)
    assert expected.status == 0
    assert_same_output(toolchain.run_dotnet(tmp_path / original.name), expected)


def test_only_private_names_are_removed(original):
    image = obfuscate(AssemblyFile.open(str(original))).image
    removed_names = "Closed Shared Vault TSecret treasure Visits Swap replacement Calculate Primes Program.pdb"
    preserved_names = (
        "Api Open Guarded Crimson Across Down Saved stored inherited ToString Target ByName peeked Marked abs"
    )
    assert [name for name in removed_names.split() if name.encode() in image] == []
    assert [name for name in preserved_names.split() if name.encode() + b"\0" not in image] == []


def test_rename_map_links_new_and_old_names(original):
    file = AssemblyFile.open(str(original))
    image, renamings = obfuscate(file)
    types = AssemblyFile(image, "copy").types
    (vault,) = (renaming for renaming in renamings if renaming.old == "Vault`1")
    assert (vault.kind, vault.new[-2:], types[vault.new]) == ("type", "`1", file.types["Vault`1"])
    assert len({renaming.new for renaming in renamings}) == len(renamings)


def test_internal_names_are_preserved_for_friend_assemblies(toolchain):
    source = '[assembly: System.Runtime.CompilerServices.InternalsVisibleTo("F")] class A { internal int b; int c; }'
    renamings = obfuscate(AssemblyFile.open(str(toolchain.compile_library(source)))).renamings
    assert [renaming.old for renaming in renamings] == ["A::c"]
