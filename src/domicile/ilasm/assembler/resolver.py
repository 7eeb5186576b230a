"""Resolution of handles to tokens: a definition row for a declared entity, and a reference row for any other entity."""

from collections.abc import Callable

from domicile.ilasm.assembler import model
from domicile.ilasm.assembler.model import NO_HANDLE, Handle, ManifestEntry, Scope, ScopeKind
from domicile.ilasm.source import SourceError, SourceLocation
from domicile.metadata import schema
from domicile.metadata.assembly import qualify_name
from domicile.metadata.flags import CallingConvention, ElementType
from domicile.metadata.schema import Table, table_of
from domicile.metadata.signatures import NamedSig, TypeSig
from domicile.metadata.writer.blobs import SignatureWriter
from domicile.metadata.writer.tables import MetadataWriter

_CORE_LIBRARIES = ("System.Private.CoreLib", "System.Runtime", "mscorlib", "netstandard")


class _CorrectingWriter(SignatureWriter):
    """A signature writer that always encodes the module's value types as `valuetype`.

    `ikdasm` may print `class` for a value type.
    """

    def __init__(self, resolve: Callable[[int], int], module: model.Module) -> None:
        super().__init__(resolve)
        self._value_types = {declared.handle for declared in module.classes.values() if declared.is_value_type}

    def type(self, sig: TypeSig) -> bytes:
        if isinstance(sig, NamedSig) and sig.token in self._value_types:
            sig = NamedSig(ElementType.VALUETYPE, sig.token)
        return super().type(sig)


class Resolver:
    def __init__(self, module: model.Module, tables: MetadataWriter) -> None:
        """Create a resolver that adds the references of `module` to `tables`.

        The module's classes, fields and methods must already have tokens.
        """
        self.signatures = (
            _CorrectingWriter(self.resolve_token, module)
            if module.has_unmarked_types
            else SignatureWriter(self.resolve_token)
        )
        self.warnings: list[str] = []
        self._module = module
        self._tables = tables
        self._tokens = {NO_HANDLE: 0}
        self._classes = {
            (declared.enclosing.token if declared.enclosing else 0, name): declared
            for (_, name), declared in module.classes.items()
        }
        self._class_names = {declared.token: name for (_, name), declared in module.classes.items()}
        self._bases = {declared.token: declared.extends for declared in module.classes.values()}
        self._members: dict[tuple[int, str, bytes], int] = {}

    def define_member(self, owner: model.Class, member: model.Declaration, signature: bytes) -> None:
        if self._members.setdefault((owner.token, member.name, signature), member.token) != member.token:
            raise SourceError(f"{owner.name} already has a {member.name} with this signature", member.location)

    def resolve_assembly(self, alias: str, location: SourceLocation) -> int:
        """Return the AssemblyRef token for `alias`, which is used at `location`.

        An undeclared assembly is referenced with version 0, which matches any version.
        """
        entry = self._module.references.setdefault(alias, ManifestEntry(location=location, name=alias))
        if not entry.token:
            row = schema.AssemblyRefRow(
                *entry.version, entry.flags, entry.key, entry.name, entry.culture, entry.hash_value
            )
            entry.token = self._tables.add(row)
        return entry.token

    def resolve_token(self, handle: Handle) -> int:
        token = self._tokens.get(handle)
        if token is None:
            token = self._tokens[handle] = self._resolve_symbol(*self._module.symbols[handle])
        return token

    def _resolve_symbol(self, symbol: model.Symbol, location: SourceLocation) -> int:
        tables, signatures = self._tables, self.signatures
        match symbol:
            case Scope():
                is_current_module = symbol.name == self._module.declaration.name
                return (
                    self._module.globals.token if is_current_module else tables.intern(schema.ModuleRefRow(symbol.name))
                )
            case model.TypeName():
                return self._resolve_type(symbol, location)
            case model.ConstructedType():
                return tables.intern(schema.TypeSpecRow(signatures.type(symbol.sig)))
            case model.FieldName():
                return self._resolve_member(symbol, signatures.field(symbol.sig), location)
            case model.MethodName():
                return self._resolve_method(symbol, location)
            case model.MethodInstance():
                arguments = signatures.instantiation(symbol.arguments)
                return tables.intern(schema.MethodSpecRow(self.resolve_token(symbol.method), arguments))
            case model.CallSite():
                return tables.intern(schema.StandAloneSigRow(signatures.method(symbol.sig)))
            case model.Literal():
                return tables.user_string(symbol.text)

    def _resolve_type(self, symbol: model.TypeName, location: SourceLocation) -> int:
        name = qualify_name(symbol.namespace, symbol.name)
        if isinstance(symbol.scope, int):
            scope = self.resolve_token(symbol.scope)
            is_local = table_of(scope) == Table.TYPE_DEF
        elif is_local := self._is_local(symbol.scope, name):
            scope = 0
        else:
            scope = self._resolve_scope(symbol.scope, location)
        if not is_local:
            return self._tables.intern(schema.TypeRefRow(scope, symbol.name, symbol.namespace))
        if (scope, name) not in self._classes:
            hint = "" if scope else f"; if another assembly does, write [ItsName]{name}"
            raise SourceError(f"{self._class_names.get(scope, 'this module')} defines no type {name}{hint}", location)
        return self._classes[scope, name].token

    def _is_local(self, scope: Scope, name: str) -> bool:
        module = self._module
        match scope.kind:
            case ScopeKind.ASSEMBLY:
                return (
                    scope.name not in module.references and scope.name == (module.assembly or module.declaration).name
                )
            case ScopeKind.MODULE:
                return scope.name == module.declaration.name
            case ScopeKind.CORE_LIBRARY:
                return (0, name) in self._classes
        return scope.kind is ScopeKind.CURRENT_MODULE

    def _resolve_scope(self, scope: Scope, location: SourceLocation) -> int:
        match scope.kind:
            case ScopeKind.ASSEMBLY:
                return self.resolve_assembly(scope.name, location)
            case ScopeKind.MODULE:
                return self._tables.intern(schema.ModuleRefRow(scope.name))
            case ScopeKind.CORE_LIBRARY:
                declared = (alias for alias in _CORE_LIBRARIES if alias in self._module.references)
                return self.resolve_assembly(next(declared, "mscorlib"), location)
        return 0

    def _resolve_owner(self, symbol: model.FieldName | model.MethodName) -> int:
        return self.resolve_token(symbol.owner) or self._module.globals.token

    def _resolve_method(self, symbol: model.MethodName, location: SourceLocation) -> int:
        sig, signature = symbol.sig, self.signatures.method(symbol.sig)
        owner = self._resolve_owner(symbol)
        if table_of(owner) == Table.TYPE_DEF and (owner, symbol.name, signature) not in self._members:
            fixed = sig._replace(parameters=sig.parameters[: sig.sentinel], sentinel=None)
            if sig.sentinel is None:  # ILAsm allows omitting `instance` if the definition has it.
                fixed = fixed._replace(convention=sig.convention | CallingConvention.HAS_THIS)
            if method := self._members.get((owner, symbol.name, self.signatures.method(fixed))):
                if sig.sentinel is None:
                    return method
                return self._tables.intern(schema.MemberRefRow(method, symbol.name, signature))
        return self._resolve_member(symbol, signature, location)

    def _inherits_member(self, owner: int, name: str, signature: bytes) -> bool:
        seen = set()
        while owner in self._bases and owner not in seen:
            seen.add(owner)
            owner = self.resolve_token(self._bases[owner])
            if (owner, name, signature) in self._members:
                return True
        return False

    def _resolve_member(
        self, symbol: model.FieldName | model.MethodName, signature: bytes, location: SourceLocation
    ) -> int:
        owner = self._resolve_owner(symbol)
        if defined := self._members.get((owner, symbol.name, signature)):
            return defined
        kind = "field" if isinstance(symbol, model.FieldName) else "method"
        if owner == self._module.globals.token:
            raise SourceError(f"there is no global {kind} {symbol.name} with this signature", location)
        if owner in self._class_names and not self._inherits_member(owner, symbol.name, signature):
            warning = f"{self._class_names[owner]} declares no {kind} {symbol.name} with this signature"
            self.warnings.append(location.format_message(warning))
        return self._tables.intern(schema.MemberRefRow(owner, symbol.name, signature))
