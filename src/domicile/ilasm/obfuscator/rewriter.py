"""Copying of an assembly with new names. Every row keeps its token, so IL and signatures are unchanged."""

from collections.abc import Iterator
from itertools import count, product
from string import ascii_lowercase
from typing import Any, NamedTuple

from domicile.errors import Error
from domicile.ilasm.obfuscator.rename_analysis import RenameAnalysis
from domicile.metadata import AssemblyFile, schema
from domicile.metadata.assembly import qualify_name
from domicile.metadata.custom_attribute import (
    encode_attribute,
)
from domicile.metadata.flags import CliFlags
from domicile.metadata.instructions import InvalidProgram
from domicile.metadata.schema import ROW_TYPES, Table, row_of, table_of
from domicile.metadata.writer.blobs import encode_serialized_string, pad_bytes
from domicile.metadata.writer.image import DATA_RVA, ImageOptions, ImageWriter
from domicile.metadata.writer.tables import DERIVED_GUID, MetadataWriter

_KINDS = {
    Table.TYPE_DEF: "type",
    Table.FIELD: "field",
    Table.METHOD_DEF: "method",
    Table.PROPERTY: "property",
    Table.EVENT: "event",
}


class Renaming(NamedTuple):
    kind: str
    token: int
    old: str  # The full name: `Shop.Cart+Line::Add`.
    new: str


class Obfuscated(NamedTuple):
    image: bytes
    renamings: list[Renaming]


def obfuscate(file: AssemblyFile) -> Obfuscated:
    if not file.pe.il_flags & CliFlags.IL_ONLY:
        raise Error(f"cannot obfuscate {file.path}: it contains native code")
    if len(file.tables[schema.FileRow]) or not len(file.tables[schema.AssemblyRow]):
        raise Error(
            f"cannot obfuscate {file.path}: it is part of a multi-file assembly, with "
            f"{len(file.tables[schema.AssemblyRow])} Assembly and {len(file.tables[schema.FileRow])} File rows "
            "instead of 1 and 0"
        )
    try:
        rewriter = _Rewriter(file)
    except InvalidProgram as error:
        raise Error(f"cannot obfuscate {file.path}: it contains invalid IL ({error})") from None
    return Obfuscated(rewriter.build_image(), list(rewriter.iterate_renamings()))


class _Rewriter:
    def __init__(self, file: AssemblyFile) -> None:
        self._file = file
        self._analysis = analysis = RenameAnalysis(file)
        reserved_names = analysis.referenced_names | {
            name for table in _KINDS for name in file.tables[ROW_TYPES[table]].column("name")
        }
        reserved_names.update(file.tables[schema.MemberRefRow].column("name"))
        reserved_names.update([name.partition("`")[0] for name in reserved_names])
        short_names = ("".join(letters) for size in count(1) for letters in product(ascii_lowercase, repeat=size))
        self._names = dict(
            zip(
                analysis.iterate_renamable_tokens(),
                (name for name in short_names if name not in reserved_names),
                strict=False,
            )
        )
        for token in self._names:
            if table_of(token) == Table.TYPE_DEF:  # Tools read the number of type parameters from the name.
                _, separator, arity = self._get_row(token).name.rpartition("`")
                self._names[token] += separator + arity if separator and arity.isdigit() else ""
        self._all_names = self._names | dict(self._iterate_dependent_names())

    def _get_row(self, token: int) -> Any:
        return self._file.tables[ROW_TYPES[Table(table_of(token))]][token]

    def _iterate_dependent_names(self) -> Iterator[tuple[int, str]]:
        file, analysis = self._file, self._analysis
        yield from (
            (token, self._names[member]) for token, member in analysis.references.items() if member in self._names
        )
        for owner in self._names:
            for number, token in enumerate(file.generic_parameters_of(owner)):
                yield token, f"{'T' if table_of(owner) == Table.TYPE_DEF else 'M'}{number}"
            if table_of(owner) == Table.METHOD_DEF and owner not in analysis.delegate_targets:
                parameters = file.parameters_of(owner)
                yield from (
                    (token, "") for token in parameters if self._get_row(token).name not in analysis.referenced_names
                )

    def _get_new_full_name(self, type_token: int) -> str:
        chain = [(token, self._get_row(token)) for token in self._file.nesting_of(type_token)]
        return "+".join(qualify_name(row.namespace, self._names.get(token, row.name)) for token, row in chain)

    def iterate_renamings(self) -> Iterator[Renaming]:
        file = self._file
        for owner in file.tables[schema.TypeDefRow].tokens:
            old, new = file.full_name(owner), self._get_new_full_name(owner)
            if owner in self._names:
                yield Renaming("type", owner, old, new)
            members = (
                *file.fields_of(owner),
                *file.methods_of(owner),
                *file.properties_of(owner),
                *file.events_of(owner),
            )
            for token in filter(self._names.__contains__, members):
                kind = _KINDS[Table(table_of(token))]
                yield Renaming(kind, token, f"{old}::{self._get_row(token).name}", f"{new}::{self._names[token]}")

    def build_image(self) -> bytes:
        file, pe = self._file, self._file.pe
        data, addresses = bytearray(), {}
        for rva, content in file.field_data.items():
            addresses[rva] = DATA_RVA + len(data)
            data += pad_bytes(content, 8)
        tables = MetadataWriter(user_strings=file.tables.read_stream("#US"))
        options = ImageOptions(pe.entry_point, pe.il_flags, pe.subsystem, metadata_version=file.tables.version)
        image = ImageWriter(tables, options, bytes(data))
        for row_type in ROW_TYPES.values():
            for token, row in file.tables[row_type].items():
                if token in self._all_names:
                    row = row._replace(name=self._all_names[token])
                match row:
                    case schema.ModuleRow():
                        row = row._replace(mvid=DERIVED_GUID)
                    case schema.MethodDefRow() if row.rva:
                        row = row._replace(rva=image.add_body(file.body(row.rva)))
                    case schema.FieldRvaRow():
                        row = row._replace(rva=addresses[row.rva])
                    case schema.ManifestResourceRow() if not row_of(row.implementation):
                        row = row._replace(offset=image.add_resource(pe.resource(row.offset)))
                    case schema.CustomAttributeRow() if token in self._analysis.type_arguments:
                        name = self._get_new_full_name(self._analysis.type_arguments[token])
                        row = row._replace(value=encode_attribute(encode_serialized_string(name)))
                tables.add(row)
        return image.finish()
