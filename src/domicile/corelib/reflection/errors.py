"""The exceptions that only reflection raises."""

from domicile.native.declarations import managed
from domicile.runtime.throw_helpers import ManagedException


@managed("System.BadImageFormatException")
class BadImageFormatException(ManagedException):
    pass


@managed("System.Reflection.CustomAttributeFormatException")
class CustomAttributeFormatException(ManagedException):
    pass


@managed("System.FieldAccessException")
class FieldAccessException(ManagedException):
    pass


@managed("System.IO.FileLoadException")
class FileLoadException(ManagedException):
    pass


@managed("System.IO.FileNotFoundException")
class FileNotFoundException(ManagedException):
    pass


@managed("System.Reflection.ReflectionTypeLoadException")
class ReflectionTypeLoadException(ManagedException):
    pass


@managed("System.Reflection.TargetException")
class TargetException(ManagedException):
    pass


@managed("System.Reflection.TargetInvocationException")
class TargetInvocationException(ManagedException):
    pass
