"""Analysis of which names in an assembly can be renamed without changing its behaviour."""

import re
from collections.abc import Iterator
from functools import cache

from domicile.metadata import AssemblyFile, schema
from domicile.metadata import signatures as sigs
from domicile.metadata.custom_attribute import (
    encode_attribute,
    read_first_string,
)
from domicile.metadata.flags import (
    FieldAttributes,
    MemberAccess,
    MethodAttributes,
    MethodImplAttributes,
    TypeAttributes,
)
from domicile.metadata.instructions import read_instructions
from domicile.metadata.opcodes import Op
from domicile.metadata.schema import Table, table_of
from domicile.metadata.writer.blobs import encode_serialized_string

_COMPILER_SERVICES = "System.Runtime.CompilerServices."
# A type that has one of these attributes, on itself or on a member, is read by reflection.
_REFLECTED = re.compile(
    r"System\.(Runtime\.Serialization|Text\.Json|Xml\.Serialization|ComponentModel\.DataAnnotations|Diagnostics\.Tracing)\."
    r"|System\.Reflection\.ObfuscationAttribute$|Newtonsoft\.Json\.|Microsoft\.FSharp\.Core\.CompilationMapping"
)
# The runtime and the class library recognise some types by name, in any assembly.
_WELL_KNOWN_NAMESPACE = re.compile(r"(System|Microsoft\.CodeAnalysis)(\.|$)")
_WORD = re.compile(r"\w+")
_SEGMENT = re.compile(r"[^\s+,.\[\]]+")
_INTERNAL_TYPES = (0, TypeAttributes.NESTED_ASSEMBLY, TypeAttributes.NESTED_FAM_AND_ASSEM)
_INTERNAL_MEMBERS = (MemberAccess.ASSEMBLY, MemberAccess.FAM_AND_ASSEM)
_BOUND_BY_NAME = MethodAttributes.VIRTUAL | MethodAttributes.RT_SPECIAL_NAME | MethodAttributes.PINVOKE_IMPL


def _find_possible_strings(blob: bytes) -> Iterator[str]:
    """Yield every byte sequence in the attribute value `blob` that could be a length-prefixed string.

    Exact parsing would require the underlying types of enums in other assemblies.
    """
    for position, length in enumerate(blob, 1):
        if 0x80 <= length < 0xC0 and position < len(blob):
            length, position = (length & 0x3F) << 8 | blob[position], position + 1
        if 0 < length <= len(blob) - position and blob.find(0, position, position + length) < 0:
            yield blob[position : position + length].decode(errors="replace")


class RenameAnalysis:
    def __init__(self, file: AssemblyFile) -> None:
        self._file = file
        self._tables = file.tables
        # Names in literals, attributes, and references that cannot be resolved.
        self.referenced_names: set[str] = set()
        self.references: dict[int, int] = {}  # The member of this module that each MemberRef resolves to.
        self.type_arguments: dict[int, int] = {}  # The TypeDef that is a custom attribute's only argument.
        self.delegate_targets: set[int] = set()  # Frameworks bind a delegate's parameters by name.
        self._reflected: set[int] = set()
        self._has_friends = False
        self._is_hidden = cache(self._is_type_hidden)
        self._read_code()
        self._read_attributes()
        self._read_references()
        self._propagate_reflection_use()

    def _record_names(self, text: str) -> None:
        self.referenced_names.update(_WORD.findall(text), _SEGMENT.findall(text), [text])

    def _read_code(self) -> None:
        literals = set()
        for row in self._tables[schema.MethodDefRow]:
            for _, op, operand in read_instructions(self._file.body(row.rva).code if row.rva else b""):
                if op is Op.LDSTR:
                    literals.add(operand)
                elif op is Op.LDFTN:
                    is_instance = table_of(operand) == Table.METHOD_SPEC
                    self.delegate_targets.add(
                        self._tables[schema.MethodSpecRow][operand].method if is_instance else operand
                    )
        for token in literals:
            self._record_names(self._tables.user_string(token))
        for parent in self._tables[schema.ConstantRow].column("parent"):
            if isinstance(value := self._file.constant_of(parent), str):
                self._record_names(value)
        for name in self._tables[schema.ManifestResourceRow].column("name"):
            self._record_names(name)

    def _read_attributes(self) -> None:
        file, blobs = self._file, set(self._tables[schema.FieldMarshalRow].column("native_type"))
        properties = {token: owner for owner in file.types.values() for token in file.properties_of(owner)}
        attribute_name = cache(file.get_attribute_name)
        for token, (parent, constructor, value) in self._tables[schema.CustomAttributeRow].items():
            name = attribute_name(constructor)
            self._has_friends |= name == _COMPILER_SERVICES + "InternalsVisibleToAttribute"
            if name == _COMPILER_SERVICES + "UnsafeAccessorAttribute" and table_of(parent) == Table.METHOD_DEF:
                self._record_names(self._tables[schema.MethodDefRow][parent].name)
            if _REFLECTED.match(name):
                is_member = table_of(parent) in (Table.FIELD, Table.METHOD_DEF)
                self._reflected.add(file.owner_of(parent) if is_member else properties.get(parent, parent))
            if name.startswith(_COMPILER_SERVICES) and name.endswith("StateMachineAttribute"):
                type_name = read_first_string(value)
                if (machine := file.types.get(type_name)) and value == encode_attribute(
                    encode_serialized_string(type_name)
                ):
                    self.type_arguments[token] = machine
                    continue
            blobs.add(value)
        for text in {text for blob in blobs for text in _find_possible_strings(blob)}:
            self._record_names(text)

    def _get_type_definition(self, type_token: int) -> int:
        """Return the TypeDef or TypeRef that `type_token` instantiates, or `type_token` itself."""
        if table_of(type_token) == Table.TYPE_SPEC:
            sig = sigs.parse_type_signature(self._tables[schema.TypeSpecRow][type_token].signature)
            sig = sig.generic if isinstance(sig, sigs.InstanceSig) else sig
            return sig.token if isinstance(sig, sigs.NamedSig) else type_token
        return type_token

    def _read_references(self) -> None:
        file, tables = self._file, self._tables
        local_type_references = {
            token for token in tables[schema.TypeRefRow].tokens if file.full_name(token) in file.types
        }
        self.referenced_names.update(tables[schema.TypeRefRow][token].name for token in local_type_references)
        members = {
            (file.owner_of(token), row.name, row.signature): token
            for rows in (tables[schema.FieldRow], tables[schema.MethodDefRow])
            for token, row in rows.items()
        }
        for token, (parent, name, signature) in tables[schema.MemberRefRow].items():
            owner = self._get_type_definition(parent)
            if member := owner if table_of(owner) == Table.METHOD_DEF else members.get((owner, name, signature)):
                self.references[token] = member
            elif table_of(owner) == Table.TYPE_DEF or owner in local_type_references:
                self.referenced_names.add(name)
        self.delegate_targets |= {self.references[token] for token in self.delegate_targets & self.references.keys()}

    def _propagate_reflection_use(self) -> None:
        """Mark the types that reflection reads, and their base types, which serialisers also read."""
        types = self._tables[schema.TypeDefRow]
        for token, row in types.items():
            is_generated = self._file.attribute(token, _COMPILER_SERVICES + "CompilerGeneratedAttribute") is not None
            if (row.flags & (TypeAttributes.SERIALIZABLE | TypeAttributes.IMPORT) and not is_generated) or (
                _WELL_KNOWN_NAMESPACE.match(row.namespace)
                or self._file.type_name(row.extends).endswith(".Tracing.EventSource")
            ):
                self._reflected.add(token)
        pending = [token for token in self._reflected if token in types.tokens]
        while pending:
            token = pending.pop()
            self.referenced_names.update(types[part].name for part in self._file.nesting_of(token))
            if (
                base := self._get_type_definition(types[token].extends)
            ) in types.tokens and base not in self._reflected:
                self._reflected.add(base)
                pending.append(base)

    def _is_type_hidden(self, token: int) -> bool:
        """Return whether the type `token` is inaccessible from other assemblies."""
        visibilities = [
            self._tables[schema.TypeDefRow][part].flags & TypeAttributes.VISIBILITY_MASK
            for part in self._file.nesting_of(token)
        ]
        hidden = (TypeAttributes.NESTED_PRIVATE, *(() if self._has_friends else _INTERNAL_TYPES))
        return any(visibility in hidden for visibility in visibilities)

    def _can_rename_member(self, owner: int, name: str, flags: int) -> bool:
        access = flags & MemberAccess.MASK
        is_hidden = access <= MemberAccess.PRIVATE or (access in _INTERNAL_MEMBERS and not self._has_friends)
        return name not in self.referenced_names and (is_hidden or self._is_hidden(owner))

    def iterate_renamable_tokens(self) -> Iterator[int]:
        """Yield the tokens of the types, fields, methods, properties and events that can be renamed."""
        for token, row in self._tables[schema.TypeDefRow].items():
            if token in self._reflected:
                continue
            names = {row.name, row.name.partition("`")[0]}
            if token != schema.GLOBAL_TYPE and self._is_hidden(token) and not names & self.referenced_names:
                yield token
            if self._file.type_name(row.extends) != "System.Enum":
                yield from self._iterate_renamable_fields(token)
                yield from self._iterate_renamable_methods(token)

    def _iterate_renamable_fields(self, owner: int) -> Iterator[int]:
        """Yield the renamable fields of `owner`.

        Public fields keep their names: serialisers and data binding read them even if they have no attributes.
        """
        is_generated = self._tables[schema.TypeDefRow][owner].name.startswith("<")
        for token in self._file.fields_of(owner):
            flags, name, _ = self._tables[schema.FieldRow][token]
            is_data = flags & MemberAccess.MASK == MemberAccess.PUBLIC and not is_generated
            if (
                self._can_rename_member(owner, name, flags)
                and not is_data
                and not flags & FieldAttributes.RT_SPECIAL_NAME
            ):
                yield token

    def _iterate_renamable_methods(self, owner: int) -> Iterator[int]:
        file, rows = self._file, self._tables[schema.MethodDefRow]
        renamable = {token for token in file.methods_of(owner) if self._can_rename_method(owner, token, rows[token])}
        for tokens, members in (
            (file.properties_of(owner), self._tables[schema.PropertyRow]),
            (file.events_of(owner), self._tables[schema.EventRow]),
        ):
            for token in tokens:
                accessors = {row.method for row in self._tables[schema.MethodSemanticsRow].where("association", token)}
                if accessors and accessors <= renamable and members[token].name not in self.referenced_names:
                    yield token
                else:
                    renamable -= accessors
        yield from sorted(renamable)

    def _can_rename_method(self, owner: int, token: int, row: schema.MethodDefRow) -> bool:
        is_public = row.flags & MemberAccess.MASK == MemberAccess.PUBLIC
        return self._can_rename_member(owner, row.name, row.flags) and not (
            row.flags & _BOUND_BY_NAME
            or row.impl_flags & (MethodImplAttributes.CODE_TYPE_MASK | MethodImplAttributes.INTERNAL_CALL)
            or (is_public and row.flags & MethodAttributes.SPECIAL_NAME)
            or self._tables[schema.MethodImplRow].tokens_where("body", token)
        )
