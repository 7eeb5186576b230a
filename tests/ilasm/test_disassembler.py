from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from domicile.errors import Error
from domicile.ilasm import assemble, assemble_file, disassemble, literals
from domicile.metadata import AssemblyFile, schema
from support.round_trip import list_framework_assemblies, reassemble_image

SHOP = """
namespace Shop;
public class Cart
{
    public int Add(int count)
    {
        int doubled = count * 2;
        return doubled;
    }
    public void AddAll() { }
    public class Line { public void Add() { } }
}
"""
deterministic_settings = settings(derandomize=True, database=None, deadline=None, max_examples=60)
names = st.text(st.sampled_from("ab.'\"\\/ \n<1é\u202e😀"), min_size=1) | st.sampled_from(["class", "ret", ".ctor"])


def assemble_module(text):
    return AssemblyFile(assemble(text), "module.dll")


def test_all_features_round_trip():
    file = AssemblyFile(assemble_file(str(Path(__file__).with_name("features.il"))).image, "features.dll")
    reassemble_image(file)
    text = disassemble(file).text
    for expected in [
        ".assembly extern Other as 'Other#2'",
        "Shop.'Odd name'<+ class .ctor (class [mscorlib]System.IComparable`1<!U>) T, valuetype U>",
        "int32 modreq([mscorlib]V) modopt([Other]Thing)[0...4,-2...,][...][]* shapes",
        '= "tab\\t\\"quote\\" A é\\000"',
        "float32(0xFFC00001)",
        "marshal(lpwstr[3+1]) 'out'",
        "marshal({ 77 01 })",
        "call       vararg void Print(string, ..., int32)",
        "ldsfld     int32 Shop.'Odd name'::twin$PST0400000C",
        ".custom ([Other]Thing) instance void",
        ".class nested assembly auto ansi InModule",
        "= bytearray (01 00 00 00 01 00 00 00 61 00 62 00 01 02 03 04)",
    ]:
        assert expected in text


@pytest.mark.parametrize("name", ["System.Console", "System.Threading.Channels", "System.Runtime"])
def test_framework_assembly_round_trips(toolchain, name):
    (path,) = (path for path in list_framework_assemblies() if path.stem == name)
    assert AssemblyFile(reassemble_image(AssemblyFile.open(str(path))), name).name.name == name


@deterministic_settings
@given(st.just("") | names, names, names, names)
def test_arbitrary_identifier_round_trips(namespace, outer, inner, member):
    nested = (
        f".class {literals.format_qualified_name('', inner, nested=True)} {{ .field private int8 "
        f"{literals.format_dotted_name(member)} }}"
    )
    file = assemble_module(f".class {literals.format_qualified_name(namespace, outer, nested=False)} {{ {nested} }}")
    assert [row[1:3] for row in file.tables[schema.TypeDefRow]][1:] == [(outer, namespace), (inner, "")]
    assert [row.name for row in file.tables[schema.FieldRow]] == [member]
    reassemble_image(file)


@deterministic_settings
@given(
    st.text(st.characters(exclude_categories=())), st.binary(min_size=4, max_size=4), st.binary(min_size=8, max_size=8)
)
def test_arbitrary_literal_round_trips(text, single, double):
    code = f"ldc.r4 ({single.hex(' ')}) ldc.r8 ({double.hex(' ')}) ldstr {literals.format_string_literal(text, '')}"
    copy = AssemblyFile(reassemble_image(assemble_module(f".method void M() {{ {code} }}")), "copy")
    body = copy.body(copy.tables[schema.MethodDefRow][0x06000001].rva).code
    assert (body[1:5], body[6:14]) == (single, double)
    decoded = copy.tables.user_string(int.from_bytes(body[15:], "little"))
    assert decoded.encode("utf-16", "surrogatepass") == text.encode("utf-16", "surrogatepass")


@deterministic_settings
@given(
    st.lists(st.tuples(st.sampled_from(["finally", "catch [a]A", "filter 2"]), *[st.integers(0, 3)] * 4), max_size=4)
)
def test_arbitrary_exception_clauses_round_trip(clauses):
    lines = [
        f".try {a} to {a + b} {kind} handler {a + b + c // 3} to {a + b + c // 3 + d}" for kind, a, b, c, d in clauses
    ]
    reassemble_image(assemble_module(f".method void M() {{ {'nop ' * 8} {' '.join(lines)} }}"))


def test_invalid_il_is_disassembled_verbatim():
    file = assemble_module(".method void M() { call 0x0A000063 br.s 1 ldc.i4 0 .emitbyte 0xA6 }")
    text = disassemble(file).text
    assert "call       0x0a000063 // invalid token" in text
    assert "br.s       1\n" in text
    assert ".emitbyte  0xa6" in text
    reassemble_image(file)


@pytest.mark.parametrize(
    ("pattern", "count"), [("Add", 2), ("Cart::Add*", 2), ("Shop.Cart::Add", 1), ("Cart/Line::*", 2), ("*::AddAll", 1)]
)
def test_methods_are_selected_by_pattern(toolchain, pattern, count):
    file = AssemblyFile.open(str(toolchain.compile_library(SHOP)))
    assert disassemble(file, method=pattern).text.count(".method ") == count


def test_pattern_without_match_raises_error():
    with pytest.raises(Error, match=r"no method of .* matches Absent"):
        disassemble(assemble_module(""), method="Absent")


def test_modified_source_file_is_not_quoted(tmp_path):
    source = tmp_path / "a.il"
    source.write_text(".method void M() { .locals (int8 counter)\n ldloc.s counter }")
    image, pdb, _ = assemble_file(str(source), debug=True)
    (tmp_path / "a.pdb").write_bytes(pdb)
    file = AssemblyFile(image, str(tmp_path / "a.dll"))
    assert "// a.il:2  ldloc.s\n  IL_0000:  ldloc.s    counter" in disassemble(file, source=True).text
    source.write_text("\n private")
    assert "// a.il:2\n" in disassemble(file, source=True).text
