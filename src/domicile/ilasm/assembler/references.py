"""A parser of types, signatures and member references (ECMA-335 II.7, II.15.3)."""

import os
from collections.abc import Callable

from domicile.ilasm.assembler import model
from domicile.ilasm.assembler.libraries import ExternalTypeLookup
from domicile.ilasm.assembler.model import NO_HANDLE, Handle, Scope, ScopeKind
from domicile.ilasm.assembler.scanner import Scanner
from domicile.ilasm.keywords import CONVENTIONS, PARAMETER_FLAGS, PRIMITIVES
from domicile.ilasm.marshalling import parse_native_type
from domicile.ilasm.source import Source, SourceError
from domicile.metadata import signatures as sigs
from domicile.metadata.flags import CallingConvention
from domicile.metadata.flags import ElementType as E
from domicile.metadata.signatures import MethodSig, TypeSig

CURRENT_SCOPE = Scope(ScopeKind.CURRENT_MODULE)

_SIMPLE_TYPES = {name: sigs.PrimitiveSig(element) for name, element in PRIMITIVES.items()}
_TYPE_STARTS = {name.split()[0] for name in PRIMITIVES} | {"class", "value", "valuetype", "method", "!", "!!"}
_SHORT_FORMS = {"Object": sigs.PrimitiveSig(E.OBJECT), "String": sigs.PrimitiveSig(E.STRING)}  # II.23.2.16
_WRAPPERS = {"&": E.BYREF, "*": E.PTR, "pinned": E.PINNED}
_MODIFIERS = {"modreq": E.CMOD_REQD, "modopt": E.CMOD_OPT}
_SUFFIXES = {"[", "<", *_WRAPPERS, *_MODIFIERS}
_MAX_BOUND = (1 << 28) - 1


def split_name(parts: list[str], *, nested: bool) -> tuple[str, str]:
    """Split `parts` into a namespace and a name. A fully quoted name is split inside its quotes, unless it is
    `nested`.
    """
    if len(parts) == 1 and not nested:
        namespace, _, name = parts[0].rpartition(".")
        return (namespace, name) if namespace else ("", parts[0])
    return ".".join(parts[:-1]), parts[-1]


class Parser(Scanner):
    """The state and the grammar rules that all parsers share."""

    def __init__(self, source: Source, *, debug: bool) -> None:
        super().__init__(source)
        self.debug = debug
        self.module = model.Module(self.location)
        self.owner = self.module.globals
        self.variables: dict[E, list[str]] = {E.VAR: [], E.MVAR: []}
        self.type_aliases: dict[str, TypeSig | Handle] = {}
        self.member_aliases: dict[str, Handle] = {}
        self.attribute_aliases: dict[str, model.Attribute] = {}
        self.line_file: str | None = None  # The file named by the last `.line`.
        self._used_placeholder: bool | None = None
        self._depth = self._max_depth = self._part_count = 0
        self._alias_sizes: dict[str, tuple[int, int]] = {}  # The nesting depth and part count of each alias.
        self._external_types = ExternalTypeLookup(os.path.dirname(source.path))

    def parse_generic_header[T](self, parse_header: Callable[[], T]) -> T:
        """Return the result of `parse_header`, calling it twice if a generic parameter is forward-referenced."""
        cursor, self._used_placeholder = self.cursor, False
        parsed = parse_header()
        used_placeholder, self._used_placeholder = self._used_placeholder, None
        if not used_placeholder:
            return parsed
        self.restore_cursor(cursor)
        return parse_header()

    def get_core_type(self, name: str) -> Handle:
        return self.module.intern_symbol(model.TypeName(Scope(ScopeKind.CORE_LIBRARY), "System", name), self.location)

    def _parse_scope(self) -> Scope:
        if not self.accept_token("["):
            return CURRENT_SCOPE
        if self.accept_token("*"):
            scope = Scope(ScopeKind.EXPORTED)
        else:
            scope = Scope(ScopeKind.MODULE if self.accept_token(".module") else ScopeKind.ASSEMBLY, self.parse_name())
        self.expect_token("]")
        return scope

    def parse_class_name(self) -> Handle:
        location = self.location
        if self.token in (".this", ".base", ".nester"):
            owner = self.owner
            nester = owner.enclosing.handle if owner.enclosing else NO_HANDLE
            if not (handle := {".this": owner.handle, ".base": owner.extends, ".nester": nester}[self.token]):
                raise self.create_error(f"{self.token} does not refer to a type in this scope")
            self.consume_token()
            return handle
        if isinstance(alias := self.type_aliases.get(self.token), int):
            self._consume_alias()
            return alias
        scope = self._parse_scope()
        if scope.kind is ScopeKind.MODULE and self.token == "::":
            return self.module.intern_symbol(scope, location)
        handle = self.module.intern_symbol(
            model.TypeName(scope, *split_name(self.parse_name_parts(), nested=False)), location
        )
        depth = self._depth
        while self.accept_token("/"):
            self._increase_depth()
            handle = self.module.intern_symbol(
                model.TypeName(handle, *split_name(self.parse_name_parts(), nested=True)), location
            )
        self._depth = depth
        return handle

    @property
    def at_type(self) -> bool:
        return self.token in _TYPE_STARTS or isinstance(self.type_aliases.get(self.token), tuple)

    def parse_type_reference(self) -> Handle:
        """Parse a class name or any other type, and return its handle."""
        if not self.at_type:
            cursor, handle = self.cursor, self.parse_class_name()
            if self.token not in _SUFFIXES:
                return handle
            self.restore_cursor(cursor)
        location = self.location
        sig = self.parse_type(shorten=False)
        return (
            sig.token
            if isinstance(sig, sigs.NamedSig)
            else self.module.intern_symbol(model.ConstructedType(sig), location)
        )

    def parse_type(self, *, shorten: bool = True, before_star: bool = False) -> TypeSig:
        """Parse a type; with `shorten`, a class such as `System.String` becomes its short form.

        With `before_star`, leave the last `*` for the function pointer, as in `method int32 *()`.
        """
        depth = self._depth
        self._increase_depth()
        sig = self._parse_base_type()
        if isinstance(sig, sigs.NamedSig) and sig.element is E.CLASS and (shorten or self.token in _SUFFIXES):
            name = self.module.symbols[sig.token][0]
            if isinstance(name, model.TypeName) and name.namespace == "System":
                sig = _SHORT_FORMS.get(name.name, sig)
        while self.token in _SUFFIXES:
            if (before_star and self.token == "*" and self.peek_token() == "(") or not (
                wrapped := self._parse_suffix(sig)
            ):
                break
            self._increase_depth()
            sig = wrapped
        self._depth = depth
        return sig

    def _increase_depth(self) -> None:
        self._depth += 1
        self._record_type_size(self._depth, 1)

    def _record_type_size(self, depth: int, parts: int) -> None:
        self._max_depth, self._part_count = max(self._max_depth, depth), self._part_count + parts
        if depth > sigs.MAX_NESTING:
            raise self.create_error(
                f"types cannot nest more than {sigs.MAX_NESTING} deep, but this type has depth {depth}"
            )

    def define_type_alias(self, parse_alias_name: Callable[[], str]) -> None:
        """Parse a type, and register it under the alias that `parse_alias_name` returns.

        The size limit applies to the expanded type; otherwise a few nested aliases could describe a type of any size.
        """
        self._max_depth = self._part_count = 0
        aliased_type = self.parse_type() if self.at_type else self.parse_class_name()
        if self._part_count > sigs.MAX_TYPE_PARTS:
            raise self.create_error(
                f"a type cannot consist of more than {sigs.MAX_TYPE_PARTS} types, but this alias has {self._part_count}"
            )
        alias = parse_alias_name()
        self.type_aliases[alias], self._alias_sizes[alias] = aliased_type, (self._max_depth, self._part_count)

    def _consume_alias(self) -> None:
        depth, parts = self._alias_sizes[self.token]
        self._record_type_size(self._depth + depth, parts)
        self.consume_token()

    def _parse_base_type(self) -> TypeSig:
        match self.token:
            case "class":
                self.consume_token()
                return sigs.NamedSig(E.CLASS, self.parse_class_name())
            case "valuetype" | "value":
                if self.consume_token() == "value":
                    self.expect_token("class")
                return sigs.NamedSig(E.VALUETYPE, self.parse_class_name())
            case "!" | "!!":
                element = E.VAR if self.consume_token() == "!" else E.MVAR
                return sigs.VariableSig(element, self._parse_generic_index(self.variables[element]))
            case "method":
                self.consume_token()
                convention, result = self.parse_flags(CONVENTIONS), self.parse_type(before_star=True)
                self.expect_token("*")
                return self.parse_signature(convention, result)
            case "native" | "unsigned" if primitive := self.parse_phrase(_SIMPLE_TYPES):
                return primitive
            case word if word in _SIMPLE_TYPES:
                return _SIMPLE_TYPES[self.consume_token()]
            case word if isinstance(alias := self.type_aliases.get(word), tuple):
                self._consume_alias()
                return alias
        if self.token == "[" or "." in self.token[1:]:
            return self._parse_unmarked_type()
        raise self.create_expected_error("a type")

    def _parse_unmarked_type(self) -> TypeSig:
        location, handle = self.location, self.parse_class_name()
        scope, nesting = self.module.get_type_path(handle)
        assembly = self.module.get_assembly_name(scope)
        if not (element := assembly and self._external_types.find_type_kind(assembly, nesting)):
            hint = f", or put {assembly}.dll that defines it beside the source" if assembly else ""
            raise SourceError(f"write `class` or `valuetype` before this type{hint}", location)
        self.module.has_unmarked_types = True
        return sigs.NamedSig(element, handle)

    def parse_bracketed_number(self, bits: int) -> int | None:
        """Parse an optional `[number]` of `bits` bits before a type."""
        if self.token != "[" or not self.peek_token()[:1].isdigit():
            return None
        return self.parse_enclosed(lambda: self.parse_integer(bits), "[]")

    def _parse_generic_index(self, names: list[str]) -> int:
        if self.at_number:
            return self.parse_integer(16)
        location, name = self.location, self.parse_name()
        if self._used_placeholder is not None:
            self._used_placeholder = True
            return 0
        if name not in names:
            raise SourceError(f"no generic parameter named {name} is in scope", location)
        return names.index(name)

    def _parse_suffix(self, inner: TypeSig) -> TypeSig | None:
        token = self.token
        if token == "[":
            cursor = self.cursor
            self.consume_token()
            if self.accept_token("]"):
                return sigs.WrapperSig(E.SZARRAY, inner)
            is_array = self.token in (",", "...") or self.at_number  # Otherwise the bracket opens a resolution scope.
            self.restore_cursor(cursor)
            return self._parse_array_shape(inner) if is_array else None
        if token == "<":
            return sigs.InstanceSig(inner, self.parse_type_arguments()) if isinstance(inner, sigs.NamedSig) else None
        self.consume_token()
        if token in _MODIFIERS:
            return sigs.ModifiedSig(_MODIFIERS[token], self.parse_enclosed(self.parse_type_reference), inner)
        return sigs.WrapperSig(_WRAPPERS[token], inner)

    def parse_type_arguments(self) -> tuple[TypeSig, ...]:
        return tuple(self.parse_list(self.parse_type, "<>"))

    def _parse_array_shape(self, inner: TypeSig) -> TypeSig:
        dimensions = self.parse_list(self._parse_dimension, "[]")

        def trim_unspecified_bounds(values: list[int | None]) -> tuple[int, ...]:
            while values and values[-1] is None:
                values.pop()
            return tuple(value or 0 for value in values)

        lower_bounds, sizes = (
            trim_unspecified_bounds([low for low, _ in dimensions]),
            trim_unspecified_bounds([size for _, size in dimensions]),
        )
        return sigs.ArraySig(inner, len(dimensions), sizes, lower_bounds)

    def _parse_dimension(self) -> tuple[int | None, int | None]:
        """Parse one array dimension, and return its lower bound and size."""
        if not self.at_number:
            self.accept_token("...")
            return None, None
        if self.peek_token() != "...":
            return 0, self.parse_integer_in_range(0, _MAX_BOUND)
        low = self.parse_integer_in_range(-_MAX_BOUND - 1, _MAX_BOUND)
        self.consume_token()
        return low, self.parse_integer_in_range(low - 1, low + _MAX_BOUND) - low + 1 if self.at_number else None

    def parse_parameter_flags(self) -> int:
        flags = 0
        while self.token == "[" and (word := self.peek_token()) and (word in PARAMETER_FLAGS or word[0].isdigit()):
            self.consume_token()
            flags |= (
                PARAMETER_FLAGS[self.consume_token()]
                if word in PARAMETER_FLAGS
                else self.parse_integer(16) + 1 & 0xFFFF
            )
            self.expect_token("]")
        return flags

    def parse_signature(
        self, convention: int, result: TypeSig, arity: int = 0, declared: list[model.Declaration] | None = None
    ) -> MethodSig:
        """Parse a parameter list, and return the signature with `convention`, `result` and the generic `arity`.

        Each parameter's name, flags and marshalling are appended to `declared`.
        """
        types: list[TypeSig] = []
        sentinel = None

        def parse_parameter() -> None:
            nonlocal sentinel
            if self.accept_token("..."):
                sentinel = len(types)
                return
            flags = self.parse_parameter_flags()
            types.append(self.parse_type())
            marshal = self.parse_marshal()
            name = self.parse_name() if self.token not in ",)" else ""
            if declared is not None:
                declared.append(model.Declaration(location=self.location, name=name, flags=flags, marshal=marshal))

        self.parse_list(parse_parameter)
        convention |= CallingConvention.GENERIC if arity else 0
        return MethodSig(convention, arity, result, tuple(types), None if sentinel == len(types) else sentinel)

    def parse_marshal(self) -> bytes | None:
        return self.parse_enclosed(lambda: parse_native_type(self)) if self.accept_token("marshal") else None

    def _parse_owner_and_name(self, default_owner: Handle) -> tuple[Handle, str]:
        if self.at_name or self.token in (".ctor", ".cctor"):
            cursor = self.cursor
            is_type = self.at_type
            name = self.parse_name()
            if self.token not in ("::", "/") and (not is_type or self.token == "("):
                return default_owner, name
            self.restore_cursor(cursor)
        owner = self.parse_type_reference()
        self.expect_token("::")
        return owner, self.parse_name()

    def parse_field_reference(self) -> Handle:
        if self.token in self.member_aliases:
            return self.member_aliases[self.consume_token()]
        location, sig = self.location, self.parse_type()
        return self.module.intern_symbol(model.FieldName(*self._parse_owner_and_name(NO_HANDLE), sig), location)

    def parse_method_reference(self, convention: int = 0, default_owner: Handle = NO_HANDLE) -> Handle:
        if self.token in self.member_aliases:
            return self.member_aliases[self.consume_token()]
        location = self.location
        convention = self.parse_flags(CONVENTIONS, convention)
        result = self.parse_type()
        owner, name = self._parse_owner_and_name(default_owner)
        arguments: tuple[TypeSig, ...] = ()
        arity = 0
        if self.token == "<":
            cursor = self.cursor
            self.consume_token()
            if arity := self.parse_bracketed_number(16) or 0:
                self.expect_token(">")
            else:
                self.restore_cursor(cursor)
                arguments = self.parse_type_arguments()
        sig = self.parse_signature(convention, result, arity or len(arguments))
        method = self.module.intern_symbol(model.MethodName(owner, name, sig), location)
        return self.module.intern_symbol(model.MethodInstance(method, arguments), location) if arguments else method

    def parse_token_reference(self) -> Handle:
        """Parse a type, field or method reference in the syntax of an `ldtoken` operand."""
        if self.accept_token("field"):
            return self.parse_field_reference()
        if self.token == "method" and not self._is_function_pointer():
            self.consume_token()
            return self.parse_method_reference()
        return (
            self.member_aliases[self.consume_token()]
            if self.token in self.member_aliases
            else self.parse_type_reference()
        )

    def _is_function_pointer(self) -> bool:
        cursor = self.cursor
        self.consume_token()
        if self.token not in self.member_aliases:
            self.parse_flags(CONVENTIONS)
            self.parse_type(before_star=True)
        is_pointer = self.token == "*"
        self.restore_cursor(cursor)
        return is_pointer
