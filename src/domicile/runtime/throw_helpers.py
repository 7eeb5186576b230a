"""Views of the exceptions that the runtime raises, and the helpers that throw them."""

from typing import NoReturn

from domicile.native.declarations import helper, managed
from domicile.native.primitives import I32, Managed


@managed("System.Exception")
class ManagedException(Managed, Exception):
    _message: str
    _stackTrace: object
    _HResult: I32


@managed("System.ApplicationException")
class ApplicationException(ManagedException):
    pass


@managed("System.ArgumentException")
class ArgumentException(ManagedException):
    pass


@managed("System.ArgumentNullException")
class ArgumentNullException(ManagedException):
    pass


@managed("System.ArgumentOutOfRangeException")
class ArgumentOutOfRangeException(ManagedException):
    pass


@managed("System.ArrayTypeMismatchException")
class ArrayTypeMismatchException(ManagedException):
    pass


@managed("System.DivideByZeroException")
class DivideByZeroException(ManagedException):
    pass


@managed("System.DllNotFoundException")
class DllNotFoundException(ManagedException):
    pass


@managed("System.EntryPointNotFoundException")
class EntryPointNotFoundException(ManagedException):
    pass


@managed("System.IndexOutOfRangeException")
class IndexOutOfRangeException(ManagedException):
    pass


@managed("System.InvalidCastException")
class InvalidCastException(ManagedException):
    pass


@managed("System.InvalidOperationException")
class InvalidOperationException(ManagedException):
    pass


@managed("System.NotSupportedException")
class NotSupportedException(ManagedException):
    pass


@managed("System.NullReferenceException")
class NullReferenceException(ManagedException):
    pass


@managed("System.OutOfMemoryException")
class OutOfMemoryException(ManagedException):
    pass


@managed("System.OverflowException")
class OverflowException(ManagedException):
    pass


@managed("System.PlatformNotSupportedException")
class PlatformNotSupportedException(ManagedException):
    pass


@managed("System.Runtime.CompilerServices.RuntimeWrappedException")
class RuntimeWrappedException(ManagedException):
    _wrappedException: object


@managed("System.TypeInitializationException")
class TypeInitializationException(ManagedException):
    pass


@helper
def throw_null_reference() -> NoReturn:
    raise NullReferenceException


@helper
def throw_index_out_of_range() -> NoReturn:
    raise IndexOutOfRangeException


@helper
def throw_overflow() -> NoReturn:
    raise OverflowException


@helper
def throw_divide_by_zero() -> NoReturn:
    raise DivideByZeroException


@helper
def throw_array_type_mismatch() -> NoReturn:
    raise ArrayTypeMismatchException


@helper
def throw_platform_not_supported() -> NoReturn:
    raise PlatformNotSupportedException
