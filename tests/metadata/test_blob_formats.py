"""The blobs of marshalling descriptors and custom attributes."""

import pytest

from domicile.errors import BadImage
from domicile.ilasm import assemble
from domicile.ilasm.marshalling import format_native_type
from domicile.metadata import AssemblyFile
from domicile.metadata.custom_attribute import encode_attribute, read_fixed_arguments, read_named_arguments
from domicile.metadata.flags import ElementType as E
from domicile.metadata.marshal_descriptor import MarshalDescriptor, UnmanagedType, decode_descriptor, encode_descriptor


@pytest.mark.parametrize(
    ("hex_bytes", "descriptor", "text"),
    [
        ("14", MarshalDescriptor(UnmanagedType.LPSTR), "lpstr"),
        ("17 81 00", MarshalDescriptor(UnmanagedType.BY_VALUE_STRING, size=256), "fixed sysstring [256]"),
        ("1E 03 02", MarshalDescriptor(UnmanagedType.BY_VALUE_ARRAY, UnmanagedType.BOOL, 3), "fixed array [3] bool"),
        ("2A 50", MarshalDescriptor(UnmanagedType.LPARRAY, UnmanagedType.DEFAULT), "[]"),
        ("2A 07 02", MarshalDescriptor(UnmanagedType.LPARRAY, UnmanagedType.I4, size_parameter=2), "int32[+2]"),
        ("2A 07 00 05 00", MarshalDescriptor(UnmanagedType.LPARRAY, UnmanagedType.I4, size=5), "int32[5]"),
        ("2A 07 00 05 01", MarshalDescriptor(UnmanagedType.LPARRAY, UnmanagedType.I4, 5, 0), "int32[5+0]"),
        ("1C 01", MarshalDescriptor(UnmanagedType.INTERFACE, interface_parameter=1), "interface(iidparam = 1)"),
        ("1D 03", MarshalDescriptor(UnmanagedType.SAFE_ARRAY, variant_kind=3), "safearray int32"),
        (
            "2C 00 00 01 4D 00",
            MarshalDescriptor(UnmanagedType.CUSTOM, guid="", native_type_name="", marshaler="M", cookie=""),
            'custom("M", "")',
        ),
    ],
)
def test_descriptor_is_decoded_encoded_and_formatted(hex_bytes, descriptor, text):
    blob = bytes.fromhex(hex_bytes)
    assert (decode_descriptor(blob), encode_descriptor(descriptor), format_native_type(blob)) == (
        descriptor,
        blob,
        text,
    )


@pytest.mark.parametrize("hex_bytes", ["17", "17 80 01", "14 00", "2A", "2A 07 01 05", "2A 07 01 05 00", "2C 00", "7F"])
def test_descriptor_without_exact_syntax_is_formatted_as_bytes(hex_bytes):
    assert format_native_type(bytes.fromhex(hex_bytes)) == f"{{ {hex_bytes} }}"


def test_fixed_and_named_arguments_are_read():
    named_arguments = [
        b"\x53\x55\x01E\x07CharSet\x03\0\0\0",
        b"\x53\x1d\x50\x05Types\x02\0\0\0\x01A\x01B",
        b"\x53\x1d\x08\x04Null\xff\xff\xff\xff",
        b"\x54\x02\x04Flag\x01",
    ]
    value = encode_attribute(b"\xfe\xff\xff\xff\x02hi", named_arguments)
    expected = {"CharSet": 3, "Types": ["A", "B"], "Null": None, "Flag": True}
    assert read_fixed_arguments(value, E.I4, E.STRING) == [-2, "hi"]
    assert read_named_arguments(value, E.I4, E.STRING) == expected


def test_string_content_is_not_parsed_as_named_argument():
    value = encode_attribute(b"", [b"\x53\x0e\x04Name\x09\x07CharSet\x03"])
    assert read_named_arguments(value) == {"Name": "\x07CharSet\x03"}


@pytest.mark.parametrize("argument", [b"\x53\x08\x01N\0", b"\x53\x1d\x08\x01N\xff\xff\xff\x7f", b"\x53\x01\x01N"])
def test_malformed_named_argument_raises_bad_image(argument):
    with pytest.raises(BadImage):
        read_named_arguments(encode_attribute(b"", [argument]))


def test_friend_assembly_names_are_simple_and_lower_case():
    constructor = ".custom instance void [System.Runtime]System.Runtime.CompilerServices.{}Attribute::.ctor(string)"
    source = f"""
        .assembly extern System.Runtime {{}}
        .assembly Shop {{
            {constructor.format("InternalsVisibleTo")} = {{ string('Shop.Tests , PublicKey=00') }}
            {constructor.format("IgnoresAccessChecksTo")} = {{ string('Shop.Core') }}
        }}
    """
    file = AssemblyFile(assemble(source), "library.dll")
    assert (file.friend_assemblies, file.unchecked_assemblies) == ({"shop.tests"}, {"shop.core"})
