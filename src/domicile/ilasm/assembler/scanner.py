"""The IL scanner and preprocessor. A token is represented by its text, and the end of input by the empty string."""

import os
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from domicile.errors import Error
from domicile.ilasm.keywords import FlagKeywords
from domicile.ilasm.source import Source, SourceError, SourceLocation

_BLANK = r"[\s;]*+(?:(?://[^\n]*+|/\*(?s:.*?)\*/)[\s;]*+)*+"  # ILAsm reads a semicolon as a space.
_QUOTED = r"'(?:[^'\\\n]++|\\(?s:.))*+'"
_PART = rf"(?:[\w$@?`\x80-\ud7ff\ue000-\U0010ffff]++|{_QUOTED})"
NUMBER = r"-?(?:0[xX][0-9a-fA-F]++|(?:[0-9]++(?:\.(?!\.)[0-9]*+)?|\.[0-9]++)(?:[eE][-+]?[0-9]++)?)"
WORD = rf"[.#]?{_PART}(?:\.{_PART}?)*+"
STRING = r'"(?:[^"\\\n]++|\\(?s:.))*+"'
_TOKEN = re.compile(rf"{_BLANK}({NUMBER}|{WORD}|{STRING}|::|!!|\.\.\.|/\*|.|)")
_IS_NUMBER = re.compile(NUMBER).fullmatch
_IS_NAME = re.compile(rf"(?![0-9]){_PART}").match
_NAME_PARTS = re.compile(rf"({_QUOTED}|[^.]*)(?:\.|$)")
_HEX_BYTES = re.compile(rf"{_BLANK}((?:[0-9a-fA-F]{{2}}\s*+)++|[0-9a-fA-F]|)")
_ESCAPE = re.compile(r"\\([0-3][0-7]{2}|\n\s*|.)")
_ESCAPES = dict(zip("abfnrtv0", "\a\b\f\n\r\t\v\0", strict=True))
_MAX_INCLUSIONS = 64
_MAX_EXPANSIONS = 10_000  # Per source token. It limits macros that expand exponentially.
_MAX_INCLUDED_FILES = 10_000


class _Macro(Source):
    pass


class Cursor(NamedTuple):
    """The scanner state needed to rewind to a token."""

    source: Source
    token: str
    start: int
    end: int
    suspended: tuple[tuple[Source, int], ...]
    conditions: int


def _unescape_literal(quoted: str, high_byte: int = 0) -> str:
    def replace_escape(match: re.Match[str]) -> str:
        escape = match[1]
        if escape[0] == "\n":
            return ""
        if len(escape) == 3:
            code = int(escape, 8)
            return chr(code + high_byte * (code >= 0x80))
        return _ESCAPES.get(escape, escape)

    return _ESCAPE.sub(replace_escape, quoted[1:-1])


class Scanner:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.token = ""
        self.start = self.end = 0
        # The positions at which to resume after an included file or a macro.
        self._suspended: tuple[tuple[Source, int], ...] = ()
        self._conditions = 0
        self._expansions = self._included_files = 0
        self._macros: dict[str, Source] = {}
        self._special = {"", "#define", "#undef", "#ifdef", "#ifndef", "#else", "#endif", "#include"}
        self.consume_token()

    def _scan_token(self) -> str:
        match = _TOKEN.match(self.source.text, self.end)
        assert match
        self.start, self.end = match.span(1)
        self.token = match[1]
        return self.token

    def consume_token(self) -> str:
        """Return the current token, and advance to the next token."""
        consumed = self.token
        while self._scan_token() in self._special and self._preprocess_token():
            pass
        return consumed

    def _preprocess_token(self) -> bool:
        """Apply the current directive or macro. Return False at the end of the input."""
        match self.token:
            case "":
                if not self._suspended:
                    if self._conditions:
                        raise self.create_error(f"an #ifdef has no #endif at conditional depth {self._conditions}")
                    return False
                self.source, self.end = self._suspended[-1]
                self._suspended = self._suspended[:-1]
            case "#define":
                name, end = self._scan_macro_name(), self.end
                if self._scan_token().startswith('"') and "\n" not in self.source.text[end : self.start]:
                    self._macros[name] = _Macro(_unescape_literal(self.token), f"{self.source.path} (macro {name})")
                else:
                    self._macros[name], self.end = _Macro("", name), end
                self._special.add(name)
            case "#undef":
                self._macros.pop(self._scan_macro_name(), None)
                self._special.discard(self.token)
            case "#ifdef" | "#ifndef" as directive:
                self._conditions += 1
                if (self._scan_macro_name() in self._macros) != (directive == "#ifdef"):
                    self._skip_branch()
            case "#else" | "#endif" if not self._conditions:
                raise self.create_error(f"{self.token} has no #ifdef")
            case "#else":
                self._skip_branch()
            case "#endif":
                self._conditions -= 1
            case "#include":
                if not self._scan_token().startswith('"'):
                    raise self.create_expected_error("a file name in double quotes")
                self._included_files += 1
                if self._included_files > _MAX_INCLUDED_FILES:
                    raise self.create_error(
                        f"more than {_MAX_INCLUDED_FILES} files are included: #include {self.token[:80]} "
                        f"is number {self._included_files}"
                    )
                path = os.path.join(os.path.dirname(self.source.path), re.sub(r"\\+", "/", self.token[1:-1]))
                try:
                    included = Source.read_file(path)
                except Error as error:
                    raise self.create_error(str(error)) from None
                self._push_source(included)
            case name:
                self._push_source(self._macros[name])
        return True

    def _scan_macro_name(self) -> str:
        if not _IS_NAME(self._scan_token()):
            raise self.create_expected_error("the name of a macro")
        return self.token

    def _push_source(self, source: Source) -> None:
        self._expansions = self._expansions + 1 if isinstance(self.source, _Macro) else 0
        if len(self._suspended) == _MAX_INCLUSIONS or self._expansions > _MAX_EXPANSIONS:
            raise self.create_error(
                f"macros or included files nest too deeply: {self._expansions} macro expansions "
                f"exceed the limit of {_MAX_EXPANSIONS}"
                if self._expansions > _MAX_EXPANSIONS
                else f"macros or included files nest too deeply: {len(self._suspended) + 1} levels "
                f"exceed the limit of {_MAX_INCLUSIONS}"
            )
        self._suspended += ((self.source, self.end),)
        self.source, self.end = source, 0

    def _skip_branch(self) -> None:
        depth = 0
        while self._scan_token() not in ("#else", "#endif") or depth:
            if self.token in ("", "/*"):
                raise self.create_error(f"an #ifdef has no #endif at conditional depth {self._conditions}")
            depth += (self.token in ("#ifdef", "#ifndef")) - (self.token == "#endif")
        self._conditions -= self.token == "#endif"

    @property
    def cursor(self) -> Cursor:
        return Cursor(self.source, self.token, self.start, self.end, self._suspended, self._conditions)

    def restore_cursor(self, cursor: Cursor) -> None:
        self.source, self.token, self.start, self.end, self._suspended, self._conditions = cursor

    def peek_token(self) -> str:
        """Return the next token without advancing the scanner."""
        cursor = self.cursor
        self.consume_token()
        following = self.token
        self.restore_cursor(cursor)
        return following

    @property
    def location(self) -> SourceLocation:
        return SourceLocation(self.source, self.start)

    @property
    def file_location(self) -> SourceLocation:
        """The current token's location in a file.

        For a token from a macro, this is the last character of the macro's name.
        """
        if not isinstance(self.source, _Macro):
            return self.location
        return next(
            SourceLocation(source, end - 1) for source, end in self._suspended[::-1] if not isinstance(source, _Macro)
        )

    def create_error(self, reason: str) -> SourceError:
        return SourceError(reason, self.location)

    def create_expected_error(self, expected: str) -> SourceError:
        unclosed = {'"': "string", "'": "quoted name", "/*": "comment"}
        if self.token in unclosed:
            return self.create_error(f"this {unclosed[self.token]} is never closed")
        if "\udc80" <= self.token <= "\udcff":  # The surrogate escape of an undecodable byte.
            return self.create_error("this is not valid UTF-8; save the file in that encoding")
        return self.create_error(
            f"expected {expected}, found {repr(self.token[:40]) if self.token else 'the end of the file'}"
        )

    def accept_token(self, token: str) -> bool:
        if self.token != token:
            return False
        self.consume_token()
        return True

    def expect_token(self, token: str) -> None:
        if self.token != token:
            raise self.create_expected_error(repr(token))
        self.consume_token()

    def parse_enclosed[T](self, parse_item: Callable[[], T], brackets: str = "()") -> T:
        self.expect_token(brackets[0])
        value = parse_item()
        self.expect_token(brackets[1])
        return value

    def parse_list[T](self, parse_item: Callable[[], T], brackets: str = "()") -> list[T]:
        """Parse a comma-separated list between `brackets`, calling `parse_item` for each item."""
        self.expect_token(brackets[0])
        items = [] if self.token == brackets[1] else [parse_item()]
        while self.accept_token(","):
            items.append(parse_item())
        if not self.accept_token(brackets[1]):
            raise self.create_expected_error(f"',' or {brackets[1]!r}")
        return items

    def parse_phrase[T](self, phrases: Mapping[str, T]) -> T | None:
        """Consume the longest key of `phrases` that starts at the current token, and return its value, or None."""
        match_end, value = self.cursor, None
        words = self.token
        while True:
            has_longer_phrase = any(phrase.startswith(words + " ") for phrase in phrases)
            if not has_longer_phrase and words not in phrases:
                self.restore_cursor(match_end)
                return value
            self.consume_token()
            if words in phrases:
                match_end, value = self.cursor, phrases[words]
            words += " " + self.token

    def parse_flags(self, keywords: FlagKeywords, flags: int = 0) -> int:
        while True:
            if self.token in keywords.single_words:
                mask, value = keywords.phrases[self.consume_token()]
            elif self.token in keywords.first_words and (mask_and_value := self.parse_phrase(keywords.phrases)):
                mask, value = mask_and_value
            elif self.token in ("flags", "callconv") and self.peek_token() == "(":
                self.consume_token()
                mask, value = 0, self.parse_enclosed(lambda: self.parse_integer(keywords.bits))
            else:
                return flags
            flags = flags & ~mask | value

    @property
    def at_name(self) -> bool:
        return bool(_IS_NAME(self.token))

    @property
    def at_number(self) -> bool:
        return bool(_IS_NUMBER(self.token))

    @property
    def at_integer(self) -> bool:
        return self.at_number and (self.token.lstrip("-").isdigit() or "x" in self.token.lower())

    @property
    def at_string(self) -> bool:
        return len(self.token) > 1 and self.token[0] == '"'

    def parse_name_parts(self) -> list[str]:
        """Parse a dotted name, and return it split at the unquoted dots."""
        token = self.token
        if not _IS_NAME(token):
            raise self.create_expected_error("a name")
        if "'" not in token:
            return self.consume_token().split(".")
        parts = [self._unquote_name(part) if part[0] == "'" else part for part in _NAME_PARTS.findall(token) if part]
        self.consume_token()
        return parts

    def _unquote_name(self, quoted: str) -> str:
        """Return the name in `quoted`. Its octal escapes are UTF-8 bytes."""
        name = _unescape_literal(quoted, high_byte=0xDC00)
        if "\0" in name:
            raise self.create_error(f"a name cannot contain a null character: got {name[:80]!a}")
        return name.encode(errors="surrogateescape").decode(errors="surrogateescape")

    def parse_name(self) -> str:
        return self.consume_token() if self.token in (".ctor", ".cctor") else ".".join(self.parse_name_parts())

    def parse_string(self) -> str:
        """Parse one or more string literals joined by `+`."""
        parts: list[str] = []
        while not parts or self.accept_token("+"):
            if not self.at_string:
                raise self.create_expected_error("a string")
            if re.search("[\ud800-\udfff]", self.token):
                raise self.create_error(
                    f"this string is not valid UTF-8, so save the file as UTF-8: {self.token[:80]!a}"
                )
            parts.append(_unescape_literal(self.consume_token()))
        return "".join(parts)

    def parse_name_or_string(self) -> str:
        """Parse a name, which may be in single or double quotes."""
        if not self.at_string:
            return self.parse_name()
        location, text = self.location, self.parse_string()
        if "\0" in text:
            raise SourceError(f"a name cannot contain a null character: got {text[:80]!a}", location)
        return text

    def _peek_integer(self) -> int:
        if not self.at_integer:
            raise self.create_expected_error("an integer")
        digits = self.token.lstrip("-").lower()
        try:
            return int(self.token, 16 if "x" in digits else 8 if digits[0] == "0" else 10)
        except ValueError:
            raise self.create_expected_error("a decimal, octal or hexadecimal integer") from None

    def parse_integer(self, bits: int = 32) -> int:
        """Parse a signed or unsigned integer of `bits` bits, and return its unsigned bit pattern."""
        value = self._peek_integer()
        if self.token[:2] in ("0x", "0X") and value >> 63 == 1:  # A negative number, as 64 bits.
            value -= 1 << 64
        if not -(1 << bits - 1) <= value < 1 << bits:
            raise self.create_error(f"{self.token[:40]} does not fit in {bits} bits")
        self.consume_token()
        return value & (1 << bits) - 1

    def parse_integer_in_range(self, low: int, high: int) -> int:
        value = self._peek_integer()
        if not low <= value <= high:
            raise self.create_expected_error(f"a number from {low} to {high}")
        self.consume_token()
        return value

    def parse_signed_integer(self, bits: int) -> int:
        value = self.parse_integer(bits)
        return value - (value >> bits - 1 << bits)

    def parse_hex_bytes(self, brackets: str = "()") -> bytes:
        if self.token != brackets[0]:
            raise self.create_expected_error(repr(brackets[0]))
        content = bytearray()
        while (match := _HEX_BYTES.match(self.source.text, self.end)) and match[1]:
            content += bytes.fromhex("".join(match[1].split()).zfill(2))
            self.end = match.end()
        self.consume_token()
        if not self.accept_token(brackets[1]):
            raise self.create_expected_error(f"a hexadecimal byte or {brackets[1]!r}")
        return bytes(content)
