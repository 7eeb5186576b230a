import pytest

from domicile.errors import BadImage, Error
from domicile.metadata import AssemblyFile, schema
from domicile.metadata import signatures as sigs
from domicile.metadata.blob import BlobReader
from domicile.metadata.body import Clause, ClauseKind, MethodBody
from domicile.metadata.tables import Metadata
from domicile.metadata.writer import blobs
from domicile.metadata.writer.image import DATA_RVA, ImageOptions, ImageWriter
from domicile.metadata.writer.tables import MetadataWriter
from support.round_trip import list_framework_assemblies


def round_trip_metadata(writer):
    content = writer.serialize("v")
    return Metadata(content, 0, len(content), BadImage)


@pytest.fixture(scope="module")
def library(toolchain):
    return AssemblyFile.open(str(next(path for path in list_framework_assemblies() if path.stem == "System.Linq")))


@pytest.mark.parametrize(("value", "encoded"), [(3, "03"), (0x80, "8080"), (0x3FFF, "bfff"), (0x4000, "c0004000")])
def test_unsigned_integers_round_trip(value, encoded):
    assert blobs.encode_unsigned(value).hex() == encoded
    assert BlobReader(bytes.fromhex(encoded)).read_unsigned() == value


@pytest.mark.parametrize(
    ("value", "encoded"), [(3, "06"), (-3, "7b"), (64, "8080"), (-64, "01"), (-8192, "8001"), (-(1 << 28), "c0000001")]
)
def test_signed_integers_round_trip(value, encoded):
    assert blobs.encode_signed(value).hex() == encoded
    assert BlobReader(bytes.fromhex(encoded)).read_signed() == value


@pytest.mark.parametrize("value", [-1, 1 << 29])
def test_out_of_range_integer_raises_error(value):
    with pytest.raises(Error, match="out of range"):
        blobs.encode_unsigned(value)


def test_rows_round_trip(library):
    writer = MetadataWriter()
    for row_type in schema.ROW_TYPES.values():
        for row in library.tables[row_type]:
            writer.add(row)
    copy = round_trip_metadata(writer)
    for row_type in schema.ROW_TYPES.values():
        assert list(copy[row_type]) == list(library.tables[row_type])


def test_signatures_round_trip(library):
    writer = blobs.SignatureWriter()
    for blob in library.tables[schema.MethodDefRow].column("signature"):
        assert writer.method(sigs.method_signature(blob)) == blob


def test_sorting_updates_row_references():
    writer = MetadataWriter()
    late = writer.add(schema.GenericParamRow(0, 0, 0x02000009, "Late"))
    writer.add(schema.GenericParamRow(0, 0, 0x06000001, "Early"))
    writer.add(schema.GenericParamConstraintRow(late, 0x01000001))
    copy = round_trip_metadata(writer)
    assert [row.name for row in copy[schema.GenericParamRow]] == ["Early", "Late"]
    assert [row.owner for row in copy[schema.GenericParamConstraintRow]] == [0x2A000002]


def test_image_contains_bodies_data_and_resources():
    clause = Clause(ClauseKind.FILTER, range(1), range(2, 3), 1)
    bodies = [MethodBody(b"*"), MethodBody(bytes(64)), MethodBody(b"\0\0*", 2, 0x11000001, True, (clause,))]
    image = ImageWriter(MetadataWriter(), ImageOptions(), b"data")
    addresses = list(map(image.add_body, bodies))
    offsets = list(map(image.add_resource, [b"one", b"two"]))
    file = AssemblyFile(image.finish(), "image")
    assert list(map(file.body, addresses)) == bodies
    assert list(map(file.pe.resource, offsets)) == [b"one", b"two"]
    assert file.pe.read(DATA_RVA, 4) == b"data"
