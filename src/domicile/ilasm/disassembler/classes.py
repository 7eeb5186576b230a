"""Disassembly of classes and their members."""

from collections.abc import Callable

from domicile.ilasm import keywords as words
from domicile.ilasm.disassembler.bodies import BodyPrinter
from domicile.ilasm.disassembler.references import ReferenceFormatter, format_convention, make_labels
from domicile.ilasm.literals import (
    format_byte_list,
    format_constant,
    format_dotted_name,
    format_identifier,
    format_name_literal,
    format_qualified_name,
)
from domicile.ilasm.marshalling import format_native_type
from domicile.metadata import AssemblyFile, flags, schema
from domicile.metadata import signatures as sigs
from domicile.metadata.pdb import PortablePdb
from domicile.metadata.schema import GLOBAL_TYPE, Table, row_of, table_of

_ACCESSOR_NAMES = {semantics: name for name, semantics in words.ACCESSORS.items()}
_ACTION_NAMES = {action: name for name, action in words.SECURITY_ACTIONS.items()}
_IMPLIED_FIELD_FLAGS = (
    flags.FieldAttributes.HAS_DEFAULT | flags.FieldAttributes.HAS_FIELD_MARSHAL | flags.FieldAttributes.HAS_FIELD_RVA
)


class ClassPrinter:
    def __init__(self, file: AssemblyFile, pdb: PortablePdb | None) -> None:
        self.lines: list[str] = []
        # Returns the comments to print after a method's body, given its token.
        self.remarks: Callable[[int], list[str]] = lambda _: []
        self.references = ReferenceFormatter(file)
        self.data_labels = {rva: f"D_{number:04}" for number, rva in enumerate(file.field_data)}
        self._file = file
        self._tables = file.tables
        self._bodies = BodyPrinter(self.references, pdb, self.lines)

    def format_attribute(self, row: schema.CustomAttributeRow, indent: str, owner: str = "") -> str:
        value = f" = {format_byte_list(row.value, indent)}" if row.value else ""
        return f"{indent}.custom {owner}{self.references.format_token(row.constructor)}{value}"

    def print_annotations(self, token: int, indent: str, heading: str = "") -> None:
        """Print the custom attributes and permissions of the row `token` at `indent`.

        `heading` is printed first, unless the row has no attributes or permissions.
        """
        lines = [
            self.format_attribute(row, indent) for row in self._tables[schema.CustomAttributeRow].where("parent", token)
        ]
        for row in self._tables[schema.DeclSecurityRow].where("parent", token):
            action = _ACTION_NAMES.get(row.action, row.action)
            lines.append(f"{indent}.permissionset {action} = {format_byte_list(row.permission_set, indent)}")
        self.lines += [indent + heading, *lines] if lines and heading else lines

    def _strip_security_flag(self, token: int, bits: int, has_security: int) -> int:
        """Return `bits` without `has_security` if `token` has a `.permissionset`, which implies that flag."""
        return bits & ~has_security if self._tables[schema.DeclSecurityRow].tokens_where("parent", token) else bits

    def _format_constant(self, token: int, indent: str) -> str:
        rows = self._tables[schema.ConstantRow].where("parent", token)
        return f" = {format_constant(rows[0].type, rows[0].value, indent)}" if rows else ""

    def _format_marshal(self, token: int) -> str:
        rows = self._tables[schema.FieldMarshalRow].where("parent", token)
        return f" marshal({format_native_type(rows[0].native_type)})" if rows else ""

    def _format_generic_parameters(self, owner: int) -> str:
        declared = []
        for token in self._file.generic_parameters_of(owner):
            row = self._tables[schema.GenericParamRow][token]
            constraints = self._tables[schema.GenericParamConstraintRow].where("owner", token)
            types = ", ".join(self.references.format_type_reference(constraint) for _, constraint in constraints)
            declared.append(
                words.GENERIC_FLAGS.format_flags(row.flags)
                + (f"({types}) " if types else "")
                + format_identifier(row.name)
            )
        return f"<{', '.join(declared)}>" if declared else ""

    def _print_generic_annotations(self, owner: int, indent: str) -> None:
        tokens, constraints = self._file.generic_parameters_of(owner), self._tables[schema.GenericParamConstraintRow]
        names = make_labels([self._tables[schema.GenericParamRow][token].name for token in tokens])
        for token, name in zip(tokens, names, strict=True):
            name = f"[{int(name) + 1}]" if name.isdigit() else name
            self.print_annotations(token, indent, f".param type {name}")
            for row_token in constraints.tokens_where("owner", token):
                constraint = self.references.format_type_reference(constraints[row_token].constraint)
                self.print_annotations(row_token, indent, f".param constraint {name}, {constraint}")

    def print_class(self, token: int, indent: str = "") -> None:
        references, add, inner = self.references, self.lines.append, indent + "  "
        row, interfaces = self._tables[schema.TypeDefRow][token], self._tables[schema.InterfaceImplRow]
        references.set_generic_scope(token)
        bits = self._strip_security_flag(token, row.flags, flags.TypeAttributes.HAS_SECURITY)
        name = format_qualified_name(row.namespace, row.name, nested=bool(indent))
        add(f"\n{indent}.class {words.CLASS_FLAGS.format_flags(bits)}{name}{self._format_generic_parameters(token)}")
        if row_of(row.extends):
            add(f"{indent}       extends {references.format_type_reference(row.extends)}")
        implemented = {
            row_token: references.format_type_reference(interfaces[row_token].interface)
            for row_token in interfaces.tokens_where("owner", token)
        }
        if implemented:
            add(f"{indent}       implements " + f",\n{indent}{'':18}".join(implemented.values()))
        add(indent + "{")
        self.print_annotations(token, inner)
        self._print_generic_annotations(token, inner)
        for row_token, interface in implemented.items():
            self.print_annotations(row_token, inner, f".interfaceimpl type {interface}")
        for layout in self._tables[schema.ClassLayoutRow].where("parent", token):
            add(f"{inner}.pack {layout.packing_size}\n{inner}.size {layout.class_size}")
        for nested in self._file.nested_in(token):
            self.print_class(nested, inner)
        self.print_members(token, inner)
        add(f"{indent}}} // end of class {references.format_class_name(token)}")

    def print_members(self, owner: int, indent: str) -> None:
        references, methods = self.references, self._file.methods_of(owner)
        references.set_generic_scope(owner)
        for token in self._file.fields_of(owner):
            self._print_field(token, indent)
        for token in methods:
            self.print_method(owner, token, indent)
        references.set_generic_scope(owner)
        for row in self._tables[schema.MethodImplRow].where("owner", owner):
            if row.body not in methods:
                declaration, body = references.format_token(row.declaration), references.format_token(row.body)
                self.lines.append(f"{indent}.override method {declaration} with method {body}")
        for token in self._file.events_of(owner):
            bits, name, handler = self._tables[schema.EventRow][token]
            text = (f"{references.format_type_reference(handler)} " if row_of(handler) else "") + format_dotted_name(
                name
            )
            self._print_accessors(token, f".event {words.ACCESSOR_OWNER_FLAGS.format_flags(bits)}{text}", indent)
        for token in self._file.properties_of(owner):
            bits, name, signature = self._tables[schema.PropertyRow][token]
            sig = sigs.method_signature(signature)
            sig = sig._replace(convention=sig.convention & flags.CallingConvention.HAS_THIS)
            text = words.ACCESSOR_OWNER_FLAGS.format_flags(bits & ~flags.PropertyAttributes.HAS_DEFAULT)
            text += references.format_signature(sig, f" {format_dotted_name(name)}") + self._format_constant(
                token, indent
            )
            self._print_accessors(token, f".property {text}", indent)

    def _print_accessors(self, token: int, heading: str, indent: str) -> None:
        self.lines.append(f"\n{indent}{heading}\n{indent}{{")
        self.print_annotations(token, indent + "  ")
        for semantics, method, _ in self._tables[schema.MethodSemanticsRow].where("association", token):
            self.lines.append(
                f"{indent}  {_ACCESSOR_NAMES.get(semantics, '.other')} {self.references.format_token(method)}"
            )
        self.lines.append(indent + "}")

    def _print_field(self, token: int, indent: str) -> None:
        row = self._tables[schema.FieldRow][token]
        offset = "".join(f"[{layout.offset}] " for layout in self._tables[schema.FieldLayoutRow].where("field", token))
        data = "".join(
            f" at {self.data_labels[rva]}" for rva, _ in self._tables[schema.FieldRvaRow].where("field", token)
        )
        flag_text = words.FIELD_FLAGS.format_flags(row.flags & ~_IMPLIED_FIELD_FLAGS).rstrip() + self._format_marshal(
            token
        )
        declared = (
            f"{self.references.format_type(sigs.parse_field_signature(row.signature))} "
            f"{self.references.format_member_name(token, row)}"
        )
        self.lines.append(f"{indent}.field {offset}{flag_text} {declared}{data}{self._format_constant(token, indent)}")
        self.print_annotations(token, indent)

    def _format_pinvoke(self, token: int, method: schema.MethodDefRow) -> str:
        for row in self._tables[schema.ImplMapRow].where("member", token):
            library = format_name_literal(self._tables[schema.ModuleRefRow][row.import_scope].name)
            entry = f" as {format_name_literal(row.import_name)}" if row.import_name not in ("", method.name) else ""
            return f"pinvokeimpl({library}{entry} {words.PINVOKE_FLAGS.format_flags(row.flags)}".rstrip() + ") "
        return "pinvokeimpl() " if method.flags & flags.MethodAttributes.PINVOKE_IMPL else ""

    def _format_parameter(self, sig: sigs.TypeSig, token: int | None, *, named: bool = True) -> str:
        if token is None:
            return self.references.format_type(sig)
        row = self._tables[schema.ParamRow][token]
        flag_text = "".join(f"[{word}] " for word, bit in words.PARAMETER_FLAGS.items() if row.flags & bit)
        name = f" {format_identifier(row.name)}" if row.name and named else ""
        return flag_text + self.references.format_type(sig) + self._format_marshal(token) + name

    def print_method(self, owner: int, token: int, indent: str) -> None:
        references, add, inner = self.references, self.lines.append, indent + "  "
        row, rows = self._tables[schema.MethodDefRow][token], self._tables[schema.ParamRow]
        references.set_generic_scope(owner, token)
        sig = sigs.method_signature(row.signature)
        parameters = self._file.parameters_by_position(token)
        bits = self._strip_security_flag(token, row.flags, flags.MethodAttributes.HAS_SECURITY)
        flag_text = words.METHOD_FLAGS.format_flags(bits & ~flags.MethodAttributes.PINVOKE_IMPL) + self._format_pinvoke(
            token, row
        )
        result, name = (
            self._format_parameter(sig.result, parameters.get(0), named=False),
            references.format_member_name(token, row),
        )
        declared = ", ".join(
            self._format_parameter(kind, parameters.get(n)) for n, kind in enumerate(sig.parameters, 1)
        )
        implementation = words.IMPLEMENTATION_FLAGS.format_flags(row.impl_flags).rstrip()
        add(f"\n{indent}.method {flag_text.rstrip()}")
        add(
            f"{indent}        {format_convention(sig)}{result} "
            f"{name}{self._format_generic_parameters(token)}({declared}) {implementation}"
        )
        add(indent + "{")
        if token == self._file.pe.entry_point:
            add(f"{inner}.entrypoint")
        self.print_annotations(token, inner)
        self._print_generic_annotations(token, inner)
        for sequence, row_token in sorted(parameters.items()):
            if default := self._format_constant(row_token, inner):
                add(f"{inner}.param [{sequence}]{default}")
            self.print_annotations(row_token, inner, "" if default else f".param [{sequence}]")
        for override in self._tables[schema.MethodImplRow].where("body", token):
            if override.owner == owner:
                add(f"{inner}.override method {references.format_token(override.declaration)}")
        if row.rva and row.impl_flags & flags.MethodImplAttributes.CODE_TYPE_MASK:
            add(f"{inner}// Its code is native.")
        elif row.rva:
            names = [rows[parameters[n]].name if n in parameters else "" for n in range(1, len(sig.parameters) + 1)]
            self._bodies.print_body(token, self._file.body(row.rva), [""] * sig.has_implicit_this + names, inner)
        for remark in self.remarks(token):
            add(f"{inner}// {remark if remark.isprintable() else ascii(remark)[1:-1]}")
        add(
            f"{indent}}} // end of method "
            f"{'' if owner == GLOBAL_TYPE else references.format_class_name(owner) + '::'}{name}"
        )

    def print_detached_attributes(self) -> None:
        """Print the custom attributes of rows that no directive declares, such as TypeRefs and MemberRefs."""
        self.references.set_generic_scope(GLOBAL_TYPE)
        rows, texts = self._tables[schema.CustomAttributeRow], []
        for token, parent in zip(rows.tokens, rows.column("parent"), strict=True):
            if table_of(parent) in (Table.TYPE_REF, Table.TYPE_SPEC, Table.MEMBER_REF, Table.METHOD_SPEC):
                texts.append(
                    self.format_attribute(rows[token], "", f"({self.references.format_tagged_token(parent)}) ")
                )
        self.lines += sorted(texts)
