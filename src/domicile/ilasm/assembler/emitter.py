"""The emitter, which converts a module model into metadata rows and writes the image."""

import re
import struct
from collections.abc import Iterable
from itertools import count
from pathlib import PurePath
from typing import NamedTuple

from domicile.ilasm.assembler import model
from domicile.ilasm.assembler.model import Attribute, Declaration, ManifestEntry
from domicile.ilasm.assembler.resolver import Resolver
from domicile.ilasm.source import SourceError
from domicile.metadata import flags, schema
from domicile.metadata.assembly import qualify_name
from domicile.metadata.body import ClauseKind, MethodBody
from domicile.metadata.schema import Table, make_token, table_of
from domicile.metadata.writer.image import DATA_RVA, ImageWriter
from domicile.metadata.writer.pdb import PdbWriter
from domicile.metadata.writer.tables import DERIVED_GUID, MetadataWriter

_PRIVATE_SCOPE_SUFFIX = re.compile(r"\$PST[0-9A-F]{8}$")  # Distinguishes members that differ only in their tokens.


class Assembled(NamedTuple):
    image: bytes
    pdb: bytes | None
    warnings: list[str]


def _get_member_name(member: Declaration) -> str:
    return member.name if member.flags & flags.MemberAccess.MASK else _PRIVATE_SCOPE_SUFFIX.sub("", member.name)


def _get_flag_if_present(bit: int, value: object) -> int:
    return 0 if value is None else bit


def _assign_tokens(module: model.Module) -> None:
    """Assign tokens to the classes, fields and methods of `module`.

    This precedes the writing of any row, so that forward references resolve.
    """
    fields, methods = count(make_token(Table.FIELD, 1)), count(make_token(Table.METHOD_DEF, 1))
    for token, declared in enumerate(module.classes.values(), make_token(Table.TYPE_DEF, 1)):
        declared.token = token
        for field in declared.fields:
            field.token = next(fields)
        for method in declared.methods:
            method.token = next(methods)


class Emitter:
    def __init__(self, module: model.Module, file_name: str, *, debug: bool) -> None:
        self._module = module
        self._file_name = PurePath(file_name)
        module.declaration.name = module.declaration.name or self._file_name.name
        self._tables = MetadataWriter()
        self._add_row = self._tables.add
        self._image = ImageWriter(self._tables, module.options, bytes(module.data))
        self._pdb = PdbWriter() if debug else None
        _assign_tokens(module)
        self._resolver = Resolver(module, self._tables)
        self._resolve_token = self._resolver.resolve_token
        self._signatures = self._resolver.signatures

    def emit_assembly(self) -> Assembled:
        module = self._module
        self._emit_manifest()
        for declared in module.classes.values():
            for field in declared.fields:
                self._resolver.define_member(declared, field, self._signatures.field(field.sig))
            for method in declared.methods:
                self._resolver.define_member(declared, method, self._signatures.method(method.sig))
        for declared in module.classes.values():
            self._emit_class(declared)
        entries = *module.references.values(), *module.files.values(), *module.exports, *module.resources
        for entry in (module.declaration, *filter(None, [module.assembly]), *entries):
            self._emit_annotations(entry)
        for owner, attribute in module.detached_attributes:
            self._emit_attributes(self._resolve_token(owner), [attribute])
        module.options.entry_point = module.entry_point.token if module.entry_point else 0
        pdb = None
        if self._pdb:
            pdb, pdb_id = self._pdb.finish(self._tables, module.options.entry_point)
            self._image.link_pdb(self._file_name.with_suffix(".pdb").name, pdb_id)
        return Assembled(self._image.finish(), pdb, self._resolver.warnings)

    def _emit_manifest(self) -> None:
        module, add_row = self._module, self._add_row
        module.declaration.token = add_row(
            schema.ModuleRow(0, module.declaration.name, DERIVED_GUID, bytes(16), bytes(16))
        )
        if not module.assembly and self._file_name.suffix != ".netmodule":  # .NET loads nothing without a manifest.
            module.assembly = ManifestEntry(location=module.declaration.location, name=self._file_name.stem)
        if assembly := module.assembly:
            identity = assembly.flags, assembly.key, assembly.name, assembly.culture
            assembly.token = add_row(schema.AssemblyRow(assembly.hash_algorithm, *assembly.version, *identity))
        for alias, entry in module.references.items():
            self._resolver.resolve_assembly(alias, entry.location)
        for name in module.modules:
            self._tables.intern(schema.ModuleRefRow(name))
        for entry in module.files.values():
            entry.token = add_row(schema.FileRow(entry.flags, entry.name, entry.hash_value))
        paths = [(*entry.in_type, qualify_name(entry.namespace, entry.name)) for entry in module.exports]
        exports = dict(zip(paths, count(make_token(Table.EXPORTED_TYPE, 1))))
        for entry in module.exports:
            if entry.in_type and entry.in_type not in exports:
                raise SourceError(
                    f"no type {'/'.join(entry.in_type)} is exported: the enclosing type needs its own `.class extern` "
                    "declaration",
                    entry.location,
                )
            location = exports[entry.in_type] if entry.in_type else self._get_implementation_token(entry)
            row = schema.ExportedTypeRow(entry.flags, entry.type_def_id, entry.name, entry.namespace, location)
            entry.token = add_row(row)
        for entry in module.resources:
            location = self._get_implementation_token(entry)
            offset = entry.offset if location else self._image.add_resource(entry.content)
            entry.token = add_row(schema.ManifestResourceRow(offset, entry.flags, entry.name, location))

    def _get_implementation_token(self, entry: ManifestEntry) -> int:
        if entry.in_assembly is not None:
            return self._resolver.resolve_assembly(entry.in_assembly, entry.location)
        if entry.in_file is None:
            return 0
        if entry.in_file not in self._module.files:
            raise SourceError(f"no .file {entry.in_file} is declared", entry.location)
        return self._module.files[entry.in_file].token

    def _resolve_method_token(self, handle: model.Handle, *tables: Table) -> int:
        token = self._resolve_token(handle)
        if table_of(token) not in (Table.METHOD_DEF, *tables):
            expected = "a method without type arguments" if tables else "a method that this module defines"
            raise SourceError(
                f"expected {expected}, found a {Table(table_of(token)).name} token", self._module.symbols[handle][1]
            )
        return token

    def _emit_attributes(self, parent: int, attributes: Iterable[Attribute]) -> None:
        for constructor, value in attributes:
            self._add_row(
                schema.CustomAttributeRow(parent, self._resolve_method_token(constructor, Table.MEMBER_REF), value)
            )

    def _emit_annotations(self, declaration: Declaration) -> None:
        """Emit the custom attributes, permissions, constant and marshalling descriptor of `declaration`."""
        token = declaration.token
        self._emit_attributes(token, declaration.attributes)
        for action, permissions in declaration.permissions:
            if table_of(token) not in (Table.TYPE_DEF, Table.METHOD_DEF, Table.ASSEMBLY):
                raise SourceError(
                    "only an assembly, a class or a method can have a .permissionset, "
                    f"not a {Table(table_of(token)).name} declaration",
                    declaration.location,
                )
            self._add_row(schema.DeclSecurityRow(action, token, permissions))
        if declaration.constant:
            self._add_row(schema.ConstantRow(declaration.constant.element, token, declaration.constant.value))
        if declaration.marshal is not None:
            self._add_row(schema.FieldMarshalRow(token, declaration.marshal))

    def _emit_class(self, declared: model.Class) -> None:
        add, next_token, token = self._add_row, self._tables.next_token, declared.token
        bits = declared.flags | _get_flag_if_present(flags.TypeAttributes.HAS_SECURITY, declared.permissions or None)
        members = next_token(Table.FIELD), next_token(Table.METHOD_DEF)
        add(schema.TypeDefRow(bits, declared.name, declared.namespace, self._resolve_token(declared.extends), *members))
        self._emit_annotations(declared)
        self._emit_generic_parameters(token, declared.generics)
        if declared.enclosing:
            add(schema.NestedClassRow(token, declared.enclosing.token))
        if declared.packing is not None or declared.size is not None:
            add(schema.ClassLayoutRow(declared.packing or 0, declared.size or 0, token))
        for interface, attributes in declared.interfaces.items():
            self._emit_attributes(add(schema.InterfaceImplRow(token, self._resolve_token(interface))), attributes)
        for field in declared.fields:
            self._emit_field(field)
        for method in declared.methods:
            self._emit_method(token, method)
        for override in declared.overrides:
            add(
                schema.MethodImplRow(
                    token, *(self._resolve_method_token(handle, Table.MEMBER_REF) for handle in override)
                )
            )
        if declared.properties:
            add(schema.PropertyMapRow(token, next_token(Table.PROPERTY)))
        for member in declared.properties:
            bits = member.flags | _get_flag_if_present(flags.PropertyAttributes.HAS_DEFAULT, member.constant)
            self._emit_accessors(member, schema.PropertyRow(bits, member.name, self._signatures.method(member.sig)))
        if declared.events:
            add(schema.EventMapRow(token, next_token(Table.EVENT)))
        for event in declared.events:
            self._emit_accessors(
                event, schema.EventRow(event.flags, event.name, self._resolve_token(event.handler_type))
            )

    def _emit_accessors(self, member: model.Property | model.Event, row: schema.PropertyRow | schema.EventRow) -> None:
        member.token = self._add_row(row)
        self._emit_annotations(member)
        for semantics, method in member.accessors:
            self._add_row(schema.MethodSemanticsRow(semantics, self._resolve_method_token(method), member.token))

    def _emit_generic_parameters(self, owner: int, generics: list[model.GenericParameter]) -> None:
        for number, generic in enumerate(generics):
            generic.token = self._add_row(schema.GenericParamRow(number, generic.flags, owner, generic.name))
            self._emit_annotations(generic)
            for constraint, attributes in generic.constraints.items():
                row = schema.GenericParamConstraintRow(generic.token, self._resolve_token(constraint))
                self._emit_attributes(self._add_row(row), attributes)

    def _emit_field(self, field: model.Field) -> None:
        bits = field.flags | _get_flag_if_present(flags.FieldAttributes.HAS_FIELD_RVA, field.data_label)
        bits |= _get_flag_if_present(flags.FieldAttributes.HAS_DEFAULT, field.constant)
        bits |= _get_flag_if_present(flags.FieldAttributes.HAS_FIELD_MARSHAL, field.marshal)
        self._add_row(schema.FieldRow(bits, _get_member_name(field), self._signatures.field(field.sig)))
        self._emit_annotations(field)
        if field.offset is not None:
            self._add_row(schema.FieldLayoutRow(field.offset, field.token))
        if field.data_label is not None:
            if field.data_label not in self._module.data_labels:
                raise SourceError(f"no .data has the label {field.data_label}", field.location)
            self._add_row(schema.FieldRvaRow(DATA_RVA + self._module.data_labels[field.data_label], field.token))

    def _emit_method(self, owner: int, method: model.Method) -> None:
        add = self._add_row
        bits = method.flags | _get_flag_if_present(flags.MethodAttributes.HAS_SECURITY, method.permissions or None)
        name, signature = _get_member_name(method), self._signatures.method(method.sig)
        rva = self._emit_body(method) if method.body.code else 0
        add(schema.MethodDefRow(rva, method.impl_flags, bits, name, signature, self._tables.next_token(Table.PARAM)))
        self._emit_annotations(method)
        self._emit_generic_parameters(method.token, method.generics)
        for sequence, parameter in enumerate(method.parameters):
            bits = parameter.flags | _get_flag_if_present(flags.ParamAttributes.HAS_DEFAULT, parameter.constant)
            bits |= _get_flag_if_present(flags.ParamAttributes.HAS_FIELD_MARSHAL, parameter.marshal)
            if bits or parameter.name or parameter.attributes:
                parameter.token = add(schema.ParamRow(bits, sequence, parameter.name))
                self._emit_annotations(parameter)
        for declaration in method.overrides:
            add(schema.MethodImplRow(owner, method.token, self._resolve_method_token(declaration, Table.MEMBER_REF)))
        if pinvoke := method.pinvoke:
            library = self._tables.intern(schema.ModuleRefRow(pinvoke.library))
            add(schema.ImplMapRow(pinvoke.flags, method.token, pinvoke.entry or name, library))

    def _emit_body(self, method: model.Method) -> int:
        parsed, locals_token = method.body, 0
        for offset, handle in parsed.references:
            struct.pack_into("<I", parsed.code, offset, self._resolve_token(handle))
        if parsed.locals:
            signature = self._signatures.locals([parsed.locals[slot] for slot in range(len(parsed.locals))])
            locals_token = self._tables.intern(schema.StandAloneSigRow(signature))
        clauses = tuple(
            clause._replace(token_or_filter=self._resolve_token(clause.token_or_filter))
            if clause.kind is ClauseKind.CATCH
            else clause
            for clause in parsed.clauses
        )
        body = MethodBody(bytes(parsed.code), parsed.max_stack, locals_token, parsed.init_locals, clauses)
        if self._pdb:
            self._pdb.add_method(method.token, body, parsed.points, parsed.local_names)
        return self._image.add_body(body)
