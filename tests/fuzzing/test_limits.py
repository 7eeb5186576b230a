"""The limits of docs/limits.md: input up to a limit works, larger input is rejected, and work scales linearly."""

import struct
import sys

import pytest

from domicile import BadImage, Error
from domicile.cli import main
from domicile.compiler import backend, pipeline
from domicile.compiler.emitter import Tier
from domicile.compiler.ir.printer import Printer
from domicile.engine.registry import load_registrations
from domicile.ilasm import assemble, disassemble
from domicile.metadata import AssemblyFile, pe, schema
from domicile.native.symbols import get_method_symbol
from domicile.shim.file_io import read_file
from domicile.typesystem.casting import can_cast
from domicile.typesystem.errors import LoadError
from domicile.typesystem.layout import get_layout
from domicile.typesystem.system import TypeSystem
from domicile.typesystem.validation import require_loadable
from domicile.verifier.verification import verify_module
from fuzzing import stress_inputs

NULLABLE = "valuetype [System.Runtime]System.Nullable`1<valuetype Wide.S>"
ABSENT = (
    ".class public sequential sealed Wide.S extends [System.Runtime]System.ValueType implements [Absent]Absent.I { }"
)
STATIC_INVOKE = ".method public static void Invoke() runtime managed { }"
DELEGATE = ".class public sealed Wide.D extends [System.Runtime]System.MulticastDelegate"


@pytest.fixture(scope="module")
def load_module(system):
    """A function that loads IL text or an image into a type system private to this test module."""
    load_registrations()
    context = TypeSystem(system.default_context.paths, system.default_context.framework).default_context
    return lambda text: context.add_assembly(
        AssemblyFile(assemble(text) if isinstance(text, str) else text, "Wide.dll")
    )


def compile_main(module, *, to_machine_code=True):
    """Compile the entry point of `module` and return its referenced symbols, which include any load error message.

    Compilation stops at LLVM text unless `to_machine_code` is true.
    """
    compilation = pipeline.compile_to_ir(
        module.system, get_method_symbol(module.resolve_method(module.file.pe.entry_point)).name, Tier.BASELINE
    )
    text = Printer(compilation.module, with_hints=False).format_module()
    assert not to_machine_code or backend.compile_to_object(text, backend.get_host_processor(), optimizes=False)
    return " ".join(compilation.module.symbols)


def collect_error_messages(module):
    return " ".join([compile_main(module), *[finding.violation.reason for finding in verify_module(module)]])


@pytest.mark.parametrize(
    ("shape", "limit", "phrase"),
    [
        (stress_inputs.generate_inheritance, 99, "more than 100 classes"),
        (stress_inputs.generate_interface_inheritance, 99, "more than 100 deep"),
        (stress_inputs.generate_struct_nesting, 100, "more than 100 deep"),
        (stress_inputs.generate_struct_doubling, 20, "more than 1048576 references"),
        (stress_inputs.generate_sibling_catches, 500, "more than 500 deep"),
    ],
)
def test_input_at_limit_loads_and_above_limit_fails(load_module, shape, limit, phrase):
    assert phrase not in compile_main(load_module(shape(limit)), to_machine_code=False)
    assert phrase in compile_main(load_module(shape(limit + 1)), to_machine_code=False)


@pytest.mark.parametrize(("loops", "tier"), [(1000, Tier.OPTIMIZED), (1001, Tier.DEBUG)])
def test_oversized_method_is_not_optimized(load_module, loops, tier):
    module = load_module(stress_inputs.generate_loops(loops))
    name = get_method_symbol(module.resolve_method(module.file.pe.entry_point)).name
    assert pipeline.get_allowed_tier(module.system, name, Tier.OPTIMIZED) is tier


@pytest.mark.parametrize("name", stress_inputs.CYCLIC_DEFINITIONS)
def test_cyclic_definition_fails_to_load(load_module, name):
    assert "itself" in collect_error_messages(load_module(stress_inputs.CYCLIC_DEFINITIONS[name]))


@pytest.mark.parametrize(("is_doubled", "steps"), [(False, 200), (True, 13)])
def test_instantiation_depth_and_size_are_limited(load_module, is_doubled, steps):
    module = load_module(
        stress_inputs.make_program("", f".class Wide.Pair`2<A, B> extends {stress_inputs.OBJECT} {{ }}")
    )
    pair, type_ = module.find_type("Wide", "Pair`2"), module.system.object
    for _ in range(steps):
        require_loadable(type_ := pair.instantiate_type(type_, type_ if is_doubled else module.system.object))
    with pytest.raises(LoadError, match="cannot nest more than 200 deep, or consist of more than 20000 types"):
        pair.instantiate_type(type_, type_)


def patch_table_cell(image, row_type, row, column, value):
    rows, changed = AssemblyFile(image, "").tables[row_type], bytearray(image)
    struct.pack_into("<H", changed, rows._start + (row - 1) * rows.size // len(rows) + 2 * column, value)
    return bytes(changed)


def test_self_nested_type_is_rejected(load_module):
    image = assemble(stress_inputs.generate_nested_types(1))
    (nesting,) = AssemblyFile(image, "").tables[schema.NestedClassRow]
    module = load_module(patch_table_cell(image, schema.NestedClassRow, 1, 1, schema.row_of(nesting.nested)))
    with pytest.raises(BadImage, match="type nesting is cyclic"):
        str(module.get_type_definition(nesting.nested))
    module = load_module(patch_table_cell(image, schema.TypeRefRow, 1, 0, 1 << 2 | 3))
    with pytest.raises(BadImage, match="type nesting is cyclic"):
        module.resolve_type(0x01000001)


def test_nested_type_has_one_enclosing_type():
    image = assemble(".class A { .class nested public B { } .class nested public C { } }")
    first, second = AssemblyFile(image, "").tables[schema.NestedClassRow]
    twice = patch_table_cell(image, schema.NestedClassRow, 2, 0, schema.row_of(first.nested))
    assert AssemblyFile(twice, "").nested_in(second.enclosing) == [first.nested]


def test_overlapping_member_lists_raise_bad_image():
    image = assemble(" ".join(f".class {name} {{ .field int32 f }}" for name in "ABC"))
    with pytest.raises(BadImage, match="field_list column of its TYPE_DEF table is out of order"):
        AssemblyFile(patch_table_cell(image, schema.TypeDefRow, 4, 5, 1), "").fields_of(0x02000004)


def test_debug_directory_entry_count_is_limited():
    file = AssemblyFile(assemble(""), "")
    file.pe.directories[pe.DEBUG_DIRECTORY] = pe.Directory(file.pe.metadata.rva, 17 * pe.DEBUG_ENTRY.size)
    with pytest.raises(BadImage, match="more than 16 entries"):
        file.pe.read_debug_entries()


def test_cast_handles_deeply_nested_arrays(system):
    narrow, wide = system.get_core_type("System.String"), system.object
    for _ in range(100):
        narrow, wide = narrow.vector, wide.vector
    assert can_cast(narrow, wide)
    assert not can_cast(wide, narrow)


def test_cyclic_variance_check_terminates(load_module):
    """Check that `can_cast` terminates on cyclic contravariant interfaces.

    Each step branches twice, so a search without a visited set would take exponential time.
    """
    interfaces = "class In`1<class In`1<class C>>, class In`1<class In`1<class D>>"
    module = load_module(
        f".class interface abstract In`1<-T> {{ }} .class C implements {interfaces} {{ }} .class D extends C {{ }}"
    )
    source = module.find_type("", "C")
    assert not can_cast(source, module.find_type("", "In`1").instantiate_type(source))


@pytest.mark.parametrize(
    ("rest", "phrase"),
    [
        ("implements IOdd { }", "an interface, and extends a class"),
        ("implements class INeeds`1<int32> { }", "violates a constraint"),
        ("{ .field valuetype Holder`1<class INeeds`1<int32>[]> f }", "violates a constraint"),
        (
            f"implements I {{ .override I::M with instance int32 {stress_inputs.OBJECT}::GetHashCode() }}",
            "of another type",
        ),
    ],
    ids=["base", "interface", "field", "override"],
)
def test_invalid_struct_fails_to_load(load_module, rest, phrase):
    """Check that the struct whose declaration ends in `rest` raises a `LoadError` that matches `phrase`.

    The loader must reject the struct: boxing uses none of its members, so the verifier may never inspect it.
    """
    module = load_module(f"""
        .class interface abstract IOdd extends [System.Runtime]System.Exception {{ }}
        .class interface abstract INeeds`1<class T> {{ }}
        .class interface abstract I {{ .method public abstract virtual instance int32 M() {{ }} }}
        .class sealed Holder`1<T> extends [System.Runtime]System.ValueType {{ }}
        .class sealed S extends [System.Runtime]System.ValueType {rest}""")
    module.is_trusted = False
    with pytest.raises(LoadError, match=phrase):
        require_loadable(module.find_type("", "S"))


def test_value_type_field_encoded_as_class_fails_to_load(load_module):
    module = load_module(".class C { .field class [System.Runtime]System.Guid f }")
    with pytest.raises(LoadError, match=r"declares the value type 'System.Guid' as a class"):
        _ = module.find_type("", "C").get_field("f").type


def test_enum_has_size_of_underlying_type(load_module):
    text = ".class explicit sealed E extends [System.Runtime]System.Enum { .size 64 .field [8] int16 value__ }"
    assert get_layout(load_module(text).find_type("", "E")).size == 2


def test_invalid_packing_fails_to_load(load_module):
    text = ".class sequential sealed S extends [System.Runtime]System.ValueType { .pack 3 .field int64 f }"
    with pytest.raises(LoadError, match="its packing, 3, is not one of"):
        require_loadable(load_module(text).find_type("", "S"))


def test_byref_stays_aligned_in_packed_struct(load_module):
    mark = ".custom instance void [System.Runtime]System.Runtime.CompilerServices.IsByRefLikeAttribute::.ctor()"
    fields = ".field uint8 a .field int32& b .field uint8 c"
    text = f".class sequential sealed S extends [System.Runtime]System.ValueType {{ {mark} .pack 1 {fields} }}"
    layout = get_layout(load_module(text).find_type("", "S"))
    assert (layout.byrefs, layout.size) == ([8], 24)


def test_recursive_signature_is_rejected(load_module):
    image = assemble(stress_inputs.make_program("ldtoken class Wide.Program[] pop"))
    assert image.count(vector_of_program := b"\x03\x1d\x12\x08") == 1
    assert "uses the TypeSpec" in collect_error_messages(
        load_module(image.replace(vector_of_program, b"\x03\x1d\x12\x06"))
    )


def test_load_failure_within_instruction_yields_valid_code(load_module):
    code = f".locals init ({NULLABLE} maybe) ldloca maybe pop ldloc maybe box {NULLABLE} pop"
    assert "Could not load file or assembly 'Absent" in compile_main(
        load_module(stress_inputs.make_program(code, ABSENT))
    )


def test_type_with_unloadable_interface_fails_to_load(load_module):
    interface = (
        f".class public interface abstract Wide.I {{ .field public {NULLABLE.replace('Wide.S', '[Absent]S')} f }}"
    )
    text = stress_inputs.make_program(
        stress_inputs.make_newobj("C"), interface + stress_inputs.make_class("C", more="implements Wide.I")
    )
    assert "Could not load file or assembly 'Absent" in compile_main(load_module(text))


def test_static_method_cannot_occupy_virtual_slot(load_module):
    method = (
        f".method public static virtual void M() {{ .override method instance void "
        f"{stress_inputs.OBJECT}::Finalize() ret }}"
    )
    assert "not a virtual instance method" in collect_error_messages(
        load_module(stress_inputs.make_program("", stress_inputs.make_class("C", method)))
    )


def test_delegate_method_with_invalid_signature_fails_to_load(load_module):
    text = stress_inputs.make_program("call void Wide.D::Invoke()", f"{DELEGATE} {{ {STATIC_INVOKE} }}")
    assert "cannot implement the method" in compile_main(load_module(text))


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        (stress_inputs.generate_doubling_macros(60), "nest too deeply"),
        (stress_inputs.generate_aliases(60, "class P`2<A{n}, A{n}>"), "more than 20000 types"),
        (stress_inputs.generate_aliases(5000, "int32 modopt(A{n})"), "more than 100 deep"),
        (stress_inputs.make_program(f"ldtoken [A]B{'/B' * 5000}"), "more than 100 deep"),
        (stress_inputs.make_program("{" * 5000), "nest too deeply"),
        (".data int64[1000000000]", "a number from 0 to 16777216"),
    ],
    ids=["macros", "wide aliases", "deep aliases", "nested names", "blocks", "data"],
)
def test_excessive_expansion_or_nesting_is_rejected(text, phrase):
    with pytest.raises(Error, match=phrase):
        assemble(text)


def test_exponential_includes_are_rejected(tmp_path):
    for number in range(40):
        (tmp_path / str(number)).write_text(f'#include "{number + 1}"\n' * 2 * (number < 39))
    with pytest.raises(Error, match="more than 10000 files"):
        assemble('#include "0"', str(tmp_path / "main.il"))


def test_deeply_nested_handlers_round_trip():
    text = disassemble(AssemblyFile(assemble(stress_inputs.generate_try_nesting(400)), "Wide.dll")).text
    assert disassemble(AssemblyFile(assemble(text), "Wide.dll")).text == text


def test_name_length_is_limited():
    image = assemble(f".class {'N' * 65536} {{ }} .class {'M' * 65537} {{ }}")
    assert len(AssemblyFile(image, "").type_name(0x02000002)) == 65536
    with pytest.raises(BadImage, match="65,536 bytes"):
        AssemblyFile(image, "").type_name(0x02000003)


def test_input_file_size_is_limited(tmp_path, capsys):
    (path := tmp_path / "words").write_bytes(b"a " * 10_001)
    assert read_file(path, 20_002) == path.read_bytes()
    with pytest.raises(OSError, match="limit of 20,001 bytes"):
        read_file(path, 20_001)
    assert [main([f"@{path}"]), main(["@/dev/zero"])] == [2, 2]
    many, endless = capsys.readouterr().err.splitlines()
    assert "more than 10,000 arguments" in many
    assert "limit of 262,144 bytes" in endless


def count_python_calls(load, text):
    """Return the number of profiler events while verifying and compiling the module that `load` builds from `text`.

    This is a deterministic measure of work.
    """
    count, module = 0, load(text)

    def count_event(*_):
        nonlocal count
        count += 1

    sys.setprofile(count_event)
    try:
        list(verify_module(module))
        compile_main(module, to_machine_code=False)
    finally:
        sys.setprofile(None)
    return count


@pytest.mark.parametrize("shape", stress_inputs.TYPICAL_SIZES)
def test_work_scales_linearly_with_input(load_module, shape):
    # The first measurement includes loading the framework's types, and is discarded.
    _, small, large = (count_python_calls(load_module, shape(size)) for size in (4, 12, 120))
    assert small < large < 11 * small
