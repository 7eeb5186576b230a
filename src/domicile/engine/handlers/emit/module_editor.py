"""Applies builder calls to a dynamic module's tables. Each message names a public method of `ModuleEditor`."""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from domicile.engine.handlers.emit import pseudo_attributes
from domicile.errors import BadImage
from domicile.metadata import schema
from domicile.metadata import signatures as sig
from domicile.metadata.assembly import compute_key_token
from domicile.metadata.body import Clause, ClauseKind, MethodBody
from domicile.metadata.flags import (
    CONSTANT_FORMATS,
    FieldAttributes,
    MethodAttributes,
    MethodImplAttributes,
    ParamAttributes,
    PropertyAttributes,
)
from domicile.metadata.schema import GLOBAL_TYPE, Table, row_of, table_of
from domicile.metadata.writer.blobs import SignatureWriter, method_body
from domicile.typesystem.builder_modules import BuilderModule
from domicile.typesystem.members import Method
from domicile.typesystem.modules import Module
from domicile.typesystem.types import NamedType

_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_HANDLER = struct.Struct("<7i")
_CLAUSE_KIND_MASK = 0x7
_NULL_CONSTANT = "<i"
_HAS_DEFAULT: dict[int, int] = {
    Table.FIELD: FieldAttributes.HAS_DEFAULT,
    Table.PARAM: ParamAttributes.HAS_DEFAULT,
    Table.PROPERTY: PropertyAttributes.HAS_DEFAULT,
}


def _split_type_name(full_name: str) -> tuple[str, str]:
    """Split `full_name` into name and namespace at the last dot.

    If another dot directly precedes the last dot, the name starts with a dot.
    """
    dot = full_name.rfind(".")
    dot -= full_name[:dot].endswith(".")
    return (full_name[dot + 1 :], full_name[:dot]) if dot > 0 else (full_name, "")


def _iterate_generic_instances(syntax: object) -> Iterator[sig.InstanceSig]:
    if isinstance(syntax, sig.InstanceSig):
        yield syntax
    for part in syntax if isinstance(syntax, tuple) else ():
        yield from _iterate_generic_instances(part)


class ModuleEditor:
    def __init__(self, module: BuilderModule) -> None:
        self.module = module
        self.tables = module.file.tables
        self._interned: dict[tuple[type, Any], int] = {}

    def _intern_row(self, row: tuple[Any, ...]) -> int:
        if (type(row), row) not in self._interned:
            self._interned[type(row), row] = self.module.add_row(row)
        return self._interned[type(row), row]

    def _upsert_row(self, row: Any, column: str) -> int:
        """Add `row`, or update the existing row that has the same value in `column`, and return its token."""
        for token in self.tables[type(row)].tokens_where(column, getattr(row, column)):
            self.module.update_row(token, row._asdict())
            return token
        return self.module.add_row(row)

    def set_flags(self, token: int, flags: int, mask: int = 0, column: str = "flags") -> None:
        old_flags = getattr(self.tables.get_table(token)[token], column)
        self.module.update_row(token, {column: old_flags & ~mask | flags})

    def _declare_generic_parameters(self, syntax: object) -> None:
        """Add placeholder generic parameters to each unfinished type that `syntax` instantiates.

        CoreLib defines a type's parameters only when it finishes the type, but may instantiate it much earlier.
        """
        for instance in _iterate_generic_instances(syntax):
            if instance.generic.token in self.module.unfinished:
                for number in range(len(instance.arguments)):
                    self._get_or_add_generic_parameter(instance.generic.token, number)

    def _get_or_add_generic_parameter(self, owner: int, number: int) -> int:
        rows = self.tables[schema.GenericParamRow]
        for missing in range(len(rows.tokens_where("owner", owner)), number + 1):
            self.module.add_row(schema.GenericParamRow(missing, 0, owner, f"T{missing}"))
        return rows.tokens_where("owner", owner)[number]

    def _register_signature(self, signature: bytes) -> bytes:
        """Declare the generic parameters that the field, method or property `signature` implies, and return it."""
        with suppress(BadImage):  # A malformed signature is reported when it is used.
            is_field = sig.is_field_signature(signature)
            self._declare_generic_parameters(
                sig.parse_field_signature(signature) if is_field else sig.method_signature(signature)
            )
        return signature

    # References.

    def _get_assembly_reference(self, declaring_module: Module) -> int:
        if declaring_module.module_id not in self.module.referenced_module_ids:
            row = declaring_module.file.manifest
            version = row.major, row.minor, row.build, row.revision
            reference = schema.AssemblyRefRow(
                *version, 0, compute_key_token(row.public_key), row.name, row.culture, b""
            )
            self.module.bind_reference(self.module.add_row(reference), declaring_module.module_id)
        return self.module.referenced_module_ids[declaring_module.module_id]

    def _get_type_token(self, type_: NamedType) -> int:
        if type_.module is self.module:
            return type_.token
        scope = self._get_type_token(type_.enclosing) if type_.enclosing else self._get_assembly_reference(type_.module)
        return self._intern_row(schema.TypeRefRow(scope, type_.name, type_.row.namespace))

    def _create_signature_writer(self, declaring_module: Module) -> SignatureWriter:
        """Return a writer that re-encodes signatures of `declaring_module` with this module's tokens."""

        def import_token(token: int) -> int:
            if table_of(token) != Table.TYPE_SPEC:
                return self._get_type_token(declaring_module.resolve_named_type(token))
            syntax = sig.parse_type_signature(declaring_module.tables[schema.TypeSpecRow][token].signature)
            return self.define_type_spec(self._create_signature_writer(declaring_module).type(syntax))

        return SignatureWriter(import_token)

    def define_type_ref(self, escaped_name: str, declaring_module: Module, enclosing: int) -> int:
        scope = enclosing if row_of(enclosing) else self._get_assembly_reference(declaring_module)
        return self._intern_row(schema.TypeRefRow(scope, *_split_type_name(_ESCAPE.sub(r"\1", escaped_name))))

    def define_member_ref_from_token(self, parent: int, declaring_module: Module, token: int) -> int:
        row = declaring_module.tables[schema.ROW_TYPES[Table(table_of(token))]][token]
        writer = self._create_signature_writer(declaring_module)
        if sig.is_field_signature(row.signature):
            return self.define_member_ref(parent, row.name, writer.field(sig.parse_field_signature(row.signature)))
        return self.define_member_ref(parent, row.name, writer.method(sig.method_signature(row.signature)))

    def define_method_ref(self, parent: int, method: Method) -> int:
        return self.define_member_ref_from_token(parent, method.module, method.token)

    def define_field_ref(self, parent: int, owner: NamedType, token: int) -> int:
        return self.define_member_ref_from_token(parent, owner.module, token)

    def define_member_ref(self, parent: int, name: str, signature: bytes) -> int:
        return self._intern_row(schema.MemberRefRow(parent, name, self._register_signature(signature)))

    def define_type_spec(self, signature: bytes) -> int:
        with suppress(BadImage):
            self._declare_generic_parameters(sig.parse_type_signature(signature))
        return self._intern_row(schema.TypeSpecRow(signature))

    def define_method_spec(self, method: int, arguments: bytes) -> int:
        return self._intern_row(schema.MethodSpecRow(method, arguments))

    def define_signature(self, signature: bytes) -> int:
        return self._intern_row(schema.StandAloneSigRow(signature))

    def define_string(self, text: str) -> int:
        return self.module.add_string(text)

    # Types.

    def define_type(self, name: str, base: int, flags: int, enclosing: int, *interfaces: int) -> int:
        token = self.module.add_row(schema.TypeDefRow(flags, *_split_type_name(name), base, 0, 0))
        if row_of(enclosing):
            self.module.add_row(schema.NestedClassRow(token, enclosing))
        for interface in interfaces:
            self.add_interface(token, interface)
        return token

    def set_base_type(self, type_: int, base: int) -> None:
        self.module.update_row(type_, {"extends": base})

    def add_interface(self, type_: int, interface: int) -> None:
        self._intern_row(schema.InterfaceImplRow(type_, interface))

    def set_class_layout(self, type_: int, packing: int, size: int) -> None:
        self._upsert_row(schema.ClassLayoutRow(packing, size, type_), "parent")

    def define_generic_parameter(self, name: str, owner: int, flags: int, number: int, *constraints: int) -> int:
        token = self._get_or_add_generic_parameter(owner, number)
        self.module.update_row(token, {"name": name, "flags": flags})
        for constraint in constraints:
            self.module.add_row(schema.GenericParamConstraintRow(token, constraint))
        return token

    def finish_type(self, type_: int) -> int:
        token = type_ if row_of(type_) else GLOBAL_TYPE
        self.module.finish_type(token)
        return token

    # Members.

    def define_field(self, owner: int, name: str, signature: bytes, flags: int) -> int:
        flags |= (FieldAttributes.SPECIAL_NAME | FieldAttributes.RT_SPECIAL_NAME) * (name == "value__")
        row = schema.FieldRow(flags, name, self._register_signature(signature))
        return self.module.add_row(row, owner if row_of(owner) else GLOBAL_TYPE)

    def set_field_offset(self, field: int, offset: int) -> None:
        self._upsert_row(schema.FieldLayoutRow(offset, field), "field")

    def set_field_data(self, field: int, content: bytes, size: int) -> None:
        self._upsert_row(schema.FieldRvaRow(self.module.add_data(content.ljust(size, b"\0")), field), "field")
        self.set_flags(field, FieldAttributes.HAS_FIELD_RVA)

    def set_constant(self, parent: int, element: int, value: str | bytes) -> None:
        if isinstance(value, str):
            content = value.encode("utf-16-le", "surrogatepass")
        else:
            size = struct.calcsize(CONSTANT_FORMATS.get(element, _NULL_CONSTANT))
            content = value[:size].ljust(size, b"\0")
        self._upsert_row(schema.ConstantRow(element, parent, content), "parent")
        self.set_flags(parent, _HAS_DEFAULT[table_of(parent)])

    def define_method(self, owner: int, name: str, signature: bytes, flags: int) -> int:
        flags |= (MethodAttributes.SPECIAL_NAME | MethodAttributes.RT_SPECIAL_NAME) * (name in (".ctor", ".cctor"))
        row = schema.MethodDefRow(0, 0, flags, name, self._register_signature(signature), 0)
        return self.module.add_row(row, owner if row_of(owner) else GLOBAL_TYPE)

    def set_implementation_flags(self, method: int, flags: int) -> None:
        self.module.update_row(method, {"impl_flags": flags})

    def define_parameter(self, method: int, sequence: int, flags: int, name: str) -> int:
        for token in self.module.file.parameters_of(method):
            if self.tables[schema.ParamRow][token].sequence == sequence:
                self.module.update_row(token, {"flags": flags, "name": name})
                return token
        return self.module.add_row(schema.ParamRow(flags, sequence, name), method)

    def set_pinvoke_map(self, method: int, library: str, name: str, flags: int) -> None:
        self._upsert_row(
            schema.ImplMapRow(flags, method, name, self._intern_row(schema.ModuleRefRow(library))), "member"
        )
        self.set_flags(method, MethodAttributes.PINVOKE_IMPL)
        self.set_flags(method, 0, MethodImplAttributes.CODE_TYPE_MASK, "impl_flags")

    def set_method_body(
        self, method: int, init_locals: int, max_stack: int, code: bytes, variables: bytes, handlers: bytes
    ) -> None:
        clauses = []
        for catch_token, start, end, filter_, handler, handler_end, flags in _HANDLER.iter_unpack(handlers):
            kind = ClauseKind(flags & _CLAUSE_KIND_MASK)
            extra = {ClauseKind.CATCH: catch_token, ClauseKind.FILTER: filter_}.get(kind, 0)
            clauses.append(Clause(kind, range(start, end), range(handler, handler_end), extra))
        has_variables = bool(variables[1:2].strip(b"\0"))
        token = self.define_signature(variables) if has_variables else 0
        body = MethodBody(code, min(max_stack, 0xFFFF), token, bool(init_locals), tuple(clauses))
        self.module.update_row(method, {"rva": self.module.add_data(method_body(body))})

    def define_override(self, owner: int, body: int, declaration: int) -> None:
        self.module.add_row(schema.MethodImplRow(owner, body, declaration))

    def define_property(self, owner: int, name: str, flags: int, signature: bytes) -> int:
        row = schema.PropertyRow(flags, name, self._register_signature(signature))
        return self.module.add_row(row, self._intern_row(schema.PropertyMapRow(owner, 0)))

    def define_event(self, owner: int, name: str, flags: int, type_: int) -> int:
        return self.module.add_row(schema.EventRow(flags, name, type_), self._intern_row(schema.EventMapRow(owner, 0)))

    def define_accessor(self, association: int, role: int, method: int) -> None:
        self.module.add_row(schema.MethodSemanticsRow(role, method, association))

    def set_marshalling(self, parent: int, native_type: bytes) -> None:
        self._upsert_row(schema.FieldMarshalRow(parent, native_type), "parent")
        is_field = table_of(parent) == Table.FIELD
        self.set_flags(parent, FieldAttributes.HAS_FIELD_MARSHAL if is_field else ParamAttributes.HAS_FIELD_MARSHAL)

    def define_attribute(self, parent: int, constructor: int, value: bytes) -> None:
        if not pseudo_attributes.apply_pseudo_attribute(self, parent, constructor, value):
            self.module.add_row(schema.CustomAttributeRow(parent, constructor, value))
