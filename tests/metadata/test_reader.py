import random
import shutil

import pytest

from domicile.errors import BadImage
from domicile.ilasm import assemble, assemble_file, disassemble
from domicile.metadata import AssemblyFile, schema
from domicile.metadata import signatures as sigs
from domicile.metadata.body import ClauseKind
from domicile.metadata.flags import ElementType
from domicile.metadata.instructions import read_instructions
from domicile.metadata.opcodes import Op
from domicile.metadata.pdb import PortablePdb
from support.harness import TESTS

SHOP = """[assembly: System.Reflection.AssemblyVersion("1.2.3.4")]
namespace Shop;
public class Cart<TItem>
{
    public const double Tax = 0.25;
    public const string Currency = "€";
    public int Count { get; }
    public event System.Action Changed;
    [System.Obsolete("old")]
    public string Add(TItem item)
    {
        var receipt = "added";
        try { Changed(); }
        finally { receipt += item; }
        return receipt;
    }
    public class Line { }
}
"""


@pytest.fixture(scope="module")
def shop(toolchain):
    return AssemblyFile.open(str(toolchain.compile_library(SHOP, "-optimize-", name="Shop")))


def find_add_method(file):
    methods = file.tables[schema.MethodDefRow]
    return next(token for token in file.methods_of(file.types["Shop.Cart`1"]) if methods[token].name == "Add")


def test_manifest_is_read(shop):
    assert str(shop.name) == "Shop 1.2.3.4"
    assert "System.Runtime" in [reference.name for reference in shop.references]


def test_types_and_members_are_read(shop):
    cart, tables = shop.types["Shop.Cart`1"], shop.tables
    assert shop.nested_in(cart) == [shop.types["Shop.Cart`1+Line"]]
    assert shop.full_name(tables[schema.TypeDefRow][cart].extends) == "System.Object"
    assert [shop.constant_of(token) for token in shop.fields_of(cart)] == [0.25, "€", None, None]
    assert [tables[schema.PropertyRow][token].name for token in shop.properties_of(cart)] == ["Count"]
    assert [tables[schema.EventRow][token].name for token in shop.events_of(cart)] == ["Changed"]
    assert [tables[schema.GenericParamRow][token].name for token in shop.generic_parameters_of(cart)] == ["TItem"]
    assert shop.owner_of(find_add_method(shop)) == cart
    assert shop.attribute(find_add_method(shop), "System.ObsoleteAttribute") == b"\x01\0\x03old\0\0"


def test_signature_and_body_are_read(shop):
    row = shop.tables[schema.MethodDefRow][find_add_method(shop)]
    assert sigs.method_signature(row.signature).parameters == (sigs.VariableSig(ElementType.VAR, 0),)
    body = shop.body(row.rva)
    assert [clause.kind for clause in body.clauses] == [ClauseKind.FINALLY]
    literals = [token for _, op, token in read_instructions(body.code) if op is Op.LDSTR]
    assert list(map(shop.tables.user_string, literals)) == ["added"]


@pytest.mark.parametrize("kind", ["portable", "embedded"])
def test_source_lines_are_read_from_pdb(toolchain, kind):
    file = AssemblyFile.open(str(toolchain.compile_library(SHOP, "-optimize-", f"-debug:{kind}", name="Shop")))
    pdb, method = PortablePdb.of(file), find_add_method(file)
    path, line, column = pdb.source_line(method, 2)
    assert (path.rpartition("/")[2], line, column) == ("Shop.cs", 12, 9)
    assert pdb.local_names(method) == {0: "receipt"}
    assert pdb.source_line(0x06001000, 0) is None


def test_mismatched_pdb_is_ignored(toolchain, shop, tmp_path):
    shutil.copy(shop.path, tmp_path)
    shutil.copy(toolchain.compile_library("\n" + SHOP, name="Shop").with_suffix(".pdb"), tmp_path)
    assert PortablePdb.of(AssemblyFile.open(str(tmp_path / "Shop.dll"))) is None


@pytest.mark.parametrize(
    ("content", "reason"),
    [(b"", "it is empty"), (b"\x7fELF", "native Linux binary"), (b"text", "no PE header"), (b"MZ", "truncated")],
)
def test_non_assembly_error_names_file_format(content, reason):
    with pytest.raises(BadImage, match=reason):
        AssemblyFile(content, "file")


def test_truncated_assembly_raises_bad_image(shop):
    for size in range(0, len(shop.pe.content), 13):
        with pytest.raises(BadImage):
            AssemblyFile(shop.pe.content[:size], "file")


def count_rejections(content, read, seed, trials=150):
    """Pass `trials` mutations of `content` to `read`, and return how many raise `BadImage`.

    `seed` determines the mutations. Other exceptions propagate.
    """
    rng, rejected_count = random.Random(seed), 0
    for _ in range(trials):
        corrupted = bytearray(content)
        for _ in range(rng.choice([1, 2, 8])):
            corrupted[rng.randrange(len(corrupted))] = rng.choice([0, 1, 0xFF, rng.randrange(256)])
        try:
            read(bytes(corrupted))
        except BadImage:
            rejected_count += 1
    return rejected_count


def read_all_metadata(content):
    file = AssemblyFile(content, "damaged.dll")
    disassemble(file, source=True).text.encode()
    for row_type in schema.ROW_TYPES.values():
        list(file.tables[row_type])
    return file.name, file.types, [file.constant_of(token) for token in file.tables[schema.FieldRow].tokens]


@pytest.mark.parametrize("seed", range(2))
def test_corrupt_assembly_raises_bad_image(toolchain, seed):
    assert count_rejections(toolchain.compile_library(SHOP, "-debug:embedded").read_bytes(), read_all_metadata, seed)
    assert count_rejections(assemble_file(str(TESTS / "ilasm" / "features.il")).image, read_all_metadata, seed)


def test_corrupt_pdb_raises_bad_image(shop):
    def read_pdb(content):
        pdb = PortablePdb(content, "damaged.pdb")
        return [
            (pdb.source_line(token, 5), pdb.local_names(token)) for token in shop.tables[schema.MethodDefRow].tokens
        ]

    assert count_rejections(PortablePdb.of(shop).tables.content, read_pdb, 0, trials=500)


def test_literals_and_parameter_names_are_read():
    text = '.method void M(int32, int32 second) { ldstr "one" ldstr "" ldstr "one" ldstr "é" }'
    file = AssemblyFile(assemble(text), "M.dll")
    assert list(file.tables.literals()) == ["one", "", "é"]
    assert file.parameter_names(0x06000001) == {2: "second"}
    assert file.parameters_by_position(0x06000001) == {2: 0x08000001}
