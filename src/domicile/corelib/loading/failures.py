"""The exceptions for assembly load failures, with CoreCLR's messages."""

from typing import cast

from domicile.corelib.reflection.errors import BadImageFormatException, FileLoadException, FileNotFoundException
from domicile.native.declarations import implements, managed, native
from domicile.native.primitives import I32, Managed, Ptr
from domicile.runtime.text import format_hresult
from domicile.runtime.throw_helpers import ManagedException


class LoadFailure:
    """The HRESULTs of load failures, as signed integers."""

    NOT_FOUND = 0x8007_0002 - (1 << 32)
    UNREADABLE = 0x8007_0005 - (1 << 32)
    BAD_IMAGE = 0x8007_000B - (1 << 32)
    INVALID_OPERATION = 0x8013_1509 - (1 << 32)
    NOT_SUPPORTED = 0x8013_1515 - (1 << 32)
    DUPLICATE_NAME = 0x8013_1621 - (1 << 32)


@managed("System.Exception")
class _ExceptionView(Managed):
    _innerException: object


@native
def create_load_exception(name: str, code: int, cause: object) -> ManagedException:
    failure: ManagedException
    if code == LoadFailure.NOT_FOUND:
        failure = FileNotFoundException(name, code)
    elif code == LoadFailure.BAD_IMAGE:
        failure = BadImageFormatException(name, code)
    else:
        failure = FileLoadException(name, code)
    cast(_ExceptionView, failure)._innerException = cause
    return failure


@implements("GetFileLoadExceptionMessage")
def get_message_format(code: I32, result: Ptr[str]) -> None:
    result[0] = "Could not load file or assembly '{0}'. {1}"


@implements("FileLoadException_GetMessageForHR")
def get_hresult_message(code: I32, result: Ptr[str]) -> None:
    if code == LoadFailure.NOT_FOUND:
        result[0] = "The system cannot find the file specified.\n"
    elif code == LoadFailure.UNREADABLE:
        result[0] = "Access is denied.\n"
    elif code == LoadFailure.BAD_IMAGE:
        result[0] = "An attempt was made to load a program with an incorrect format.\n"
    elif code == LoadFailure.INVALID_OPERATION:
        result[0] = "An operation is not legal in the current state. (0x80131509)"
    elif code == LoadFailure.NOT_SUPPORTED:
        result[0] = "Operation is not supported. (0x80131515)"
    else:
        result[0] = f"An assembly resolution callback threw an exception. (0x{format_hresult(code)})"
