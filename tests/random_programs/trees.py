"""A C# syntax tree in which nodes of the same kind are interchangeable."""

import re
from typing import NamedTuple

STATEMENT, FIXED = "statement", ""


class Node(NamedTuple):
    kind: str  # A type name, `ref` plus a type name for an lvalue, STATEMENT, or FIXED for an irreplaceable node.
    parts: tuple
    needs: frozenset = frozenset()  # The required enclosing constructs, such as a loop for `break`.

    def __str__(self):
        return "".join(map(str, self.parts))


def make_node(kind, template, *children, needs=(), provides=()):
    """Return a node of `kind` from `template`, replacing each `$` with one of `children`.

    `needs` are the enclosing constructs that it requires, and `provides` those that it supplies to its children.
    """
    first, *texts = template.split("$")
    parts = [first, *[part for pair in zip(children, texts, strict=True) for part in pair]]
    inner = [child.needs for child in children if isinstance(child, Node)]
    return Node(kind, tuple(parts), frozenset(needs).union(*inner) - frozenset(provides))


def _contains_identifier(text, name):
    return re.search(rf"\b{name}\b", text)


class Local(NamedTuple):
    name: str
    declaration: str  # References no other local.
    epilogue: str  # Adds the local's final value to the result.


class Method(NamedTuple):
    name: str
    header: str
    locals: tuple[Local, ...]
    body: Node

    def __str__(self):
        body = str(self.body)
        used = [local for local in self.locals if _contains_identifier(body, local.name)]
        lines = [self.header, "{", "long sum = 0;", *[local.declaration for local in used]]
        ending = "\n".join([local.epilogue for local in used if local.epilogue])
        return "\n".join([*lines, body.replace("EPILOGUE", ending), "}"])


class Program(NamedTuple):
    seed: int
    methods: tuple[Method, ...]  # Each method calls only earlier ones. The last is the entry point.

    def __str__(self):
        text = ""
        for method in reversed(self.methods):
            if not text or _contains_identifier(text, method.name):
                text += f"{method}\n"
        return text


def indent_source(text):
    lines, depth = [], 0
    for line in filter(None, text.split("\n")):
        depth -= line.startswith("}")
        lines.append("    " * depth + line)
        depth += line.endswith("{")
    return "\n".join(lines) + "\n"
