"""Types (ECMA-335 I.8). Each is interned in its type system, so equality is identity."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from domicile.metadata import schema
from domicile.metadata.assembly import qualify_name
from domicile.metadata.flags import ElementType as E
from domicile.metadata.flags import TypeAttributes
from domicile.metadata.schema import row_of
from domicile.metadata.signatures import MAX_NESTING, MAX_TYPE_PARTS
from domicile.metadata.tables import Rows
from domicile.typesystem.depth_limits import MAX_TYPE_DEPTH, check_nesting_depth
from domicile.typesystem.errors import LoadError, MissingField, MissingMethod
from domicile.typesystem.members import ArrayMethod, Field, GenericContext, Method, Signature
lazy from domicile.typesystem.modules import Module
lazy from domicile.typesystem.system import TypeSystem

# The CoreLib types that signatures name by an element type.
ELEMENT_TYPES = {
    "System.Void": E.VOID,
    "System.Boolean": E.BOOLEAN,
    "System.Char": E.CHAR,
    "System.SByte": E.I1,
    "System.Byte": E.U1,
    "System.Int16": E.I2,
    "System.UInt16": E.U2,
    "System.Int32": E.I4,
    "System.UInt32": E.U4,
    "System.Int64": E.I8,
    "System.UInt64": E.U8,
    "System.Single": E.R4,
    "System.Double": E.R8,
    "System.IntPtr": E.I,
    "System.UIntPtr": E.U,
    "System.String": E.STRING,
    "System.Object": E.OBJECT,
    "System.TypedReference": E.TYPEDBYREF,
}
_PRIMITIVES = frozenset(element for element in E if E.BOOLEAN <= element <= E.R8 or element in (E.I, E.U))
VECTOR_INTERFACES = ("IList`1", "ICollection`1", "IEnumerable`1", "IReadOnlyList`1", "IReadOnlyCollection`1")


class Type:
    """Base class of all types. `key` identifies the type in any process that loads the same assemblies; see
    `keys.py`.
    """

    is_open = False  # True if the type contains a generic parameter.
    arguments: tuple[Type, ...] = ()
    # The component types: generic arguments, an element type, a pointer target or a signature's types.
    parts: tuple[Type, ...] = ()
    _depth, _size = 0, 1  # The depth and node count of the tree of component types.

    def __init__(self, system: TypeSystem, key: str) -> None:
        self.system = system
        self.key = key

    def _set_parts(self, *parts: Type) -> None:
        """Store the component types `parts`, and raise `LoadError` if the type exceeds the depth or size limit.

        Call this method before building the key, whose length can double at each level of generic recursion.
        """
        self.parts = parts
        for part in parts:
            self._depth, self._size = max(self._depth, part._depth + 1), self._size + part._size
        if self._depth > MAX_TYPE_DEPTH or self._size > MAX_TYPE_PARTS:
            raise LoadError(
                f"A type cannot nest more than {MAX_TYPE_DEPTH} deep, or consist of more than {MAX_TYPE_PARTS} types, "
                f"but this {type(self).__name__} has depth {self._depth} and {self._size} parts."
            )

    def __repr__(self) -> str:
        return str(self)

    @property
    def short_name(self) -> str:
        """The name without namespace or arguments, as used for a parameter in a selector: `Int32`, `Char*`, `T&`."""
        return str(self)

    @cached_property
    def element(self) -> E:
        """The element type code that starts this type's signature. An instantiation uses its definition's code."""
        raise NotImplementedError

    def substitute_arguments(self, context: GenericContext) -> Type:
        raise NotImplementedError

    @cached_property
    def base(self) -> NamedType | None:
        return None

    @cached_property
    def interfaces(self) -> tuple[NamedType, ...]:
        """All implemented interfaces, inherited ones first."""
        return ()

    @cached_property
    def core_name(self) -> str:
        """The full name of the definition if CoreLib declares it, or else an empty string.

        No other assembly can therefore impersonate a CoreLib type.
        """
        return ""

    @cached_property
    def is_interface(self) -> bool:
        return False

    @cached_property
    def is_sealed(self) -> bool:
        return False

    @cached_property
    def is_byref_like(self) -> bool:
        return False

    @cached_property
    def is_reference(self) -> bool:
        return self.element in (E.CLASS, E.OBJECT, E.STRING, E.SZARRAY, E.ARRAY)

    @cached_property
    def is_value_type(self) -> bool:
        return self.is_primitive or self.element in (E.VALUETYPE, E.TYPEDBYREF, E.VOID)

    @property
    def is_primitive(self) -> bool:
        return self.element in _PRIMITIVES

    @property
    def is_void(self) -> bool:
        return self.element is E.VOID

    @cached_property
    def is_enum(self) -> bool:
        return self.element is E.VALUETYPE and self.base is not None and self.base.core_name == "System.Enum"

    @property
    def is_delegate(self) -> bool:
        return self.base is not None and self.base.core_name == "System.MulticastDelegate"

    @property
    def is_nullable(self) -> bool:
        return self.core_name == "System.Nullable`1"

    @cached_property
    def underlying(self) -> Type:
        """The underlying integer type of an enum, or the type itself for any other type."""
        return self

    @cached_property
    def ancestry(self) -> tuple[Type, ...]:
        """The type itself, then its bases up to `object`."""
        chain: list[Type] = [self]
        while base := chain[-1].base:
            if len(chain) > MAX_NESTING:
                raise LoadError(
                    f"The type '{self}' derives from itself, or from more than {MAX_NESTING} classes: "
                    f"found {'a cycle of' if base in chain else f'at least {len(chain)}'} base types."
                )
            chain.append(base)
        return tuple(chain)

    @cached_property
    def vector(self) -> ArrayType:
        """The single-dimensional array type `T[]`."""
        return ArrayType(self, 0)

    @cached_property
    def pointer(self) -> PointerType:
        return PointerType(self, "*")

    @cached_property
    def byref(self) -> PointerType:
        return PointerType(self, "&")


class NamedType(Type):
    """A TypeDef, or an instantiation of one. A generic definition has its own parameters as `arguments`."""

    def __init__(
        self, module: Module, token: int, definition: NamedType | None = None, arguments: tuple[Type, ...] = ()
    ) -> None:
        self.module = module
        self.token = token
        self.definition: NamedType = definition or self
        if definition:
            self._set_parts(*arguments)
            super().__init__(module.system, f"{definition.key}<{','.join([type_.key for type_ in arguments])}>")
            self.row: schema.TypeDefRow = definition.row
            self.arguments = arguments
        else:
            super().__init__(module.system, f"{module.key}{row_of(token):x}")
            self.row = module.tables[schema.TypeDefRow][token]
            self.arguments = module.get_generic_parameters(token)
        self.is_open = any(argument.is_open for argument in self.arguments)
        self.context = GenericContext(self.arguments)
        self._instances = {self.arguments: self}
        self._methods: dict[int, Method] = {}
        self._fields: dict[int, Field] = {}

    def __str__(self) -> str:
        return f"{self.full_name}[{','.join(map(str, self.arguments))}]" if self.arguments else self.full_name

    def reload(self) -> None:
        """Discard the cached properties of this definition, which is still being built, and of its instantiations."""
        instances = [instance for instance in self._instances.values() if instance is not self]
        self.arguments = self.module.get_generic_parameters(self.token)
        self.is_open, self.context = bool(self.arguments), GenericContext(self.arguments)
        self._instances = {instance.arguments: instance for instance in (*instances, self)}
        for instance in self._instances.values():
            instance.row = self.module.tables[schema.TypeDefRow][self.token]
            for name in vars(instance).keys() - {"vector", "pointer", "byref"}:
                # A dotted name is a `memoized` result.
                if isinstance(getattr(NamedType, name, None), cached_property) or "." in name:
                    del vars(instance)[name]

    def instantiate_type(self, *arguments: Type) -> NamedType:
        instances = self.definition._instances
        if arguments not in instances:
            if len(arguments) != len(self.arguments):
                raise LoadError(
                    f"The generic type '{self.full_name}' was used with the wrong number of arguments: expected "
                    f"{len(self.arguments)}, got {len(arguments)}."
                )
            instances[arguments] = NamedType(self.module, self.token, self.definition, arguments)
            self.system.track_cache_entry(instances, arguments, instances[arguments].key)
        return instances[arguments]

    def substitute_arguments(self, context: GenericContext) -> NamedType:
        if not self.is_open:
            return self
        return self.instantiate_type(*[argument.substitute_arguments(context) for argument in self.arguments])

    @property
    def name(self) -> str:
        return self.row.name

    @property
    def short_name(self) -> str:
        return self.row.name

    @cached_property
    def enclosing(self) -> NamedType | None:
        if self.row.flags & TypeAttributes.VISIBILITY_MASK >= TypeAttributes.NESTED_PUBLIC:
            for token in self.module.file.nesting_of(self.token)[-2:-1]:
                return self.module.get_type_definition(token)
        return None

    @cached_property
    def full_name(self) -> str:
        if self.definition is not self:
            return self.definition.full_name
        name = qualify_name(self.row.namespace, self.row.name)
        return f"{self.enclosing.full_name}+{name}" if self.enclosing else name

    @cached_property
    def core_name(self) -> str:
        return self.full_name if self.module is self.system.corelib else ""

    @cached_property
    def element(self) -> E:
        if self.definition is not self:
            return self.definition.element
        if self.core_name in ELEMENT_TYPES:
            return ELEMENT_TYPES[self.core_name]
        derives_from_value_type = self.base is not None and self.base.core_name in ("System.ValueType", "System.Enum")
        return E.VALUETYPE if derives_from_value_type and self.core_name != "System.Enum" else E.CLASS

    @cached_property
    def base(self) -> NamedType | None:
        return self.module.resolve_named_type(self.row.extends, self.context) if row_of(self.row.extends) else None

    @cached_property
    def declared_interfaces(self) -> tuple[NamedType, ...]:
        rows = self.module.tables[schema.InterfaceImplRow].where("owner", self.token)
        return tuple([self.module.resolve_named_type(row.interface, self.context) for row in rows])

    @cached_property
    def interfaces(self) -> tuple[NamedType, ...]:
        if self.definition is not self:
            return tuple(
                dict.fromkeys(
                    [interface.substitute_arguments(self.context) for interface in self.definition.interfaces]
                )
            )
        check_nesting_depth(self, _get_interface_definitions)
        all_interfaces = list(self.ancestry[1].interfaces if self.base else ())
        for declared in self.declared_interfaces:
            all_interfaces += [declared, *declared.interfaces]
        return tuple(dict.fromkeys(all_interfaces))

    @cached_property
    def is_interface(self) -> bool:
        return bool(self.row.flags & TypeAttributes.INTERFACE)

    @cached_property
    def is_sealed(self) -> bool:
        return bool(self.row.flags & TypeAttributes.SEALED)

    @property
    def is_abstract(self) -> bool:
        return bool(self.row.flags & TypeAttributes.ABSTRACT)

    @property
    def layout_kind(self) -> int:
        """`SEQUENTIAL_LAYOUT`, `EXPLICIT_LAYOUT`, or 0 for automatic layout."""
        return self.row.flags & TypeAttributes.LAYOUT_MASK

    @cached_property
    def is_byref_like(self) -> bool:
        if self.definition is not self:
            return self.definition.is_byref_like
        return (
            self.is_value_type
            and self.find_attribute("System.Runtime.CompilerServices.IsByRefLikeAttribute") is not None
        )

    @cached_property
    def underlying(self) -> Type:
        if not self.is_enum:
            return self
        if len(self.instance_fields) != 1 or not self.instance_fields[0].type.is_primitive:
            raise LoadError(
                f"The enum '{self}' must have exactly one instance field, of a primitive type, but "
                + (
                    f"its field has the type '{self.instance_fields[0].type}'."
                    if len(self.instance_fields) == 1
                    else f"it has {len(self.instance_fields)} instance fields."
                )
            )
        return self.instance_fields[0].type

    def find_attribute(self, full_name: str) -> bytes | None:
        return self.module.file.attribute(self.token, full_name)

    def get_method_by_token(self, token: int) -> Method:
        if token not in self._methods:
            self._methods[token] = Method(self, token)
        return self._methods[token]

    def get_field_by_token(self, token: int) -> Field:
        if token not in self._fields:
            self._fields[token] = Field(self, token)
        return self._fields[token]

    @cached_property
    def methods(self) -> list[Method]:
        return [self.get_method_by_token(token) for token in self.module.file.methods_of(self.token)]

    @cached_property
    def fields(self) -> list[Field]:
        return [self.get_field_by_token(token) for token in self.module.file.fields_of(self.token)]

    @cached_property
    def instance_fields(self) -> list[Field]:
        return [field for field in self.fields if not field.is_static]

    @cached_property
    def _method_tokens(self) -> dict[str, list[int]]:
        return _group_tokens_by_name(self.module.tables[schema.MethodDefRow], self.module.file.methods_of(self.token))

    def get_methods_by_name(self, name: str) -> list[Method]:
        return [self.get_method_by_token(token) for token in self.definition._method_tokens.get(name, ())]

    @cached_property
    def _field_tokens(self) -> dict[str, list[int]]:
        return _group_tokens_by_name(self.module.tables[schema.FieldRow], self.module.file.fields_of(self.token))

    def get_fields_by_name(self, name: str) -> list[Field]:
        return [self.get_field_by_token(token) for token in self.definition._field_tokens.get(name, ())]

    @cached_property
    def nested_by_name(self) -> dict[tuple[str, str], NamedType]:
        return {(nested.row.namespace, nested.name): nested for nested in reversed(self.module.get_nested_types(self))}

    def get_method(self, selector: str) -> Method:
        """Return the declared method that matches `selector`: a name, or `Name(Int32,Char*)` to select an overload."""
        matches = [
            method
            for method in self.get_methods_by_name(selector.partition("(")[0])
            if method.matches_selector(selector)
        ]
        if len(matches) != 1:
            raise MissingMethod(f"{len(matches)} methods match {self.full_name}::{selector}: expected exactly 1")
        return matches[0]

    def get_field(self, name: str) -> Field:
        """Return the declared or inherited field `name`."""
        for owner in self.ancestry:
            if isinstance(owner, NamedType) and (matches := owner.get_fields_by_name(name)):
                return matches[0]
        raise MissingField(f"Field not found: '{name}'.")

    @cached_property
    def initializer(self) -> Method | None:
        return next((method for method in self.get_methods_by_name(".cctor") if method.is_static), None)

    @cached_property
    def default_constructor(self) -> Method | None:
        return next((method for method in self.get_methods_by_name(".ctor") if not method.syntax.parameters), None)


def _group_tokens_by_name(rows: Rows[Any], tokens: Sequence[int]) -> dict[str, list[int]]:
    groups: dict[str, list[int]] = {}
    for token, name in zip(tokens, rows.cells(tokens, "name"), strict=True):
        groups.setdefault(name, []).append(token)
    return groups


def _get_interface_definitions(definition: NamedType) -> list[NamedType]:
    return [interface.definition for interface in definition.declared_interfaces]


class ArrayType(Type):
    """An array type. `shape` is the rank, or 0 for a vector, which is distinct from an array of rank 1."""

    def __init__(self, item: Type, shape: int) -> None:
        self._set_parts(item)
        super().__init__(item.system, f"{item.key}[{shape or ''}]")
        self.item = item
        self.shape = shape
        self.rank = shape or 1
        self.is_open = item.is_open

    def __str__(self) -> str:
        return f"{self.item}[{'*' if self.shape == 1 else ',' * (self.rank - 1)}]"

    @property
    def short_name(self) -> str:
        return f"{self.item.short_name}[{',' * (self.rank - 1)}]"

    def substitute_arguments(self, context: GenericContext) -> Type:
        return self.system.get_array_type(self.item.substitute_arguments(context), self.shape) if self.is_open else self

    @cached_property
    def element(self) -> E:
        return E.ARRAY if self.shape else E.SZARRAY

    @cached_property
    def base(self) -> NamedType:
        return self.system.get_core_type("System.Array")

    @cached_property
    def interfaces(self) -> tuple[NamedType, ...]:
        if self.shape or isinstance(self.item, PointerType | FunctionPointerType):
            return self.base.interfaces
        generic = [self.system.get_core_type(f"System.Collections.Generic.{name}") for name in VECTOR_INTERFACES]
        return (*self.base.interfaces, *[interface.instantiate_type(self.item) for interface in generic])

    @cached_property
    def methods(self) -> list[ArrayMethod]:
        """The methods that the runtime provides (II.14.2). A jagged vector has a constructor for each depth."""
        void, index = self.system.get_primitive_type(E.VOID), self.system.get_primitive_type(E.I4)
        indexes = (index,) * self.rank
        signatures = [("Get", self.item, indexes), ("Set", void, (*indexes, self.item))]
        signatures += [("Address", self.item.byref, indexes), (".ctor", void, indexes)]
        if self.shape:
            signatures.append((".ctor", void, indexes * 2))
        inner = self.item
        while not self.shape and isinstance(inner, ArrayType) and not inner.shape:
            indexes += (index,)
            signatures.append((".ctor", void, indexes))
            inner = inner.item
        return [ArrayMethod(self, number, *signature) for number, signature in enumerate(signatures)]


class PointerType(Type):
    """A managed (`T&`) or unmanaged (`T*`) pointer type."""

    def __init__(self, target: Type, suffix: str) -> None:
        self._set_parts(target)
        super().__init__(target.system, target.key + suffix)
        self.target = target
        self.suffix = suffix
        self.is_open = target.is_open

    def __str__(self) -> str:
        return f"{self.target}{self.suffix}"

    @property
    def short_name(self) -> str:
        return self.target.short_name + self.suffix

    @cached_property
    def element(self) -> E:
        return E.BYREF if self.suffix == "&" else E.PTR

    def substitute_arguments(self, context: GenericContext) -> Type:
        target = self.target.substitute_arguments(context)
        return target.byref if self.element is E.BYREF else target.pointer


class FunctionPointerType(Type):
    def __init__(self, signature: Signature) -> None:
        self._set_parts(signature.result, *signature.parameters)
        super().__init__(signature.result.system, signature.key)
        self.signature = signature
        self.is_open = any(type_.is_open for type_ in (signature.result, *signature.parameters))

    def __str__(self) -> str:
        return f"{self.signature.result}({', '.join(map(str, self.signature.parameters))})"

    @cached_property
    def element(self) -> E:
        return E.FNPTR

    def substitute_arguments(self, context: GenericContext) -> Type:
        return self.system.get_function_pointer_type(self.signature.substitute_arguments(context))


class GenericParameter(Type):
    is_open = True

    def __init__(self, module: Module, token: int) -> None:
        super().__init__(module.system, f"!{module.key}{row_of(token):x}")
        self.module = module
        self.token = token
        self.row = module.tables[schema.GenericParamRow][token]
        self.is_method_parameter = schema.table_of(self.row.owner) == schema.Table.METHOD_DEF

    def __str__(self) -> str:
        return self.row.name

    @cached_property
    def element(self) -> E:
        return E.MVAR if self.is_method_parameter else E.VAR

    @property
    def owner(self) -> NamedType | Method:
        return (
            self.module.resolve_method(self.row.owner)
            if self.is_method_parameter
            else self.module.get_type_definition(self.row.owner)
        )

    @cached_property
    def constraints(self) -> tuple[Type, ...]:
        check_nesting_depth(self, GenericParameter._get_constraining_parameters)
        return self._declared_constraints

    def _get_constraining_parameters(self) -> list[GenericParameter]:
        return [bound for bound in self._declared_constraints if isinstance(bound, GenericParameter)]

    @cached_property
    def _declared_constraints(self) -> tuple[Type, ...]:
        rows = self.module.tables[schema.GenericParamConstraintRow].where("owner", self.token)
        return tuple([self.module.resolve_type(row.constraint, self.owner.context) for row in rows])

    def substitute_arguments(self, context: GenericContext) -> Type:
        arguments = context.method_arguments if self.is_method_parameter else context.type_arguments
        return arguments[self.row.number] if arguments else self
