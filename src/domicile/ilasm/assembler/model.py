"""The module model that the parsers build.

A name may be used before it is declared, so references are *handles*: indexes into `Module.symbols`. A handle is used
wherever a token belongs, including signature trees, and the emitter replaces it with the token.
"""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from domicile.ilasm.source import SourceLocation
from domicile.metadata.assembly import qualify_name
from domicile.metadata.body import Clause
from domicile.metadata.flags import HASH_SHA1
from domicile.metadata.pdb import SequencePoint
from domicile.metadata.signatures import MethodSig, TypeSig
from domicile.metadata.writer.image import ImageOptions

Handle = int
NO_HANDLE = 0


class ScopeKind(Enum):
    CURRENT_MODULE = auto()
    ASSEMBLY = auto()
    MODULE = auto()
    EXPORTED = auto()  # `[*]`: resolved through this assembly's exported types.
    CORE_LIBRARY = auto()


class Scope(NamedTuple):
    kind: ScopeKind
    name: str = ""


class TypeName(NamedTuple):
    scope: Scope | Handle  # A nested type has the handle of its enclosing type.
    namespace: str
    name: str


class ConstructedType(NamedTuple):
    sig: TypeSig


class FieldName(NamedTuple):
    owner: Handle
    name: str
    sig: TypeSig


class MethodName(NamedTuple):
    owner: Handle
    name: str
    sig: MethodSig


class MethodInstance(NamedTuple):
    method: Handle
    arguments: tuple[TypeSig, ...]


class CallSite(NamedTuple):
    sig: MethodSig


class Literal(NamedTuple):
    text: str


Symbol = Scope | TypeName | ConstructedType | FieldName | MethodName | MethodInstance | CallSite | Literal


class Attribute(NamedTuple):
    constructor: Handle
    value: bytes


class Constant(NamedTuple):
    element: int
    value: bytes


@dataclass(kw_only=True)
class Declaration:
    location: SourceLocation
    name: str = ""
    flags: int = 0
    attributes: list[Attribute] = field(default_factory=list)
    permissions: list[tuple[int, bytes]] = field(default_factory=list)
    constant: Constant | None = None
    marshal: bytes | None = None
    token: int = 0  # Assigned by the emitter.


@dataclass(kw_only=True)
class GenericParameter(Declaration):
    constraints: dict[Handle, list[Attribute]] = field(default_factory=dict)


@dataclass(kw_only=True)
class Field(Declaration):
    sig: TypeSig
    offset: int | None = None
    data_label: str | None = None


@dataclass
class Body:
    code: bytearray = field(default_factory=bytearray)
    # The code offsets at which tokens are patched in.
    references: list[tuple[int, Handle]] = field(default_factory=list)
    max_stack: int = 8
    locals: dict[int, TypeSig] = field(default_factory=dict)
    local_names: dict[int, str] = field(default_factory=dict)
    init_locals: bool = False
    clauses: list[Clause] = field(default_factory=list)
    points: list[SequencePoint] = field(default_factory=list)


class PInvoke(NamedTuple):
    library: str
    entry: str
    flags: int


@dataclass(kw_only=True)
class Method(Declaration):
    sig: MethodSig
    impl_flags: int
    parameters: list[Declaration]  # The result comes first.
    generics: list[GenericParameter]
    pinvoke: PInvoke | None
    overrides: list[Handle] = field(default_factory=list)
    body: Body = field(default_factory=Body)


@dataclass(kw_only=True)
class Property(Declaration):
    sig: MethodSig
    accessors: list[tuple[int, Handle]] = field(default_factory=list)


@dataclass(kw_only=True)
class Event(Declaration):
    handler_type: Handle
    accessors: list[tuple[int, Handle]] = field(default_factory=list)


@dataclass(kw_only=True)
class Class(Declaration):
    handle: Handle = NO_HANDLE
    namespace: str = ""
    enclosing: Class | None = None
    extends: Handle = NO_HANDLE
    interfaces: dict[Handle, list[Attribute]] = field(default_factory=dict)
    generics: list[GenericParameter] = field(default_factory=list)
    is_value_type: bool = False
    packing: int | None = None
    size: int | None = None
    fields: list[Field] = field(default_factory=list)
    methods: list[Method] = field(default_factory=list)
    properties: list[Property] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    overrides: list[tuple[Handle, Handle]] = field(default_factory=list)  # Body and declaration.


@dataclass(kw_only=True)
class ManifestEntry(Declaration):
    """An assembly, an assembly reference, a file, an exported type or a resource.

    These declarations share one set of directives.
    """

    version: tuple[int, int, int, int] = (0, 0, 0, 0)
    culture: str = ""
    key: bytes = b""
    hash_value: bytes = b""
    hash_algorithm: int = HASH_SHA1
    namespace: str = ""
    type_def_id: int = 0
    in_assembly: str | None = None
    in_file: str | None = None
    in_type: tuple[str, ...] = ()
    offset: int = 0
    content: bytes = b""


class Module:
    def __init__(self, start: SourceLocation) -> None:
        self.declaration = Declaration(location=start)
        self.options = ImageOptions()
        self.globals = Class(location=start, name="<Module>")
        self.classes: dict[tuple[Handle, str], Class] = {(NO_HANDLE, "<Module>"): self.globals}
        self.entry_point: Declaration | None = None
        self.assembly: ManifestEntry | None = None
        self.references: dict[str, ManifestEntry] = {}  # By alias.
        self.modules: list[str] = []
        self.files: dict[str, ManifestEntry] = {}
        self.exports: list[ManifestEntry] = []
        self.resources: list[ManifestEntry] = []
        self.detached_attributes: list[tuple[Handle, Attribute]] = []
        self.has_unmarked_types = False  # True if the text omits `class` or `valuetype`, as `ikdasm` output may.
        self.data = bytearray()
        self.data_labels: dict[str, int] = {}
        self.symbols: list[tuple[Symbol, SourceLocation]] = [(Scope(ScopeKind.CURRENT_MODULE), start)]
        self._handles: dict[tuple[type, Symbol], Handle] = {}

    def intern_symbol(self, symbol: Symbol, location: SourceLocation) -> Handle:
        handle = self._handles.setdefault((type(symbol), symbol), len(self.symbols))
        if handle == len(self.symbols):
            self.symbols.append((symbol, location))
        return handle

    def get_type_path(self, handle: Handle) -> tuple[Scope, tuple[str, ...]]:
        """Return the scope of the named type `handle` and its nesting path, outermost first.

        Other symbols have an empty path.
        """
        names: tuple[str, ...] = ()
        scope: Scope | Handle = handle
        while isinstance(scope, int):
            symbol = self.symbols[scope][0]
            if not isinstance(symbol, TypeName):
                return Scope(ScopeKind.CURRENT_MODULE), ()
            scope, names = symbol.scope, (qualify_name(symbol.namespace, symbol.name), *names)
        return scope, names

    def get_assembly_name(self, scope: Scope) -> str | None:
        if scope.kind is not ScopeKind.ASSEMBLY:
            return None
        return self.references[scope.name].name if scope.name in self.references else scope.name
