"""The flags and codes of ECMA-335 II.23.1. Flags are plain integers, since `IntFlag` arithmetic is slow."""

from enum import IntEnum


class ElementType(IntEnum):
    END = 0x00
    VOID = 0x01
    BOOLEAN = 0x02
    CHAR = 0x03
    I1 = 0x04
    U1 = 0x05
    I2 = 0x06
    U2 = 0x07
    I4 = 0x08
    U4 = 0x09
    I8 = 0x0A
    U8 = 0x0B
    R4 = 0x0C
    R8 = 0x0D
    STRING = 0x0E
    PTR = 0x0F
    BYREF = 0x10
    VALUETYPE = 0x11
    CLASS = 0x12
    VAR = 0x13
    ARRAY = 0x14
    GENERICINST = 0x15
    TYPEDBYREF = 0x16
    I = 0x18  # noqa: E741
    U = 0x19
    FNPTR = 0x1B
    OBJECT = 0x1C
    SZARRAY = 0x1D
    MVAR = 0x1E
    CMOD_REQD = 0x1F
    CMOD_OPT = 0x20
    SENTINEL = 0x41
    PINNED = 0x45


class CliFlags:
    """The flags of the CLI header (II.25.3.3.1)."""

    IL_ONLY = 0x1
    IL_LIBRARY = 0x4  # The image also holds ReadyToRun code.
    STRONG_NAME_SIGNED = 0x8


class AssemblyFlags:
    PUBLIC_KEY = 0x1


HASH_SHA1 = 0x8004  # The usual `AssemblyHashAlgorithm` (II.23.1.1).


class TypeAttributes:
    VISIBILITY_MASK = 0x7
    PUBLIC = 0x1
    NESTED_PUBLIC = 0x2
    NESTED_PRIVATE = 0x3
    NESTED_ASSEMBLY = 0x5
    NESTED_FAM_AND_ASSEM = 0x6
    LAYOUT_MASK = 0x18
    SEQUENTIAL_LAYOUT = 0x8
    EXPLICIT_LAYOUT = 0x10
    INTERFACE = 0x20
    ABSTRACT = 0x80
    SEALED = 0x100
    IMPORT = 0x1000
    SERIALIZABLE = 0x2000
    STRING_FORMAT_MASK = 0x30000
    UNICODE_CLASS = 0x10000
    HAS_SECURITY = 0x40000
    BEFORE_FIELD_INIT = 0x100000


class MemberAccess:
    MASK = 0x7
    COMPILER_CONTROLLED = 0x0
    PRIVATE = 0x1
    FAM_AND_ASSEM = 0x2
    ASSEMBLY = 0x3
    FAMILY = 0x4
    FAM_OR_ASSEM = 0x5
    PUBLIC = 0x6


class FieldAttributes:
    STATIC = 0x10
    INIT_ONLY = 0x20
    LITERAL = 0x40
    HAS_FIELD_RVA = 0x100
    SPECIAL_NAME = 0x200
    RT_SPECIAL_NAME = 0x400
    HAS_FIELD_MARSHAL = 0x1000
    HAS_DEFAULT = 0x8000


class MethodAttributes:
    STATIC = 0x10
    FINAL = 0x20
    VIRTUAL = 0x40
    NEW_SLOT = 0x100
    STRICT = 0x200
    ABSTRACT = 0x400
    SPECIAL_NAME = 0x800
    RT_SPECIAL_NAME = 0x1000
    PINVOKE_IMPL = 0x2000
    HAS_SECURITY = 0x4000
    REQUIRE_SEC_OBJECT = 0x8000


class MethodImplAttributes:
    CODE_TYPE_MASK = 0x3
    NATIVE = 0x1
    RUNTIME = 0x3
    NO_INLINING = 0x8
    SYNCHRONIZED = 0x20
    NO_OPTIMIZATION = 0x40
    PRESERVE_SIG = 0x80
    AGGRESSIVE_INLINING = 0x100
    AGGRESSIVE_OPTIMIZATION = 0x200
    INTERNAL_CALL = 0x1000


class ParamAttributes:
    IN = 0x1
    OUT = 0x2
    OPTIONAL = 0x10
    HAS_DEFAULT = 0x1000
    HAS_FIELD_MARSHAL = 0x2000


class PropertyAttributes:
    HAS_DEFAULT = 0x1000


class GenericParamAttributes:
    COVARIANT = 0x1
    CONTRAVARIANT = 0x2
    REFERENCE_TYPE_CONSTRAINT = 0x4
    NOT_NULLABLE_VALUE_TYPE_CONSTRAINT = 0x8
    DEFAULT_CONSTRUCTOR_CONSTRAINT = 0x10
    ALLOW_BYREF_LIKE = 0x20


class PInvokeAttributes:
    NO_MANGLE = 0x1
    CHAR_SET_MASK = 0x6
    CHAR_SET_UNICODE = 0x4
    SUPPORTS_LAST_ERROR = 0x40


class CallingConvention:
    """The first byte of a signature (II.23.2)."""

    KIND_MASK = 0xF
    DEFAULT = 0x0
    VARARG = 0x5
    FIELD = 0x6
    LOCALS = 0x7
    PROPERTY = 0x8
    UNMANAGED = 0x9
    INSTANTIATION = 0xA
    GENERIC = 0x10
    HAS_THIS = 0x20
    EXPLICIT_THIS = 0x40


# The `struct` layouts of the numbers that constants, custom attributes and mapped fields hold.
CONSTANT_FORMATS: dict[int, str] = {ElementType.BOOLEAN + step: f"<{code}" for step, code in enumerate("?HbBhHiIqQfd")}
