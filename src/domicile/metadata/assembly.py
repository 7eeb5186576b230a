"""An assembly file, with the lookups that span several metadata tables."""

import mmap
import os
import struct
from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple
lazy import hashlib

from domicile.errors import BadImage, Error
from domicile.metadata import schema
from domicile.metadata.flags import CONSTANT_FORMATS, CliFlags, ElementType
from domicile.metadata.pe import Content, PEFile
from domicile.metadata.schema import Table, row_of, table_of
from domicile.metadata.tables import Metadata
from domicile.shim.file_io import read_file
lazy from domicile.metadata import signatures
lazy from domicile.metadata.body import MethodBody, read_body
lazy from domicile.metadata.custom_attribute import read_first_string

_TOKEN_BYTES = 8
_NAME_ESCAPES = str.maketrans({character: f"\\{character}" for character in ",='\"\\"})
_RETARGETABLE = 0x100


class AssemblyName(NamedTuple):
    name: str
    version: tuple[int, int, int, int]
    culture: str

    @classmethod
    def from_row(cls, row: schema.AssemblyRow | schema.AssemblyRefRow) -> AssemblyName:
        return cls(row.name, (row.major, row.minor, row.build, row.revision), row.culture)

    def __str__(self) -> str:
        return f"{self.name} {'.'.join(map(str, self.version))}"


class AssemblyFile:
    """A reader of one assembly. It runs no code and needs no other file. Reading corrupt data raises `BadImage`."""

    def __init__(self, content: Content, path: str) -> None:
        self.path = path
        self.pe = PEFile(content, path)
        self.tables = Metadata(
            content, self.pe.get_file_offset(self.pe.metadata.rva), self.pe.metadata.size, self.pe.create_format_error
        )

    @classmethod
    def open(cls, path: str, *, snapshot: bool = True) -> AssemblyFile:
        """Open the assembly at `path`.

        With `snapshot`, the file is copied into memory, so later writes to the file have no effect. Otherwise the file
        is memory-mapped.
        """
        try:
            if snapshot or not os.path.getsize(path):
                return cls(read_file(path), path)
            with open(path, "rb") as file:
                return cls(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), path)
        except OSError as error:
            raise Error(f"cannot read {path}: {error.strerror}") from None

    @cached_property
    def name(self) -> AssemblyName:
        return AssemblyName.from_row(self.manifest)

    @property
    def manifest(self) -> schema.AssemblyRow:
        for row in self.tables[schema.AssemblyRow]:
            return row
        raise BadImage(f"{self.path} is a module, not an assembly: it has no manifest")

    @property
    def display_name(self) -> str:
        """The assembly name in the format of `Assembly.FullName`."""
        row = self.manifest
        name = row.name.translate(_NAME_ESCAPES)
        return (
            f"{name}, Version={row.major}.{row.minor}.{row.build}.{row.revision}, Culture={row.culture or 'neutral'}, "
            f"PublicKeyToken={compute_key_token(row.public_key).hex() or 'null'}"
            f"{', Retargetable=Yes' if row.flags & _RETARGETABLE else ''}"
        )

    @cached_property
    def references(self) -> list[AssemblyName]:
        return [AssemblyName.from_row(row) for row in self.tables[schema.AssemblyRefRow]]

    @cached_property
    def friend_assemblies(self) -> frozenset[str]:
        """The lower-case simple names that `InternalsVisibleTo` attributes list."""
        return self._read_assembly_names("InternalsVisibleToAttribute")

    @cached_property
    def unchecked_assemblies(self) -> frozenset[str]:
        """The lower-case simple names that `IgnoresAccessChecksTo` attributes list."""
        return self._read_assembly_names("IgnoresAccessChecksToAttribute")

    def _read_assembly_names(self, attribute_name: str) -> frozenset[str]:
        return frozenset(
            read_first_string(row.value).partition(",")[0].strip().lower()
            for row in self.tables[schema.CustomAttributeRow].where("parent", schema.THIS_ASSEMBLY)
            if self.get_attribute_name(row.constructor) == f"System.Runtime.CompilerServices.{attribute_name}"
        )

    def body(self, rva: int) -> MethodBody:
        return read_body(self.pe, rva)

    def methods_of(self, type_token: int) -> Sequence[int]:
        return self.tables[schema.TypeDefRow].get_member_tokens(
            type_token, "method_list", self.tables[schema.MethodDefRow]
        )

    def fields_of(self, type_token: int) -> Sequence[int]:
        return self.tables[schema.TypeDefRow].get_member_tokens(type_token, "field_list", self.tables[schema.FieldRow])

    def parameters_of(self, method_token: int) -> Sequence[int]:
        return self.tables[schema.MethodDefRow].get_member_tokens(
            method_token, "param_list", self.tables[schema.ParamRow]
        )

    def parameters_by_position(self, method_token: int) -> dict[int, int]:
        """Return the Param tokens of `method_token` by position. 0 is the return value, and a parameter may have no
        row.
        """
        tokens = self.parameters_of(method_token)
        return dict(zip(self.tables[schema.ParamRow].cells(tokens, "sequence"), tokens, strict=True))

    def parameter_names(self, method_token: int) -> dict[int, str]:
        """Return the parameter names of `method_token` by position."""
        rows = [self.tables[schema.ParamRow][token] for token in self.parameters_of(method_token)]
        return {row.sequence: row.name for row in rows}

    def properties_of(self, type_token: int) -> list[int]:
        maps, properties = self.tables[schema.PropertyMapRow], self.tables[schema.PropertyRow]
        owned = maps.tokens_where("parent", type_token)
        return [token for row in owned for token in maps.get_member_tokens(row, "property_list", properties)]

    def events_of(self, type_token: int) -> list[int]:
        maps, events = self.tables[schema.EventMapRow], self.tables[schema.EventRow]
        owned = maps.tokens_where("parent", type_token)
        return [token for row in owned for token in maps.get_member_tokens(row, "event_list", events)]

    def generic_parameters_of(self, owner: int) -> list[int]:
        """Return the GenericParam tokens of the TypeDef or MethodDef `owner`, sorted by number."""
        rows = self.tables[schema.GenericParamRow]
        return sorted(rows.tokens_where("owner", owner), key=lambda token: rows[token].number)

    def nested_in(self, type_token: int) -> list[int]:
        """Return the types nested in `type_token`.

        A type has one enclosing type, even if a corrupt table lists it repeatedly.
        """
        nested_tokens = {row.nested for row in self.tables[schema.NestedClassRow].where("enclosing", type_token)}
        return sorted(token for token in nested_tokens if self.enclosing_of(token) == type_token)

    def enclosing_of(self, type_token: int) -> int | None:
        """Return the token of the type that encloses the TypeDef or TypeRef `type_token`, or None."""
        if table_of(type_token) == Table.TYPE_REF:
            scope = self.tables[schema.TypeRefRow][type_token].resolution_scope
            return scope if table_of(scope) == Table.TYPE_REF and row_of(scope) else None
        return next((row.enclosing for row in self.tables[schema.NestedClassRow].where("nested", type_token)), None)

    def nesting_of(self, type_token: int) -> list[int]:
        """Return the TypeDef or TypeRef `type_token` and its enclosing types, outermost first."""
        chain = [type_token]
        while enclosing := self.enclosing_of(chain[0]):
            if len(chain) > signatures.MAX_NESTING:
                raise self.pe.create_format_error(
                    f"its type nesting is cyclic, or more than {signatures.MAX_NESTING} deep: the type "
                    f"{type_token:#010x} has at least {len(chain)} enclosing types"
                )
            chain.insert(0, enclosing)
        return chain

    def full_name(self, type_token: int) -> str:
        """Return the name of `type_token` in reflection's format: `Shop.Cart+Line`."""
        return "+".join(map(self.type_name, self.nesting_of(type_token)))

    @cached_property
    def types(self) -> dict[str, int]:
        """A mapping from each type's full name to its TypeDef token."""
        return {self.full_name(token): token for token in self.tables[schema.TypeDefRow].tokens}

    def constant_of(self, token: int) -> bool | int | float | str | None:
        """Return the constant value of `token`. A `char` is returned as its code, and null or no constant as None."""
        for row in self.tables[schema.ConstantRow].where("parent", token):
            try:
                if row.type == ElementType.STRING:
                    return row.value.decode("utf-16-le", "surrogatepass")
                return struct.unpack(CONSTANT_FORMATS[row.type], row.value)[0] if row.type in CONSTANT_FORMATS else None
            except UnicodeDecodeError, struct.error:
                raise self.pe.create_format_error(
                    f"the constant of {token:#010x} has the wrong size: {len(row.value)} bytes do not encode element "
                    f"type {row.type:#x}"
                ) from None
        return None

    @cached_property
    def field_data(self) -> dict[int, bytes]:
        """The data of the RVA-mapped fields (II.22.18), by RVA in ascending order."""
        sizes: dict[int, int] = {}
        for rva, field in self.tables[schema.FieldRvaRow]:
            sizes[rva] = max(sizes.get(rva, 0), self._get_declared_size(field))
        starts = sorted(sizes)
        data = {}
        for rva in starts:
            section, size = self.pe.get_section(rva), sizes[rva]
            following = bisect_right(starts, rva)
            available = min([section.rva + section.virtual_size, *starts[following : following + 1]]) - rva
            # Hand-written IL maps a small field to a long table, and reads on past the field's end.
            only_data = (
                section != self.pe.get_section(self.pe.metadata.rva) and not self.pe.cli_flags & CliFlags.IL_LIBRARY
            )
            if available > size and (only_data or not size):
                content = self.pe.read(rva, available)
                if available > size + -size % 8 or any(content[size:]):
                    data[rva] = content + bytes(-available % 8)
                    continue
            data[rva] = self.pe.read(rva, size)
        return data

    def _get_declared_size(self, field: int) -> int:
        """Return the size of `field` as declared in metadata, or 0 if the size depends on the layout of its type."""
        sig = signatures.parse_field_signature(self.tables[schema.FieldRow][field].signature)
        if isinstance(sig, signatures.PrimitiveSig):
            return struct.calcsize(CONSTANT_FORMATS.get(sig.element, "<q"))
        layouts = (
            self.tables[schema.ClassLayoutRow].where("parent", sig.token)
            if isinstance(sig, signatures.NamedSig)
            else []
        )
        return layouts[0].class_size if layouts else 0

    def owner_of(self, member_token: int) -> int:
        """Return the TypeDef that declares the Field or MethodDef `member_token`."""
        column = "field_list" if table_of(member_token) == Table.FIELD else "method_list"
        return self.tables[schema.TypeDefRow].find_owner(member_token, column)

    def attribute(self, parent: int, full_name: str) -> bytes | None:
        """Return the value blob of the first custom attribute `full_name` on `parent`, or None.

        No reference is resolved.
        """
        for row in self.tables[schema.CustomAttributeRow].where("parent", parent):
            if self.get_attribute_name(row.constructor) == full_name:
                return row.value
        return None

    def get_custom_modifiers(self, signature: signatures.MethodSig) -> list[tuple[int, str]]:
        """Return the position and type name of each custom modifier in `signature`. Position 0 is the return type."""
        modifiers = []
        for position, outermost in enumerate((signature.result, *signature.parameters)):
            part = outermost
            while isinstance(part, signatures.ModifiedSig | signatures.WrapperSig):
                if isinstance(part, signatures.ModifiedSig):
                    modifiers.append((position, self.type_name(part.modifier)))
                part = part.inner
        return modifiers

    def get_attribute_name(self, constructor: int) -> str:
        """Return the qualified name of the attribute type that declares `constructor`."""
        if table_of(constructor) == Table.METHOD_DEF:
            return self.type_name(self.owner_of(constructor))
        return self.type_name(self.tables[schema.MemberRefRow][constructor].parent)

    def type_name(self, token: int) -> str:
        """Return the qualified name of the TypeDef or TypeRef `token`, or an empty string for a nil or other token."""
        row: schema.TypeDefRow | schema.TypeRefRow
        if not row_of(token):
            return ""
        if table_of(token) == Table.TYPE_DEF:
            row = self.tables[schema.TypeDefRow][token]
        elif table_of(token) == Table.TYPE_REF:
            row = self.tables[schema.TypeRefRow][token]
        else:
            return ""
        return qualify_name(row.namespace, row.name)


def compute_key_token(public_key: bytes) -> bytes:
    """Return the public key token of `public_key` (ECMA-335 II.6.2.1.3)."""
    return hashlib.sha1(public_key, usedforsecurity=False).digest()[: -_TOKEN_BYTES - 1 : -1] if public_key else b""


def qualify_name(namespace: str, name: str) -> str:
    return f"{namespace}.{name}" if namespace else name
