"""Reflection tests that need several assemblies, or whose result differs from `dotnet`'s.

See also programs/reflect_*.cs.
"""

import shutil

import pytest

from support.harness import assert_same_output, run_domicile

USING = "using System; using System.Reflection; using System.Reflection.Emit; using System.Runtime.InteropServices;"

TYPE_MAPS = """
[assembly: TypeMapAssemblyTarget<object>("First")]
[assembly: TypeMapAssemblyTarget<object>("Second")]

var names = TypeMapping.GetOrCreateExternalTypeMapping<object>();
foreach (string name in new[] { "First", "Second", "Third" })
    Console.WriteLine(names.TryGetValue(name, out _));
"""

NESTING = """
byte[] level = Convert.FromHexString(args[0]), value = new byte[2 + level.Length * int.Parse(args[1]) + 4];
value[0] = 1;
for (int index = 2; index < value.Length - 4; index++) value[index] = level[(index - 2) % level.Length];
value[^4] = 5;  // A byte, its value, and no named arguments.
var assembly = AssemblyBuilder.DefineDynamicAssembly(new AssemblyName("Made"), AssemblyBuilderAccess.Run);
assembly.SetCustomAttribute(typeof(Holding).GetConstructors()[0], value);
try { Console.Write(Attribute.GetCustomAttribute(assembly, typeof(Holding)).GetType()); }
catch (CustomAttributeFormatException) { Console.Write("refused"); }

public class Holding(object value) : Attribute { public object Value => value; }
"""


def test_type_maps_include_all_target_assemblies(toolchain, tmp_path):
    program = toolchain.compile(USING + TYPE_MAPS)
    shutil.copytree(program.parent, tmp_path, dirs_exist_ok=True)
    for name, target in {"First": "Third", "Second": "First", "Third": "Second"}.items():
        attributes = f'[assembly: TypeMap<object>("{name}", typeof(int)), TypeMapAssemblyTarget<object>("{target}")]'
        shutil.copy(toolchain.compile_library(USING + attributes, name=name), tmp_path)
    expected = toolchain.run_dotnet(tmp_path / program.name)
    assert expected.stdout == "True\n" * 3
    assert_same_output(run_domicile("run", tmp_path / program.name), expected)


@pytest.mark.parametrize(
    ("level", "depth", "expected"),
    [
        pytest.param("1D5101000000", 40, "Holding", id="arrays of objects"),
        pytest.param("1D5101000000", 1_000_000, "refused", id="too many of them"),
        pytest.param("51", 3_000_000, "refused", id="boxes"),
        pytest.param("1D", 3_000_000, "refused", id="array types"),
    ],
)
def test_deeply_nested_attribute_is_rejected(toolchain, level, depth, expected):
    result = run_domicile("run", toolchain.compile(USING + NESTING), level, str(depth))
    assert (result.status, result.stdout) == (0, expected), result.stderr[:500]
