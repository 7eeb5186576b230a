"""Handlers of the queries of P/Invokes, `Marshal` and `NativeLibrary`."""

import os

from domicile.compiler.interop import abi, prototypes
from domicile.compiler.interop.callbacks import get_callback_prototype
from domicile.compiler.interop.composites import NativeLayout, get_struct_stub_symbol
from domicile.compiler.interop.marshal_as import get_search_path
from domicile.compiler.interop.marshaller_selection import compute_native_layout, has_layout
from domicile.compiler.pipeline import is_qcall
from domicile.corelib.interop import delegates, errors, libraries, structures
from domicile.engine.handler_registry import query_handler
from domicile.engine.handlers.reflection.errors import BadArgument
from domicile.linker.data import Record
from domicile.metadata.flags import ElementType as E
from domicile.native.symbols import Symbol, SymbolKind
from domicile.typesystem.errors import LoadError
from domicile.typesystem.members import ArrayMethod, Field, Method
from domicile.typesystem.modules import Module
from domicile.typesystem.types import NamedType, Type

_COR_E = 0x8013_0000
_WIN32 = 0x8007_0000
# Keys omit the `System.` prefix and the `Exception` suffix.
_HRESULTS_BY_EXCEPTION = {
    "Application": (_COR_E + 0x1600,),
    "Argument": (_WIN32 + 0x57,),
    "ArgumentOutOfRange": (_WIN32 + 0x459, _COR_E + 0x1502),
    "Arithmetic": (_WIN32 + 0x216,),
    "ArrayTypeMismatch": (_COR_E + 0x1503,),
    "BadImageFormat": (_WIN32 + 0xB, _WIN32 + 0xC1, _COR_E + 0x1018, _COR_E + 0x101B, _COR_E + 0x1058),
    "DataMisaligned": (_COR_E + 0x1541,),
    "DivideByZero": (0x8002_0012,),
    "DllNotFound": (_COR_E + 0x1524,),
    "DuplicateWaitObject": (_COR_E + 0x1529,),
    "EntryPointNotFound": (_COR_E + 0x1523,),
    "": (_COR_E + 0x1500,),
    "ExecutionEngine": (_COR_E + 0x1506,),
    "FieldAccess": (_COR_E + 0x1507,),
    "Format": (_COR_E + 0x1537,),
    "IndexOutOfRange": (_COR_E + 0x1508,),
    "InsufficientExecutionStack": (_COR_E + 0x1578,),
    "InvalidCast": (0x8000_4002,),
    "InvalidOperation": (_COR_E + 0x1509,),
    "InvalidProgram": (_COR_E + 0x153A,),
    "IO.DirectoryNotFound": (0x8003_0003, _WIN32 + 0x3),
    "IO.EndOfStream": (_WIN32 + 0x26,),
    "IO.FileLoad": (_WIN32 + 0x4, _WIN32 + 0x20, _WIN32 + 0x21, _WIN32 + 0x6E, _COR_E + 0x1040, _COR_E + 0x1621),
    "IO.FileNotFound": (_WIN32 + 0x2, _WIN32 + 0x15, _WIN32 + 0x35, _WIN32 + 0x43, _WIN32 + 0x7B, _WIN32 + 0x7E),
    "IO.IO": (_COR_E + 0x1620,),
    "IO.PathTooLong": (_WIN32 + 0xCE,),
    "MemberAccess": (_COR_E + 0x151A,),
    "MethodAccess": (_COR_E + 0x1510,),
    "MissingField": (_COR_E + 0x1511,),
    "MissingMember": (_COR_E + 0x1512,),
    "MissingMethod": (_COR_E + 0x1513,),
    "MulticastNotSupported": (_COR_E + 0x1514,),
    "NotFiniteNumber": (_COR_E + 0x1528,),
    "NotImplemented": (0x8000_4001,),
    "NotSupported": (_COR_E + 0x1515,),
    "NullReference": (0x8000_4003,),
    "ObjectDisposed": (_COR_E + 0x1622,),
    "OperationCanceled": (_COR_E + 0x153B,),
    "OutOfMemory": (_WIN32 + 0xE,),
    "Overflow": (_COR_E + 0x1516,),
    "PlatformNotSupported": (_COR_E + 0x1539,),
    "Rank": (_COR_E + 0x1517,),
    "Reflection.AmbiguousMatch": (0x8000_211D,),
    "Reflection.CustomAttributeFormat": (_COR_E + 0x1605,),
    "Reflection.InvalidFilterCriteria": (_COR_E + 0x1601,),
    "Reflection.Target": (_COR_E + 0x1603,),
    "Reflection.TargetParameterCount": (0x8002_000E,),
    "Resources.MissingManifestResource": (_COR_E + 0x1532,),
    "Runtime.AmbiguousImplementation": (_COR_E + 0x106A,),
    "Runtime.InteropServices.MarshalDirective": (_COR_E + 0x1535,),
    "Runtime.Serialization.Serialization": (_COR_E + 0x150C,),
    "Security.Cryptography.Cryptographic": (_COR_E + 0x1430,),
    "Security.Security": (_COR_E + 0x150A,),
    "Security.Verification": (_COR_E + 0x150D,),
    "StackOverflow": (_WIN32 + 0x3E9,),
    "System": (_COR_E + 0x1501,),
    "Threading.SynchronizationLock": (_COR_E + 0x1518,),
    "Threading.ThreadInterrupted": (_COR_E + 0x1519,),
    "Threading.ThreadState": (_COR_E + 0x1520,),
    "TypeAccess": (_COR_E + 0x1543,),
    "TypeInitialization": (_COR_E + 0x1534,),
    "TypeLoad": (_COR_E + 0x1522,),
    "UnauthorizedAccess": (_WIN32 + 0x5,),
}


class BadMarshaler(LoadError):
    exception = "System.ApplicationException"


@query_handler(errors.query_hresult_mappings)
def _get_hresult_mappings(exception: Type) -> list[Record]:
    types = {
        exception.system.get_core_type(f"System.{name}Exception"): codes
        for name, codes in _HRESULTS_BY_EXCEPTION.items()
    }
    return [
        Record(errors.HResultMapping, code=code, type=type_, constructor=type_.get_method(".ctor()"))
        for type_, codes in types.items()
        for code in codes
    ]


@query_handler(libraries.query_assembly_directory, cached=False)
def _get_assembly_directory(module: Module) -> bytes | None:
    return os.fsencode(os.path.dirname(module.file.path)) or None


query_handler(libraries.query_search_path)(get_search_path)


@query_handler(libraries.query_pinvoke_import)
def _get_pinvoke_import(method: Method | ArrayMethod) -> Symbol | None:
    if not isinstance(method, Method) or not method.pinvoke or is_qcall(method):
        return None
    prototypes.build_pinvoke_prototype(method)
    return SymbolKind.PINVOKE.make_symbol(method.key)


@query_handler(delegates.query_callback_thunk)
def _get_callback_thunk(delegate_type: NamedType) -> Symbol:
    if delegate_type.arguments:
        raise BadArgument("The specified Type must not be a generic type. (Parameter 'delegate')")
    get_callback_prototype(delegate_type)
    return SymbolKind.EAGER_THUNK.make_symbol("reverse", delegate_type.key)


@query_handler(delegates.query_function_pointer_thunk)
def _get_function_pointer_thunk(delegate_type: NamedType) -> Symbol:
    prototypes.build_delegate_prototype(delegate_type)
    return SymbolKind.THUNK.make_symbol("foreign", delegate_type.key)


def _require_native_layout(type_: Type) -> NativeLayout:
    cause = ""
    try:
        if isinstance(type_, NamedType) and has_layout(type_):
            return compute_native_layout(type_)
    except LoadError as error:
        cause = f" {error}"
    raise BadArgument(
        f"Type '{type_}' cannot be marshaled as an unmanaged structure; no meaningful size or offset can be computed."
        + cause
    )


@query_handler(structures.query_native_size)
def _get_native_size(type_: Type) -> int:
    return abi.POINTER.size if type_.element in (E.PTR, E.FNPTR) else _require_native_layout(type_).c_type.size


@query_handler(structures.query_native_offset)
def _get_native_offset(field: Field) -> int:
    return next(member.native_offset for member in _require_native_layout(field.owner).members if member.field is field)


@query_handler(structures.query_struct_marshal_info)
def _get_struct_marshalling(type_: Type) -> Record | None:
    if not isinstance(type_, NamedType) or not has_layout(type_):
        return None
    layout = compute_native_layout(type_)
    return Record(
        structures.StructMarshalInfo,
        stub=None if layout.is_blittable else get_struct_stub_symbol(type_),
        size=layout.c_type.size,
    )


@query_handler(structures.query_instance_getter)
def _find_instance_getter(marshaler: Type) -> Method:
    owners = [owner for owner in marshaler.ancestry if isinstance(owner, NamedType)]
    for method in (candidate for owner in owners for candidate in owner.get_methods_by_name("GetInstance")):
        is_getter = method.is_static and method.matches_selector("GetInstance(String)")
        if is_getter and method.signature.result.core_name == "System.Runtime.InteropServices.ICustomMarshaler":
            return method
    raise BadMarshaler(f"The custom marshaler '{marshaler}' has no static ICustomMarshaler GetInstance(string).")
