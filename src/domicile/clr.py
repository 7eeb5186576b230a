"""pythonnet's conventions on a default domain: `AddReference`, and namespaces that can be imported."""

# ruff: noqa: N802

import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from domicile.bridge.peers import DeclaredProperty
from domicile.errors import Error
from domicile.host.base_domain import Assembly
from domicile.host.domain import Domain

__all__ = [
    "AddReference",
    "FindAssembly",
    "GetClrType",
    "ListAssemblies",
    "clrmethod",
    "clrproperty",
    "domain",
    "getPreload",
    "setPreload",
]
__version__ = "3.2.0"  # The emulated pythonnet version. Libraries read it to distinguish 3.x from 2.x.

domain = Domain()
domain._follows_pythonnet = True

# Only these root namespaces are searched, so that another package's optional import does not start the domain.
_roots = {"System", "Microsoft"}
_references = {"System": None}  # An ordered set. As in pythonnet, `System` is referenced by default.
_preloads = False


def FindAssembly(name: str) -> str | None:
    """Return the path of `name`, `name.dll` or `name.exe` in the working directory or `sys.path`, or None."""
    paths = (
        os.path.join(directory, name + extension) for directory in ["", *sys.path] for extension in (".dll", ".exe", "")
    )
    return next(
        (os.path.abspath(path) for path in paths if path.endswith((".dll", ".exe")) and os.path.isfile(path)), None
    )


def AddReference(name: str | os.PathLike[str]) -> Assembly:
    """Load and return the assembly `name`: a path, a simple name or a display name."""
    name = os.fspath(name)
    path = FindAssembly(name) or FindAssembly(simple := name.partition(",")[0].strip())
    try:
        assembly = domain.load(path or simple)
    except Error as error:
        if path or domain.closed:
            raise
        raise domain.type("System.IO.FileNotFoundException")(f"Unable to find assembly '{name}'.") from error
    _references[assembly.name] = None
    _roots.update([namespace.partition(".")[0] for namespace in assembly.namespaces])
    return assembly


def GetClrType(class_: type) -> Any:
    """Return the `System.Type` of `class_`."""
    bridge = domain._bridge
    return bridge.get_type_object(bridge.conversions.get_type_key(class_))


def ListAssemblies(verbose: bool = False) -> list[str]:
    for name in list(_references):  # A reference is not loaded until something uses it.
        domain.type("System.Reflection.Assembly").Load(name)
    loaded = domain.type("System.AppDomain").CurrentDomain.GetAssemblies()
    return [assembly.FullName if verbose else assembly.GetName().Name for assembly in loaded]


def getPreload() -> bool:
    return _preloads


def setPreload(preloads: bool) -> None:
    """Enable or disable preloading, according to `preloads`.

    With preloading, importing a namespace adds all its types to the module's `__dict__` immediately.
    """
    global _preloads
    _preloads = bool(preloads)


def clrmethod(return_type: type | None, arg_types: Sequence[type], clrname: str | None = None) -> Callable[[Any], Any]:
    """Return a decorator that declares a .NET method which takes `arg_types` and returns `return_type`.

    Use the decorator in a class that derives from a .NET type, so that reflection and `dynamic` find the method.
    `clrname` replaces the function's name.
    """

    def declare_method(function: Any) -> Any:
        function._clr_signature = return_type, tuple(arg_types), clrname
        return function

    return declare_method


class clrproperty(DeclaredProperty):  # noqa: N801
    """Declares a .NET property, as `clrmethod` declares a method. Without `fget` the instance is a decorator."""

    def __init__(self, type_: type, fget: Any = None, fset: Any = None) -> None:
        super().__init__(fget, fset)
        self.type = type_

    def getter(self, fget: Any) -> clrproperty:
        return clrproperty(self.type, fget, self.fset)

    def setter(self, fset: Any) -> clrproperty:
        return clrproperty(self.type, self.fget, fset)

    __call__ = getter


def _list_namespace(name: str) -> tuple[list[str], list[str]]:
    """Return the names of the types and of the child namespaces in the namespace `name`."""
    return domain._bridge.queries.list_namespace(name) or ([], [])


def _get_namespace_member(namespace: str, name: str) -> Any:
    full_name = f"{namespace}.{name}".lstrip(".")
    if not name.startswith("__"):
        if (class_ := domain._bridge.find_class(full_name)) is not None:
            return class_
        if domain._bridge.queries.list_namespace(full_name):
            __import__(full_name)
            return sys.modules[full_name]
    raise AttributeError(f"{namespace or 'the global namespace'} has no public type or namespace {name!r}")


def __getattr__(name: str) -> Any:
    return _get_namespace_member("", name)


class Namespace(ModuleType):
    # A module's own lookup first tries a lazily imported name as a submodule, which `_Importer` refuses for a type.
    __getattribute__ = object.__getattribute__

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return _list_namespace(self.__name__)[0]
        setattr(self, name, member := _get_namespace_member(self.__name__, name))
        return member

    def __dir__(self) -> list[str]:
        types, namespaces = _list_namespace(self.__name__)
        return sorted({*vars(self), *types, *namespaces})


class _Importer:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, target: ModuleType | None = None) -> ModuleSpec | None:
        """Return a spec if the module `name` is under a registered root namespace, or None.

        `path` and `target` are ignored. This method must not run a query: the import lock is held, and the engine may
        need that lock.
        """
        return ModuleSpec(name, _Importer, is_package=True) if name.partition(".")[0] in _roots else None  # type: ignore[arg-type]

    @staticmethod
    def create_module(spec: ModuleSpec) -> ModuleType:
        if not domain._bridge.queries.list_namespace(spec.name):
            raise ModuleNotFoundError(f"No module or .NET namespace named {spec.name!r}", name=spec.name)
        return Namespace(spec.name, f"The .NET namespace {spec.name}.")

    @staticmethod
    def exec_module(module: ModuleType) -> None:
        for name in module.__all__ if _preloads else ():
            getattr(module, name)


sys.meta_path.append(_Importer)
