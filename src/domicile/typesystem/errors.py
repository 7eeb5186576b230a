"""Load errors. The `exception` attribute of each error names the .NET exception that is thrown in the program."""

from domicile.errors import Error


class LoadError(Error):
    exception = "System.TypeLoadException"


class MissingAssembly(LoadError):
    exception = "System.IO.FileNotFoundException"


class UnloadableAssembly(LoadError):
    exception = "System.IO.FileLoadException"


class MissingMethod(LoadError):
    exception = "System.MissingMethodException"


class MissingField(LoadError):
    exception = "System.MissingFieldException"


class NoImplementation(LoadError):
    exception = "System.EntryPointNotFoundException"


class AmbiguousImplementation(LoadError):
    exception = "System.Runtime.AmbiguousImplementationException"
