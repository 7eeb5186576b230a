"""Resolves `--keep` patterns to types."""

import re
from collections import deque
from contextlib import suppress
from fnmatch import fnmatchcase

from domicile.engine.handlers.reflection.types import is_visible
from domicile.errors import BadImage, Error
from domicile.typesystem.system import TypeSystem
from domicile.typesystem.types import NamedType, Type

_LEXEME = re.compile(r"\[,*\]|[\[\],]|[^\[\],]+")


def resolve_keep_pattern(system: TypeSystem, pattern: str) -> list[Type]:
    """Return the types in `system` that match the `--keep` `pattern`.

    `pattern` is a full name with wildcards, or one type with bracketed arguments, in the format of the error message
    for a missing query result.
    """
    if "[" not in pattern:
        return list(_find_matching_definitions(system, pattern))
    lexemes = deque([lexeme.strip() for lexeme in _LEXEME.findall(pattern)])
    try:
        type_ = _parse_type(system, lexemes)
        if not lexemes:
            return [type_]
    except IndexError:
        pass
    raise Error(f"the brackets of --keep {pattern} do not match: expected a ']' for each '['")


def _find_matching_definitions(system: TypeSystem, pattern: str) -> list[NamedType]:
    context, definitions = system.default_context, []
    for assembly in context.paths:
        with suppress(BadImage):  # Such as a native library for Windows, beside the application.
            if module := context.load(assembly):
                types = module.file.types
                definitions += [
                    module.get_type_definition(token) for name, token in types.items() if fnmatchcase(name, pattern)
                ]
    if not definitions:
        raise Error(
            f"--keep finds no type named {pattern}\n"
            "  help: give a full name, such as Shop.Cart, 'Shop.*' or 'Shop.Box`1[System.Int32]'"
        )
    return definitions


def _parse_type(system: TypeSystem, lexemes: deque[str]) -> Type:
    # Several assemblies may have an internal type of the same name as the public one.
    definition = min(
        _find_matching_definitions(system, lexemes.popleft()), key=lambda candidate: not is_visible(candidate)
    )
    type_: Type = definition
    if lexemes and lexemes[0] == "[":
        arguments = []
        while lexemes.popleft() != "]":
            arguments.append(_parse_type(system, lexemes))
        type_ = definition.instantiate_type(*arguments)
    while lexemes and len(lexemes[0]) > 1 and lexemes[0][0] == "[":
        commas = len(lexemes.popleft()) - 2
        type_ = system.get_array_type(type_, commas + 1 if commas else 0)
    return type_
