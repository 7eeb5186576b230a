"""Reads command-line arguments, expanding each response file when it is reached."""

from collections import deque
from collections.abc import Iterable
lazy import re
lazy import shlex

from domicile.errors import Error
from domicile.shim.file_io import read_text

MAX_RESPONSE_FILES = 256
MAX_RESPONSE_BYTES = 256 << 10
MAX_RESPONSE_ARGUMENTS = 10_000

# Verbose regular expressions. An unclosed quote is part of its word, so that `shlex` reports it.
_WINDOWS_PATH_PREFIX = r"""
    "? [A-Za-z]: \\ (?!\\)                                                     # A drive's root,
    | (?: [^\s\\"'] | \\[\\"'\ ] | '[^']*' | " (?: [^"\\] | \\[\\"] )*+ "? )*+ \\  # or a backslash that is no escape.
"""
_WINDOWS_PATH = r"""(?: [^\s"] | "[^"\n]*" )++ (?!")"""
_SHELL_WORD = r"""(?: [^\s\\"'] | \\.? | '[^']*'? | " (?: [^"\\] | \\. )*+ "? )++"""
_WORD = rf"(?= {_WINDOWS_PATH_PREFIX} ) (?P<windows_path> {_WINDOWS_PATH} ) | {_SHELL_WORD}"


class UsageError(Error):
    """The command line is invalid."""

    exit_status = 2


class ArgumentReader:
    def __init__(self, arguments: Iterable[str]) -> None:
        self._pending = deque(arguments)
        self._files_read = self._arguments_read = 0

    def read_argument(self) -> str | None:
        """Return the next argument, or None at the end. `@file` is replaced by the arguments in that file."""
        while self._pending and self._pending[0].startswith("@"):
            path = self._pending.popleft()[1:]
            self._files_read += 1
            if self._files_read > MAX_RESPONSE_FILES:
                raise UsageError(
                    f"at most {MAX_RESPONSE_FILES} response files can be read, but {path} is number "
                    f"{self._files_read}; does {path} include itself?"
                )
            self._pending.extendleft(reversed(arguments := _read_response_file(path)))
            self._arguments_read += len(arguments)
            if self._arguments_read > MAX_RESPONSE_ARGUMENTS:
                raise UsageError(
                    f"the response files contain more than {MAX_RESPONSE_ARGUMENTS:,} arguments: {path} brings "
                    f"the total to {self._arguments_read:,}"
                )
        return self.read_verbatim_argument()

    def read_verbatim_argument(self) -> str | None:
        return self._pending.popleft() if self._pending else None

    def read_remaining(self) -> list[str]:
        return list(iter(self.read_argument, None))

    def read_remaining_verbatim(self) -> list[str]:
        return list(iter(self.read_verbatim_argument, None))


def _split_arguments(text: str) -> list[str]:
    """Split `text` as a POSIX shell does, except that a Windows path keeps its backslashes and apostrophes."""
    arguments = []
    for match in re.finditer(_WORD, text, re.VERBOSE | re.ASCII | re.DOTALL):
        arguments += [match[0].replace('"', "")] if match["windows_path"] else shlex.split(match[0])
    return arguments


def _read_response_file(path: str) -> list[str]:
    """Return the arguments in the file `path`. Only whole lines are comments, so that a directory may be named C#."""
    try:
        lines = read_text(path, MAX_RESPONSE_BYTES).split("\n")
        text = "\n".join(line for line in lines if not line.lstrip().startswith("#"))
        if invalid := re.search(r"[\0\ud800-\udfff]", text):
            raise ValueError(f"it is not UTF-8, UTF-16 or UTF-32 text: it contains the character {invalid[0]!a}")
        return _split_arguments(text)
    except OSError as error:
        raise UsageError(f"cannot read the response file {path}: {error.strerror}") from error
    except ValueError as error:
        raise UsageError(f"cannot read the response file {path}: {error}") from error
