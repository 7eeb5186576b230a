"""Reads JSON configuration files as `dotnet` does, with errors that name the file and the key."""

import json
import re
from dataclasses import dataclass
from typing import Any

from domicile.errors import Error
from domicile.shim.file_io import read_file

MAX_DOCUMENT_BYTES = 32 << 20
STRING_OR_COMMENT = r'(?s)("(?:[^"\\]|\\.)*+"?)|//[^\r\n]*|/\*.*?(?:\*/|\Z)'
JSON_TYPE_NAMES = {dict: "an object", list: "an array", str: "a string", bool: "true or false", int: "a number"}


class BadConfiguration(Error):
    """A runtimeconfig.json or deps.json that cannot be used."""

    def __init__(self, path: str, problem: str) -> None:
        super().__init__(f"cannot use {path}: {problem}")


@dataclass(frozen=True)
class Section:
    """A JSON object of the file at `path`. An absent member reads as its default."""

    path: str
    members: dict[str, Any]

    def get_value[T](self, key: str, default: T) -> T:
        value = self.members.get(key)
        if value is None:
            return default
        if not isinstance(value, type(default)):
            raise BadConfiguration(
                self.path, f'"{key}" must be {JSON_TYPE_NAMES[type(default)]}, not {type(value).__name__}'
            )
        return value

    def get_section(self, key: str) -> Section:
        return Section(self.path, self.get_value(key, {}))

    def get_array[T](self, key: str, item_type: type[T]) -> list[T]:
        items: list[T] = self.get_value(key, [])
        if not all(isinstance(item, item_type) for item in items):
            raise BadConfiguration(
                self.path,
                f'each item of "{key}" must be {JSON_TYPE_NAMES[item_type]}, not '
                f"{next(type(item).__name__ for item in items if not isinstance(item, item_type))}",
            )
        return items

    def get_child_sections(self) -> dict[str, Section]:
        return {key: self.get_section(key) for key in self.members}


def read_document(path: str) -> Section | None:
    """Parse the JSON file `path`, or return None if it is absent. A BOM, comments and trailing text are allowed."""
    try:
        text = read_file(path, MAX_DOCUMENT_BYTES).decode("utf-8-sig", "surrogateescape")
    except FileNotFoundError:
        return None
    except OSError as error:
        raise BadConfiguration(path, str(error.strerror)) from error
    if "//" in text or "/*" in text:
        text = re.sub(STRING_OR_COMMENT, _blank_comment, text)
    try:
        root, _ = json.JSONDecoder().raw_decode(text, len(text) - len(text.lstrip()))
    except (ValueError, RecursionError) as error:
        raise BadConfiguration(path, f"the file is not valid JSON ({error})") from error
    if not isinstance(root, dict):
        raise BadConfiguration(path, f"the root must be a JSON object, not {type(root).__name__}")
    return Section(path, root)


def _blank_comment(match: re.Match[str]) -> str:
    """Return the text of `match`, replaced by spaces if the text is a comment.

    The spaces preserve the line and column numbers in error messages.
    """
    return match[1] or re.sub(r"[^\n]", " ", match[0])
