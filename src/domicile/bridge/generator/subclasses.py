"""Writes the assembly for a class that is defined in Python. Its methods have no IL: the compiler generates them."""

from collections.abc import Collection, Iterator, Sequence

from domicile.bridge.generator.members import SEMANTICS, is_accessible
from domicile.bridge.generator.signatures import get_parameter_tokens, is_supported_type, strip_byref
from domicile.errors import Error
from domicile.metadata import schema
from domicile.metadata import signatures as sig
from domicile.metadata.flags import (
    CallingConvention,
    MemberAccess,
    MethodAttributes,
    MethodImplAttributes,
    ParamAttributes,
    TypeAttributes,
)
from domicile.metadata.flags import ElementType as E
from domicile.metadata.schema import Table, make_token
from domicile.metadata.writer.blobs import SignatureWriter
from domicile.metadata.writer.image import ImageOptions, ImageWriter
from domicile.metadata.writer.tables import DERIVED_GUID, MetadataWriter
from domicile.typesystem.dispatch import get_vtable
from domicile.typesystem.members import Method
from domicile.typesystem.types import ArrayType, FunctionPointerType, GenericParameter, NamedType, PointerType, Type

_OVERRIDE = MemberAccess.PRIVATE | MethodAttributes.VIRTUAL | MethodAttributes.FINAL | MethodAttributes.NEW_SLOT
_CONSTRUCTOR = MethodAttributes.SPECIAL_NAME | MethodAttributes.RT_SPECIAL_NAME
_FIRST_FIELD, _FIRST_METHOD = make_token(Table.FIELD, 1), make_token(Table.METHOD_DEF, 1)


def _is_selected(method: Method, selectors: Collection[str]) -> bool:
    """Return whether one of `selectors` names `method`. A property's name selects its accessors."""
    if method.row.flags & MethodAttributes.SPECIAL_NAME and method.name[4:] in selectors:
        return True
    usable = all(
        is_supported_type(strip_byref(type_)) for type_ in (method.signature.result, *method.signature.parameters)
    )
    return usable and any(method.matches_selector(selector) for selector in selectors)


def find_overridden_methods(
    base: NamedType, interfaces: Sequence[NamedType], selectors: Collection[str]
) -> Iterator[Method]:
    """Yield the methods of `base` and `interfaces` that `selectors` name, and every unimplemented abstract method.

    The abstract methods are included so that the type loads, and so that calling an abstract method raises a clear
    error.
    """
    for method in dict.fromkeys(get_vtable(base)):
        if method.is_abstract or (not method.is_final and is_accessible(method) and _is_selected(method, selectors)):
            yield method
    for interface in dict.fromkeys(
        [implemented for declared in interfaces for implemented in (declared, *declared.interfaces)]
    ):
        for method in interface.methods:
            is_missing = method.is_abstract and interface not in base.interfaces
            is_open = method.is_virtual and not (method.is_static or method.is_final)
            if is_open and (is_missing or _is_selected(method, selectors)):
                yield method


class ClassWriter:
    def __init__(self, assembly: str, full_name: str, base: NamedType) -> None:
        """Start writing `assembly`, which defines the class `full_name` as a subclass of `base`.

        The class is the second TypeDef row, after `<Module>`.
        """
        self._tables, self._blobs, self._base = MetadataWriter(), SignatureWriter(), base
        tables, (namespace, _, name) = self._tables, full_name.rpartition(".")
        tables.add(schema.ModuleRow(0, f"{assembly}.dll", DERIVED_GUID, bytes(16), bytes(16)))
        tables.add(schema.AssemblyRow(0, 1, 0, 0, 0, 0, b"", assembly, ""))
        tables.add(schema.TypeDefRow(0, "<Module>", "", 0, _FIRST_FIELD, _FIRST_METHOD))
        flags = TypeAttributes.PUBLIC | TypeAttributes.SEALED
        self._owner = tables.add(
            schema.TypeDefRow(flags, name, namespace, self._get_type_token(base), _FIRST_FIELD, _FIRST_METHOD)
        )

    def _intern_type_ref(self, definition: NamedType) -> int:
        name = definition.module.file.name
        if definition.system.default_context.load(name.name) is not definition.module:
            raise Error(
                f"a Python class cannot derive from a type that references {definition}: expected its assembly "
                f"{name.name} in the default load context, but it is in another one"
            )
        if definition.enclosing:
            scope = self._intern_type_ref(definition.enclosing)
        else:
            scope = self._tables.intern(schema.AssemblyRefRow(*name.version, 0, b"", name.name, name.culture, b""))
        return self._tables.intern(schema.TypeRefRow(scope, definition.name, definition.row.namespace))

    def _build_type_signature(self, type_: Type) -> sig.TypeSig:
        if isinstance(type_, GenericParameter):
            return sig.VariableSig(type_.element, type_.row.number)
        if isinstance(type_, PointerType):
            return sig.WrapperSig(type_.element, self._build_type_signature(type_.target))
        if isinstance(type_, ArrayType):
            item = self._build_type_signature(type_.item)
            return sig.ArraySig(item, type_.rank, (), ()) if type_.shape else sig.WrapperSig(E.SZARRAY, item)
        if isinstance(type_, FunctionPointerType):
            raise Error(f"a Python class cannot override a method that takes the function pointer {type_}")
        assert isinstance(type_, NamedType)
        if type_.element not in (E.CLASS, E.VALUETYPE):
            return sig.PrimitiveSig(type_.element)
        named = sig.NamedSig(type_.element, self._intern_type_ref(type_.definition))
        return (
            sig.InstanceSig(named, tuple(map(self._build_type_signature, type_.arguments)))
            if type_.arguments
            else named
        )

    def _get_type_token(self, type_: NamedType) -> int:
        if not type_.arguments:
            return self._intern_type_ref(type_)
        return self._tables.intern(schema.TypeSpecRow(self._blobs.type(self._build_type_signature(type_))))

    def _encode_method_signature(self, method: Method) -> bytes:
        convention, result, parameters = method.signature
        syntax = sig.MethodSig(
            convention,
            len(method.arguments),
            self._build_type_signature(result),
            (*map(self._build_type_signature, parameters),),
        )
        return self._blobs.method(syntax)

    def _add_override(self, owner: int, method: Method) -> None:
        tables, flags = self._tables, _OVERRIDE | method.row.flags & MethodAttributes.SPECIAL_NAME
        signature, first_parameter = self._encode_method_signature(method), tables.next_token(Table.PARAM)
        body = tables.add(
            schema.MethodDefRow(0, MethodImplAttributes.RUNTIME, flags, method.name, signature, first_parameter)
        )
        for token in get_parameter_tokens(method).values():
            row = method.module.tables[schema.ParamRow][token]
            tables.add(row._replace(flags=row.flags & (ParamAttributes.IN | ParamAttributes.OUT)))
        for number, parameter in enumerate(method.arguments):
            tables.add(schema.GenericParamRow(number, 0, body, str(parameter)))
        declaration = schema.MemberRefRow(
            self._get_type_token(method.owner), method.name, self._encode_method_signature(method.definition)
        )
        tables.add(schema.MethodImplRow(owner, body, tables.intern(declaration)))

    def add_overrides(self, interfaces: Sequence[NamedType], selectors: Collection[str]) -> None:
        for interface in interfaces:
            self._tables.add(schema.InterfaceImplRow(self._owner, self._get_type_token(interface)))
        for method in find_overridden_methods(self._base, interfaces, selectors):
            self._add_override(self._owner, method)

    def _encode_instance_signature(self, convention: int, result: Type, parameters: Sequence[Type]) -> bytes:
        convention |= CallingConvention.HAS_THIS
        return self._blobs.method(
            sig.MethodSig(
                convention, 0, self._build_type_signature(result), (*map(self._build_type_signature, parameters),)
            )
        )

    def add_method(self, name: str, result: Type, parameters: Sequence[Type], flags: int = 0) -> int:
        flags |= MemberAccess.PUBLIC | _CONSTRUCTOR * (name == ".ctor")
        signature, first = (
            self._encode_instance_signature(CallingConvention.DEFAULT, result, parameters),
            self._tables.next_token(Table.PARAM),
        )
        return self._tables.add(schema.MethodDefRow(0, MethodImplAttributes.RUNTIME, flags, name, signature, first))

    def add_property(self, name: str, type_: Type, accessors: Sequence[str]) -> None:
        tables = self._tables
        tables.intern(schema.PropertyMapRow(self._owner, make_token(Table.PROPERTY, 1)))
        token = tables.add(
            schema.PropertyRow(0, name, self._encode_instance_signature(CallingConvention.PROPERTY, type_, ()))
        )
        for role in accessors:
            result, parameters = (
                (type_, []) if role == "get" else (self._base.system.get_core_type("System.Void"), [type_])
            )
            method = self.add_method(f"{role}_{name}", result, parameters, MethodAttributes.SPECIAL_NAME)
            tables.add(schema.MethodSemanticsRow(SEMANTICS[role], method, token))

    def build_image(self) -> bytes:
        return ImageWriter(self._tables, ImageOptions()).finish()
