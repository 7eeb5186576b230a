"""The IL keywords of the built-in types (ECMA-335 II.7.1)."""

from domicile.metadata.flags import ElementType as E

PRIMITIVE_NAMES = {
    E.VOID: "void",
    E.BOOLEAN: "bool",
    E.CHAR: "char",
    E.I1: "int8",
    E.U1: "uint8",
    E.I2: "int16",
    E.U2: "uint16",
    E.I4: "int32",
    E.U4: "uint32",
    E.I8: "int64",
    E.U8: "uint64",
    E.R4: "float32",
    E.R8: "float64",
    E.STRING: "string",
    E.TYPEDBYREF: "typedref",
    E.I: "native int",
    E.U: "native uint",
    E.OBJECT: "object",
}
