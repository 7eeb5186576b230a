"""Lookups of `MarshalAs` and library search paths, and the error for an unsupported marshalling directive."""

from domicile.metadata import schema
from domicile.metadata.custom_attribute import read_fixed_arguments
from domicile.metadata.flags import ElementType as E
from domicile.metadata.marshal_descriptor import MarshalDescriptor, decode_descriptor
from domicile.typesystem.errors import LoadError
from domicile.typesystem.members import Method
from domicile.typesystem.modules import Module

UNSPECIFIED = -1


class MarshalDirectiveError(LoadError):
    exception = "System.Runtime.InteropServices.MarshalDirectiveException"


def read_marshal_as(module: Module, token: int) -> MarshalDescriptor:
    """Return the `MarshalAs` descriptor of the field or parameter `token` in `module`, or the default."""
    rows = module.tables[schema.FieldMarshalRow].where("parent", token)
    return decode_descriptor(rows[0].native_type) if rows else MarshalDescriptor()


def get_search_path(module: Module, method: Method | None = None) -> int:
    """Return the `DllImportSearchPath` that `method`, or else `module`, declares, or UNSPECIFIED."""
    name = "System.Runtime.InteropServices.DefaultDllImportSearchPathsAttribute"
    value = (method.find_attribute(name) if method else None) or module.file.attribute(schema.THIS_ASSEMBLY, name)
    return read_fixed_arguments(value, E.U4)[0] if value else UNSPECIFIED
