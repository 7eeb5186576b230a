"""IL source files, source locations, and errors that refer to a location."""

import re
from bisect import bisect_right
from functools import cached_property
from typing import NamedTuple

from domicile.errors import Error
from domicile.shim.file_io import read_text

_EXCERPT_RADIUS = 80


class Source:
    def __init__(self, text: str, path: str) -> None:
        self.text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        self.path = path

    @classmethod
    def read_file(cls, path: str) -> Source:
        """Read the UTF-8, UTF-16 or UTF-32 file `path`. Undecodable bytes are tolerated in comments."""
        try:
            return cls(read_text(path), path)
        except OSError as error:
            raise Error(f"cannot read {path}: {error.strerror}") from None
        except ValueError as error:
            raise Error(f"cannot read {path}: {error}") from None

    @cached_property
    def line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self.text))]

    def get_line(self, number: int) -> str:
        """Return the line with the 1-based `number`, or an empty string if `number` is out of range."""
        starts = self.line_starts
        if not 0 < number <= len(starts):
            return ""
        return self.text[starts[number - 1] : starts[number] - 1 if number < len(starts) else None]


class SourceLocation(NamedTuple):
    source: Source
    offset: int

    @property
    def line_and_column(self) -> tuple[int, int]:
        line = bisect_right(self.source.line_starts, self.offset)
        return line, self.offset - self.source.line_starts[line - 1] + 1

    def format_message(self, message: str) -> str:
        line, column = self.line_and_column
        first = max(column - 1 - _EXCERPT_RADIUS, 0)
        text = self.source.get_line(line)[first : column + _EXCERPT_RADIUS].replace("\t", " ")
        excerpt = "".join(character if character.isprintable() else "?" for character in text)
        return f"{self.source.path}:{line}:{column}: {message}\n  {excerpt}\n  {'^':>{column - first}}"


class SourceError(Error):
    """An error in IL source text that prevents it from being assembled."""

    def __init__(self, reason: str, location: SourceLocation) -> None:
        super().__init__(location.format_message(reason))
        self.reason = reason
        self.path = location.source.path
        self.line, self.column = location.line_and_column
