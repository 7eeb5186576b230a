"""Errors that query handlers raise. Each names the managed exception that the program receives."""

from domicile.typesystem.errors import LoadError


class BadArgument(LoadError):
    exception = "System.ArgumentException"


class BadFormat(LoadError):
    exception = "System.BadImageFormatException"


class Inaccessible(LoadError):
    exception = "System.MemberAccessException"


class InvalidOperation(LoadError):
    exception = "System.InvalidOperationException"


class NotSupported(LoadError):
    exception = "System.NotSupportedException"


class Unverifiable(LoadError):
    exception = "System.Security.VerificationException"
