"""Writes an assembly's public types as `.pyi` files, one per namespace. Types of other assemblies are `Any`."""

import keyword
import textwrap
from collections import Counter
from collections.abc import Iterator

from domicile.bridge.documentation import get_overload_summary, get_type_summary
from domicile.bridge.overload_resolution import is_cancellation_token, to_python_identifier
from domicile.bridge.type_metadata import MarshalKind, Overload
lazy from domicile.bridge.protocols import StubContext

# .NET lets a member hide another, and distinguishes overloads that have the same Python signature.
_HEADER = """# mypy: disable-error-code="override,overload-overlap,overload-cannot-match,misc,assignment,type-var"
import builtins
import typing
"""
_PACKAGE = """
class Error(Exception): ...
class ManagedError(Error): ...
def type(name: str) -> typing.Any: ...
def to_python(value: typing.Any) -> typing.Any: ...
"""
_SCALARS = {
    MarshalKind.BOOLEAN: "bool",
    MarshalKind.CHAR: "str",
    MarshalKind.SIGNED: "int",
    MarshalKind.UNSIGNED: "int",
}
_SCALARS |= {MarshalKind.SINGLE: "float", MarshalKind.DOUBLE: "float"}
_GENERIC, _TASKS = "System.Collections.Generic.", "System.Threading.Tasks."
_TEMPLATES = {
    "System.String": "builtins.str",
    "System.Void": "None",
    "System.Nullable`1": "{} | None",
    f"{_GENERIC}IEnumerable`1": "typing.Iterable[{}]",
    f"{_GENERIC}IAsyncEnumerable`1": "typing.AsyncIterable[{}]",
    **dict.fromkeys((f"{_TASKS}Task", f"{_TASKS}ValueTask"), "typing.Awaitable[None]"),
    **dict.fromkeys((f"{_TASKS}Task`1", f"{_TASKS}ValueTask`1"), "typing.Awaitable[{}]"),
}
_PROTOCOL = ("__len__", "__iter__", "__contains__", "__getitem__", "__setitem__", "__call__", "__int__", "__exit__")
_OPERATORS = ("add", "sub", "mul", "truediv", "mod", "and", "or", "xor", "lt", "le", "gt", "ge", "neg", "invert")


def _add_docstring(head: str, summary: str) -> str:
    """Return the definition `head` with `summary` as its docstring, escaping quotes and backslashes."""
    escaped = summary.replace("\\", "\\\\").replace('"', '\\"')
    return head + ("\n" + textwrap.indent(f'"""{escaped}"""', "    ") if summary else " ...")


def _is_importable(dotted_name: str) -> bool:
    return all(part.isidentifier() and not keyword.iskeyword(part) for part in dotted_name.split("."))


class _NamespaceWriter:
    def __init__(self, bridge: StubContext, assembly: str, prefix: str, declared: set[str]) -> None:
        """Create a stub writer for one namespace of `assembly`, whose module names start with `prefix`.

        `declared` has the keys of the classes that the stubs can name.
        """
        self._bridge, self._assembly, self._prefix, self._declared = bridge, assembly, prefix, declared
        self._imports: set[str] = set()
        self._variables: set[str] = set()

    def format_module(self, keys: list[str]) -> str:
        classes = [self._format_class(key) for key in keys]
        imports = "".join(f"import {name}\n" for name in sorted(self._imports))
        variables = "".join(f'_{name} = typing.TypeVar("_{name}")\n' for name in sorted(self._variables))
        return "\n".join([_HEADER + imports + variables, *classes])

    def _format_annotation(self, key: str) -> str:
        bridge, metadata = self._bridge, self._bridge.get_metadata(key)
        if metadata.category == "parameter":
            self._variables.add(to_python_identifier(metadata.name))
            return f"_{to_python_identifier(metadata.name)}"
        if metadata.marshal_kind in _SCALARS:
            return f"builtins.{_SCALARS[MarshalKind(metadata.marshal_kind)]}"
        if metadata.core_name in _TEMPLATES:
            return _TEMPLATES[metadata.core_name].format(*map(self._format_annotation, metadata.arguments))
        if metadata.category == "delegate" and (invokes := bridge.get_overloads(key, "Invoke", "call")):
            types = [parameter.type for parameter in invokes[0].parameters]
            if all(bridge.get_metadata(type_key).category != "delegate" for type_key in [*types, invokes[0].result]):
                return (
                    f"typing.Callable[[{', '.join(map(self._format_annotation, types))}], "
                    f"{self._format_result(invokes[0])}]"
                )
        if metadata.definition not in self._declared:
            return "typing.Any"
        self._imports.add(self._prefix + metadata.namespace)
        arguments = f"[{', '.join(map(self._format_annotation, metadata.arguments))}]" if metadata.arguments else ""
        return f"{self._prefix}{metadata.namespace}.{metadata.name}{arguments}"

    def _format_result(self, overload: Overload) -> str:
        outputs = [parameter.type for parameter in overload.parameters if parameter.passing in ("ref", "out")]
        results = [
            annotation
            for annotation in map(self._format_annotation, [overload.result, *outputs])
            if annotation != "None"
        ] or ["None"]
        return results[0] if len(results) == 1 else f"builtins.tuple[{', '.join(results)}]"

    def _format_function(self, name: str, overload: Overload) -> str:
        is_static = overload.is_static and not overload.is_extension
        parameters, has_default = [] if is_static else ["self"], False
        used_names = set(parameters)
        for parameter in overload.parameters[overload.is_extension :]:
            parameter_name = to_python_identifier(parameter.name)
            while parameter_name in used_names:
                parameter_name += str(len(used_names))
            used_names.add(parameter_name)
            has_default |= parameter.is_optional or is_cancellation_token(self._bridge, overload, parameter)
            if parameter.passing == "params":
                parameters.append(
                    f"*{parameter_name}: "
                    f"{self._format_annotation(self._bridge.get_metadata(parameter.type).item or '')}"
                )
            elif parameter.passing != "out":
                parameters.append(
                    f"{parameter_name}: {self._format_annotation(parameter.type)}{' = ...' * has_default}"
                )
        head = (
            "@staticmethod\n" * is_static + f"def {name}({', '.join(parameters)}) -> {self._format_result(overload)}:"
        )
        return _add_docstring(head, get_overload_summary(self._bridge, overload))

    def _format_method(self, key: str, name: str, managed_name: str) -> Iterator[str]:
        overloads = self._bridge.get_overloads(key, managed_name, "call")
        overloads = [
            candidate
            for candidate in overloads
            if not candidate.is_extension or self._bridge.get_metadata(candidate.owner).assembly == self._assembly
        ]
        for overload in overloads:
            yield "@typing.overload\n" * (len(overloads) > 1) + self._format_function(name, overload)

    def _format_members(self, key: str) -> Iterator[str]:
        bridge = self._bridge
        yield from self._format_method(key, "__init__", ".ctor")
        for name, kind in sorted(bridge.queries.get_members(key, True).items()):
            if to_python_identifier(name) != name or name.startswith(("get_", "set_", "add_", "remove_", "op_")):
                continue
            if kind == "method":
                yield from self._format_method(key, name, name)
            elif kind == "type":
                yield self._format_class(bridge.queries.find_nested_type(key, name) or "")
            elif kind.endswith("event"):
                yield f"{name}: typing.Any"
            for getter in bridge.get_overloads(key, name, "get")[:1]:
                type_, is_settable = (
                    self._format_annotation(getter.result),
                    bridge.queries.get_overloads(key, name, "set"),
                )
                if getter.is_static or is_settable:
                    yield f"{name}: typing.ClassVar[{type_}]" if getter.is_static else f"{name}: {type_}"
                else:
                    yield _add_docstring(
                        f"@property\ndef {name}(self) -> {type_}:", get_overload_summary(bridge, getter)
                    )
        class_ = bridge.get_class(key)
        if hasattr(class_, "__enter__"):
            yield "def __enter__(self) -> typing.Self: ..."
        for name in (*_PROTOCOL, *[f"__{side}{operator_name}__" for operator_name in _OPERATORS for side in ("", "r")]):
            if any(name in vars(base) for base in class_.__mro__ if hasattr(base, "_clr_key")):
                yield f"def {name}(self, *arguments: typing.Any) -> typing.Any: ..."

    def _format_class(self, key: str) -> str:
        bridge, metadata = self._bridge, self._bridge.get_metadata(key)
        local_supertypes = [
            supertype
            for supertype in metadata.supertypes[1:]
            if bridge.get_metadata(supertype).assembly == self._assembly
        ]
        inherited = {supertype for other in local_supertypes for supertype in bridge.get_metadata(other).supertypes[1:]}
        direct = [supertype for supertype in local_supertypes if supertype not in inherited]
        bases = [base for base in map(self._format_annotation, direct) if not base.startswith("typing.")]
        if "System.Exception" in metadata.protocols and metadata.base not in local_supertypes:
            bases.append("builtins.Exception")
        if metadata.arguments and metadata.is_open:
            bases.append(f"typing.Generic[{', '.join(map(self._format_annotation, metadata.arguments))}]")
        head = f"class {to_python_identifier(metadata.name)}({', '.join(bases)}):".replace("()", "")
        summary, body = get_type_summary(bridge, key), textwrap.indent("\n".join(self._format_members(key)), "    ")
        return f"{_add_docstring(head, summary) if summary or not body else head}\n{body}\n"


def _collect_namespaces(bridge: StubContext, assembly: str) -> dict[str, dict[str, str]]:
    """Return the type keys of `assembly` by namespace and name.

    Among types that differ only in arity, the type with the lowest arity is used.
    """
    namespaces: dict[str, dict[str, str]] = {}
    for full_name in bridge.queries.list_types(assembly):
        # The type's simple name contains `.` or `+`.
        if not (key := bridge.queries.find_type(full_name, assembly)):
            continue
        metadata = bridge.get_metadata(key)
        if _is_importable(metadata.namespace) and _is_importable(metadata.name):
            namespaces.setdefault(metadata.namespace, {}).setdefault(metadata.name, key)
    return namespaces


def generate_package_stub(bridge: StubContext, assembly: str, prefix: str) -> str:
    """Return the stub of a wheel's package, which exports each type of `assembly` whose short name is unique.

    `prefix` precedes the namespace in each import.
    """
    names = [(namespace, name) for namespace, keys in _collect_namespaces(bridge, assembly).items() for name in keys]
    counts = Counter(name for _, name in names)
    lines = [
        f"from {prefix}{namespace} import {name} as {name}\n" for namespace, name in sorted(names) if counts[name] == 1
    ]
    return "".join(["import typing\n", *lines, _PACKAGE])


def generate_stub_files(bridge: StubContext, assembly: str, prefix: str = "") -> dict[str, str]:
    """Return the stubs of `assembly` by relative path. `prefix` is their parent package, with a trailing dot."""
    namespaces = _collect_namespaces(bridge, assembly)
    path = bridge.queries.find_assembly_path(assembly) or ""
    declared = {key for keys in namespaces.values() for key in keys.values()}
    files: dict[str, str] = {}
    for name, keys in sorted(namespaces.items()):
        parts = name.split(".")
        for depth in range(1, len(parts)):
            files.setdefault("/".join([*parts[:depth], "__init__.pyi"]), "")
        files["/".join([*parts, "__init__.pyi"])] = _NamespaceWriter(bridge, path, prefix, declared).format_module(
            list(keys.values())
        )
    return files
