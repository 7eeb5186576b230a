"""Build diagnostics: why a symbol is in the binary, what will fail at run time, and which VM calls are
unimplemented.
"""

import fnmatch
from collections.abc import Iterator
from contextlib import suppress

from domicile.aot.reachability.dependency_graph import CODE_KINDS, DependencyGraph
from domicile.compiler import pipeline
from domicile.corelib.unimplemented import NEVER_CALLED, UNSUPPORTED
from domicile.errors import BadImage
from domicile.importer.decoding import decode
from domicile.metadata.instructions import InvalidProgram
from domicile.metadata.opcodes import Op
from domicile.native.symbols import (
    SymbolKind,
    get_symbol_key,
    get_symbol_kind,
    parse_query_key,
    split_first_key,
    split_key,
)
from domicile.typesystem.errors import LoadError
from domicile.typesystem.keys import resolve_key
from domicile.typesystem.members import Method

_CALL_OPS = (Op.CALL, Op.CALLVIRT, Op.NEWOBJ, Op.LDFTN, Op.LDVIRTFTN)
_REQUIRES_DYNAMIC_CODE = "System.Diagnostics.CodeAnalysis.RequiresDynamicCodeAttribute"
_LOADERS = {
    "System.Reflection.Assembly": ("LoadFile", "LoadFrom", "UnsafeLoadFrom"),
    "System.Runtime.Loader.AssemblyLoadContext": ("LoadFromAssemblyPath", "LoadFromStream"),
}
_ENTITY_LABELS = {
    SymbolKind.TYPE: "the type",
    SymbolKind.INITIALIZER: "the initializer of",
    SymbolKind.METHOD_HANDLE: "the handle of",
    SymbolKind.FIELD_HANDLE: "the handle of",
    SymbolKind.MODULE_HANDLE: "the assembly",
    SymbolKind.PINVOKE: "the import of",
}
_LOAD_FAILURES = ("System.IO.File", "System.Missing", "System.TypeLoad")
_MAX_CHAINS = 5


def describe_symbol(graph: DependencyGraph, name: str) -> str:
    if get_symbol_kind(name) == SymbolKind.QUERY_RESULT:
        query_name, arguments = parse_query_key(get_symbol_key(name))
        argument_names = [
            str(graph.resolve_entity(argument) if isinstance(argument, str) else argument) for argument in arguments
        ]
        return f"the result of {query_name.rpartition('.')[2]}({', '.join(argument_names)})"
    if get_symbol_kind(name) in _ENTITY_LABELS:
        return f"{_ENTITY_LABELS[SymbolKind(get_symbol_kind(name))]} {resolve_key(graph.system, get_symbol_key(name))}"
    if get_symbol_kind(name) in CODE_KINDS:
        return pipeline.get_display_name(graph.system, name)
    return ": ".join(split_key(get_symbol_key(name)))


def format_reason_chain(graph: DependencyGraph, name: str) -> Iterator[str]:
    """Yield the lines that explain why `graph` includes the symbol `name` in the binary.

    Each line names a dependent of the symbol on the previous line.
    """
    for symbol in graph.iterate_reason_chain(name):
        source, text = graph.reasons[symbol]
        if source:
            yield f"  needed by {describe_symbol(graph, source)}" + f", since {text}" * bool(text)
        else:
            yield f"  because {text}"


def explain_reachability(graph: DependencyGraph, pattern: str) -> Iterator[str]:
    """Yield the reason chains of the methods and types in `graph` that match `pattern`.

    A whole-name match takes precedence over a substring.
    """
    kinds = (SymbolKind.METHOD, SymbolKind.TYPE)
    display_names = {name: str(graph.resolve_entity(name)) for name in graph.units if get_symbol_kind(name) in kinds}
    escaped_pattern = pattern.replace("[", "[[]")
    for glob in (escaped_pattern, f"*[.+:]{escaped_pattern}", f"*{escaped_pattern}*"):
        if matches := [name for name, display_name in display_names.items() if _matches_pattern(display_name, glob)]:
            break
    if not matches:
        yield f"nothing named {pattern} is in the binary, unless it was inlined into all its callers"
    for name in matches[:_MAX_CHAINS]:
        yield display_names[name]
        yield from format_reason_chain(graph, name)
    if len(matches) > _MAX_CHAINS:
        yield f"and {len(matches) - _MAX_CHAINS} more"


def _matches_pattern(display_name: str, pattern: str) -> bool:
    return bool(fnmatch.filter([display_name, display_name.replace("::", ".")], pattern))


def find_unimplemented_calls(graph: DependencyGraph) -> Iterator[tuple[str, str]]:
    """Yield the symbol and message of each VM call in `graph` that Domicile does not implement."""
    prefix = SymbolKind.FAILURE.make_symbol(pipeline.NOT_IMPLEMENTED, "").name
    for name in graph.units:
        if name.startswith(prefix):
            message = name.removeprefix(prefix)
            if not _find_causes(message, NEVER_CALLED):
                yield (
                    name,
                    message + "".join([f"\n  left out since {cause}" for cause in _find_causes(message, UNSUPPORTED)]),
                )


def _find_causes(message: str, patterns: dict[str, tuple[str, ...]]) -> list[str]:
    words = [word.strip("()") for word in message.removesuffix(".").split()]
    return [cause for cause, names in patterns.items() if any(fnmatch.filter(words, pattern) for pattern in names)]


def iterate_warnings(graph: DependencyGraph, *, is_recorded: bool) -> Iterator[str]:
    """Yield the build warnings for the code in `graph`.

    If `is_recorded` is true, omit the warnings about code that a profile run would have added.
    """
    checked_methods = set()
    for name in graph.units:
        caller = graph.resolve_entity(name) if graph.is_application_method(name) else None
        if isinstance(caller, Method) and caller.definition not in checked_methods:
            checked_methods.add(caller.definition)
            yield from _check_calls(caller.definition, is_recorded)
    for method in dict.fromkeys(
        [graph.resolve_entity(name).definition for name in graph.truncated_methods if not is_recorded]
    ):
        yield (
            f"{method} instantiates generics without end, and only the first levels are included\n"
            '  help: --record "ARGS" includes those that a run reaches'
        )
    for name in graph.units:
        exception, message = split_first_key(get_symbol_key(name))
        source = graph.reasons[name].source if get_symbol_kind(name) == SymbolKind.FAILURE else ""
        if source and exception.startswith(_LOAD_FAILURES) and graph.is_application_method(source):
            yield f"{describe_symbol(graph, source)} will throw {exception}: {message}"


def _check_calls(caller: Method, is_recorded: bool) -> Iterator[str]:
    with suppress(InvalidProgram, BadImage):
        for instruction in decode(caller.body.code) if caller.body else ():
            with suppress(LoadError):
                callee = (
                    caller.module.resolve_member(instruction.operand, caller.context)
                    if instruction.op in _CALL_OPS
                    else None
                )
                if isinstance(callee, Method) and callee.module.is_framework:
                    call_site = f"{caller} IL_{instruction.offset:04x} calls {callee}"
                    yield from (f"{call_site}, {problem}" for problem in _iterate_call_problems(callee, is_recorded))


def _iterate_call_problems(callee: Method, is_recorded: bool) -> Iterator[str]:
    is_marked = (
        callee.find_attribute(_REQUIRES_DYNAMIC_CODE) is not None
        or callee.owner.find_attribute(_REQUIRES_DYNAMIC_CODE) is not None
    )
    loads_code = callee.name in _LOADERS.get(callee.owner.core_name, ())
    if loads_code or (is_marked and callee.owner.full_name.startswith("System.Reflection.Emit.")):
        yield "which needs the JIT, and throws in a binary\n  help: use `domicile run`"
    elif is_marked and not is_recorded:
        yield (
            "which may need code that the build cannot determine statically\n"
            '  help: --record "ARGS" includes the code that a run uses'
        )
