"""Parsing of signature blobs (ECMA-335 II.23.2) into trees of tokens, which the type system resolves."""

from typing import NamedTuple

from domicile.errors import BadImage
from domicile.metadata.blob import BlobReader
from domicile.metadata.flags import CallingConvention
from domicile.metadata.flags import ElementType as E

MAX_NESTING = 100
MAX_TYPE_PARTS = 20_000


def has_implicit_this(convention: int) -> bool:
    """Return whether `convention` has a `this` argument that is not in the parameter list."""
    return convention & (CallingConvention.HAS_THIS | CallingConvention.EXPLICIT_THIS) == CallingConvention.HAS_THIS


class PrimitiveSig(NamedTuple):
    """A primitive type, `void`, `string`, `object` or `typedref`."""

    element: E


class NamedSig(NamedTuple):
    element: E  # CLASS or VALUETYPE
    token: int


class VariableSig(NamedTuple):
    element: E  # VAR or MVAR
    number: int


class WrapperSig(NamedTuple):
    element: E  # PTR, BYREF, SZARRAY or PINNED
    inner: TypeSig


class ModifiedSig(NamedTuple):
    element: E  # CMOD_REQD or CMOD_OPT
    modifier: int
    inner: TypeSig


class ArraySig(NamedTuple):
    inner: TypeSig
    rank: int
    sizes: tuple[int, ...]
    lower_bounds: tuple[int, ...]


class InstanceSig(NamedTuple):
    generic: NamedSig
    arguments: tuple[TypeSig, ...]


class MethodSig(NamedTuple):
    """The signature of a method, a property or a call site. Used as a type, it is a function pointer."""

    convention: int
    generic_arity: int
    result: TypeSig
    parameters: tuple[TypeSig, ...]
    sentinel: int | None = None  # The index of the first variable argument.

    @property
    def has_implicit_this(self) -> bool:
        return has_implicit_this(self.convention)


TypeSig = PrimitiveSig | NamedSig | VariableSig | WrapperSig | ModifiedSig | ArraySig | InstanceSig | MethodSig

_PRIMITIVES: dict[int, TypeSig] = {
    element: PrimitiveSig(element)
    for element in E
    if E.VOID <= element <= E.STRING or element in (E.TYPEDBYREF, E.I, E.U, E.OBJECT)
}


def is_reference_signature(sig: TypeSig) -> bool:
    """Return whether `sig` is encoded as a class or an array. No other assembly is needed to determine this."""
    if isinstance(sig, ModifiedSig):
        return is_reference_signature(sig.inner)
    if isinstance(sig, InstanceSig):
        return is_reference_signature(sig.generic)
    return isinstance(sig, ArraySig) or (not isinstance(sig, MethodSig) and sig.element in (E.CLASS, E.SZARRAY))


def read_type(reader: BlobReader, depth: int = 0) -> TypeSig:
    code = reader.read_byte()
    if primitive := _PRIMITIVES.get(code):
        return primitive
    if depth > MAX_NESTING:
        raise BadImage(
            f"a signature nests types more than {MAX_NESTING} deep"
            f": the type at offset {reader.position - 1} has depth {depth}"
        )
    depth += 1
    match code:
        case E.CLASS | E.VALUETYPE:
            return NamedSig(E(code), reader.read_type_token())
        case E.VAR | E.MVAR:
            return VariableSig(E(code), reader.read_unsigned())
        case E.GENERICINST:
            generic = read_type(reader, depth)
            if not isinstance(generic, NamedSig):
                raise BadImage(
                    "a signature instantiates a type that is not a class or value type: found "
                    f"{type(generic).__name__} after GENERICINST"
                )
            return InstanceSig(generic, _read_types(reader, depth))
        case E.BYREF | E.SZARRAY | E.PTR | E.PINNED:
            return WrapperSig(E(code), read_type(reader, depth))
        case E.CMOD_REQD | E.CMOD_OPT:
            return ModifiedSig(E(code), reader.read_type_token(), read_type(reader, depth))
        case E.ARRAY:
            inner, rank = read_type(reader, depth), reader.read_unsigned()
            sizes = tuple(reader.read_unsigned() for _ in range(reader.read_unsigned()))
            return ArraySig(inner, rank, sizes, tuple(reader.read_signed() for _ in range(reader.read_unsigned())))
        case E.FNPTR:
            return _read_method(reader, depth)
    raise BadImage(
        f"a signature contains the unknown element type {code:#x} at offset {reader.position - 1}: "
        "expected an ELEMENT_TYPE constant of ECMA-335 II.23.1.16"
    )


def _read_types(reader: BlobReader, depth: int) -> tuple[TypeSig, ...]:
    return tuple([read_type(reader, depth) for _ in range(reader.read_unsigned())])


def _read_method(reader: BlobReader, depth: int) -> MethodSig:
    convention = reader.read_byte()
    arity = reader.read_unsigned() if convention & CallingConvention.GENERIC else 0
    count = reader.read_unsigned()
    result = read_type(reader, depth)
    parameters, sentinel = [], None
    for position in range(count):
        if reader.peek_byte() == E.SENTINEL:
            reader.read_byte()
            sentinel = position
        parameters.append(read_type(reader, depth))
    return MethodSig(convention, arity, result, tuple(parameters), sentinel)


def _open_signature(kind: int, blob: bytes) -> BlobReader:
    reader = BlobReader(blob)
    if (actual := reader.read_byte() & CallingConvention.KIND_MASK) != kind:
        raise BadImage(f"expected a signature of kind {kind:#x}, found {actual:#x}")
    return reader


def is_field_signature(blob: bytes) -> bool:
    return BlobReader(blob).peek_byte() & CallingConvention.KIND_MASK == CallingConvention.FIELD


def parse_type_signature(blob: bytes) -> TypeSig:
    return read_type(BlobReader(blob))


def method_signature(blob: bytes) -> MethodSig:
    return _read_method(BlobReader(blob), 0)


def parse_field_signature(blob: bytes) -> TypeSig:
    return read_type(_open_signature(CallingConvention.FIELD, blob))


def parse_locals_signature(blob: bytes) -> tuple[TypeSig, ...]:
    return _read_types(_open_signature(CallingConvention.LOCALS, blob), 0)


def parse_instantiation_signature(blob: bytes) -> tuple[TypeSig, ...]:
    return _read_types(_open_signature(CallingConvention.INSTANTIATION, blob), 0)
