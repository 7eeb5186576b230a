"""Methods and fields. Each belongs to its exact owner: `List<int>.Add` is distinct from `List<T>.Add`."""

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from domicile.metadata import schema
from domicile.metadata.body import MethodBody
from domicile.metadata.flags import CallingConvention, FieldAttributes, MemberAccess, MethodAttributes
from domicile.metadata.flags import ElementType as E
from domicile.metadata.schema import row_of
from domicile.metadata.signatures import (
    MethodSig,
    TypeSig,
    has_implicit_this,
    is_reference_signature,
    method_signature,
    parse_field_signature,
    parse_locals_signature,
)
from domicile.typesystem.errors import LoadError

if TYPE_CHECKING:  # Not lazy: NamedTuple evaluates its annotations, which would close an import cycle.
    from domicile.typesystem.types import ArrayType, NamedType, Type

DELEGATE_CONSTRUCTORS = [E.OBJECT, E.I], [E.OBJECT, E.U]


class GenericContext(NamedTuple):
    """The type arguments that replace `!n` and `!!n`."""

    type_arguments: tuple[Type, ...] = ()
    method_arguments: tuple[Type, ...] = ()


class Signature(NamedTuple):
    """A resolved method signature without custom modifiers. `parameters` excludes `this`."""

    convention: int
    result: Type
    parameters: tuple[Type, ...]

    @property
    def has_this(self) -> bool:
        return has_implicit_this(self.convention)

    @property
    def is_vararg(self) -> bool:
        return self.convention & CallingConvention.KIND_MASK == CallingConvention.VARARG

    @property
    def is_unmanaged(self) -> bool:
        return self.convention & CallingConvention.KIND_MASK != CallingConvention.DEFAULT and not self.is_vararg

    @property
    def key(self) -> str:
        return f"({self.convention:x},{','.join([type_.key for type_ in (self.result, *self.parameters)])})"

    def substitute_arguments(self, context: GenericContext) -> Signature:
        parameters = tuple([parameter.substitute_arguments(context) for parameter in self.parameters])
        return Signature(self.convention, self.result.substitute_arguments(context), parameters)


class Method:
    """A method of an exact owner type.

    `generic` is the method without its own type arguments. `definition` also omits the type arguments of the owner.
    """

    def __init__(
        self, owner: NamedType, token: int, generic: Method | None = None, arguments: tuple[Type, ...] = ()
    ) -> None:
        self.owner = owner
        self.module = owner.module
        self.token = token
        self.generic: Method = generic or self
        self.key = f"{owner.key}:{row_of(token):x}"
        if generic or owner.definition is not owner:
            self.definition: Method = owner.definition.get_method_by_token(token)
            self.row: schema.MethodDefRow = self.definition.row
            self.arguments: tuple[Type, ...] = arguments or self.definition.arguments
        else:
            self.definition = self
            self.row = self.module.tables[schema.MethodDefRow][token]
            is_generic = self.row.signature[:1] and self.row.signature[0] & CallingConvention.GENERIC
            self.arguments = self.module.get_generic_parameters(token) if is_generic else ()
        if generic:
            self.key += f"<{','.join([argument.key for argument in arguments])}>"
        self.name = self.row.name
        self.is_static = bool(self.row.flags & MethodAttributes.STATIC)
        self.is_virtual = bool(self.row.flags & MethodAttributes.VIRTUAL)
        self.context = GenericContext(owner.arguments, self.arguments)

    def __repr__(self) -> str:
        arguments = f"[{','.join(map(str, self.arguments))}]" if self.arguments else ""
        return f"{self.owner}::{self.name}{arguments}"

    @cached_property
    def _instances(self) -> dict[tuple[Type, ...], Method]:
        return {self.arguments: self}

    def instantiate_method(self, *arguments: Type) -> Method:
        instances = self.generic._instances
        if arguments not in instances:
            if len(arguments) != len(self.arguments):
                raise LoadError(
                    f"The generic method '{self}' was used with the wrong number of arguments: expected "
                    f"{len(self.arguments)}, got {len(arguments)}."
                )
            instances[arguments] = Method(self.owner, self.token, self.generic, arguments)
            self.module.system.track_cache_entry(instances, arguments, instances[arguments].key)
        return instances[arguments]

    def substitute_owner(self, context: GenericContext) -> Method:
        """Substitute `context` into the owner type, and return that type's corresponding uninstantiated method."""
        return self.owner.substitute_arguments(context).get_method_by_token(self.token)

    @property
    def is_open(self) -> bool:
        return self.owner.is_open or any(argument.is_open for argument in self.arguments)

    @property
    def is_abstract(self) -> bool:
        return bool(self.row.flags & MethodAttributes.ABSTRACT)

    @property
    def is_final(self) -> bool:
        return bool(self.row.flags & MethodAttributes.FINAL)

    @property
    def is_public(self) -> bool:
        return self.row.flags & MemberAccess.MASK == MemberAccess.PUBLIC

    @property
    def is_constructor(self) -> bool:
        return self.name == ".ctor"

    @cached_property
    def syntax(self) -> MethodSig:
        return method_signature(self.row.signature) if self.definition is self else self.definition.syntax

    @cached_property
    def signature(self) -> Signature:
        return self.module.resolve_signature(self.syntax, self.context)

    @property
    def modifiers(self) -> list[tuple[int, str]]:
        """The custom modifiers, which `signature` omits. They distinguish otherwise identical methods (II.7.1.1)."""
        return self.module.file.get_custom_modifiers(self.syntax)

    @cached_property
    def argument_types(self) -> tuple[Type, ...]:
        """The argument types in `ldarg` order, with `this` first."""
        if not self.module.is_framework:
            self._validate_signature()
        if not self.signature.has_this:
            return self.signature.parameters
        return (self.owner.byref if self.owner.is_value_type else self.owner, *self.signature.parameters)

    def _validate_signature(self) -> None:
        """Check the signature against II.22.26 and II.14.6, which callers rely on when they pass arguments."""
        signature = self.signature
        if self.is_static == signature.has_this:
            raise LoadError(
                f"The flags and the signature of the method '{self}' disagree about `this`: the method is "
                f"{'static, but has' if self.is_static else 'not static, but lacks'} the HASTHIS flag."
            )
        if self.owner.is_delegate and not self.row.rva:
            elements = [parameter.element for parameter in signature.parameters]
            if self.is_static or (self.is_constructor and elements not in DELEGATE_CONSTRUCTORS):
                raise LoadError(
                    f"The runtime cannot implement the method '{self}' of a delegate: "
                    + (
                        "expected an instance method, found a static method."
                        if self.is_static
                        else "expected the parameters (object, native int), "
                        f"found ({', '.join([element.name for element in elements[:16]])})."
                    )
                )

    def matches_selector(self, selector: str) -> bool:
        """Return whether `selector` matches this method: `Name`, or `Name(Int32,T&)` with the definition's
        parameters.
        """
        name, _, parameters = selector.partition("(")
        if name != self.name or not parameters:
            return name == self.name
        return parameters[:-1] == ",".join([type_.short_name for type_ in self.definition.signature.parameters])

    @cached_property
    def body(self) -> MethodBody | None:
        if self.definition is not self:
            return self.definition.body
        return self.module.file.body(self.row.rva) if self.row.rva else None

    @cached_property
    def local_syntax(self) -> tuple[TypeSig, ...]:
        if self.definition is not self:
            return self.definition.local_syntax
        if not self.body or not self.body.locals_token:
            return ()
        return parse_locals_signature(self.module.tables[schema.StandAloneSigRow][self.body.locals_token].signature)

    @cached_property
    def local_types(self) -> tuple[Type, ...]:
        return tuple([self.module.resolve_type_signature(local, self.context) for local in self.local_syntax])

    @cached_property
    def pinvoke(self) -> schema.ImplMapRow | None:
        if not self.row.flags & MethodAttributes.PINVOKE_IMPL:
            return None
        return next(iter(self.module.tables[schema.ImplMapRow].where("member", self.token)), None)

    @property
    def pinvoke_library(self) -> str:
        return self.module.tables[schema.ModuleRefRow][self.pinvoke.import_scope].name if self.pinvoke else ""

    def find_attribute(self, full_name: str) -> bytes | None:
        return self.module.file.attribute(self.token, full_name)


class ArrayMethod:
    """`Get`, `Set`, `Address` or a constructor of an array type. It has no metadata."""

    def __init__(self, owner: ArrayType, number: int, name: str, result: Type, parameters: tuple[Type, ...]) -> None:
        self.owner = owner
        self.name = name
        self.key = f"{owner.key}:{number:x}"
        self.signature = Signature(CallingConvention.HAS_THIS, result, parameters)
        self.argument_types = (owner, *parameters)

    def __repr__(self) -> str:
        return f"{self.owner}::{self.name}"


class Field:
    def __init__(self, owner: NamedType, token: int) -> None:
        self.owner = owner
        self.module = owner.module
        self.token = token
        self.key = f"{owner.key}.{row_of(token):x}"
        self.row = self.module.tables[schema.FieldRow][token]
        self.name = self.row.name
        self.is_static = bool(self.row.flags & FieldAttributes.STATIC)

    def __repr__(self) -> str:
        return f"{self.owner}::{self.name}"

    @cached_property
    def syntax(self) -> TypeSig:
        return parse_field_signature(self.row.signature)

    @cached_property
    def type(self) -> Type:
        type_ = self.module.resolve_type_signature(self.syntax, self.owner.context)
        if self._is_declared_as_reference and not type_.is_reference:
            raise LoadError(f"The signature of the field '{self}' declares the value type '{type_}' as a class.")
        return type_

    @cached_property
    def stored_type(self) -> Type:
        """The field type used for layout, which is `object` for a class or an array.

        Layout therefore does not have to load the assembly that defines the declared type.
        """
        return self.module.system.object if self._is_declared_as_reference else self.type

    @property
    def _is_declared_as_reference(self) -> bool:
        return not self.module.is_emitted and is_reference_signature(self.syntax)

    @property
    def is_literal(self) -> bool:
        return bool(self.row.flags & FieldAttributes.LITERAL)

    @cached_property
    def is_thread_static(self) -> bool:
        return self.is_static and self.find_attribute("System.ThreadStaticAttribute") is not None

    @cached_property
    def rva(self) -> int:
        """The RVA of the field's data, or 0 if the field has no RVA data."""
        if not self.row.flags & FieldAttributes.HAS_FIELD_RVA:
            return 0
        return next((row.rva for row in self.module.tables[schema.FieldRvaRow].where("field", self.token)), 0)

    def find_attribute(self, full_name: str) -> bytes | None:
        return self.module.file.attribute(self.token, full_name)
