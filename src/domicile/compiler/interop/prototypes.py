"""The C prototype of a managed signature: each parameter's marshaller and direction, and the call's options."""

from typing import NamedTuple

from domicile.compiler.interop import abi
from domicile.compiler.interop.handles import CriticalHandleMarshaller
from domicile.compiler.interop.marshal_as import MarshalDirectiveError, read_marshal_as
from domicile.compiler.interop.marshaller_selection import (
    MarshalSite,
    Position,
    select_blittable_marshaller,
    select_marshaller,
)
from domicile.compiler.interop.marshallers import Direction, Marshaller
from domicile.compiler.interop.strings import WideStringMarshaller
from domicile.compiler.ir.nodes import I32
from domicile.importer.stack import INTEGERS, get_stack_kind
from domicile.metadata import schema
from domicile.metadata.custom_attribute import (
    read_named_arguments,
)
from domicile.metadata.flags import ElementType as E
from domicile.metadata.flags import MethodImplAttributes, ParamAttributes, PInvokeAttributes
from domicile.metadata.marshal_descriptor import MarshalDescriptor
from domicile.typesystem.members import Method, Signature
from domicile.typesystem.memo import memoized
from domicile.typesystem.modules import Module
from domicile.typesystem.types import NamedType, PointerType, Type

HRESULT = abi.make_scalar_type(I32, is_signed=True)

_CHAR_SET_UNICODE = 3  # The value of `CharSet.Unicode`.
_SERVICES = "System.Runtime.InteropServices"
_DIRECTIONS = {
    ParamAttributes.IN: Direction.IN,
    ParamAttributes.OUT: Direction.OUT,
    ParamAttributes.IN | ParamAttributes.OUT: Direction.BOTH,
}


class Parameter(NamedTuple):
    marshaller: Marshaller
    direction: Direction
    is_byref: bool

    @property
    def c_type(self) -> abi.CType:
        return abi.POINTER if self.is_byref else self.marshaller.c_type


class Prototype(NamedTuple):
    parameters: tuple[Parameter, ...]
    result: Marshaller | None
    sets_last_error: bool = False
    returns_hresult: bool = False  # The result then comes back through one more parameter.
    suppresses_transition: bool = False

    @property
    def c_signature(self) -> abi.CSignature:
        types = [parameter.c_type for parameter in self.parameters]
        if self.returns_hresult:
            return abi.CSignature(types + [abi.POINTER] * bool(self.result), HRESULT)
        return abi.CSignature(types, self.result.c_type if self.result else None)

    def get_size_parameter_type(self, index: int) -> Type:
        """Return the type of the `SizeParamIndex` parameter `index`, as a pointer if it is passed by reference."""
        if index < len(self.parameters):
            marshaller, _, is_byref = self.parameters[index]
            type_ = marshaller.type.pointer if is_byref else marshaller.type
            count_type = type_.target if isinstance(type_, PointerType) else type_
            if count_type.underlying.is_primitive and get_stack_kind(count_type) in INTEGERS:
                return type_
        raise MarshalDirectiveError(
            f"SizeParamIndex {index} must refer to an integer parameter, but "
            + (
                f"that parameter has the type '{self.parameters[index][0].type}'."
                if index < len(self.parameters)
                else f"the signature has only {len(self.parameters)} parameters."
            )
        )


@memoized
def _is_marshalling_enabled(module: Module) -> bool:
    attribute_name = "System.Runtime.CompilerServices.DisableRuntimeMarshallingAttribute"
    return module.file.attribute(schema.THIS_ASSEMBLY, attribute_name) is None


def _read_parameter_descriptors(method: Method) -> dict[int, tuple[int, MarshalDescriptor]]:
    """Return the flags and `MarshalAs` of each parameter of `method` that has a row. The result has number 0."""
    module, rows = method.module, method.module.tables[schema.ParamRow]
    tokens = module.file.parameters_by_position(method.token)
    return {number: (rows[token].flags, read_marshal_as(module, token)) for number, token in tokens.items()}


def _build_prototype(
    signature: Signature, scope: NamedType, declared: Method | None, *, is_wide: bool = False
) -> Prototype:
    is_marshalling_enabled = _is_marshalling_enabled(scope.module)
    descriptors = _read_parameter_descriptors(declared) if declared and is_marshalling_enabled else {}

    def build_parameter(number: int, type_: Type) -> Parameter:
        flags, descriptor = descriptors.get(number, (0, MarshalDescriptor()))
        position = Position.VALUE if number else Position.RESULT
        if number and isinstance(type_, PointerType) and type_.element is E.BYREF:
            position, type_ = Position.REFERENCE, type_.target
        try:
            site = MarshalSite(position, descriptor, is_wide, scope)
            marshaller = (
                select_marshaller(type_, site)
                if is_marshalling_enabled
                else select_blittable_marshaller(type_, position)
            )
            if (
                isinstance(marshaller, WideStringMarshaller)
                and position is Position.VALUE
                and flags & ParamAttributes.OUT
            ):
                raise MarshalDirectiveError(f"The by-value string parameter #{number} must be [In], not [Out].")
            default = marshaller.default_direction if position is Position.VALUE else Direction.BOTH
            direction = _DIRECTIONS.get(flags & (ParamAttributes.IN | ParamAttributes.OUT), default)
            if (
                isinstance(marshaller, CriticalHandleMarshaller)
                and position is not Position.VALUE
                and Direction.OUT in direction
            ):
                marshaller.require_constructor()
        except MarshalDirectiveError as error:
            location = f"parameter #{number}" if number else "return value"
            raise MarshalDirectiveError(f"Cannot marshal '{location}': {error}") from None
        return Parameter(marshaller, direction, position is Position.REFERENCE)

    parameters = tuple([build_parameter(*pair) for pair in enumerate(signature.parameters, 1)])
    return Prototype(parameters, None if signature.result.is_void else build_parameter(0, signature.result).marshaller)


def _validate_prototype(prototype: Prototype, module: Module) -> Prototype:
    if (prototype.sets_last_error or prototype.returns_hresult) and not _is_marshalling_enabled(module):
        raise MarshalDirectiveError(
            "With runtime marshalling disabled, a signature must have SetLastError=False and PreserveSig=True, "
            f"not SetLastError={bool(prototype.sets_last_error)} and PreserveSig={not prototype.returns_hresult}."
        )
    return prototype


def build_pinvoke_prototype(method: Method) -> Prototype:
    assert method.pinvoke
    flags = method.pinvoke.flags
    is_wide = flags & PInvokeAttributes.CHAR_SET_MASK == PInvokeAttributes.CHAR_SET_UNICODE
    prototype = _build_prototype(method.signature, method.owner, method, is_wide=is_wide)._replace(
        sets_last_error=bool(flags & PInvokeAttributes.SUPPORTS_LAST_ERROR),
        returns_hresult=not method.row.impl_flags & MethodImplAttributes.PRESERVE_SIG,
        suppresses_transition=method.find_attribute(f"{_SERVICES}.SuppressGCTransitionAttribute") is not None,
    )
    return _validate_prototype(prototype, method.module)


def build_calli_prototype(caller: Method, signature: Signature) -> Prototype:
    if signature.has_this:
        signature = signature._replace(parameters=(caller.module.system.get_primitive_type(E.I), *signature.parameters))
    return _build_prototype(signature, caller.owner, None)


def build_delegate_prototype(type_: NamedType) -> Prototype:
    attribute = type_.find_attribute(f"{_SERVICES}.UnmanagedFunctionPointerAttribute")
    settings, invoke = read_named_arguments(attribute, E.I4) if attribute else {}, type_.get_method("Invoke")
    prototype = _build_prototype(invoke.signature, type_, invoke, is_wide=settings.get("CharSet") == _CHAR_SET_UNICODE)
    return _validate_prototype(prototype._replace(sets_last_error=bool(settings.get("SetLastError"))), type_.module)


def build_entry_point_prototype(method: Method) -> Prototype:
    """Return the prototype of the `UnmanagedCallersOnly` `method`, whose arguments are never converted."""
    signature = method.signature
    parameters = [
        Parameter(select_blittable_marshaller(type_, Position.VALUE), Direction.IN, False)
        for type_ in signature.parameters
    ]
    result = None if signature.result.is_void else select_blittable_marshaller(signature.result, Position.RESULT)
    return Prototype(tuple(parameters), result)
