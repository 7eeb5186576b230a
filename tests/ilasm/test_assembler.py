import random
import re
from pathlib import Path

import pytest

from domicile.errors import Error
from domicile.ilasm import SourceError, assemble, assemble_file, disassemble
from domicile.metadata import AssemblyFile, schema
from domicile.metadata.pdb import PortablePdb

FEATURES = Path(__file__).with_name("features.il")


def assemble_module(text):
    return AssemblyFile(assemble(text), "module.dll")


def assemble_body(instructions):
    file = assemble_module(f".method void M(int32 a, int32 b) {{ {instructions} }}")
    return file.body(file.tables[schema.MethodDefRow][0x06000001].rva)


@pytest.mark.parametrize(
    ("instructions", "code"),
    [
        ("ldc.i4 -1 ldc.i4 0xFFFFFFFF ldc.i4 010", "20ffffffff 20ffffffff 2008000000"),
        ("ldc.i4.s 0xFF ldc.i4.M1", "1fff 15"),
        ("ldc.r4 1 ldc.r4 float32(1) ldc.r4 (01 02 03 04) ldc.r4 1e60", "220000803f 2201000000 2201020304 220000807f"),
        ("ldc.r8 float32(0.5) ldc.r8 .5 ldc.r8 -0.", "23000000000000e03f 23000000000000e03f 230000000000000080"),
        ("ldarg b ldarg.s a", "fe090100 0e00"),
        (".locals (int8 x) { .locals (int8 x) ldloc.s x } ldloc.s x", "1101 1100"),
        ("A: br.s A br B switch (A, B) B: ret", "2bfe 380d000000 4502000000ecffffff00000000 2a"),
        ("add: /* sub */ br.s add // mul\n", "2bfe"),
        ("unaligned. 4 volatile. ldind.u8 endfault", "fe1204 fe13 4c dc"),
        ('\n#define X "dup Y"\n#define Y "pop"\n#ifdef X\nX\n#else\nnop\n#endif\n#ifndef X\nnop\n#endif\n', "25 26"),
    ],
)
def test_instructions_are_encoded(instructions, code):
    assert assemble_body(instructions).code == bytes.fromhex(code)


@pytest.mark.parametrize(
    ("written", "signature"),
    [
        ("native unsigned int", "19"),
        ("class [mscorlib]System.String[]", "1d0e"),
        ("value class [a]B&", "101105"),
        ("int32[2, -3...]", "14 08 02 0102 02007b"),
        ("class [a]B<!0, !!1>", "15 1205 02 1300 1e01"),
        ("int32 modreq([a]B) *", "0f 1f05 08"),
        ("method instance void* *(int8)", "1b 20 01 0f01 04"),
    ],
)
def test_types_are_encoded(written, signature):
    (field,) = assemble_module(f".field {written} f").tables[schema.FieldRow]
    assert field.signature == bytes.fromhex("06" + signature)


def test_type_without_class_keyword_is_resolved(toolchain, tmp_path):
    (tmp_path / "Near.dll").write_bytes(assemble(".class public A { .class nested public enum B {} }", "Near.il"))
    fields = ".field [Near]A/B a .field [mscorlib]System.Collections.Generic.List`1<[System.Runtime]System.Guid> b"
    fields += " .class value Own {} .field class Own c"
    text = disassemble(AssemblyFile(assemble(fields, str(tmp_path / "a.il")), "a.dll")).text
    assert "valuetype [Near]A/B a" in text
    assert "valuetype Own c" in text
    assert "class [mscorlib]System.Collections.Generic.List`1<valuetype [System.Runtime]System.Guid> b" in text


def test_inner_clauses_come_first():
    clauses = assemble_body(".try { nop } catch [a]A { nop } catch [a]B { .try { nop } finally { nop } }").clauses
    assert [clause.handler for clause in clauses] == [range(3, 4), range(1, 2), range(2, 4)]


def test_symbolic_attribute_arguments_are_encoded():
    file = AssemblyFile(assemble_file(str(FEATURES)).image, "features.dll")
    value = file.attribute(file.fields_of(file.types["Shop.Odd name"])[0], "Mark")
    fixed = b"\xff\xff\xff\xff\x01s\x0aA+B, Other\x02\x01\x02\0\0\0\x01\x02"
    assert value == b"\x01\0" + fixed + b"\x01\0\x53\x55\x08E, Other\x01F\x02\0\0\0"


def test_implicit_ilasm_defaults_are_applied():
    text = disassemble(assemble_module(".class value V { .class N {} .method void .ctor() { ret } }")).text
    assert ".assembly module\n" in text
    assert ".class private auto ansi sealed V\n       extends [mscorlib]System.ValueType" in text
    assert ".class nested private auto ansi N" in text
    assert "specialname rtspecialname\n          instance void .ctor()" in text


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (".method void M() { ^ldarg.00 }", "ldarg.00 is not an instruction; did you mean ldarg.0?"),
        (".method void M() { br ^Nowhere }", "no label Nowhere"),
        (".method void M() { A: nop\n^A: ret }", "defined twice"),
        (".method void M() { br.s ^A" + " nop" * 128 + " A: ret }", "too far for a short branch"),
        (".method void M() { ldloc ^x }", "no local named x is in scope"),
        (".method void M() { ldc.i4.s ^256 }", "does not fit in 8 bits"),
        (".method void M() { box ^Missing }", "defines no type Missing"),
        (".method void M() { call ^void N() }", "no global method N"),
        ('.method void M() { ldstr ^"open\n }', "string is never closed"),
        (".method void M() { box !!^T }", "no generic parameter named T is in scope"),
        (".method void M() {} .method void ^M() {}", "already has a M"),
        (".method void M() { .entrypoint } .method void N() { ^.entrypoint }", "entry point already"),
        (".method void M() {\n  ret\n^", "found the end of the file"),
        (".field static ^[a]B f", "write `class` or `valuetype` before this type, or put a.dll"),
        ("^/* open", "comment is never closed"),
        (".data D = bytearray (01 ^XY)", "a hexadecimal byte"),
        (".mresource ^public absent {}", "cannot read the resource"),
        ('#include ^"absent.il"', "cannot read absent.il"),
        ('#define A "A"\nA', "nest too deeply"),
        (".method void M() " + "{" * 5000, "nest too deeply"),
        (".field int32" + "[]" * 200 + " f", "more than 100 deep"),
    ],
    ids=lambda text: text[:30],
)
def test_source_error_has_reason_and_position(text, reason):
    """Check that assembling `text` raises a `SourceError` that contains `reason`.

    A caret in `text` marks the expected error position.
    """
    with pytest.raises(SourceError, match=re.escape(reason)) as caught:
        assemble(text.replace("^", ""))
    if "^" in text:
        lines = text.partition("^")[0].split("\n")
        assert (caught.value.line, caught.value.column) == (len(lines), len(lines[-1]) + 1)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_encoding_and_newlines_do_not_change_image(tmp_path, encoding, newline):
    path = tmp_path / FEATURES.name
    path.write_text(FEATURES.read_text("utf-8"), encoding, newline=newline)
    assert assemble_file(str(path)).image == assemble_file(str(FEATURES)).image


def test_invalid_utf8_is_allowed_only_in_comments(tmp_path):
    path = tmp_path / "latin.il"
    path.write_bytes(b'// caf\xe9\n.field string f = "caf\xe9"')
    with pytest.raises(SourceError, match=r"latin.il:2:19: this string is not valid UTF-8"):
        assemble_file(str(path))
    path.write_bytes(b".class A { .field string caf\xe9 }")
    with pytest.raises(SourceError, match=r"latin.il:1:29: this is not valid UTF-8"):
        assemble_file(str(path))


def test_undeclared_member_produces_warning(tmp_path):
    path = tmp_path / "typo.il"
    path.write_text(
        ".class A { .field static int8 x } .class B extends A {} .method void M() { ldsfld int8 B::x ldsfld int8 B::y }"
    )
    (warning,) = assemble_file(str(path)).warnings
    assert "B declares no field y" in warning


def test_debug_information_follows_line_directives(tmp_path):
    path = tmp_path / "lines.il"
    path.write_text(
        ".method void A() {\n  .locals (int8 x)\n  nop\n    ret }\n"
        ".method void B() { .line 9,10:5,2 '/a.cs' nop nop .line 0xFEEFEE nop .line 3 '/b.cs' ret }"
    )
    pdb = PortablePdb(assemble_file(str(path), debug=True).pdb, "lines.pdb")
    assert pdb.source_line(0x06000001, 1) == (str(path), 4, 5)
    assert pdb.local_names(0x06000001) == {0: "x"}
    assert [pdb.source_line(0x06000002, offset) for offset in range(4)] == [("/a.cs", 9, 5)] * 3 + [("/b.cs", 3, 1)]


def test_large_tables_use_wide_indexes():
    count = 70_000
    file = assemble_module(
        "".join(f".field int32 field{number}\n" for number in range(count)) + ".class Last { .field int8 f }"
    )
    assert [file.tables[schema.FieldRow][token].name for token in file.fields_of(file.types["Last"])] == ["f"]


@pytest.mark.parametrize("seed", range(4))
def test_mutated_text_assembles_or_raises_error(seed):
    rng, tokens = random.Random(seed), re.findall(r"\w+|\s+|.", FEATURES.read_text("utf-8"))
    rejected_count = 0
    for _ in range(60):
        corrupted = list(tokens)
        corrupted[rng.randrange(len(tokens))] = rng.choice([*tokens, "", "-1", "99999999999", "1.5"])
        try:
            assemble("".join(corrupted))
        except Error:
            rejected_count += 1
    assert rejected_count


def test_non_utf8_output_name_is_accepted(tmp_path):
    (source := tmp_path / "empty.il").write_text("")
    assert b"caf\xe9.pdb\0" in assemble_file(str(source), "caf\udce9.dll", debug=True).image
