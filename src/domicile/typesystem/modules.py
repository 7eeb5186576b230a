"""A loaded assembly, and the resolution of its tokens and signatures."""

from contextlib import suppress
from functools import cached_property

from domicile.metadata import schema
from domicile.metadata import signatures as sig
from domicile.metadata.assembly import AssemblyFile, AssemblyName, qualify_name
from domicile.metadata.flags import CallingConvention, TypeAttributes
from domicile.metadata.flags import ElementType as E
from domicile.metadata.schema import Table, row_of, table_of
from domicile.typesystem.errors import LoadError, MissingField, MissingMethod
from domicile.typesystem.members import ArrayMethod, Field, GenericContext, Method, Signature
from domicile.typesystem.types import ArrayType, GenericParameter, NamedType, Type
lazy from domicile.typesystem.load_contexts import LoadContext

NO_CONTEXT = GenericContext()
MAX_RANK = 32
_MAX_FORWARDS = 64


class Module:
    """One load of an assembly. Two loads of the same bytes are two modules, with distinct ids and distinct types."""

    is_emitted = False

    def __init__(self, load_context: LoadContext, file: AssemblyFile, module_id: str, *, is_framework: bool) -> None:
        self.load_context = load_context
        self.system = load_context.system
        self.file = file
        self.tables = file.tables
        self.module_id = module_id
        self.key = f"{{{module_id}}}"
        self.is_framework = is_framework
        self.symbols = b""  # The portable PDB, if the program supplied one.
        self.is_trusted = is_framework or load_context.is_trusted  # If False, only verified code is compiled.
        self._definitions: dict[int, NamedType] = {}
        self._parameters: dict[int, tuple[GenericParameter, ...]] = {}
        self._references: dict[int, NamedType] = {}
        self._specifications: dict[int, sig.TypeSig] = {}
        self._members: dict[tuple[int, GenericContext], Method | ArrayMethod | Field] = {}

    def __repr__(self) -> str:
        return self.file.name.name

    @property
    def is_complete(self) -> bool:
        """False while the module's code may reference a type that the program has not finished building."""
        return True

    @property
    def has_resolved_types(self) -> bool:
        return bool(self._definitions)

    def get_type_definition(self, token: int) -> NamedType:
        if token not in self._definitions:
            self._definitions[token] = NamedType(self, token)
        return self._definitions[token]

    @property
    def global_type(self) -> NamedType:
        """`<Module>`, the owner of global members and of the module initializer."""
        return self.get_type_definition(schema.GLOBAL_TYPE)

    def get_generic_parameters(self, owner: int) -> tuple[GenericParameter, ...]:
        if owner not in self._parameters:
            tokens = self.tables[schema.GenericParamRow].tokens_where("owner", owner)
            parameters = tuple([GenericParameter(self, token) for token in tokens])
            if any(parameter.row.number != number for number, parameter in enumerate(parameters)):
                raise self.tables.create_format_error(
                    f"the generic parameters of {owner:#010x} are not numbered in order: expected 0 to "
                    f"{len(parameters) - 1}"
                    f", found {[parameter.row.number for parameter in parameters[:16]]}"
                )
            self._parameters[owner] = parameters
        return self._parameters[owner]

    @cached_property
    def top_level_types(self) -> dict[tuple[str, str], int]:
        """The tokens of the defined and forwarded top-level types, by namespace and name."""
        exported, defined = self.tables[schema.ExportedTypeRow], self.tables[schema.TypeDefRow]
        names = zip(exported.column("namespace"), exported.column("name"), strict=True)
        tokens_by_name = dict(zip(names, exported.tokens, strict=True))
        columns = defined.column("flags"), defined.column("namespace"), defined.column("name")
        for token, flags, namespace, name in zip(defined.tokens, *columns, strict=True):
            if flags & TypeAttributes.VISIBILITY_MASK < TypeAttributes.NESTED_PUBLIC:
                tokens_by_name[namespace, name] = token
        return tokens_by_name

    def find_type(self, namespace: str, name: str) -> NamedType | None:
        """Return the top-level type `name` in `namespace`, following type forwarders, or None."""
        module = self
        for _ in range(_MAX_FORWARDS):
            token = module.top_level_types.get((namespace, name))
            if token is None:
                return None
            if table_of(token) == Table.TYPE_DEF:
                return module.get_type_definition(token)
            target = module.tables[schema.ExportedTypeRow][token].implementation
            if table_of(target) != Table.ASSEMBLY_REF:
                return None
            module = module.resolve_assembly_reference(target)
        raise LoadError(f"The type '{qualify_name(namespace, name)}' has cyclic type forwarders.")

    def get_nested_types(self, enclosing: NamedType) -> list[NamedType]:
        return [self.get_type_definition(token) for token in self.file.nested_in(enclosing.token)]

    def resolve_assembly_reference(self, token: int) -> Module:
        return self.load_context.bind_reference(
            AssemblyName.from_row(self.tables[schema.AssemblyRefRow][token]), needed_by=self
        )

    def _resolve_type_reference(self, token: int) -> NamedType:
        row = self.tables[schema.TypeRefRow][token]
        scope = row.resolution_scope
        if table_of(scope) == Table.TYPE_REF and row_of(scope):
            enclosing = self.resolve_named_type(self.file.nesting_of(token)[-2])
            declaring_module, resolved_type = enclosing.module, enclosing.nested_by_name.get((row.namespace, row.name))
        else:
            declaring_module = self.resolve_assembly_reference(scope) if table_of(scope) == Table.ASSEMBLY_REF else self
            resolved_type = declaring_module.find_type(row.namespace, row.name)
        if not resolved_type:
            raise LoadError(
                f"Could not load type '{qualify_name(row.namespace, row.name)}' from assembly '{declaring_module}'."
            )
        return resolved_type

    def resolve_type(self, token: int, context: GenericContext = NO_CONTEXT) -> Type:
        """Resolve the TypeDef, TypeRef or TypeSpec `token` in `context`."""
        table = table_of(token)
        if table == Table.TYPE_SPEC:
            if token not in self._specifications:
                self._specifications[token] = sig.parse_type_signature(self.tables[schema.TypeSpecRow][token].signature)
            return self.resolve_type_signature(self._specifications[token], context)
        if table == Table.TYPE_REF:
            if token not in self._references:
                self._references[token] = self._resolve_type_reference(token)
            return self._references[token]
        return self.get_type_definition(token)

    def resolve_named_type(self, token: int, context: GenericContext = NO_CONTEXT) -> NamedType:
        resolved_type = self.resolve_type(token, context)
        if not isinstance(resolved_type, NamedType):
            raise LoadError(
                f"Token {token:#010x} of assembly '{self}' must be a class, interface or value type, "
                f"not '{resolved_type}'."
            )
        return resolved_type

    def resolve_type_signature(self, syntax: sig.TypeSig, context: GenericContext) -> Type:
        match syntax:
            case sig.PrimitiveSig():
                return self.system.get_primitive_type(syntax.element)
            case sig.NamedSig():
                named = self.resolve_type(self._get_signature_token(syntax), context)
                if named.is_open and table_of(syntax.token) != Table.TYPE_SPEC:
                    raise LoadError(
                        f"A signature of assembly '{self}' uses the generic type '{named}' without type arguments."
                    )
                return named
            case sig.VariableSig():
                arguments = context.type_arguments if syntax.element is E.VAR else context.method_arguments
                if syntax.number >= len(arguments):
                    raise self.tables.create_format_error(
                        f"a signature uses the undeclared generic parameter {syntax.number}: {len(arguments)} are in "
                        "scope"
                    )
                return arguments[syntax.number]
            case sig.InstanceSig():
                generic = self.resolve_named_type(self._get_signature_token(syntax.generic))
                return generic.instantiate_type(
                    *[self.resolve_type_signature(argument, context) for argument in syntax.arguments]
                )
            case sig.MethodSig():
                return self.system.get_function_pointer_type(self.resolve_signature(syntax, context))
        inner = self.resolve_type_signature(syntax.inner, context)
        if isinstance(syntax, sig.ArraySig):
            if not 1 <= syntax.rank <= MAX_RANK:
                raise LoadError(
                    f"An array of '{inner}' cannot have {syntax.rank} dimensions: the rank must be 1 to {MAX_RANK}."
                )
            return self.system.get_array_type(inner, syntax.rank)
        if syntax.element is E.SZARRAY:
            return inner.vector
        if syntax.element is E.BYREF:
            return inner.byref
        return inner.pointer if syntax.element is E.PTR else inner

    def _get_signature_token(self, syntax: sig.NamedSig) -> int:
        """Return the token of `syntax`.

        Like CoreCLR, reject a TypeSpec, through which a signature could contain itself.
        """
        if table_of(syntax.token) == Table.TYPE_SPEC and not self.is_emitted:
            raise self.tables.create_format_error(
                f"a signature uses the TypeSpec {syntax.token:#010x} as a class: expected a TypeDef or TypeRef"
            )
        return syntax.token

    def resolve_signature(self, syntax: sig.MethodSig, context: GenericContext) -> Signature:
        parameters = tuple([self.resolve_type_signature(parameter, context) for parameter in syntax.parameters])
        return Signature(syntax.convention, self.resolve_type_signature(syntax.result, context), parameters)

    def resolve_call_signature(self, token: int, context: GenericContext) -> Signature:
        """Return the signature of the `calli` operand or MemberRef `token` in the generic `context`.

        It includes the variable arguments.
        """
        if table_of(token) == Table.MEMBER_REF:
            return self.resolve_signature(
                sig.method_signature(self.tables[schema.MemberRefRow][token].signature), context
            )
        return self.resolve_signature(
            sig.method_signature(self.tables[schema.StandAloneSigRow][token].signature), context
        )

    def resolve_member(self, token: int, context: GenericContext = NO_CONTEXT) -> Method | ArrayMethod | Field:
        """Resolve the MethodDef, Field, MemberRef or MethodSpec `token` in `context`."""
        key = token, context
        if key not in self._members:
            self._members[key] = self._load_member(token, context)
            if self.system.revision:
                self.system.track_cache_entry(
                    self._members, key, "".join([type_.key for part in context for type_ in part])
                )
        return self._members[key]

    def resolve_method(self, token: int, context: GenericContext = NO_CONTEXT) -> Method:
        member = self.resolve_member(token, context)
        if not isinstance(member, Method):
            raise MissingMethod(f"Assembly '{self}' expected a method, but found '{member}' for token {token:#010x}.")
        return member

    def resolve_field(self, token: int, context: GenericContext = NO_CONTEXT) -> Field:
        member = self.resolve_member(token, context)
        if not isinstance(member, Field):
            raise MissingField(f"Assembly '{self}' expected a field, but found '{member}' for token {token:#010x}.")
        return member

    def _load_member(self, token: int, context: GenericContext) -> Method | ArrayMethod | Field:
        match table_of(token):
            case Table.METHOD_DEF:
                return self.get_type_definition(self.file.owner_of(token)).get_method_by_token(token)
            case Table.FIELD:
                return self.get_type_definition(self.file.owner_of(token)).get_field_by_token(token)
            case Table.METHOD_SPEC:
                spec = self.tables[schema.MethodSpecRow][token]
                arguments = [
                    self.resolve_type_signature(type_, context)
                    for type_ in sig.parse_instantiation_signature(spec.instantiation)
                ]
                return self.resolve_method(spec.method, context).instantiate_method(*arguments)
        row = self.tables[schema.MemberRefRow][token]
        if table_of(row.parent) == Table.METHOD_DEF:  # A call with variable arguments.
            return self.resolve_method(row.parent)
        owner = self.global_type if table_of(row.parent) == Table.MODULE_REF else self.resolve_type(row.parent, context)
        if sig.is_field_signature(row.signature):
            return self._find_field(owner, row)
        return self._find_method(owner, row.name, sig.method_signature(row.signature))

    def _find_field(self, owner: Type, row: schema.MemberRefRow) -> Field:
        if isinstance(owner, NamedType):
            expected = self.resolve_type_signature(sig.parse_field_signature(row.signature), owner.definition.context)
            for field in owner.definition.get_fields_by_name(row.name):
                if field.type is expected:
                    return owner.get_field_by_token(field.token)
        raise MissingField(f"Field not found: '{owner}.{row.name}'.")

    def _find_method(self, owner: Type, name: str, expected: sig.MethodSig) -> Method | ArrayMethod:
        expected = expected._replace(parameters=expected.parameters[: expected.sentinel])
        if isinstance(owner, ArrayType):
            for array_method in owner.methods:
                if array_method.name == name and len(array_method.signature.parameters) == len(expected.parameters):
                    return array_method
        named = owner if isinstance(owner, NamedType) else owner.base
        if named:
            # Signatures are compared before instantiation, where `M(T)` and `M(int)` of `C<int>` still differ.
            for ancestor in named.definition.ancestry[: 1 if name == ".ctor" else None]:
                assert isinstance(ancestor, NamedType)
                candidates = [
                    candidate
                    for candidate in ancestor.get_methods_by_name(name)
                    if self._matches_candidate(expected, named.definition, candidate)
                ]
                if len(candidates) > 1:
                    modifiers = self.file.get_custom_modifiers(expected)
                    candidates = [
                        candidate for candidate in candidates if candidate.modifiers == modifiers
                    ] or candidates
                if candidates:
                    return candidates[0].substitute_owner(named.context)
            # Report a missing type in preference to the missing method.
            self.resolve_signature(
                expected, GenericContext(named.arguments, (named,) * min(expected.generic_arity, 1 << 16))
            )
        raise MissingMethod(f"Method not found: '{owner}.{name}' with {len(expected.parameters)} parameters.")

    def _matches_candidate(self, expected: sig.MethodSig, owner: NamedType, candidate: Method) -> bool:
        actual = candidate.syntax
        if expected.generic_arity != actual.generic_arity:
            return False
        if (expected.convention ^ actual.convention) & ~CallingConvention.EXPLICIT_THIS:
            return False
        return self.matches_signature(expected, GenericContext(owner.arguments, candidate.arguments), candidate)

    def matches_signature(self, syntax: sig.MethodSig, context: GenericContext, method: Method) -> bool:
        """Return whether `syntax` has the return and parameter types of `method`.

        `syntax` is a signature of this module, and is resolved in `context`.
        """
        if len(syntax.parameters) != len(method.syntax.parameters):
            return False
        try:
            return self.resolve_signature(syntax, context)[1:] == method.signature[1:]
        except LoadError:  # A missing type must fail only calls of this method, not the load of its class.
            expected, actual = [(signature.result, signature.parameters) for signature in (syntax, method.syntax)]
            return self._get_comparison_key(expected, context) == method.module._get_comparison_key(
                actual, method.context
            )

    def _get_comparison_key(self, syntax: object, context: GenericContext) -> object:
        """Return the key by which the signature node `syntax` is compared: its resolved type in `context`.

        If the type cannot be loaded, the key is its name or the keys of its components.
        """
        if isinstance(syntax, sig.TypeSig):
            with suppress(LoadError):
                return self.resolve_type_signature(syntax, context)
        if isinstance(syntax, sig.NamedSig):
            return self.file.full_name(syntax.token)
        if isinstance(syntax, sig.ModifiedSig):
            return self._get_comparison_key(syntax.inner, context)
        return [self._get_comparison_key(part, context) for part in syntax] if isinstance(syntax, tuple) else syntax
