"""Formatting of types, signatures and tokens in ILAsm syntax."""

from collections import Counter
from collections.abc import Sequence
from functools import cache

from domicile.ilasm.keywords import CONVENTIONS
from domicile.ilasm.literals import format_dotted_name, format_identifier, format_qualified_name, format_string_literal
from domicile.metadata import AssemblyFile, schema
from domicile.metadata import signatures as sigs
from domicile.metadata.flags import CallingConvention, MemberAccess
from domicile.metadata.flags import ElementType as E
from domicile.metadata.keywords import PRIMITIVE_NAMES
from domicile.metadata.schema import Table, make_token, row_of, table_of

_SUFFIXES = {E.PTR: "*", E.BYREF: "&", E.SZARRAY: "[]", E.PINNED: " pinned"}
_TAGS: dict[int, str] = {Table.FIELD: "field ", Table.METHOD_DEF: "method "}
_MAX_TEXT = 1 << 20  # TypeSpecs that repeat each other can describe a type of any size.

# The labels of the class's and of the method's generic parameters.
GenericNames = tuple[tuple[str, ...], tuple[str, ...]]
_BY_NUMBER: GenericNames = ((), ())


def make_labels(names: Sequence[str]) -> tuple[str, ...]:
    """Return a label for each of `names`: the name if it is unique and not empty, otherwise its index."""
    counts = Counter(names)
    return tuple(
        format_identifier(name) if name and counts[name] == 1 else str(index) for index, name in enumerate(names)
    )


def format_convention(sig: sigs.MethodSig) -> str:
    return CONVENTIONS.format_flags(sig.convention & ~CallingConvention.GENERIC).replace("flags(", "callconv(")


class ReferenceFormatter:
    def __init__(self, file: AssemblyFile) -> None:
        self.file = file
        self.tables = file.tables
        self.aliases: dict[int, str] = {}  # By AssemblyRef token, since two references may have the same name.
        seen: Counter[str] = Counter()
        for token, row in self.tables[schema.AssemblyRefRow].items():
            seen[row.name] += 1
            self.aliases[token] = format_dotted_name(
                row.name if seen[row.name] == 1 else f"{row.name}#{seen[row.name]}"
            )
        self._get_signature_counts = cache(self._count_signatures)
        self._class_names: dict[int, str] = {}
        self._variables = _BY_NUMBER
        self._texts: dict[int, str] = {}
        self._texts_by_variables = {self._variables: self._texts}

    def set_generic_scope(self, type_token: int, method_token: int = 0) -> None:
        """Set `type_token` and `method_token` as the owners whose generic parameters are formatted by name."""

        def get_parameter_labels(owner: int) -> tuple[str, ...]:
            rows = self.tables[schema.GenericParamRow]
            return make_labels([rows[token].name for token in self.file.generic_parameters_of(owner)])

        self._variables = get_parameter_labels(type_token), get_parameter_labels(method_token)
        self._texts = self._texts_by_variables.setdefault(self._variables, {})

    def format_class_name(self, token: int) -> str:
        """Return the scoped name of the TypeDef or TypeRef `token`."""
        if token not in self._class_names:
            chain = self.file.nesting_of(token)
            rows = (
                self.tables[schema.TypeRefRow] if table_of(token) == Table.TYPE_REF else self.tables[schema.TypeDefRow]
            )
            outermost = rows[chain[0]]
            scope = self._format_scope(outermost.resolution_scope) if isinstance(outermost, schema.TypeRefRow) else ""
            names = (
                format_qualified_name(rows[part].namespace, rows[part].name, nested=part != chain[0]) for part in chain
            )
            self._class_names[token] = scope + "/".join(names)
        return self._class_names[token]

    def _format_scope(self, token: int) -> str:
        if not row_of(token):
            return "[*]"
        if table_of(token) == Table.MODULE_REF:
            return f"[.module {format_dotted_name(self.tables[schema.ModuleRefRow][token].name)}]"
        return "" if table_of(token) == Table.MODULE else f"[{self.get_alias(token)}]"

    def get_alias(self, assembly: int) -> str:
        if assembly not in self.aliases:
            raise self.file.pe.create_format_error(f"token {assembly:#010x} is not an AssemblyRef")
        return self.aliases[assembly]

    def format_type_reference(self, token: int) -> str:
        return self._format_type_token(token, self._variables)

    def _format_type_token(self, token: int, variables: GenericNames) -> str:
        if table_of(token) != Table.TYPE_SPEC:
            return self.format_class_name(token)
        sig = sigs.parse_type_signature(self.tables[schema.TypeSpecRow][token].signature)
        text = (
            self._format_type_token(sig.token, variables)
            if isinstance(sig, sigs.NamedSig)
            else self._format_type(sig, variables)
        )
        if len(text) > _MAX_TEXT:
            raise self.file.pe.create_format_error(
                f"the name of the type {token:#010x} exceeds {_MAX_TEXT} characters: it has {len(text)}"
            )
        return text

    def format_type(self, sig: sigs.TypeSig) -> str:
        return self._format_type(sig, self._variables)

    def _format_type(self, sig: sigs.TypeSig, variables: GenericNames) -> str:
        match sig:
            case sigs.PrimitiveSig():
                return PRIMITIVE_NAMES[sig.element]
            case sigs.NamedSig():
                return ("class " if sig.element is E.CLASS else "valuetype ") + self.format_class_name(sig.token)
            case sigs.InstanceSig():
                return (
                    f"{self._format_type(sig.generic, variables)}<{self._format_type_list(sig.arguments, variables)}>"
                )
            case sigs.VariableSig():
                mark, names = ("!", variables[0]) if sig.element is E.VAR else ("!!", variables[1])
                return f"{mark}{names[sig.number] if sig.number < len(names) else sig.number}"
            case sigs.WrapperSig():
                return self._format_type(sig.inner, variables) + _SUFFIXES[sig.element]
            case sigs.ModifiedSig():
                word = "modreq" if sig.element is E.CMOD_REQD else "modopt"
                return (
                    f"{self._format_type(sig.inner, variables)} "
                    f"{word}({self._format_type_token(sig.modifier, variables)})"
                )
            case sigs.ArraySig():
                return f"{self._format_type(sig.inner, variables)}[{self._format_array_shape(sig)}]"
            case sigs.MethodSig():
                return "method " + self._format_method(sig, " *", variables)

    def _format_array_shape(self, sig: sigs.ArraySig) -> str:
        if not 0 < sig.rank <= 0xFFFF:
            raise self.file.pe.create_format_error(f"an array type has rank {sig.rank}: expected 1 to 65535")
        dimensions = [
            f"{low}...{'' if size is None else low + size - 1}"
            for low, size in zip(
                (*sig.lower_bounds, *[0] * (len(sig.sizes) - len(sig.lower_bounds))),
                (*sig.sizes, *[None] * (len(sig.lower_bounds) - len(sig.sizes))),
                strict=True,
            )
        ]
        return ",".join(dimensions + [""] * (sig.rank - len(dimensions))) or "..."

    def _format_type_list(self, types: Sequence[sigs.TypeSig], variables: GenericNames) -> str:
        return ", ".join([self._format_type(sig, variables) for sig in types])

    def _format_method(self, sig: sigs.MethodSig, name: str, variables: GenericNames) -> str:
        parameters = [self._format_type(parameter, variables) for parameter in sig.parameters]
        if sig.sentinel is not None:
            parameters.insert(sig.sentinel, "...")
        return f"{format_convention(sig)}{self._format_type(sig.result, variables)}{name}({', '.join(parameters)})"

    def format_signature(self, sig: sigs.MethodSig, name: str) -> str:
        return self._format_method(sig, name, self._variables)

    def format_member_name(self, token: int, row: schema.FieldRow | schema.MethodDefRow) -> str:
        """Return the name of the member `token`, whose metadata is `row`.

        Duplicate private-scope members get a suffix, which the assembler removes.
        """
        if row.flags & MemberAccess.MASK:
            return format_dotted_name(row.name)
        table = table_of(token)
        siblings = (self.file.fields_of if table == Table.FIELD else self.file.methods_of)(self.file.owner_of(token))
        if self._get_signature_counts(siblings)[row.name, row.signature] == 1:
            return format_dotted_name(row.name)
        return format_dotted_name(f"{row.name}$PST{make_token(table, siblings.index(token) + 1):08X}")

    def _get_member_row(self, token: int) -> schema.FieldRow | schema.MethodDefRow:
        if table_of(token) == Table.FIELD:
            return self.tables[schema.FieldRow][token]
        return self.tables[schema.MethodDefRow][token]

    def _count_signatures(self, members: range) -> Counter[tuple[str, bytes]]:
        return Counter((row.name, row.signature) for row in map(self._get_member_row, members))

    def format_token(self, token: int) -> str:
        """Return the text of `token`: a type, a member, a call site signature or a string."""
        text = self._texts.get(token)
        if text is None:
            text = self._texts[token] = self._format_token_uncached(token)
        return text

    def _format_token_uncached(self, token: int) -> str:
        match table_of(token):
            case Table.USER_STRING:
                return format_string_literal(self.tables.user_string(token), " " * 8)
            case Table.TYPE_DEF | Table.TYPE_REF | Table.TYPE_SPEC:
                return self.format_type_reference(token)
            case Table.STAND_ALONE_SIG:
                return self.format_signature(
                    sigs.method_signature(self.tables[schema.StandAloneSigRow][token].signature), ""
                )
            case Table.METHOD_SPEC:
                method, instantiation = self.tables[schema.MethodSpecRow][token]
                return self._format_member(
                    method, self._format_type_list(sigs.parse_instantiation_signature(instantiation), self._variables)
                )
        return self._format_member(token)

    def format_tagged_token(self, token: int) -> str:
        """Return the text of `token` as an `ldtoken` operand, with its `field` or `method` prefix."""
        tag = _TAGS.get(self.get_token_kind(token), "")
        return tag + self.format_token(token)

    def get_token_kind(self, token: int) -> int:
        """Return the definition table that corresponds to `token`, such as `Table.TYPE_DEF` for a TypeRef."""
        match table := table_of(token):
            case Table.MEMBER_REF:
                is_field = sigs.is_field_signature(self.tables[schema.MemberRefRow][token].signature)
                return Table.FIELD if is_field else Table.METHOD_DEF
            case Table.METHOD_SPEC:
                return Table.METHOD_DEF
            case Table.TYPE_REF | Table.TYPE_SPEC:
                return Table.TYPE_DEF
        return table

    def _format_member(self, token: int, arguments: str = "") -> str:
        if table_of(token) == Table.MEMBER_REF:
            owner, name, signature = self.tables[schema.MemberRefRow][token]
            name = format_dotted_name(name)
            if table_of(owner) == Table.METHOD_DEF:  # A call with variable arguments.
                name = self.format_member_name(owner, self.tables[schema.MethodDefRow][owner])
                owner = self.file.owner_of(owner)
        else:
            row = self._get_member_row(token)
            owner, name, signature = self.file.owner_of(token), self.format_member_name(token, row), row.signature
        if owner != schema.GLOBAL_TYPE:
            scope = (
                self._format_scope(owner) if table_of(owner) == Table.MODULE_REF else self.format_type_reference(owner)
            )
            name = f"{scope}::{name}"
        if sigs.is_field_signature(signature):
            return f"{self._format_type(sigs.parse_field_signature(signature), _BY_NUMBER)} {name}"
        sig = sigs.method_signature(signature)
        generics = f"<{arguments or [sig.generic_arity]}>" if sig.generic_arity else ""
        return self._format_method(sig, f" {name}{generics}", _BY_NUMBER)
