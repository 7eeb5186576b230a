"""Loads the syntax tree of a native function."""

import ast
import builtins
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import LazyImportType
from typing import Any, NamedTuple

from domicile.errors import Error


class NativePythonError(Error):
    """Raised when the runtime's source uses a construct outside the native Python subset."""


class Source(NamedTuple):
    path: str
    tree: ast.FunctionDef
    globals: dict[str, Any]
    mutable_names: frozenset[str]  # The names that are assigned to, or whose address is taken.

    def make_error(self, node: ast.AST, reason: str) -> NativePythonError:
        return NativePythonError(f"{self.path}:{getattr(node, 'lineno', 0)}: {reason}: {ast.unparse(node)}")

    def get_global(self, name: str) -> Any:
        """Return the value of the global or builtin `name`, resolving it if it is a lazy import.

        Unlike a name lookup in the interpreter, a dictionary lookup does not resolve lazy imports.
        """
        value = self.globals[name] if name in self.globals else getattr(builtins, name)
        return value.resolve() if type(value) is LazyImportType else value

    def evaluate_static(self, node: ast.expr) -> Any:
        """Evaluate `node` in CPython with the function's globals, for a compile-time value such as a type."""
        return eval(compile(ast.Expression(node), self.path, "eval"), self.globals)


@cache
def _parse_functions(path: str) -> dict[int, ast.FunctionDef]:
    """Return the functions and methods in the file `path`, keyed by their first line, including decorators."""
    top = ast.parse(Path(path).read_bytes()).body
    nodes = top + [member for node in top if isinstance(node, ast.ClassDef) for member in node.body]
    functions = [node for node in nodes if isinstance(node, ast.FunctionDef)]
    return {node.decorator_list[0].lineno if node.decorator_list else node.lineno: node for node in functions}


@cache
def get_source(function: Callable[..., Any]) -> Source:
    code = function.__code__
    tree = _parse_functions(code.co_filename)[code.co_firstlineno]
    mutable_names = set()
    for node in ast.walk(tree):
        match node:
            case (
                ast.Name(id=name, ctx=ast.Store())
                | ast.Call(func=ast.Name(id="take_address"), args=[ast.Name(id=name)])
            ):
                mutable_names.add(name)
    return Source(code.co_filename, tree, function.__globals__, frozenset(mutable_names))
